"""A copy of the SQLite store, made while it is in use."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.store.database import START_SECONDS, StoreError
from proxy.store.ownership import FILES_DIR
from proxy.store.sqlite_file import BACKUP_MARK, FILE_NAME, connect, connect_to_read, is_read_only


def back_up(data_dir: Path, target: Path) -> int:
    """The target appears whole or not at all, and the store is left in its format. Returns how many sessions it has."""
    store = data_dir / FILE_NAME
    try:
        if not store.is_file():
            raise StoreError(f"there is no store in {data_dir}")
        if os.path.lexists(target):
            raise StoreError(f"{target} exists already, and a backup replaces nothing")
        if target.resolve().parent == data_dir.resolve() and target.name.startswith(f"{FILE_NAME}-"):
            raise StoreError(f"SQLite would take {target} for a part of the store")
        with TemporaryDirectory(prefix=f".{FILE_NAME}-", dir=target.parent) as folder:
            copy = Path(folder, FILE_NAME).absolute()
            copy.touch(mode=0o600)
            snapshot(store, copy)
            count = _finish(copy)
            copy.rename(target)
    except OSError as error:
        raise StoreError(f"{store} could not be copied to {target}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise StoreError(f"{store} could not be copied to {target}: {error}") from None
    return count


def snapshot(store: Path, copy: Path) -> None:
    """It reads one snapshot, and holds up no turn. SQLite's backup API would start again after each one."""
    # A connection that may not write could not remove a log that it had to make.
    in_use = Path(f"{store}-wal").exists() or is_read_only(store)
    source = connect_to_read(store, START_SECONDS) if in_use else connect(store, "mode=rw", START_SECONDS)
    with closing(source):
        source.execute("SELECT 1 FROM sessions LIMIT 1").fetchall()  # or damage would be put down to the copy
        source.execute("VACUUM INTO ?", [str(copy)])


def _finish(copy: Path) -> int:
    """The mark tells a proxy that a log beside this file is another's. Writing it also flushes the copy to the disk."""
    with closing(connect(copy, "mode=rw")) as connection:
        [(count,)] = connection.execute("SELECT count(*) FROM sessions")
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'remembered'").fetchall():  # not in format 0001
            # Or to erase a session in the copy would erase the files of the store that it was copied from.
            connection.execute("DELETE FROM remembered WHERE name GLOB ?", [f"{FILES_DIR}*"])
        connection.execute(f"PRAGMA user_version={BACKUP_MARK}")
    return int(count)
