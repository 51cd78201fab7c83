"""Opening the database, and all that differs between SQLite and PostgreSQL."""

import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import Connection, Table, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError

from proxy.store import engines, files, reserve, schema
from proxy.store.sqlite_file import FILE_NAME, REMEDY, Spoiled, SqliteFile, connect_to_read

T = TypeVar("T")

log = logging.getLogger(__name__)

WAIT_SECONDS = 2  # for a lock or a connection
START_SECONDS = 20  # for another process that is setting up the same file
SCRUB_SECONDS = 0.5  # between tries to empty a log that another program is reading
MIGRATION_LOCK, SESSIONS_LOCK = 8484, 8485

_ALEMBIC = threading.Lock()  # it keeps its connection in a global, and a process can open several stores


class StoreError(Exception):
    """One line that names the store and the cause, and never a conversation's text or a password."""


class Locked(StoreError):
    """Another process is writing to the SQLite file."""


class Full(StoreError):
    """SQLite's disk takes no more."""


class NeedsWriting(StoreError):
    """A store that cannot be read until it is migrated, or its log is recovered."""


class NeedsUpgrade(StoreError):
    """A store of an older format, which an older proxy may still be using."""


FAILURES = {
    sqlite3.SQLITE_BUSY: Locked,
    sqlite3.SQLITE_FULL: Full,
    sqlite3.SQLITE_IOERR: Full,  # as for a quota
    sqlite3.SQLITE_CANTOPEN: NeedsWriting,
}


