"""Which pieces make up a turn's history.

A history that has only grown is a chain: each message is a piece, named by its link, with the one before as its
parent. A history that has drifted has new links on every turn. So it is stored as a layout, which lists only the
messages that differ from an earlier turn's, and those are named by their content.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import zstandard
from sqlalchemy import Connection, select, update

from proxy.messages.codec import Json, digest
from proxy.messages.history import GONE, History
from proxy.planner.drift.gaps import gaps, length
from proxy.planner.record import Turn
from proxy.store.database import chunks
from proxy.store.records import Record, turn_in
from proxy.store.schema import holdings, layouts, pieces, turns

Parents = dict[bytes, bytes | None]


@dataclass(frozen=True)
class Layout:
    base: str | None
    messages: dict[int, bytes]

    def row(self, turn_id: str) -> Json:
        return {"turn_id": turn_id, "base": self.base, "messages": msgspec.json.encode(self.messages)}


def new_layout(connection: Connection, record: Record) -> Layout | None:
    """It lists every message if the session lacks the earlier turn: that was another session's, missed or erased."""
    if (drift := record.turn.drift) is None:
        return None
    history, base = record.history.with_gaps(drift.gaps), _turn(connection, record.turn.session_key, drift.previous)
    base = base if base and base.archived else None
    places = [*drift.changed, *range(length(base), len(history))] if base else range(len(history))
    tenant = record.tenant.encode()
    ids = {at: digest(tenant, b"message", history.traits[at].id) for at in places if at not in history.gone}
    return Layout(base.id if base else None, ids)


def message_ids(connection: Connection, turn: Turn) -> list[bytes | None]:
    """By number. One that the client has dropped is as it was last sent, or None if it is no longer stored."""
    laid_out = layouts_of(connection, turn.session_key) if turn.drift else {}
    ids: dict[int, bytes] = {}
    base: str | None = turn.id
    while base in laid_out:
        for at, id in laid_out[base].messages.items():
            ids.setdefault(at, id)
        base = laid_out[base].base
    if base and (chained := turn if base == turn.id else _turn(connection, turn.session_key, base)):
        ids = dict(enumerate(path(parents(connection, turn.session_key), chained.link))) | ids
    return [ids.get(at) for at in range(length(turn))]


def as_sent(connection: Connection, tenant: str, turn: Turn) -> History | None:
    """None if it has been erased."""
    ids = list(_sent_ids(connection, turn).values())
    return read(connection, tenant, ids) if len(ids) == turn.depth else None


def read(connection: Connection, tenant: str, ids: Sequence[bytes | None]) -> History | None:
    """None if it has been erased."""
    found = bodies(connection, list(set(filter(None, ids))))
    if any(id and id not in found for id in ids):
        return None
    history = History(tenant, [msgspec.Raw(found[id]) if id else GONE.raw for id in ids])
    history.gone = frozenset(at for at, id in enumerate(ids) if id is None)
    return history


def rebase(connection: Connection, session_key: bytes, going: Collection[str]) -> None:
    """Before these turns are erased, each layout that builds on one comes to list all that its own turn sent."""
    for id, layout in layouts_of(connection, session_key).items():
        if layout.base in going and id not in going and (turn := _turn(connection, session_key, id)):
            whole = Layout(None, _sent_ids(connection, turn))
            connection.execute(update(layouts).where(layouts.c.turn_id == id).values(whole.row(id)))


def layouts_of(connection: Connection, session_key: bytes) -> dict[str, Layout]:
    rows = connection.execute(select(layouts).join(turns).where(turns.c.session_key == session_key))
    return {row.turn_id: Layout(row.base, msgspec.json.decode(row.messages, type=dict[int, bytes])) for row in rows}


def parents(connection: Connection, session_key: bytes) -> Parents:
    """Of every piece that the session holds."""
    query = select(pieces.c.id, pieces.c.parent).join(holdings).where(holdings.c.session_key == session_key)
    return {row.id: row.parent for row in connection.execute(query)}


def path(parents: Mapping[bytes, bytes | None], link: bytes) -> list[bytes]:
    """Oldest first. A window that slides over repeating messages can come back to a link, and the path ends there."""
    passed = {link: None}
    while (parent := parents.get(link)) and parent not in passed:
        passed[link := parent] = None
    return list(passed)[::-1]


def bodies(connection: Connection, ids: Sequence[bytes]) -> dict[bytes, bytes]:
    query, decompress = select(pieces.c.id, pieces.c.body), zstandard.ZstdDecompressor().decompress
    return {
        row.id: decompress(row.body)
        for some in chunks(ids)
        for row in connection.execute(query.where(pieces.c.id.in_(some)))
    }


def _sent_ids(connection: Connection, turn: Turn) -> dict[int, bytes]:
    gone = {at for gap in gaps(turn) for at in range(*gap)}
    return {at: id for at, id in enumerate(message_ids(connection, turn)) if id and at not in gone}


def _turn(connection: Connection, session_key: bytes, id: str) -> Turn | None:
    query = select(turns).where(turns.c.id == id, turns.c.session_key == session_key)
    row = connection.execute(query).mappings().first()
    return turn_in({**row, "session": ""}) if row else None
