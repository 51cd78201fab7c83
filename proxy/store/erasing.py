"""Erasing sessions, a user's turns, or a session's old turns. Pieces that another session also holds stay.

Erased text stays in SQLite's log until `Database.scrub`.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, delete, exists, select, update

from proxy.messages.codec import digest
from proxy.store import files, histories
from proxy.store.archive import TURNS, title_for
from proxy.store.database import Database, StoreError, chunks
from proxy.store.histories import Histories
from proxy.store.reading import SessionName, family, stored_sessions
from proxy.store.records import session_key, tenant_mark, turn_in, user_mark
from proxy.store.schema import (
    ARCHIVED,
    FILES_DIR,
    compactions,
    erasures,
    holdings,
    pieces,
    remembered,
    sessions,
    summaries,
    turns,
)

PIECES_OF_A_TURN = turns.c.preamble, turns.c.checkpoint, turns.c.shadow_checkpoint, turns.c.reply, turns.c.hidden


def erase_family(
    database: Database,
    files_dir: Path | None,
    tenant: str,
    id: str | None,
    clock: Callable[[], float],
    unstored: Iterable[SessionName] = (),
) -> set[bytes]:
    """Erases a session with its subagents, or with no id all of the tenant's. Returns the keys of those that went."""
    _mark(database, tenant_mark(tenant) if id is None else session_key(tenant, id), clock())
    known = [*unstored, *stored_sessions(database, tenant)]
    ids = {each.id for each in known} if id is None else family(known, id)
    return set(erase(database, files_dir, [session_key(tenant, each) for each in ids], clock()))


def erase(
    database: Database, files_dir: Path | None, keys: Iterable[bytes], now: float, *, idle_since: float | None = None
) -> list[bytes]:
    """Erases sessions, and returns the keys of those that went. One with a turn after `idle_since` is spared."""
    erased = []
    for key in keys:
        with database.writing() as connection:
            updated_at = _lock(connection, key)
            if idle_since and updated_at and updated_at > idle_since:
                continue
            _erase_session(connection, files_dir, key)
            database.upsert(connection, erasures, session_key=key, at=now)
        erased.append(key)
    return erased


def trim(database: Database, files_dir: Path | None, key: bytes, before: float) -> None:
    """Erases a session's turns before this time, and all that its later turns do not need."""
    with database.writing() as connection:
        if (_lock(connection, key) or 0) >= before and _erase_turns(connection, files_dir, key, turns.c.at < before):
            connection.execute(
                delete(summaries).where(summaries.c.session_key == key, summaries.c.claimed_until < before)
            )


def erase_user(database: Database, files_dir: Path | None, tenant: str, user: str, now: float) -> dict[bytes, int]:
    """Erases a user's turns, and all that only those hold. Returns how many turns went, by session."""
    _mark(database, user_mark(tenant, user), now)
    theirs = select(sessions.c.key).join(turns).where(sessions.c.tenant == tenant, turns.c.user == user).distinct()
    with database.reading() as connection:
        keys = connection.scalars(theirs).all()
    return {key: _erase_user_in(database, files_dir, key, user) for key in keys}


def note_files_dir(database: Database, files_dir: Path) -> None:
    """Records the folder in the store, so that a session's files go with it whichever process erases it."""
    path = os.fsencode(files_dir)
    with database.writing() as connection:
        database.upsert(connection, remembered, name=FILES_DIR + digest(path).hex(), value=path)


def files_dirs(connection: Connection, own: Path | None) -> set[Path]:
    """Every folder that sessions of this store may have files in."""
    noted = connection.scalars(select(remembered.c.value).where(remembered.c.name.startswith(FILES_DIR)))
    return {Path(os.fsdecode(path)) for path in noted} | ({own} if own else set())


def _mark(database: Database, key: bytes, now: float) -> None:
    """Stops the turns under way, in any process, from being stored under this key. See `Record.marks`."""
    with database.writing() as connection:
        database.lock_new_sessions(connection, shared=False)
        database.upsert(connection, erasures, session_key=key, at=now)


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
        # Summaries do not say whose they are, so all go. One that is in use is also in its checkpoint.
        connection.execute(delete(summaries).where(summaries.c.session_key == key))
        if not connection.scalar(select(others.exists())):
            _erase_session(connection, files_dir, key)
    return erased


def _erase_turns(connection: Connection, files_dir: Path | None, key: bytes, which: ColumnElement[bool]) -> int:
    """Erases some of a session's turns, and all that the others do not need. Returns how many turns went."""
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
        if parent in going:  # its nearest ancestor that stays becomes its parent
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


def _erase_session(connection: Connection, files_dir: Path | None, key: bytes) -> None:
    for each in files_dirs(connection, files_dir):  # first, so that a failure leaves a session to erase again
        try:
            files.remove(folder := files.folder(each, key))
        except OSError as error:
            raise StoreError(f"the files in {folder} could not be erased: {error.strerror}") from None
    held = connection.scalars(select(holdings.c.piece).where(holdings.c.session_key == key)).all()
    connection.execute(delete(sessions).where(sessions.c.key == key))
    connection.execute(delete(summaries).where(summaries.c.session_key == key))
    _drop_unheld(connection, held)


def _lock(connection: Connection, key: bytes) -> float | None:
    """Locks the session's row, so that no turn adds to it meanwhile. Returns the time of its last turn."""
    query = select(sessions.c.updated_at).where(sessions.c.key == key).with_for_update()
    updated_at: float | None = connection.scalar(query)
    return updated_at


def _drop_unheld(connection: Connection, ids: Sequence[bytes]) -> None:
    """Deletes those of these pieces that no session holds."""
    for some in chunks(sorted(ids)):
        # Locked first, and in order: two forks erased at once would each leave what they share to the other.
        connection.execute(select(pieces.c.id).where(pieces.c.id.in_(some)).order_by(pieces.c.id).with_for_update())
        connection.execute(
            delete(pieces).where(pieces.c.id.in_(some), ~exists().where(holdings.c.piece == pieces.c.id))
        )