class Database:
    def __init__(
        self,
        data_dir: Path,
        url: str | None = None,
        on_loss: Callable[[], None] = lambda: None,
        *,
        create: bool = True,
        upgrade: bool = True,
        read_only: bool = False,
    ) -> None:
        """`on_loss` is called when the store has vanished, and an empty one has taken its place."""
        self._create, self.read_only = create and not read_only, read_only
        self._upgrade = upgrade
        path = data_dir / FILE_NAME
        self.file = None if url else path
        self._watched = None if url or read_only else SqliteFile(path, WAIT_SECONDS)
        connect = self._watched.connect if self._watched else partial(connect_to_read, path, WAIT_SECONDS)
        try:
            self.engine = engines.for_postgres(url, WAIT_SECONDS) if url else engines.for_sqlite(path, connect)
        except ValueError as error:
            raise StoreError(error) from None
        self.name = str(self.file or self.engine.url.set(query={}))
        self.tenant_key = secrets.token_bytes(32)
        # SQLite has one writer. Threads queue on this lock, since SQLite itself would make them sleep and retry.
        self._writer: AbstractContextManager[Any] = nullcontext() if url else threading.Lock()
        # No lock for PostgreSQL: if it does not answer, threads would wait out their timeouts one after another.
        self._opening: AbstractContextManager[Any] = nullcontext() if url else threading.Lock()
        self._open = False
        self._damage: str | None = None
        self._scrubbing: threading.Thread | None = None
        self._closing = threading.Event()
        self._on_loss: Callable[[], None] = lambda: None
        self.using_reserve(self._start)
        self._on_loss = on_loss

    def insert(self, table: Table) -> Any:
        """An INSERT that takes ON CONFLICT. Both databases spell it the same way, if its arguments are named."""
        return sqlite.insert(table) if self.file else postgresql.insert(table)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._opened(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.outside_transaction() as connection, connection.begin():
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def outside_transaction(self) -> Iterator[Connection]:
        """For the writes that SQLite does only there, such as emptying its log."""
        with self._writer, self.reading() as connection:
            if self._damage:  # writing to a damaged file could spoil what can still be recovered
                raise StoreError(self._damage)
            yield connection
            if self._watched:
                self._watched.written()

    def lock_new_sessions(self, connection: Connection, *, shared: bool) -> None:
        """Until the transaction ends. Those who make sessions share the lock, and one who erases has it alone."""
        if not self.file:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock{'_shared' * shared}({SESSIONS_LOCK})")

    def require_room(self) -> None:
        """Call before a write that adds data. Erasing does not, since it must work on a disk that is nearly full."""
        if self.file and files.nearly_full(self.file.parent):
            raise StoreError(f"the store at {self.name} is not written: its disk is nearly full")
        if self.file:
            reserve.keep(self.file)

    def using_reserve(self, work: Callable[[], T]) -> T:
        """For the small writes that erasing needs. On a full disk they get the reserve."""
        try:
            return work()
        except Full:
            if not (self.file and reserve.give_up(self.file)):
                raise
        return work()

    def scrub(self) -> bool:
        """Empties SQLite's log, where erased text lingers. If that cannot be done now, it is done as soon as it can."""
        if self.file is None or self._empty_log(WAIT_SECONDS):
            return True
        with self._opening:
            if not (self._scrubbing and self._scrubbing.is_alive()):
                self._scrubbing = threading.Thread(target=self._scrub_later, daemon=True)
                self._scrubbing.start()
        return False

    def close(self) -> None:
        self._closing.set()
        if self._scrubbing:
            self._scrubbing.join()
        with self._opening:
            self._disconnect()

    def _empty_log(self, wait_seconds: float) -> bool:
        def checkpoint() -> bool:
            with self.outside_transaction() as connection:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={wait_seconds * 1000:.0f}")
                try:
                    return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
                finally:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout={WAIT_SECONDS * 1000:.0f}")

        try:
            return self.using_reserve(checkpoint)
        except StoreError:
            return False

    def _scrub_later(self) -> None:
        """It never waits for the reader, since turns would wait with it."""
        while not self._closing.wait(SCRUB_SECONDS):
            if self._empty_log(0):
                return
        self._empty_log(0)

    def _disconnect(self) -> None:
        if self._watched is None:
            self.engine.dispose()
            return
        with suppress(Spoiled, OSError, sqlite3.Error):
            if self._watched.is_open() and not self._damage:
                self._watched.unguard()
        self.engine.dispose()
        with suppress(OSError):
            self._watched.close()

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """Whatever goes wrong with the store in this block becomes a StoreError."""
        try:
            with self._opening:
                self._ensure_open()
            yield
        except Spoiled as error:
            raise StoreError(f"the store at {self.name} {error}") from None
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            self._open = False  # check it again on next use: it may come back empty
            if not self.file:  # after a failover the pooled connections are alive, and stay read-only
                self.engine.dispose()
            cause = getattr(error, "orig", None) or error
            message = f"the store at {self.name} failed: {str(cause).strip().splitlines()[0]}"
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._damage = message = f"{message}; {REMEDY}"
            raise FAILURES.get(code, StoreError)(message) from None

    def _start(self) -> None:
        """Retries while locked: when proxies start together, SQLite does not wait for the lock that turns on WAL."""
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                with self.reading():
                    return
            except StoreError as error:
                self._disconnect()
                if not isinstance(error, Locked) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def _ensure_open(self) -> None:
        if self._watched and not self._watched.is_open():
            self._open, self._damage = False, None
            self.engine.dispose()
            if self._watched.open():
                log.warning("The store at %s was replaced, and the new one is now in use", self.name)
        if self._open:
            return
        with self.engine.connect() as connection:
            if (found := _revision(connection)) is None and not self._create:
                raise StoreError(f"{self.name} holds no compact-proxy store")
            if found != schema.REVISION:
                if self.read_only:
                    raise NeedsWriting(f"the store at {self.name} is read-only, and its format is {found}")
                if found and found < schema.REVISION and not self._upgrade:
                    raise NeedsUpgrade(f"the store at {self.name} has the older format {found}")
                self._migrate(connection)
            if self._watched:
                engines.put_to_use(connection)
            key = select(schema.secrets.c.value).where(schema.secrets.c.name == "tenant_key")
            self.tenant_key = connection.execute(key).scalar_one()
        if self._watched:
            self._watched.guard()
        self._open = True
        if found is None:
            self._on_loss()

    def _migrate(self, connection: Connection) -> None:
        """Makes or upgrades the tables, in one transaction, and one replica at a time."""
        connection.rollback()
        if self.file:
            if _revision(connection) is None:
                connection.exec_driver_sql("PRAGMA auto_vacuum=FULL")  # the file shrinks as sessions are erased
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "proxy.store:migrations")
        try:
            with _ALEMBIC:
                command.upgrade(config, "head")
        except CommandError:
            newer = f"its format is {_revision(connection)}, and this one reads up to {schema.REVISION}"
            raise StoreError(f"the store at {self.name} is from a newer compact-proxy: {newer}") from None
        # After a loss the key in memory goes back in, so that tenants stay who they were.
        key = self.insert(schema.secrets).values(name="tenant_key", value=self.tenant_key)
        connection.execute(key.on_conflict_do_nothing())
        connection.commit()


def chunks(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """A statement takes only so many parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))


def _revision(connection: Connection) -> str | None:
    """The store's format, or None where there is no store yet."""
    return MigrationContext.configure(connection).get_current_revision()
