"""Which pieces make up a turn's history.

A history that has only grown is a chain: each message is a piece, named by its link, with the one before as its
parent. A history that has drifted has new links on every turn. So it is stored as a layout, which lists only the
messages that differ from an earlier turn's, and those are named by their content.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec
import zstandard
from propcache import cached_property
from sqlalchemy import Connection, select, update

from proxy.messages.codec import Json, digest
from proxy.messages.history import GONE, History
from proxy.planner.record import Turn
from proxy.store.database import chunks
from proxy.store.records import Record, turn_in
from proxy.store.schema import holdings, layouts, pieces, turns


@dataclass(frozen=True)
class Layout:
    base: str | None
    messages: dict[int, bytes]

    def row(self, turn_id: str) -> Json:
        return {"turn_id": turn_id, "base": self.base, "messages": msgspec.json.encode(self.messages)}


def new_layout(connection: Connection, record: Record) -> Layout | None:
    """The layout of a turn that has drifted, or None for any other.

    It lists every message if the session lacks the earlier turn, which was another session's, missed or erased.
    """
    if (drift := record.turn.drift) is None:
        return None
    history, base = record.history.with_gaps(drift.gaps), _turn(connection, record.turn.session_key, drift.previous)
    base = base if base and base.archived else None
    places = [*drift.changed, *range(base.length, len(history))] if base else range(len(history))
    tenant = record.turn.tenant.encode()
    ids = {at: digest(tenant, b"message", history.traits[at].id) for at in places if at not in history.gone}
    return Layout(base.id if base else None, ids)


class Histories:
    """The histories of one session's turns. What they share is read only once."""

    def __init__(self, connection: Connection, session_key: bytes) -> None:
        self._connection, self._key = connection, session_key

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        rows = self._connection.execute(select(layouts).join(turns).where(turns.c.session_key == self._key))
        return {row.turn_id: Layout(row.base, msgspec.json.decode(row.messages, type=dict[int, bytes])) for row in rows}

    @cached_property
    def parents(self) -> dict[bytes, bytes | None]:
        """The parent of every piece that the session holds."""
        query = select(pieces.c.id, pieces.c.parent).join(holdings).where(holdings.c.session_key == self._key)
        return {row.id: row.parent for row in self._connection.execute(query)}

    def message_ids(self, turn: Turn) -> list[bytes | None]:
        """The piece of each message, in order. A dropped message is as last sent, or None if no longer stored."""
        ids: dict[int, bytes] = {}
        base: str | None = turn.id
        while turn.drift and base in self.layouts:
            for at, id in self.layouts[base].messages.items():
                ids.setdefault(at, id)
            base = self.layouts[base].base
        if base and (chained := turn if base == turn.id else _turn(self._connection, self._key, base)):
            ids = dict(enumerate(self._chain(chained.link))) | ids
        return [ids.get(at) for at in range(turn.length)]

    def sent_ids(self, turn: Turn) -> dict[int, bytes]:
        gone = {at for gap in turn.gaps for at in range(*gap)}
        return {at: id for at, id in enumerate(self.message_ids(turn)) if id and at not in gone}

    def rebase(self, going: Collection[str]) -> None:
        """Call before erasing these turns: each layout that builds on one is rewritten to list all its messages."""
        for id, layout in self.layouts.items():
            if layout.base in going and id not in going and (turn := _turn(self._connection, self._key, id)):
                whole = Layout(None, self.sent_ids(turn))
                self._connection.execute(update(layouts).where(layouts.c.turn_id == id).values(whole.row(id)))

    def _chain(self, link: bytes) -> list[bytes]:
        chain = [link]
        while parent := self.parents.get(chain[-1]):
            chain.append(parent)
        return chain[::-1]


def as_sent(connection: Connection, turn: Turn) -> History | None:
    """The history that the client sent in this turn, with its gaps. None if it has been erased."""
    ids = list(Histories(connection, turn.session_key).sent_ids(turn).values())
    history = read(connection, turn.tenant, ids) if len(ids) == turn.depth else None
    return history and history.with_gaps(turn.gaps)


def read(connection: Connection, tenant: str, ids: Sequence[bytes | None]) -> History | None:
    """The history made of these pieces, where None stands for a dropped message. None if a piece has been erased."""
    found = bodies(connection, list(set(filter(None, ids))))
    if any(id and id not in found for id in ids):
        return None
    history = History(tenant, [msgspec.Raw(found[id]) if id else GONE.raw for id in ids])
    history.gone = frozenset(at for at, id in enumerate(ids) if id is None)
    return history


def bodies(connection: Connection, ids: Sequence[bytes]) -> dict[bytes, bytes]:
    query, decompress = select(pieces.c.id, pieces.c.body), zstandard.ZstdDecompressor().decompress
    return {
        row.id: decompress(row.body)
        for some in chunks(ids)
        for row in connection.execute(query.where(pieces.c.id.in_(some)))
    }


def _turn(connection: Connection, session_key: bytes, id: str) -> Turn | None:
    query = select(turns).where(turns.c.id == id, turns.c.session_key == session_key)
    row = connection.execute(query).mappings().first()
    return turn_in({**row, "tenant": "", "session": ""}) if row else None
