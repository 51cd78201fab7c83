"""Erasing a session, or some of its turns: the old ones, or a user's. Pieces that another session also holds stay."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, delete, exists, select, update

from proxy.store import files, histories
from proxy.store.archive import TURNS, title_for
from proxy.store.database import Database, Full, StoreError, chunks
from proxy.store.engines import INCREMENTAL
from proxy.store.histories import Histories
from proxy.store.ownership import files_dirs
from proxy.store.records import turn_in, user_mark
from proxy.store.schema import (
    ARCHIVED,
    compactions,
    erasures,
    holdings,
    passages,
    pieces,
    remembered,
    sessions,
    summaries,
    turns,
)

# One step on a full disk. What it changes must fit in the reserve.
STEP_ROWS = 10
STEP_PAGES = 50
STALE_INDEX = "stale_index"  # the name of a row in `remembered`

PIECES_OF_A_TURN = turns.c.preamble, turns.c.checkpoint, turns.c.shadow_checkpoint, turns.c.reply, turns.c.hidden


def mark(database: Database, key: bytes, now: float) -> None:
    """From here on, no turn that began earlier is stored under this key. See `Record.marks`."""

    def write() -> None:
        with database.writing() as connection:
            database.lock_new_sessions(connection, shared=False)
            _note_erasure(database, connection, key, now)

    database.using_reserve(write)


def erase(
    database: Database, files_dir: Path | None, keys: Sequence[bytes], now: float, *, idle_since: float | None = None
) -> list[bytes]:
    """Returns those that it erased. With `idle_since`, a session that has had a turn after that is spared.

    Their text stays in SQLite's log until `Database.scrub`.
    """
    erased = []
    for key in keys:
        at_once = partial(_erase, database, files_dir, key, now, idle_since)
        try:
            gone = at_once()
        except Full:
            database.using_reserve(partial(_erase_in_steps, database, key))
            gone = database.using_reserve(at_once)
        if gone:
            erased.append(key)
    return erased


def rebuild_stale_index(database: Database) -> None:
    """Once there is room, takes out of the search index what erasing on a full disk had to leave there."""
    stale = remembered.c.name == STALE_INDEX
    with database.reading() as connection:
        if not (database.file and connection.scalar(select(exists().where(stale)))):
            return
    database.require_room()
    with database.writing() as connection:
        connection.exec_driver_sql("INSERT INTO passage_words (passage_words) VALUES ('rebuild')")
        connection.execute(delete(remembered).where(stale))


def trim(database: Database, files_dir: Path | None, key: bytes, before: float) -> None:
    """Erase a session's turns before this time, and all that its later turns do not need."""
    with database.writing() as connection:
        if (_lock(connection, key) or 0) >= before and _erase_turns(connection, files_dir, key, turns.c.at < before):
            connection.execute(
                delete(summaries).where(summaries.c.session_key == key, summaries.c.claimed_until < before)
            )


def erase_user(database: Database, files_dir: Path | None, tenant: str, user: str, now: float) -> dict[bytes, int]:
    """Their turns, and all that only those hold. Returns how many went, by session."""
    mark(database, user_mark(tenant, user), now)
    theirs = select(sessions.c.key).join(turns).where(sessions.c.tenant == tenant, turns.c.user == user).distinct()
    with database.reading() as connection:
        keys = connection.scalars(theirs).all()
    return {key: database.using_reserve(partial(_erase_user_in, database, files_dir, key, user)) for key in keys}


def _erase_user_in(database: Database, files_dir: Path | None, key: bytes, user: str) -> int:
    others = TURNS.where(turns.c.session_key == key, turns.c.user.is_distinct_from(user))
    with database.writing() as connection:
        _lock(connection, key)
        # In a group chat, the others' histories open with the erased user's words too, and so give no title.
        first = others.where(turns.c.parent.is_(None), ARCHIVED).order_by(turns.c.side, turns.c.at).limit(1)
        row = connection.execute(first).mappings().first()
        history = histories.as_sent(connection, turn_in(row)) if row else None
        title = {"title": title_for(history[0]) if history else "", "titled_by": row["user"] if row else None}
        connection.execute(update(sessions).where(sessions.c.key == key, sessions.c.titled_by == user).values(title))
        erased = _erase_turns(connection, files_dir, key, turns.c.user == user)
        # These rows only save paying twice, and do not say whose they are. A summary in use is in its checkpoint.
        connection.execute(delete(summaries).where(summaries.c.session_key == key))
        if not connection.scalar(select(others.exists())):
            _erase_session(connection, files_dir, key)
    return erased


def _erase_turns(connection: Connection, files_dir: Path | None, key: bytes, which: ColumnElement[bool]) -> int:
    """Some of a session's turns, and all that the others do not need. Returns how many went."""
    ours = turns.c.session_key == key
    if not (going := {row.id: row.parent for row in connection.execute(select(turns).where(ours, which))}):
        return 0
    Histories(connection, key).rebase(going)
    made_by_them = compactions.c.turn_id.in_(select(turns.c.id).where(ours, which))
    connection.execute(delete(compactions).where(compactions.c.session_key == key, made_by_them))
    connection.execute(delete(turns).where(ours, which))
    left, links = Histories(connection, key), []
    unneeded = dict(left.parents)
    staying = connection.execute(select(turns.c.id, turns.c.parent, turns.c.link, *PIECES_OF_A_TURN).where(ours)).all()
    for turn_id, parent, link, *named in staying:
        if parent in going:  # so that the line stays whole
            while parent in going:
                parent = going[parent]
            connection.execute(update(turns).where(turns.c.id == turn_id).values(parent=parent))
        for id in named:
            unneeded.pop(id, None)
        for id in left.layouts[turn_id].messages.values() if turn_id in left.layouts else [link]:
            while id in unneeded:
                links.append(id)
                id = unneeded.pop(id)
    for some in chunks(list(unneeded)):
        connection.execute(delete(holdings).where(holdings.c.session_key == key, holdings.c.piece.in_(some)))
    _drop_unheld(connection, list(unneeded))
    if folders := [files.folder(each, key) for each in files_dirs(connection, files_dir)]:
        # A file is named by a link that a drifted history no longer has, while its checkpoints still name the file.
        checkpoints = {row.checkpoint for row in staying if row.checkpoint and row.id in left.layouts}
        naming = histories.bodies(connection, list(checkpoints)).values()
        for folder in folders:
            files.keep_only(folder, links, naming)
    return len(going)


