"""What a turn needs of the store: finding the turn that it continues, and recording itself."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

import zstandard
from sqlalchemy import Connection, bindparam, case, delete, exists, select, update

from proxy.messages.codec import encode
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.store.database import Database, chunks
from proxy.store.prepared import Lookup, Prepared
from proxy.store.records import Record, Turn, storable
from proxy.store.schema import compactions, erasures, holdings, pieces, secrets, sessions, summaries, turns

RECENT = 6  # links; the turn before is nearly always among them
BATCH = 200  # pieces in memory at once
TITLE_CHARS = 120

TURNS = select(turns, sessions.c.id.label("session")).join(sessions)
DEEPEST = (
    TURNS.where(turns.c.id != bindparam("known"))
    .order_by(turns.c.depth.desc(), turns.c.at.desc())
    .suffix_with("LIMIT 1")  # `limit` would add parameters of its own
)
HELD = select(holdings.c.piece).where(holdings.c.session_key == bindparam("session"))
TOUCH = (
    update(sessions)
    .where(sessions.c.key == bindparam("session"), sessions.c.created_at <= bindparam("at"))
    .values(updated_at=case((sessions.c.updated_at < bindparam("at"), bindparam("at")), else_=sessions.c.updated_at))
)


class Archive:
    def __init__(self, database: Database) -> None:
        self.database, engine = database, database.engine
        turn = database.insert(turns)
        changed = {column.name: turn.excluded[column.name] for column in turns.c if column.name != "id"}
        # A write that was held up may land after a later one, and must not reopen a turn that has ended.
        no_older = turns.c.status.is_(None) | turn.excluded.status.is_not(None)
        self._put_turn = Prepared(
            engine, turn.on_conflict_do_update(index_elements=["id"], set_=changed, where=no_older)
        )
        self._touch = Prepared(engine, TOUCH)
        self._add = {
            table: Prepared(engine, database.insert(table).on_conflict_do_nothing())
            for table in (sessions, pieces, holdings, compactions)
        }
        self._deepest = Lookup(engine, lambda links: DEEPEST.where(turns.c.link.in_(links)))
        self._held = Lookup(engine, lambda ids: HELD.where(holdings.c.piece.in_(ids)))

    def continued_turn(self, history: History, known: Turn | None = None) -> Turn | None:
        """The deepest turn on this chain. Of several there, the one whose reply the history holds, else the newest.

        A caller that knows of one is told only of another that could be better.
        """
        deepest_first = history.links[known.depth - 1 if known else 0 :][::-1]
        with self.database.reading() as connection:
            for links in (deepest_first[:RECENT], *chunks(deepest_first[RECENT:])):
                if found := self._deepest.rows(connection, links, known=known.id if known else ""):
                    break
            else:
                return None
            row: Mapping[Any, Any] = found[0]
            if (key := history.reply_key(row["depth"])) and key != row["reply_key"]:
                same_calls = turns.c.reply_key.between(key[:8], key[:8] + b"\xff" * 8)
                best = (turns.c.reply_key == key).desc(), turns.c.at.desc()
                query = TURNS.where(turns.c.link == row["link"], same_calls).order_by(*best).limit(1)
                row = connection.execute(query).mappings().first() or row
        return Turn.from_row(row)

    def piece(self, id: bytes) -> bytes | None:
        with self.database.reading() as connection:
            body = connection.scalar(select(pieces.c.body).where(pieces.c.id == id))
        return zstandard.decompress(body) if body else None

    def record(self, record: Record) -> None:
        """All of it or none."""
        key, compress = record.turn.session_key, zstandard.ZstdCompressor(level=1).compress
        self.database.require_room()
        with self.database.writing() as connection:
            if not self._enter_session(connection, record):
                return
            missing = self._missing(connection, record)
            while batch := [(id, parent, compress(body)) for id, parent, body in islice(missing, BATCH)]:
                new = [{"id": id, "parent": parent, "body": body} for id, parent, body in batch]
                held = [{"session_key": key, "piece": id, "size": len(body)} for id, _, body in batch]
                self._add[pieces].run_each(connection, new)
                self._add[holdings].run_each(connection, held)
            self._put_turn.run_each(connection, [turn.row() for turn in (*record.earlier, record.turn)])
            for compaction in record.compactions:
                self._add[compactions].run(connection, asdict(compaction) | {"session_key": key})

    def _enter_session(self, connection: Connection, record: Record) -> bool:
        """Lock its row, making it if need be. False if it was erased after this turn began."""
        turn, key = record.turn, record.turn.session_key
        if self._touch.run(connection, {"session": key, "at": turn.at}).rowcount:
            if 1 < turn.depth <= RECENT and not turn.side:
                # The first conversation to get anywhere names it: a request for a title may have come before.
                others = exists().where(turns.c.session_key == key, turns.c.depth > 1)
                connection.execute(update(sessions).where(sessions.c.key == key, ~others).values(_about(record)))
            return True
        if connection.scalar(select(exists().where(erasures.c.session_key == key, erasures.c.at >= turn.at))):
            return False
        session = {"key": key, "tenant": record.tenant, "id": turn.session, "parent": record.parent_session}
        began = min(each.at for each in (*record.earlier, turn))
        self._add[sessions].run(connection, session | _about(record) | {"created_at": began, "updated_at": turn.at})
        return True

    def _missing(self, connection: Connection, record: Record) -> Iterator[tuple[bytes, bytes | None, bytes]]:
        """The store is asked each time what it has, so that it catches up after any outage, on any replica."""

        def held_of(ids: Sequence[bytes]) -> set[bytes]:
            return {row["piece"] for row in self._held.rows(connection, ids, session=record.turn.session_key)}

        history, links = record.history, record.history.links
        held = held_of([*links[-RECENT:], *record.pieces])
        if held.isdisjoint(links[-RECENT:]):
            held |= next(filter(None, map(held_of, chunks(links[::-1][RECENT:]))), set())
        start = next((at + 1 for at in reversed(range(len(links))) if links[at] in held), 0)
        for at in range(start, len(links)):
            message = Message(history.raws[at], history.traits[at])
            body = encode(message.json) if message.traits.marked else bytes(message.raw)
            yield links[at], links[at - 1] if at else None, body
        yield from ((id, None, body) for id, body in record.pieces.items() if id not in held)

    def summaries(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        query = select(summaries.c.key, summaries.c.body).where(summaries.c.body.is_not(None))
        with self.database.reading() as connection:
            rows = [row for some in chunks(keys) for row in connection.execute(query.where(summaries.c.key.in_(some)))]
        return {row.key: row.body for row in rows}

    def claim_summary(self, key: bytes, session_key: bytes, lapsed_by: float, until: float) -> bool:
        """False while another replica is making it, and once it is made."""
        claim = self.database.insert(summaries).values(key=key, session_key=session_key, claimed_until=until)
        lapsed = (summaries.c.claimed_until <= lapsed_by) & summaries.c.body.is_(None)
        claim = claim.on_conflict_do_update(index_elements=["key"], set_={"claimed_until": until}, where=lapsed)
        erased = exists().where(erasures.c.session_key == session_key) & ~exists().where(sessions.c.key == session_key)
        with self.database.writing() as connection:
            if connection.scalar(select(erased)):
                return True  # with no claim, the summary has no row to be stored in
            return connection.scalar(claim.returning(summaries.c.key)) is not None

    def settle_summary(self, key: bytes, body: bytes | None) -> None:
        """With no body, the claim is given up. A session erased meanwhile took the claim with it, and gets nothing."""
        change = update(summaries).values(body=body) if body else delete(summaries)
        with self.database.writing() as connection:
            connection.execute(change.where(summaries.c.key == key, summaries.c.body.is_(None)))

    def probe(self) -> None:
        """A write, since a locked or full store still reads."""
        write = self.database.insert(secrets).values(name="probe", value=os.urandom(8))
        self.database.require_room()
        with self.database.writing() as connection:
            connection.execute(
                write.on_conflict_do_update(index_elements=["name"], set_={"value": write.excluded.value})
            )


def _about(record: Record) -> dict[str, str]:
    """The typed prompt is the last text of the opening message; a harness puts its own before it."""
    text = next(reversed(record.history[0].typed_texts), "")
    title = " ".join(storable(text, 4 * TITLE_CHARS).split())[:TITLE_CHARS]
    return {"title": title, "model": storable(record.turn.model)}
