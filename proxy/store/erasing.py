"""Erasing a session, or its old turns. Pieces that another session also holds stay."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, delete, exists, select, update

from proxy.store import files, histories
from proxy.store.database import Database, Full, StoreError, chunks
from proxy.store.engines import INCREMENTAL
from proxy.store.ownership import files_dirs
from proxy.store.schema import compactions, erasures, holdings, passages, pieces, remembered, sessions, summaries, turns

# One step on a full disk. What it changes must fit in the reserve.
STEP_ROWS = 10
STEP_PAGES = 50
STALE_INDEX = "stale_index"  # the name of a row in `remembered`

PIECES_OF_A_TURN = turns.c.preamble, turns.c.checkpoint, turns.c.shadow_checkpoint, turns.c.reply, turns.c.hidden


def mark(database: Database, key: bytes, now: float) -> None:
    """From here on, no turn that began earlier makes a session under this key. See `Record.marks`."""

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
        if (_lock(connection, key) or 0) < before:
            return  # nothing would be left of it
        ours = turns.c.session_key == key
        old = ours & (turns.c.at < before)
        if not (going := set(connection.scalars(select(turns.c.id).where(old)))):
            return
        histories.rebase(connection, key, going)
        connection.execute(delete(turns).where(old))
        connection.execute(delete(compactions).where(compactions.c.session_key == key, compactions.c.at < before))
        connection.execute(delete(summaries).where(summaries.c.session_key == key, summaries.c.claimed_until < before))
        unneeded, links = histories.parents(connection, key), []
        laid_out = histories.layouts_of(connection, key)
        staying = connection.execute(select(turns.c.id, turns.c.link, *PIECES_OF_A_TURN).where(ours)).all()
        for turn_id, link, *named in staying:
            for id in named:
                unneeded.pop(id, None)
            for id in laid_out[turn_id].messages.values() if turn_id in laid_out else [link]:
                while id in unneeded:
                    links.append(id)
                    id = unneeded.pop(id)
        for some in chunks(list(unneeded)):
            connection.execute(delete(holdings).where(holdings.c.session_key == key, holdings.c.piece.in_(some)))
        _drop_unheld(connection, list(unneeded))
        if folders := [files.folder(each, key) for each in files_dirs(connection, files_dir)]:
            # A file is named by a link that a drifted history no longer has, while its checkpoints still name the file.
            checkpoints = {row.checkpoint for row in staying if row.checkpoint and row.id in laid_out}
            naming = histories.bodies(connection, list(checkpoints)).values()
            for folder in folders:
                files.keep_only(folder, links, naming)


def _erase(database: Database, files_dir: Path | None, key: bytes, now: float, idle_since: float | None) -> bool:
    with database.writing() as connection:
        updated_at = _lock(connection, key)
        if idle_since and updated_at and updated_at > idle_since:
            return False
        for each in files_dirs(connection, files_dir):  # first, so that a failure leaves a session to erase again
            _remove_files(files.folder(each, key))
        held = connection.scalars(select(holdings.c.piece).where(holdings.c.session_key == key)).all()
        connection.execute(delete(sessions).where(sessions.c.key == key))
        connection.execute(delete(summaries).where(summaries.c.session_key == key))
        _drop_unheld(connection, held)
        _note_erasure(database, connection, key, now)
    return True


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
