"""Copying the SQLite store to a file while it is in use, and putting such a copy back."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.store import sqlite_file
from proxy.store.database import START_SECONDS, WAIT_SECONDS, StoreError, require_known_format
from proxy.store.schema import FILES_DIR
from proxy.store.sqlite_file import BACKUP_MARK, FILE_NAME, Spoiled, SqliteFile, connect, connect_to_read

FORMAT_OF_A_STORE = "SELECT version_num FROM alembic_version, secrets WHERE name = 'tenant_key'"


def back_up(data_dir: Path, target: Path) -> int:
    """The target appears whole or not at all, and the store is left in its format. Returns how many sessions it has."""
    store = data_dir / FILE_NAME
    with _explained(f"{store} could not be copied to {target}"):
        if not store.is_file():
            raise StoreError(f"there is no store in {data_dir}")
        if sqlite_file.log_of(store).exists():
            _refuse_if_replaced(store)
        if os.path.lexists(target):
            raise StoreError(f"{target} exists already, and a backup replaces nothing")
        if target.resolve().parent == data_dir.resolve() and target.name.startswith(f"{FILE_NAME}-"):
            raise StoreError(f"SQLite would take {target} for a part of the store")
        with TemporaryDirectory(prefix=f".{FILE_NAME}-", dir=target.parent) as folder:
            copy = Path(folder, FILE_NAME).absolute()
            copy.touch(mode=0o600)
            _snapshot(store, copy)
            count = _mark_as_backup(copy)
            copy.rename(target)
    return count


def restore(data_dir: Path, backup: Path) -> int:
    """Replaces all that the store holds, in one transaction. Returns how many sessions the backup has."""
    store = data_dir / FILE_NAME
    with _explained(f"{backup} could not be restored"):
        if not backup.is_file():
            raise StoreError(f"there is no file {backup}")
        if store.exists() and backup.samefile(store):
            raise StoreError(f"{backup} is the store itself")
        with closing(connect_to_read(backup, WAIT_SECONDS)) as source:
            count = _checked_sessions(source, backup)
            with _held_alone(store) as target:
                source.backup(target)
    return count


def _refuse_if_replaced(store: Path) -> None:
    try:
        SqliteFile(store, WAIT_SECONDS).refuse_stray_log()
    except Spoiled as error:
        raise StoreError(f"the store at {store} {error}") from None


def _snapshot(store: Path, copy: Path) -> None:
    """VACUUM INTO reads one snapshot and holds up no turn, and it leaves out free pages, which can hold erased text."""
    # With no log yet, SQLite makes one, and only a connection that may write can remove it afterwards.
    only_read = sqlite_file.log_of(store).exists() or sqlite_file.is_read_only(store)
    source = connect_to_read(store, START_SECONDS) if only_read else connect(store, "mode=rw", START_SECONDS)
    with closing(source):
        source.execute("SELECT 1 FROM sessions LIMIT 1").fetchall()  # so that an error blames the store, not the copy
        source.execute("VACUUM INTO ?", [str(copy)])


def _mark_as_backup(copy: Path) -> int:
    """Returns how many sessions the copy has. Writing the mark also flushes the copy to the disk."""
    with closing(connect(copy, "mode=rw")) as connection:
        [(count,)] = connection.execute("SELECT count(*) FROM sessions")
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'remembered'").fetchall():  # not in format 0001
            # Forget the files folders, so that erasing a session in the copy leaves the live store's files alone.
            connection.execute("DELETE FROM remembered WHERE name GLOB ?", [f"{FILES_DIR}*"])
        connection.execute(f"PRAGMA user_version={BACKUP_MARK}")
    return int(count)


def _checked_sessions(source: sqlite3.Connection, backup: Path) -> int:
    """Refuses a file that this version could not use as its store. Returns how many sessions it has."""
    if not sqlite_file.is_sound(source):
        raise StoreError(f"{backup} is damaged, or is no database")
    try:
        [(found,)] = source.execute(FORMAT_OF_A_STORE)
    except (sqlite3.OperationalError, ValueError):
        raise StoreError(f"{backup} is no backup of a compact-proxy store") from None
    require_known_format(str(backup), found)
    return int(source.execute("SELECT count(*) FROM sessions").fetchone()[0])


@contextmanager
def _held_alone(store: Path) -> Iterator[sqlite3.Connection]:
    """Refused beside a running proxy, whose memory would still hold the replaced store's turns and tenant key."""
    _refuse_if_replaced(store)
    SqliteFile(store, WAIT_SECONDS).create()
    with closing(connect(store, "mode=rw", WAIT_SECONDS)) as connection:
        try:
            # SQLite gives up the log only if no other connection is open, and first writes it into the file.
            connection.execute("PRAGMA journal_mode=DELETE")
            connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise StoreError(f"the store at {store} is in use; stop the proxy, then restore") from None
            raise StoreError(f"the store at {store} failed: {error}; {sqlite_file.REMEDY}") from None
        yield connection


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{failure}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise StoreError(f"{failure}: {error}") from None
