"""Keeping the index, after the turns have been stored. A passage is deleted with the holding of its message.

Long work is a generator that yields between transactions, so that its caller can stop, and turns can be written.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, bindparam, exists, func, select, text, update

from proxy.planner.record import Turn
from proxy.store import histories
from proxy.store.archive import TURNS
from proxy.store.database import Database, chunks
from proxy.store.records import turn_in
from proxy.store.schema import holdings, layouts, passages, pieces, sessions, turns
from proxy.store.search.words import tenant_hash, text_hashes, texts

READ_TURNS = 100
WRITE_PASSAGES = 100
MERGE_PAGES = 200
PASSAGE_ROW_BYTES, WORD_BYTES = 150, 8  # what they take with their indexes, for retention

Place = tuple[int, bytes]  # a message's number, and its piece

PENDING = ~turns.c.indexed
HELD = (holdings.c.session_key == bindparam("key")) & (holdings.c.piece == bindparam("held"))
HAS_PASSAGE = exists().where(passages.c.session_key == holdings.c.session_key, passages.c.piece == holdings.c.piece)
CHAIN_STEP = select(pieces.c.parent).join(holdings).where(HELD, ~HAS_PASSAGE)


def pending_turns(database: Database, tenant: str | None) -> int:
    query = select(func.count()).select_from(turns.join(sessions)).where(PENDING, turns.c.status.is_not(None))
    with database.reading() as connection:
        return connection.scalar(query if tenant is None else query.where(sessions.c.tenant == tenant)) or 0


def catching_up(database: Database) -> Iterator[None]:
    """Indexes the turns that wait, oldest first, so that passages are numbered in the order of time."""
    query = TURNS.add_columns(layouts.c.messages).outerjoin(layouts, layouts.c.turn_id == turns.c.id)
    query = query.where(PENDING).order_by(turns.c.at).limit(READ_TURNS)
    while True:
        with database.reading() as connection:
            rows = connection.execute(query).all()
        for row in rows:
            yield from _indexing(database, row)
        while rows and database.file and _merge(database, MERGE_PAGES):
            yield
        if len(rows) < READ_TURNS:
            return


def purging(database: Database) -> Iterator[None]:
    """Rewrites the index without erased passages, which FTS5 only marks as deleted. PostgreSQL has its vacuum."""
    if not database.file:
        return
    with database.reading() as connection:
        erased = connection.scalar(text("SELECT count FROM erased_passages"))
    if not erased:
        return
    pages = -MERGE_PAGES  # a negative number starts a merge of everything, and a positive one goes on with it
    while _merge(database, pages):
        pages = MERGE_PAGES
        yield
    with database.writing() as connection:
        connection.execute(text("UPDATE erased_passages SET count = max(0, count - :erased)"), {"erased": erased})
    database.scrub()
    yield


def having(database: Database, hashes: Collection[int]) -> Sequence[int]:
    """The ids of the passages that have all of these, newest first."""
    with database.reading() as connection:
        if database.file:
            match = text("SELECT rowid FROM passage_words WHERE passage_words MATCH :words")
            return sorted(connection.scalars(match, {"words": _words(database, hashes)}).all(), reverse=True)
        query = select(passages.c.id).where(passages.c.words.contains(_words(database, hashes)))
        return sorted(connection.scalars(query).all(), reverse=True)


def _indexing(database: Database, row: Row[*tuple[Any, ...]]) -> Iterator[None]:
    turn = turn_in(row._mapping)
    with database.reading() as connection:
        laid_out = msgspec.json.decode(row.messages, type=dict[int, bytes]) if row.messages else None
        places = _new_in_chain(connection, turn) if laid_out is None else sorted(laid_out.items())
    batches = list(chunks(places + ([(turn.length, turn.reply)] if turn.reply else []), WRITE_PASSAGES)) or [[]]
    for batch in batches:
        with database.reading() as connection:
            bodies = histories.bodies(connection, [piece for _, piece in batch])
        hashes = {id: text_hashes("\n".join(texts(body))) | {tenant_hash(row.tenant)} for id, body in bodies.items()}
        database.require_room()
        with database.writing() as connection:
            # Erasing, and the turn's own writes, take this lock too.
            connection.execute(select(sessions.c.key).where(sessions.c.key == turn.session_key).with_for_update())
            _add(database, connection, turn, batch, hashes)
            if batch is batches[-1]:
                unchanged = turns.c.id == turn.id, turns.c.reply.is_not_distinct_from(turn.reply)
                connection.execute(update(turns).where(*unchanged).values(indexed=True))
        yield


def _new_in_chain(connection: Connection, turn: Turn) -> list[Place]:
    """The messages that have no passage yet, oldest first. Where one of a chain has its own, so have all before it."""
    found: list[Place] = []
    link = turn.link
    while link and (step := connection.execute(CHAIN_STEP, {"key": turn.session_key, "held": link}).first()):
        found.append((turn.depth - 1 - len(found), link))
        link = step.parent
    return found[::-1]


def _add(
    database: Database, connection: Connection, turn: Turn, places: Sequence[Place], hashes: dict[bytes, set[int]]
) -> None:
    """Adds the passages, except for messages that were erased meanwhile or that another process has indexed."""
    key = turn.session_key
    query = select(holdings.c.piece).where(holdings.c.session_key == key, holdings.c.piece.in_(list(hashes)))
    held, first_seen = set(connection.scalars(query)), {"session_key": key, "turn_id": turn.id, "at": turn.at}
    rows = [
        first_seen | {"piece": piece, "place": place, "words": _words(database, hashes[piece])}
        for place, piece in places
        if piece in held
    ]
    insert = database.insert(passages).on_conflict_do_nothing().returning(passages.c.piece)
    if rows and (added := connection.scalars(insert, rows).all()):
        sizes = [{"key": key, "held": id, "more": PASSAGE_ROW_BYTES + WORD_BYTES * len(hashes[id])} for id in added]
        connection.execute(update(holdings).where(HELD).values(size=holdings.c.size + bindparam("more")), sizes)


def _words(database: Database, hashes: Collection[int]) -> str | list[int]:
    """The hashes as the database stores them. They are sorted, so that their order says nothing of the text."""
    return " ".join([f"{each:x}" for each in sorted(hashes)]) if database.file else sorted(hashes)


def _merge(database: Database, pages: int) -> bool:
    """Merges some of the index. False once nothing is left, which FTS5 shows by changing fewer than two rows."""
    changes = text("SELECT total_changes()")
    merge = text("INSERT INTO passage_words (passage_words, rank) VALUES ('merge', :pages)")
    with database.writing() as connection:
        before: int = connection.execute(changes).scalar_one()
        connection.execute(merge, {"pages": pages})
        after: int = connection.execute(changes).scalar_one()
    return after - before >= 2
