"""Turns and compactions, as they are recorded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from proxy.messages.codec import digest
from proxy.messages.history import History
from proxy.messages.usage import Usage
from proxy.store.schema import PRICE_CLASSES

NAME_CHARS = 200


def storable(text: str, chars: int = NAME_CHARS) -> str:
    """PostgreSQL takes no NUL in text."""
    return text[:chars].replace("\0", " ")


def session_key(tenant: str, session: str) -> bytes:
    return digest(tenant.encode(), session.encode())


class Turn(msgspec.Struct, kw_only=True):
    id: str
    session: str
    session_key: bytes
    at: float
    model: str
    link: bytes  # of the history's last message
    depth: int
    side: bool = False  # a request that the client makes beside its conversation
    preamble: bytes = b""  # this and the next four name pieces
    checkpoint: bytes | None = None
    shadow_checkpoint: bytes | None = None
    reply: bytes | None = None
    hidden: bytes | None = None
    reply_key: bytes | None = None
    hidden_rounds: int = 0
    status: int | None = None  # None until it ends
    request_id: str | None = None
    stages: str = ""
    scale: float = 1
    window: int | None = None  # as learned from a refusal
    history_tokens: int = 0
    view_tokens: int = 0
    shadow_tokens: int | None = None
    summary_calls: int = 0
    usage: Usage = Usage()  # of all its rounds
    summary_usage: Usage = Usage()
    cost: float = 0  # in tokens of plain input
    direct_cost: float = 0
    duration_ms: float = 0

    def row(self) -> dict[str, Any]:
        row = msgspec.structs.asdict(self)
        del row["session"]
        row |= {"model": storable(self.model), "request_id": self.request_id and storable(self.request_id)}
        for name in ("usage", "summary_usage"):
            usage = row.pop(name)
            row |= {f"{name}_{kind}": getattr(usage, kind) for kind in PRICE_CLASSES}
        return row

    @classmethod
    def from_row(cls, row: Mapping[Any, Any]) -> Turn:
        row = {**row, "side": bool(row["side"]), **{name: usage_in(row, name) for name in ("usage", "summary_usage")}}
        return cls(**{name: row[name] for name in cls.__struct_fields__})


def usage_in(row: Mapping[Any, Any], name: str) -> Usage:
    return Usage(*(int(row[f"{name}_{kind}"] or 0) for kind in PRICE_CLASSES))


@dataclass(frozen=True)
class Compaction:
    checkpoint: bytes
    turn_id: str
    at: float
    trigger: str
    stages: str
    pre_tokens: int
    post_tokens: int
    duration_ms: float
    shadow: bool


@dataclass
class Record:
    """All that one turn has for the store. Writing it again, with more in it, is harmless."""

    tenant: str
    parent_session: str | None
    turn: Turn
    history: History
    pieces: dict[bytes, bytes] = field(default_factory=dict)
    compactions: list[Compaction] = field(default_factory=list)
    earlier: list[Turn] = field(default_factory=list)  # turns on this history that the store missed

    def copy(self) -> Record:
        """The turn goes on while a thread writes."""
        turn = msgspec.structs.replace(self.turn)
        return replace(self, turn=turn, pieces=dict(self.pieces), compactions=list(self.compactions))

    def after(self, missed: Record) -> Record:
        """One record in place of two, where the history of `missed` is the start of this one's."""
        earlier = {turn.id: turn for turn in (*missed.earlier, missed.turn, *self.earlier) if turn.id != self.turn.id}
        compactions = list(dict.fromkeys(missed.compactions + self.compactions))
        return replace(
            self, earlier=list(earlier.values()), pieces=missed.pieces | self.pieces, compactions=compactions
        )
