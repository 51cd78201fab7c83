"""The SQLite file, and the checks that stop the proxy from writing to one that was changed behind SQLite's back.

SQLite keeps recent changes in a write-ahead log beside the file, and trusts that the two belong together. It does not
notice when the file is replaced or cut short, and it writes the log into whichever file then has the name. So the file
is checked before each use. A log is never deleted here: where it may be another file's, the store is refused.

The file is only ever read through SQLite, since closing it in any other way would drop this process's locks on it.
`status` imports this module, which therefore uses only the standard library.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

FILE_NAME = "compact-proxy.db"
BACKUP_MARK = 1  # the `user_version` of a backup that no proxy has opened, and which therefore has no log of its own
REMEDY = "move it aside with its -wal and -shm files, then begin anew or run `compact-proxy restore`"
REPLACED = "was replaced while in use, so nothing more is written; stop the proxy, and its next start says what to do"
FILE_ALONE = "mode=ro&immutable=1"  # opens a database as if it had no log
PRAGMAS = (
    "page_size=2048",  # a turn changes a few bytes in each of many pages
    "synchronous=NORMAL",  # with WAL this survives a killed process; a power cut may lose the last turns
    "foreign_keys=ON",
    "secure_delete=ON",
    "wal_autocheckpoint=224",
    "journal_size_limit=655360",
)


class Spoiled(Exception):
    """The file must be neither read nor written. Its message completes a sentence that starts with the store's name."""


class SqliteFile:
    def __init__(self, path: Path, wait_seconds: float) -> None:
        self.path, self._wait_seconds = path, wait_seconds
        self._log, self._log_index = log_of(path), Path(f"{path}-shm")
        self._stray_note = Path(f"{path}-replaced")  # tells the next process that the log is the replaced file's
        self._seen: os.stat_result | None = None  # the file at the last check; None until it is opened
        self._log_inode: int | None = None
        self._schema_version: int | None = None  # it changes if a backup is copied over the file
        self._is_new = False  # this process made the file, and has not set it up yet
        self._spoiled: str | None = None
        self._guard: sqlite3.Connection | None = None

    def needs_opening(self) -> bool:
        """True at first, and when the store has vanished with its log, so that a new one can safely begin."""
        return self._seen is None or not any(map(_stat, (self.path, self._log, self._log_index)))

    def open(self) -> None:
        """Makes the file, or checks the one that is there."""
        self._is_new = self.create()
        if not self._is_new:
            self._require_whole()
        self._seen = self.path.stat()

    def create(self) -> bool:
        """Makes an empty file that only its owner can read. False if there is a file already."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.refuse_stray_log()
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
            return True
        for path in (self.path, self._log, self._log_index):
            with suppress(OSError):  # it may be another user's
                if path.stat().st_mode & 0o007:  # as a copy is, under the usual umask
                    path.chmod(0o600)
        return False

    def connect(self) -> sqlite3.Connection:
        if not self._seen or _inode(self.path) != self._seen.st_ino:
            raise Spoiled(REPLACED)
        connection = connect(self.path, "mode=rw", self._wait_seconds)
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def put_to_use(self) -> None:
        """Turns on the log. A store that has it on needs no write, so it opens while another process has it locked."""
        with closing(self.connect()) as connection:
            if _pragma(connection, "user_version") == BACKUP_MARK:
                connection.execute("PRAGMA user_version=0")
            connection.execute("PRAGMA journal_mode=WAL")
            _pragma(connection, "schema_version")  # a connection opens the log at its first read
            # The last connection to close writes the log into the file, even a spoiled one. This one cannot write.
            self._guard = self._guard or connect(self.path, "mode=ro", self._wait_seconds)
            _pragma(self._guard, "schema_version")
        self._is_new = False
        self._log_inode, self._schema_version = _inode(self._log), _header(self.path, "schema_version")

    def check(self) -> None:
        """Raises Spoiled if the file is not the one that was opened, or has been harmed."""
        if self._seen is None or (found := _stat(self.path)) is None:
            raise Spoiled("is gone; put it back, or move its -wal and -shm files aside to begin a new one")
        if not self._spoiled:
            self._spoiled = self._harm(self._seen, found)
            if self._spoiled == REPLACED and self._log_inode and self._log_inode == _inode(self._log):
                self._stray_note.touch(mode=0o600)
        if self._spoiled:
            raise Spoiled(self._spoiled)
        self._seen = found

    def unguard(self) -> None:
        """Call before the other connections close, so that the last of them writes the log into a sound file."""
        if self._guard:
            self._guard.close()
            self._guard = None

    def close(self) -> None:
        """Call after the other connections have closed."""
        self.unguard()
        if self._is_new and (found := _stat(self.path)) and not found.st_size:
            self.path.unlink()  # its setting up failed, and the next start would refuse an empty file
        self._seen = self._log_inode = self._spoiled = None

    def refuse_stray_log(self) -> None:
        """SQLite would write another file's log into this one, or delete a log whose file is missing or empty."""
        aside = f"stop every proxy, and move that log and {self._log_index.name} aside"
        if not self._log.exists():
            self._stray_note.unlink(missing_ok=True)
        elif not (self.path.exists() and self.path.stat().st_size) or is_backup(self.path):
            raise Spoiled(f"is not the file that {self._log.name} was written for; {aside}")
        elif self._stray_note.exists():
            raise Spoiled(
                f"was replaced while in use, and {self._log.name} holds the latest turns of the file that was there. "
                f"If you have put that file back, remove {self._stray_note.name}. If not, {aside}"
            )

    def _require_whole(self) -> None:
        deadline = time.monotonic() + self._wait_seconds  # another process may have only just made the file
        while not self.path.stat().st_size:
            if time.monotonic() > deadline:
                raise Spoiled(f"is an empty file; {REMEDY}")
            time.sleep(0.02)
        if self._is_cut_short():
            raise Spoiled(f"is cut short, or is no database; {REMEDY}")

    def _harm(self, before: os.stat_result, now: os.stat_result) -> str | None:
        if now.st_ino != before.st_ino:
            return REPLACED
        if now.st_size < before.st_size and (not now.st_size or self._is_cut_short()):
            return f"was cut short while in use; {REMEDY}"
        if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns) and self._is_overwritten():
            return REPLACED
        if self._log_inode and self._log_inode != _inode(self._log):
            return "lost its -wal file while in use; restart the proxy"
        return None

    def _is_overwritten(self) -> bool:
        """A change that SQLite made to the file's header was in the log first, so the open connections know of it."""
        if self._guard is None or (version := _header(self.path, "schema_version")) is None:
            return False
        known, self._schema_version = self._schema_version, version
        with suppress(sqlite3.DatabaseError):
            return is_backup(self.path) or (version != known and version != _pragma(self._guard, "schema_version"))
        return True

    def _is_cut_short(self) -> bool:
        """A sound file is also shorter than its header says while the log is being written into it.

        Only then is all of it read, which is slow.
        """
        if (page_size := _header(self.path, "page_size")) and not self.path.stat().st_size % page_size:
            return False
        mode = "mode=ro" if self._log.exists() else "mode=rw"  # so that it neither empties a log nor leaves one
        with closing(connect(self.path, mode, self._wait_seconds)) as connection:
            return not is_sound(connection)


