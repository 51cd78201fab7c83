"""What a turn needs of the store: finding the turn that it continues, and recording itself."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice

import zstandard
from sqlalchemy import Connection, Table, case, delete, exists, func, select, update

from proxy.messages.codec import Json, encode
from proxy.messages.history import History
from proxy.messages.masking import masked
from proxy.messages.message import Message
from proxy.messages.request import Sent
from proxy.messages.speech import title_of
from proxy.planner.record import Turn
from proxy.planner.steps import LOOK_ALIKES, FindTurns
from proxy.store import histories
from proxy.store.database import Database, chunks
from proxy.store.records import Record, marks_of, storable, turn_in, turn_row, user_mark, without_text
from proxy.store.schema import (
    ARCHIVED,
    compactions,
    erasures,
    holdings,
    layouts,
    pieces,
    secrets,
    sessions,
    summaries,
    turns,
)

LOOKUP_LINKS = 50  # asked for in one query, newest first
WRITE_PIECES = 200  # held in memory at once
TITLE_MESSAGES = 6  # a turn with a longer history never renames its session
TITLE_CHARS, TITLE_SOURCE_CHARS = 120, 3_000

TURNS = select(turns, sessions.c.tenant, sessions.c.id.label("session")).join(sessions)


class Archive:
    def __init__(self, database: Database, *, keeps_text: bool = True) -> None:
        """Without `keeps_text`, only figures, ids and hashes are stored."""
        self.database, self.keeps_text = database, keeps_text
        insert = database.insert(turns)
        changed = {column.name: insert.excluded[column.name] for column in turns.c if column.name != "id"}
        # A write that was held up may land after a later one, and must not reopen a turn that has ended.
        not_stale = turns.c.status.is_(None) | insert.excluded.status.is_not(None)
        self._upsert_turn = insert.on_conflict_do_update(index_elements=["id"], set_=changed, where=not_stale)

    def turns(self, step: FindTurns) -> list[Turn]:
        """The turns that have the first of the step's values that any turn has. The user's own come first."""
        column = turns.c[step.field]
        with self.database.reading() as connection:
            for some in chunks(step.values, LOOKUP_LINKS):
                present = set(connection.scalars(select(column).where(column.in_(some)).distinct()))
                if value := next((value for value in some if value in present), None):
                    alike = TURNS.where(column == value).limit(LOOK_ALIKES)
                    own = alike.where(turns.c.user == step.user).order_by(turns.c.at.desc())
                    rows = {row["id"]: row for query in (own, alike) for row in connection.execute(query).mappings()}
                    return [turn_in(row) for row in rows.values()]
        return []

    def sent(self, tenant: str, turn_id: str) -> Sent | None:
        """What the client sent in this turn. None if the turn has been erased, or was not archived."""
        query = TURNS.where(turns.c.id == turn_id, sessions.c.tenant == tenant, ARCHIVED)
        with self.database.reading() as connection:
            if (row := connection.execute(query).mappings().first()) is None:
                return None
            history = histories.as_sent(connection, turn := turn_in(row))
            preamble = histories.bodies(connection, [turn.preamble]).get(turn.preamble)
        return Sent(history, preamble) if history and preamble else None

    def was_erased(self, record: Record) -> bool:
        with self.database.reading() as connection:
            return bool(_erased_at(connection, record.marks(), record.turn))

    def piece(self, id: bytes) -> bytes | None:
        with self.database.reading() as connection:
            body = connection.scalar(select(pieces.c.body).where(pieces.c.id == id))
        return zstandard.decompress(body) if body else None

    def record(self, record: Record) -> bool:
        """Writes the turn, its messages and its compactions in one transaction. False if it has been erased."""
        key, ended = record.turn.session_key, [*record.earlier, record.turn]
        self.database.require_room()
        with self.database.writing() as connection:
            if not self._enter_session(connection, record):
                return False
            layout = self._add_pieces(connection, record) if self.keeps_text else None
            rows = [turn_row(turn if self.keeps_text else without_text(turn)) for turn in ended]
            connection.execute(self._upsert_turn, rows)
            self._add(connection, layouts, [layout.row(record.turn.id)] if layout else [])
            self._add(connection, compactions, [asdict(each) | {"session_key": key} for each in record.compactions])
        return True

    def _add_pieces(self, connection: Connection, record: Record) -> histories.Layout | None:
        key, compress = record.turn.session_key, zstandard.ZstdCompressor(level=1).compress
        layout = histories.new_layout(connection, record)
        missing = _missing_pieces(connection, record, layout)
        while batch := [(id, parent, compress(body)) for id, parent, body in islice(missing, WRITE_PIECES)]:
            new = [{"id": id, "parent": parent, "body": body} for id, parent, body in batch]
            held = [{"session_key": key, "piece": id, "size": len(body)} for id, _, body in batch]
            self._add(connection, pieces, new)
            self._add(connection, holdings, held)
        return layout

    def _add(self, connection: Connection, table: Table, rows: Sequence[Json]) -> None:
        """Inserts the rows that are not there yet."""
        if rows:
            connection.execute(self.database.insert(table).on_conflict_do_nothing(), rows)

    def _enter_session(self, connection: Connection, record: Record) -> bool:
        """Locks the session's row, making it if need be. False if its session or user has been erased since."""
        turn, key = record.turn, record.turn.session_key
        change = update(sessions).where(sessions.c.key == key)
        later = case((sessions.c.updated_at < turn.at, turn.at), else_=sessions.c.updated_at)
        entered = connection.execute(change.where(sessions.c.created_at <= turn.at).values(updated_at=later)).rowcount
        if not entered:
            self.database.lock_new_sessions(connection, shared=True)
        if turn.user and _erased_at(connection, [user_mark(turn.tenant, turn.user)], turn):
            return False
        if entered:
            # The first conversation to get past one message names the session. A request for a title may come first.
            if 1 < turn.depth <= TITLE_MESSAGES and not turn.side:
                named = exists().where(turns.c.session_key == key, turns.c.depth > 1)
                connection.execute(change.where(~named).values(self._title_and_model(record)))
            return True
        if erased_at := _erased_at(connection, record.marks(), turn):
            # The session may have gone with its tenant or parent, on a replica that did not know of its summaries.
            self._add(connection, erasures, [{"session_key": key, "at": erased_at}])
            no_session = ~exists().where(sessions.c.key == key)
            connection.execute(delete(summaries).where(summaries.c.session_key == key, no_session))
            return False
        session = {"key": key, "tenant": turn.tenant, "id": turn.session, "parent": record.parent_session}
        times = {"created_at": min(each.at for each in (*record.earlier, turn)), "updated_at": turn.at}
        new = self.database.insert(sessions).values(session | times | self._title_and_model(record))
        connection.execute(new.on_conflict_do_nothing())
        return True

    def _title_and_model(self, record: Record) -> Json:
        turn, title = record.turn, title_for(record.history[0]) if self.keeps_text else ""
        # In a group chat, the opening words are those of the parent turn's user.
        opener = select(turns.c.user).where(turns.c.id == turn.parent).scalar_subquery()
        return {"title": title, "titled_by": func.coalesce(opener, turn.user), "model": storable(turn.model)}

    def summaries(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        query = select(summaries.c.key, summaries.c.body).where(summaries.c.body.is_not(None))
        with self.database.reading() as connection:
            rows = [row for some in chunks(keys) for row in connection.execute(query.where(summaries.c.key.in_(some)))]
        return {row.key: row.body for row in rows}

    def claim_summary(self, key: bytes, turn: Turn, lapsed_by: float, until: float) -> bool:
        """Claims the making of a summary. False while another replica is making it, and once it is made."""
        claim = self.database.insert(summaries).values(key=key, session_key=turn.session_key, claimed_until=until)
        lapsed = (summaries.c.claimed_until <= lapsed_by) & summaries.c.body.is_(None)
        claim = claim.on_conflict_do_update(index_elements=["key"], set_={"claimed_until": until}, where=lapsed)
        with self.database.writing() as connection:
            if _erased_at(connection, marks_of(turn), turn):
                return True  # with no claim, the summary has no row to be stored in
            return connection.scalar(claim.returning(summaries.c.key)) is not None

    def settle_summary(self, key: bytes, body: bytes | None) -> None:
        """Stores the summary in its claim, or with no body gives the claim up. An erased session has no claim left."""
        change = update(summaries).values(body=body) if body and self.keeps_text else delete(summaries)
        with self.database.writing() as connection:
            connection.execute(change.where(summaries.c.key == key, summaries.c.body.is_(None)))

    def probe(self) -> None:
        """Raises unless the store can be written. A locked or full store still reads, so this writes."""
        self.database.require_room()
        with self.database.writing() as connection:
            self.database.upsert(connection, secrets, name="probe", value=os.urandom(8))


def title_for(opening: Message) -> str:
    """A session's title. Keys are masked first, since one that is cut short may no longer be recognised."""
    return " ".join(storable(masked(title_of(opening)[:TITLE_SOURCE_CHARS]), TITLE_CHARS).split())


def _erased_at(connection: Connection, marks: list[bytes], turn: Turn) -> float | None:
    """The latest erasure under these keys since the turn began."""
    since = erasures.c.session_key.in_(marks) & (erasures.c.at >= turn.at)
    latest: float | None = connection.scalar(select(func.max(erasures.c.at)).where(since))
    return latest


def _missing_pieces(
    connection: Connection, record: Record, layout: histories.Layout | None
) -> Iterator[tuple[bytes, bytes | None, bytes]]:
    """The id, parent and body of each piece that the session does not hold yet.

    The store is asked on every turn, which lets it catch up after an outage, on any replica.
    """

    def held(ids: Sequence[bytes]) -> set[bytes]:
        query = select(holdings.c.piece).where(holdings.c.session_key == record.turn.session_key)
        return {id for some in chunks(ids) for id in connection.scalars(query.where(holdings.c.piece.in_(some)))}

    if layout:
        history = record.history.with_gaps(record.turn.gaps)
        places = {id: at for at, id in layout.messages.items()}
        for id in sorted(places.keys() - held(list(places))):
            yield id, None, _body(history, places[id])
    else:
        history, links, start = record.history, record.history.links, 0
        for some in chunks(links[::-1], LOOKUP_LINKS):
            if found := held(some):  # a session that holds a message of a chain holds all those before it
                start = max(at for at, link in enumerate(links) if link in found) + 1
                break
        for at in range(start, len(links)):
            yield links[at], links[at - 1] if at else None, _body(history, at)
    found = held(list(record.pieces))
    yield from ((id, None, body) for id, body in record.pieces.items() if id not in found)


def _body(history: History, at: int) -> bytes:
    return encode(history[at].json) if history.traits[at].marked else bytes(history.raws[at])
