"""The SQLite file, and what can be done to it behind SQLite's back.

SQLite keeps recent changes in a log beside the file, and trusts that the two belong together. It says nothing when the
file is deleted, replaced or cut short, and it writes the log into whichever file then has the name. So the file is
looked at before each use.

It is only ever read through SQLite: to close it in any other way would drop this process's locks on it.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

FILE_NAME = "compact-proxy.db"
BACKUP_MARK = 1  # the `user_version` of a backup that has not been put to use
REMEDY = "restore it, or move it aside to begin a new one"
OVERWRITTEN = "was overwritten while in use; restart the proxy to use what is there now"
LOG_LOST = "lost its -wal file while in use; restart the proxy"


class Spoiled(Exception):
    """The file must be neither read nor written. Its message completes a sentence that starts with the store's name."""


class _Header(NamedTuple):
    """Of the file itself, whatever its log holds."""

    is_backup: bool
    schema_version: int  # a copy that SQLite makes has another


class SqliteFile:
    def __init__(self, path: Path, wait_seconds: float) -> None:
        self.path, self._wait_seconds = path, wait_seconds
        self._log, self._log_index = Path(f"{path}-wal"), Path(f"{path}-shm")
        self._inode: int | None = None
        self._log_inode: int | None = None
        self._size = self._modified = 0
        self._header: _Header | None = None
        self._spoiled: str | None = None
        self._guard: sqlite3.Connection | None = None

    def is_open(self) -> bool:
        """Whether the path still names the file that was opened. Raises Spoiled if that file has been harmed."""
        if not (found := _stat(self.path)) or found.st_ino != self._inode:
            return False
        self._spoiled = self._spoiled or self._harm(found)
        if self._spoiled:
            raise Spoiled(self._spoiled)
        return True

    def open(self) -> bool:
        """Makes the file, or checks the one that is there. Returns whether that has taken another's place."""
        replaced = self._inode is not None
        self.close()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self.path.touch(mode=0o600, exist_ok=False)
            replaced = False
        except FileExistsError:
            self._take_over()
        found = self.path.stat()
        self._inode, self._size, self._modified = found.st_ino, found.st_size, found.st_mtime_ns
        return replaced

    def connect(self) -> sqlite3.Connection:
        if _inode(self.path) != self._inode:
            raise Spoiled("has just been replaced")
        return connect(self.path, "mode=rw", self._wait_seconds)

    def guard(self) -> None:
        """Holds the log open. The last connection to close writes the log into the file, but this one cannot."""
        if self._guard is None:
            self._guard = connect(self.path, "mode=ro", self._wait_seconds)
        _pragma(self._guard, "schema_version")
        self._log_inode, self._header = _inode(self._log), self._read_header()

    def written(self) -> None:
        """A write may have made the file longer, and it must be known how long, to see it cut."""
        if (found := _stat(self.path)) and found.st_ino == self._inode:
            self._size = max(self._size, found.st_size)

    def unguard(self) -> None:
        """Call before the other connections close, if the file is sound."""
        if self._guard:
            self._guard.close()
            self._guard = self._log_inode = None

    def close(self) -> None:
        """Call after the other connections have closed."""
        found = _stat(self.path)
        ours = found is not None and found.st_ino == self._inode
        if self._log_inode and self._log_inode == _inode(self._log) and (not ours or self._spoiled == OVERWRITTEN):
            self._remove_log()
        self.unguard()
        if found and ours and not found.st_size and not self._size:
            self.path.unlink()  # we made it, and could not set it up
        self._inode = self._header = self._spoiled = None

    def _take_over(self) -> None:
        deadline = time.monotonic() + self._wait_seconds  # another process may have only just made it
        while not self.path.stat().st_size:
            if time.monotonic() > deadline:
                raise Spoiled(f"is an empty file; {REMEDY}")
            time.sleep(0.02)
        had_log, header = self._log.exists(), self._read_header()
        if header is None and not self._is_sound():
            raise Spoiled(f"is cut short, or is no database; {REMEDY}")
        if header and header.is_backup and had_log:
            self._remove_log()  # it was left by the store that this one replaces
        for path in (self.path, self._log, self._log_index):
            with suppress(OSError):  # it may be another user's
                if path.stat().st_mode & 0o007:  # as a copy is, under the usual umask
                    path.chmod(0o600)

    def _harm(self, found: os.stat_result) -> str | None:
        if (found.st_size, found.st_mtime_ns) != (self._size, self._modified):
            header, shrunk = self._read_header(), found.st_size < self._size
            if shrunk and (not found.st_size or not (header or self._is_sound())):
                return f"was cut short while in use; {REMEDY}"
            if header and self._guard and header != self._header and not self._is_ours(header, self._guard):
                return OVERWRITTEN
            self._size, self._modified, self._header = found.st_size, found.st_mtime_ns, header or self._header
        return LOG_LOST if self._log_inode and self._log_inode != _inode(self._log) else None

    def _is_ours(self, header: _Header, guard: sqlite3.Connection) -> bool:
        """A header that SQLite has changed was in the log first, so open connections know of it."""
        with suppress(sqlite3.DatabaseError):
            return not header.is_backup and header.schema_version == _pragma(guard, "schema_version")
        return False

    def _read_header(self) -> _Header | None:
        """None if the file is shorter than it says. A sound one is too, while its log is being written into it."""
        with closing(connect(self.path, "immutable=1")) as alone, suppress(sqlite3.DatabaseError):
            header = _Header(_pragma(alone, "user_version") == BACKUP_MARK, _pragma(alone, "schema_version"))
            return None if self.path.stat().st_size % _pragma(alone, "page_size") else header
        return None

    def _is_sound(self) -> bool:
        """Slow, since it reads everything."""
        mode = "mode=ro" if self._log.exists() else "mode=rw"  # so that it neither empties a log nor leaves one
        with closing(connect(self.path, mode, self._wait_seconds)) as connection:
            try:
                return bool(connection.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)])
            except sqlite3.OperationalError:
                raise  # such as a lock, which says nothing of the file
            except sqlite3.DatabaseError:
                return False

    def _remove_log(self) -> None:
        for path in (self._log_index, self._log):
            path.unlink(missing_ok=True)


def connect(path: Path, how: str, wait_seconds: float = 0) -> sqlite3.Connection:
    """We say BEGIN ourselves, so that migrations are in the transaction too."""
    uri = f"{path.absolute().as_uri()}?{how}"
    return sqlite3.connect(uri, wait_seconds, isolation_level=None, check_same_thread=False, uri=True)


def connect_to_read(path: Path, wait_seconds: float) -> sqlite3.Connection:
    """Writes nothing in the folder. Unless it is told that there is no log, SQLite would make one."""
    has_log = Path(f"{path}-wal").exists() and not _is_backup(path)  # a log beside a backup is the replaced store's
    return connect(path, "mode=ro" if has_log else "immutable=1", wait_seconds)


def _is_backup(path: Path) -> bool:
    with closing(connect(path, "immutable=1")) as alone, suppress(sqlite3.DatabaseError):
        return _pragma(alone, "user_version") == BACKUP_MARK
    return False


def is_read_only(path: Path) -> bool:
    return path.exists() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    [(value,)] = connection.execute(f"PRAGMA {name}").fetchall()
    return int(value)


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _inode(path: Path) -> int | None:
    return found.st_ino if (found := _stat(path)) else None
