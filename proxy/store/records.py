"""What a turn has for the store, and turns as rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from proxy.messages.codec import digest
from proxy.messages.history import History
from proxy.messages.usage import Usage
from proxy.planner.memory import Owner
from proxy.planner.record import Cached, Compaction, Decision, Drift, Learned, Markers, Prepared, Refusal, Turn
from proxy.store.schema import PRICE_CLASSES

NAME_CHARS = 200
# The fields of a turn that are stored as JSON.
AS_JSON = {
    "decision": Decision,
    "prepared": Prepared,
    "learned": Learned,
    "cached": Cached,
    "drift": Drift,
    "markers": Markers,
}
AS_JSON_LIST = {"own_calls": tuple[str, ...], "refusals": tuple[Refusal, ...]}  # null where empty


def storable(text: str, chars: int = NAME_CHARS) -> str:
    """Text cut to length and without NUL, which PostgreSQL does not take."""
    return text[:chars].replace("\0", " ")


def session_key(tenant: str, session: str) -> bytes:
    return digest(tenant.encode(), session.encode())


def tenant_mark(tenant: str) -> bytes:
    """Stands for all of a tenant's sessions among the erasures. No session's id is empty, nor is any tenant's."""
    return session_key(tenant, "")


def user_mark(tenant: str, user: str) -> bytes:
    """Stands for all of an end user's turns among the erasures."""
    return digest(tenant.encode(), b"user", user.encode())


def marks_of(turn: Turn | Owner) -> list[bytes]:
    """The keys of the erasures that take this turn: its session's, and its user's."""
    return [turn.session_key, user_mark(turn.tenant, turn.user)] if turn.user else [turn.session_key]


def is_erased(turn: Turn | Owner, erased: Collection[bytes]) -> bool:
    return any(mark in erased for mark in marks_of(turn))


def without_text(turn: Turn) -> Turn:
    """The turn as `--no-archive` stores it.

    An empty preamble is what marks it as not archived. Upstream's refusals go too, as they can quote the conversation.
    """
    refusals = tuple(Refusal(refusal.status, "") for refusal in turn.refusals)
    return msgspec.structs.replace(turn, preamble=b"", refusals=refusals)


def turn_row(turn: Turn) -> dict[str, Any]:
    row = msgspec.structs.asdict(turn)
    del row["tenant"], row["session"]
    row |= {"model": storable(turn.model), "request_id": turn.request_id and storable(turn.request_id)}
    row |= {name: msgspec.json.encode(row[name]) if row[name] else None for name in AS_JSON | AS_JSON_LIST}
    for name in ("usage", "summary_usage"):
        usage = row.pop(name)
        row |= {f"{name}_{kind}": getattr(usage, kind) for kind in PRICE_CLASSES}
    return row


def turn_in(row: Mapping[Any, Any]) -> Turn:
    values: dict[str, Any] = {name: usage_in(row, name) for name in ("usage", "summary_usage")}
    values |= {name: row[name] and msgspec.json.decode(row[name], type=kind) for name, kind in AS_JSON.items()}
    values |= {name: msgspec.json.decode(row[name] or b"[]", type=kind) for name, kind in AS_JSON_LIST.items()}
    return Turn(**{name: values[name] if name in values else row[name] for name in Turn.__struct_fields__})


def usage_in(row: Mapping[Any, Any], name: str) -> Usage:
    return Usage(*(int(row[f"{name}_{kind}"] or 0) for kind in PRICE_CLASSES))


@dataclass
class Record:
    """All that one turn has for the store. Writing it again, with more in it, is harmless."""

    parent_session: str | None
    turn: Turn
    history: History
    pieces: dict[bytes, bytes] = field(default_factory=dict)
    compactions: list[Compaction] = field(default_factory=list)
    earlier: list[Turn] = field(default_factory=list)  # turns on this history that the store missed

    def marks(self) -> list[bytes]:
        """An erasure under any of these keys takes this turn. The admin can name a session without its tenant."""
        own, ids = self.turn.tenant, filter(None, (self.turn.session, self.parent_session))
        named = [session_key(tenant, id) for id in ids for tenant in (own, "")]
        return [tenant_mark(own), *marks_of(self.turn), *named]

    def copy(self) -> Record:
        """A copy for a thread to write, while the turn goes on changing this record."""
        turn = msgspec.structs.replace(self.turn)
        return replace(self, turn=turn, pieces=dict(self.pieces), compactions=list(self.compactions))

    def after(self, missed: Record) -> Record:
        """One record in place of two, where the history of `missed` is the start of this one's."""
        earlier = {turn.id: turn for turn in (*missed.earlier, missed.turn, *self.earlier) if turn.id != self.turn.id}
        compactions = list(dict.fromkeys(missed.compactions + self.compactions))
        return replace(
            self, earlier=list(earlier.values()), pieces=missed.pieces | self.pieces, compactions=compactions
        )
