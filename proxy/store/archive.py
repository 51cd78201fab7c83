"""What a turn needs of the store: finding the turn that it continues, and recording itself."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice

import zstandard
from sqlalchemy import bindparam, case, delete, exists, literal_column, select, update

from proxy.messages.codec import encode
from proxy.messages.history import History
from proxy.store.database import Database, chunks
from proxy.store.prepared import Cursor, Lookup, Prepared
from proxy.store.records import Record, Turn, storable
from proxy.store.schema import compactions, erasures, holdings, pieces, secrets, sessions, summaries, turns

RECENT = 6  # links; the turn before is nearly always among them
BATCH = 200  # pieces in memory at once
TITLE_CHARS = 120

TURNS = select(turns, sessions.c.id.label("session")).join(sessions)
FIRST_TURN = TURNS.suffix_with("LIMIT 1")  # `limit` would add parameters of its own
DEEPEST = FIRST_TURN.where(turns.c.id != bindparam("known")).order_by(turns.c.depth.desc(), turns.c.at.desc())
BY_REPLY = FIRST_TURN.where(
    turns.c.link == bindparam("link"), turns.c.reply_key.between(bindparam("least"), bindparam("most"))
).order_by((turns.c.reply_key == bindparam("key")).desc(), turns.c.at.desc())
HELD = select(holdings.c.piece).where(holdings.c.session_key == bindparam("session"))
ERASED = select(erasures).where(erasures.c.session_key == bindparam("session"), erasures.c.at >= bindparam("at"))
# The first conversation to get anywhere names a session: a request for a title may have come before.
SET_TITLE = (
    update(sessions)
    .where(sessions.c.key == bindparam("session"))
    .where(~exists().where(turns.c.session_key == bindparam("session"), turns.c.depth > literal_column("1")))
    .values(title=bindparam("title"), model=bindparam("model"))
)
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
        self._touch, self._set_title = Prepared(engine, TOUCH), Prepared(engine, SET_TITLE)
        self._by_reply, self._erased = Prepared(engine, BY_REPLY), Prepared(engine, ERASED)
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
        with self.database.cursor() as cursor:
            for links in (deepest_first[:RECENT], *chunks(deepest_first[RECENT:])):
                if found := self._deepest.rows(cursor, links, {"known": known.id if known else ""}):
                    break
            else:
                return None
            if (key := history.reply_key(found[0]["depth"])) and key != found[0]["reply_key"]:
                same_calls = {"least": key[:8], "most": key[:8] + b"\xff" * 8}
                found = self._by_reply.rows(cursor, {"link": found[0]["link"], "key": key, **same_calls}) or found
        return Turn.from_row(found[0])

    def piece(self, id: bytes) -> bytes | None:
        with self.database.reading() as connection:
            body = connection.scalar(select(pieces.c.body).where(pieces.c.id == id))
        return zstandard.decompress(body) if body else None

    def record(self, record: Record) -> None:
        """All of it or none."""
        key, compress = record.turn.session_key, zstandard.ZstdCompressor(level=1).compress
        self.database.require_room()
        with self.database.cursor(writing=True) as cursor:
            if not self._enter_session(cursor, record):
                return
            missing = self._missing(cursor, record)
            while batch := [(id, parent, compress(body)) for id, parent, body in islice(missing, BATCH)]:
                new = [{"id": id, "parent": parent, "body": body} for id, parent, body in batch]
                held = [{"session_key": key, "piece": id, "size": len(body)} for id, _, body in batch]
                self._add[pieces].run_each(cursor, new)
                self._add[holdings].run_each(cursor, held)
            self._put_turn.run_each(cursor, [turn.row() for turn in (*record.earlier, record.turn)])
            for compaction in record.compactions:
                self._add[compactions].run(cursor, asdict(compaction) | {"session_key": key})

    def _enter_session(self, cursor: Cursor, record: Record) -> bool:
        """Lock its row, making it if need be. False if it was erased after this turn began."""
        turn, key = record.turn, record.turn.session_key
        asked = {"session": key, "at": turn.at}
        if self._touch.run(cursor, asked):
            if 1 < turn.depth <= RECENT and not turn.side:
                self._set_title.run(cursor, asked | _about(record))
            return True
        if self._erased.rows(cursor, asked):
            return False
        session = {"key": key, "tenant": record.tenant, "id": turn.session, "parent": record.parent_session}
        began = min(each.at for each in (*record.earlier, turn))
        self._add[sessions].run(cursor, session | _about(record) | {"created_at": began, "updated_at": turn.at})
        return True

    def _missing(self, cursor: Cursor, record: Record) -> Iterator[tuple[bytes, bytes | None, bytes]]:
        """The store is asked each time what it has, so that it catches up after any outage, on any replica."""

        def held_of(ids: Sequence[bytes]) -> set[bytes]:
            return {row["piece"] for row in self._held.rows(cursor, ids, {"session": record.turn.session_key})}

        history, links = record.history, record.history.links
        held = held_of([*links[-RECENT:], *record.pieces])
        if held.isdisjoint(links[-RECENT:]):
            held |= next(filter(None, map(held_of, chunks(links[::-1][RECENT:]))), set())
        start = next((at + 1 for at in reversed(range(len(links))) if links[at] in held), 0)
        for at in range(start, len(links)):
            body = encode(history[at].json) if history.traits[at].marked else bytes(history.raws[at])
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