def connect(path: Path, how: str, wait_seconds: float = 0) -> sqlite3.Connection:
    """The caller says BEGIN, since Python's own transactions leave out the statements of a migration."""
    uri = f"{path.absolute().as_uri()}?{how}"
    return sqlite3.connect(uri, wait_seconds, isolation_level=None, check_same_thread=False, uri=True)


def connect_to_read(path: Path, wait_seconds: float) -> sqlite3.Connection:
    """Writes nothing in the folder. Unless it is told that there is no log, SQLite would make one."""
    has_own_log = log_of(path).exists() and not is_backup(path)
    return connect(path, "mode=ro" if has_own_log else FILE_ALONE, wait_seconds)


def log_of(path: Path) -> Path:
    """It exists while a process has the store open, and after one was killed."""
    return Path(f"{path}-wal")


def is_backup(path: Path) -> bool:
    return _header(path, "user_version") == BACKUP_MARK


def is_read_only(path: Path) -> bool:
    return path.exists() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def is_sound(connection: sqlite3.Connection) -> bool:
    """Reads the whole database."""
    try:
        return bool(connection.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)])
    except sqlite3.OperationalError:
        raise  # such as a lock, which says nothing of the file
    except sqlite3.DatabaseError:
        return False


def lacking() -> str | None:
    """Why this Python's SQLite cannot hold a store, if it cannot."""
    if sqlite3.sqlite_version_info < (3, 35):
        return "is older than 3.35"
    with closing(sqlite3.connect(":memory:")) as probe:
        try:
            probe.execute("CREATE VIRTUAL TABLE probe USING fts5(words)")
        except sqlite3.OperationalError:
            return "lacks FTS5"
    return None


def _header(path: Path, name: str) -> int | None:
    """A field of the file itself, whatever its log holds. None if the file is shorter than its header says."""
    with closing(connect(path, FILE_ALONE)) as alone, suppress(sqlite3.DatabaseError):
        _pragma(alone, "schema_version")  # this reads the header, which asking for the page size does not
        return _pragma(alone, name)
    return None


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
