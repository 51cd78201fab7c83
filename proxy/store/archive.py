"""What a turn needs of the store: finding the turn that it continues, and recording itself."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice

import zstandard
from sqlalchemy import Connection, bindparam, delete, select, update

from proxy.compaction.carry_over.said import typed_texts
from proxy.messages.codec import encode
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.store.database import Database, chunks
from proxy.store.records import Record, Turn
from proxy.store.schema import compactions, holdings, pieces, secrets, sessions, summaries, turns

RECENT = 16  # links; the turn before is nearly always among them
ROW_BYTES = 120  # what a piece's keys and indexes take, for retention
TITLE_CHARS = 120

TURNS = select(turns, sessions.c.id.label("session")).join(sessions)
DEEPEST = (
    TURNS.where(turns.c.link.in_(bindparam("links", expanding=True)))
    .order_by(turns.c.depth.desc(), turns.c.at.desc())
    .limit(1)
)
ALL_HELD = select(holdings.c.piece).where(holdings.c.session_key == bindparam("session"))
HELD = ALL_HELD.where(holdings.c.piece.in_(bindparam("ids", expanding=True)))
GROW = update(sessions).where(sessions.c.key == bindparam("session")).values(size=sessions.c.size + bindparam("grown"))


class Archive:
    def __init__(self, database: Database) -> None:
        self.database = database
        # Built once: making a statement costs more than running it.
        session, turn = database.insert(sessions), database.insert(turns)
        self._touch_session = session.on_conflict_do_update(["key"], set_={"updated_at": session.excluded.updated_at})
        changed = {column.name: turn.excluded[column.name] for column in turns.c if column.name != "id"}
        self._put_turn = turn.on_conflict_do_update(["id"], set_=changed)
        self._add = {
            table: database.insert(table).on_conflict_do_nothing() for table in (pieces, holdings, compactions)
        }

    def continued_turn(self, history: History) -> Turn | None:
        """The deepest turn on this chain. Of several there, the one whose reply the history holds, else the newest."""
        deepest_first = history.links[::-1]
        with self.database.reading() as connection:
            for links in (deepest_first[:RECENT], *chunks(deepest_first[RECENT:])):
                if row := connection.execute(DEEPEST, {"links": links}).mappings().first():
                    break
            else:
                return None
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
        turn, key = record.turn, record.turn.session_key
        session = {"key": key, "tenant": record.tenant, "id": turn.session, "parent": record.parent_session}
        session |= {"title": _title(record.history), "model": turn.model}
        with self.database.writing() as connection:
            connection.execute(self._touch_session, session | {"created_at": turn.at, "updated_at": turn.at, "size": 0})
            missing, grown, compress = self._missing(connection, record), 0, zstandard.ZstdCompressor().compress
            while rows := [{"id": id, "parent": up, "body": compress(body)} for id, up, body in islice(missing, 200)]:
                connection.execute(self._add[pieces], rows)
                connection.execute(self._add[holdings], [{"session_key": key, "piece": row["id"]} for row in rows])
                grown += sum(len(row["body"] or b"") + ROW_BYTES for row in rows)
            connection.execute(GROW, {"session": key, "grown": grown + 3 * ROW_BYTES})
            connection.execute(self._put_turn, turn.row())
            for compaction in record.compactions:
                connection.execute(self._add[compactions], asdict(compaction) | {"session_key": key})

    def _missing(self, connection: Connection, record: Record) -> Iterator[tuple[bytes, bytes | None, bytes]]:
        """The store is asked each time what it has, so that it catches up after any outage, on any replica."""
        history, links, session = record.history, record.history.links, {"session": record.turn.session_key}
        held = set(connection.scalars(HELD, session | {"ids": [*links[-RECENT:], *record.pieces]}))
        if len(links) > RECENT and held.isdisjoint(links[-RECENT:]):
            held = set(connection.scalars(ALL_HELD, session))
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

    def claim_summary(self, key: bytes, session_key: bytes, now: float, until: float) -> bool:
        """False while another replica is making it, and once it is made."""
        claim = self.database.insert(summaries).values(key=key, session_key=session_key, claimed_until=until)
        lapsed = (summaries.c.claimed_until <= now) & summaries.c.body.is_(None)
        claim = claim.on_conflict_do_update(["key"], set_={"claimed_until": until}, where=lapsed)
        with self.database.writing() as connection:
            return connection.scalar(claim.returning(summaries.c.key)) is not None

    def settle_summary(self, key: bytes, body: bytes | None) -> None:
        """With no body, the claim is given up. A session erased meanwhile took the claim with it, and gets nothing."""
        change = update(summaries).values(body=body) if body else delete(summaries)
        with self.database.writing() as connection:
            connection.execute(change.where(summaries.c.key == key, summaries.c.body.is_(None)))

    def probe(self) -> None:
        """A write, since a locked or full store still reads."""
        write = self.database.insert(secrets).values(name="probe", value=os.urandom(8))
        with self.database.writing() as connection:
            connection.execute(write.on_conflict_do_update(["name"], set_={"value": write.excluded.value}))


def _title(history: History) -> str:
    """The typed prompt is the last text of the opening message; a harness puts its own before it."""
    text = next(reversed(typed_texts(history, 0)), "")
    return " ".join(text[: 4 * TITLE_CHARS].replace("\0", " ").split())[:TITLE_CHARS]