def _erase(database: Database, files_dir: Path | None, key: bytes, now: float, idle_since: float | None) -> bool:
    with database.writing() as connection:
        updated_at = _lock(connection, key)
        if idle_since and updated_at and updated_at > idle_since:
            return False
        _erase_session(connection, files_dir, key)
        _note_erasure(database, connection, key, now)
    return True


def _erase_session(connection: Connection, files_dir: Path | None, key: bytes) -> None:
    for each in files_dirs(connection, files_dir):  # first, so that a failure leaves a session to erase again
        _remove_files(files.folder(each, key))
    held = connection.scalars(select(holdings.c.piece).where(holdings.c.session_key == key)).all()
    connection.execute(delete(sessions).where(sessions.c.key == key))
    connection.execute(delete(summaries).where(summaries.c.session_key == key))
    _drop_unheld(connection, held)


def _erase_in_steps(database: Database, key: bytes) -> None:
    """On a full disk SQLite's log has no room for a whole session. Its row stays, so that this can be done again."""
    with database.reading() as connection:
        turn_ids = connection.scalars(select(turns.c.id).where(turns.c.session_key == key)).all()
        summary_keys = connection.scalars(select(summaries.c.key).where(summaries.c.session_key == key)).all()
        held = connection.scalars(select(holdings.c.piece).where(holdings.c.session_key == key)).all()
    for column, ids in ((turns.c.id, turn_ids), (summaries.c.key, summary_keys)):
        for some in chunks(ids, STEP_ROWS):
            with _step(database) as connection:
                connection.execute(delete(column.table).where(column.in_(some)))
    for some in chunks(held, STEP_ROWS):
        with _step(database) as connection:
            # The search index grows by each word that is deleted from it. So their hashes stay until it is rebuilt.
            indexed = update(passages).where(passages.c.session_key == key, passages.c.piece.in_(some))
            if connection.execute(indexed.values(words="")).rowcount:
                connection.execute(
                    database.insert(remembered).values(name=STALE_INDEX, value=b"").on_conflict_do_nothing()
                )
            connection.execute(delete(holdings).where(holdings.c.session_key == key, holdings.c.piece.in_(some)))
            _drop_unheld(connection, some)


@contextmanager
def _step(database: Database) -> Iterator[Connection]:
    """A transaction that needs little room, however large the rows that it deletes.

    SQLite would write each freed page to its log, as zeros. Here they are left as they are, and then filled with pages
    from the end of the file or cut off with it, a few at a time.
    """
    with database.outside_transaction() as connection:
        sql = connection.exec_driver_sql
        sql("PRAGMA wal_checkpoint(RESTART)")
        try:
            sql("PRAGMA auto_vacuum=INCREMENTAL")
            if sql("PRAGMA auto_vacuum").scalar() == INCREMENTAL:  # not in a file that was made without it
                sql("PRAGMA secure_delete=FAST")
            sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()
            for _ in range(0, sql("PRAGMA freelist_count").scalar_one(), STEP_PAGES):
                sql("PRAGMA wal_checkpoint(RESTART)")
                # Python runs a statement with no columns to its end only in a script.
                connection.connection.executescript(f"PRAGMA incremental_vacuum({STEP_PAGES})")
        finally:
            connection.rollback()
            sql("PRAGMA secure_delete=ON")
            sql("PRAGMA auto_vacuum=FULL")


def _note_erasure(database: Database, connection: Connection, key: bytes, now: float) -> None:
    erasure = database.insert(erasures).values(session_key=key, at=now)
    connection.execute(erasure.on_conflict_do_update(index_elements=["session_key"], set_={"at": now}))


def _lock(connection: Connection, key: bytes) -> float | None:
    """Locks the session's row, so that no turn adds to it meanwhile. Returns the time of its last turn."""
    query = select(sessions.c.updated_at).where(sessions.c.key == key).with_for_update()
    updated_at: float | None = connection.scalar(query)
    return updated_at


def _drop_unheld(connection: Connection, ids: Sequence[bytes]) -> None:
    for some in chunks(sorted(ids)):
        # Locked first, and in order: two forks erased at once would each leave what they share to the other.
        connection.execute(select(pieces.c.id).where(pieces.c.id.in_(some)).order_by(pieces.c.id).with_for_update())
        connection.execute(
            delete(pieces).where(pieces.c.id.in_(some), ~exists().where(holdings.c.piece == pieces.c.id))
        )


def _remove_files(folder: Path) -> None:
    try:
        files.remove(folder)
    except OSError as error:
        raise StoreError(f"the files in {folder} could not be erased: {error.strerror}") from None
