"""Opening the database, and all that differs between SQLite and PostgreSQL."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from proxy.store import FORMAT, files, schema
from proxy.store.migrations import MIGRATIONS, format_of, migrate
from proxy.store.sqlite_file import FILE_NAME, REMEDY, Spoiled, SqliteFile, connect_to_read, lacking

T = TypeVar("T")

WAIT_SECONDS = 2  # for a lock or a connection
START_SECONDS = 20  # for another process that is setting up the same file
MIGRATION_LOCK, SESSIONS_LOCK = 8484, 8485
COPY_IT = "copy its folder to a disk that can be written, and read it there"


class StoreError(Exception):
    """One line that names the store and the cause, and never a conversation's text or a password."""


class Locked(StoreError):
    """Another process is writing to the SQLite file."""


class Database:
    def __init__(
        self,
        data_dir: Path,
        url: str | None = None,
        on_loss: Callable[[], None] = lambda: None,
        *,
        may_migrate: bool = True,
        read_only: bool = False,
    ) -> None:
        """Opens the store, and with `may_migrate` makes or upgrades its tables.

        `on_loss` is called when the store has vanished, and an empty one has taken its place.
        """
        self._may_migrate, self._read_only = may_migrate and not read_only, read_only
        path = data_dir / FILE_NAME
        self.file = None if url else path
        self._watched = None if url or read_only else SqliteFile(path, WAIT_SECONDS)
        connect = self._watched.connect if self._watched else partial(connect_to_read, path, WAIT_SECONDS)
        self.engine = _postgres_engine(url) if url else _sqlite_engine(path, connect)
        self.name = str(self.file or self.engine.url.set(query={}))
        self.tenant_key = secrets.token_bytes(32)
        self.upgraded_from: str | None = None
        self.needs_scrub = False  # SQLite's log may still hold erased text
        # SQLite has one writer. Threads queue on this lock, since SQLite itself would make them sleep and retry.
        self._writer: AbstractContextManager[Any] = nullcontext() if url else threading.Lock()
        # No lock for PostgreSQL: if it does not answer, threads would wait out their timeouts one after another.
        self._opening: AbstractContextManager[Any] = nullcontext() if url else threading.Lock()
        self._open = self._closed = False
        self._damage: str | None = None
        self._on_loss: Callable[[], None] = lambda: None  # the first empty store is no loss
        self._start()
        self._on_loss = on_loss

    def insert(self, table: Table) -> Any:
        """An INSERT that takes ON CONFLICT. Both databases spell it the same way, if its arguments are named."""
        return sqlite.insert(table) if self.file else postgresql.insert(table)

    def upsert(self, connection: Connection, table: Table, **row: object) -> None:
        """Inserts the row, or replaces the one that has its primary key."""
        insert = self.insert(table).values(row)
        connection.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=row))

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Whatever goes wrong with the store in this block becomes a StoreError."""
        try:
            with self._opening:
                self._ensure_open()
            with self.engine.connect() as connection:
                yield connection
        except Spoiled as error:
            raise StoreError(f"the store at {self.name} {error}") from None
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            self._open = False  # check it again on next use: it may come back empty
            if not self.file:  # after a failover the pooled connections are alive, and stay read-only
                self.engine.dispose()
            raise self._failure(getattr(error, "orig", None) or error) from None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._as_writer() as connection, connection.begin():
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def lock_new_sessions(self, connection: Connection, *, shared: bool) -> None:
        """Until the transaction ends. Writers that make sessions share the lock, and one that erases has it alone."""
        if not self.file:
            function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
            connection.exec_driver_sql(f"SELECT {function}({SESSIONS_LOCK})")

    def require_room(self) -> None:
        """Call before a write that adds data. The room that this leaves on the disk is what erasing needs."""
        if self.file and files.nearly_full(self.file.parent):
            raise StoreError(f"the store at {self.name} is not written: its disk is nearly full")

    def scrub(self, *, wait: bool = True) -> bool:
        """Empties SQLite's log, where erased text lingers. False while a long read keeps the log in use."""
        if self.file is None:
            return True
        self.needs_scrub = True
        with suppress(StoreError), self._as_writer() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={WAIT_SECONDS * 1000 if wait else 0:.0f}")
            try:
                self.needs_scrub = bool(connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy)
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={WAIT_SECONDS * 1000:.0f}")
        return not self.needs_scrub

    def close(self) -> None:
        if self.needs_scrub:
            self.scrub(wait=False)
        with self._writer, self._opening:
            self._closed = True
            self._disconnect()

    @contextmanager
    def _as_writer(self) -> Iterator[Connection]:
        with self._writer, self.reading() as connection:
            if self._damage:  # writing to a damaged file could spoil what can still be recovered
                raise StoreError(self._damage)
            yield connection

    def _disconnect(self) -> None:
        if self._watched and not self._damage:
            with suppress(Spoiled, OSError, sqlite3.Error):
                self._watched.check()
                self._watched.unguard()
        self.engine.dispose()
        if self._watched:
            self._watched.close()
        self._open, self._damage = False, None

    def _failure(self, cause: BaseException) -> StoreError:
        message = f"the store at {self.name} failed: {str(cause).strip().splitlines()[0]}"
        match getattr(cause, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_BUSY:
                return Locked(message)
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                self._damage = message = f"{message}; {REMEDY}"
            case sqlite3.SQLITE_FULL:
                message += "; free some of the disk, since even erasing writes before it frees anything"
            case sqlite3.SQLITE_CANTOPEN if self._read_only:  # its log has to be recovered first
                message += f"; {COPY_IT}"
        return StoreError(message)

    def _start(self) -> None:
        """Retries while locked: when proxies start together, SQLite does not wait for the lock that turns on WAL."""
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                with self.reading():
                    return
            except StoreError as error:
                if not isinstance(error, Locked) or time.monotonic() > deadline:
                    self._disconnect()
                    raise
                time.sleep(0.05)

    def _ensure_open(self) -> None:
        if self._closed:  # a thread that outlives the proxy must not hold the store open again
            raise StoreError(f"the store at {self.name} has been closed")
        if self._watched:
            if self._watched.needs_opening():
                self._disconnect()
                self._watched.open()
            self._watched.check()
        if self._open:
            return
        with self.engine.connect() as connection:
            if (found := format_of(connection)) != FORMAT:
                self._require_migratable(found)
                self._migrate(connection)
                self.upgraded_from = found
            if self._watched:
                self._watched.put_to_use()
            key = select(schema.secrets.c.value).where(schema.secrets.c.name == "tenant_key")
            self.tenant_key = connection.execute(key).scalar_one()
        self._open = True
        if found is None:
            self._on_loss()

    def _require_migratable(self, found: str | None) -> None:
        if found:
            require_known_format(f"the store at {self.name}", found)
        if self._may_migrate:
            return
        if found is None:
            raise StoreError(f"{self.name} holds no compact-proxy store")
        older = f"the store at {self.name} has the older format {found}"
        if self._read_only:
            raise StoreError(f"{older}, and is read-only; {COPY_IT}")
        raise StoreError(f"{older}, and an older proxy may be using it; it must first be upgraded by `serve` or `run`")

    def _migrate(self, connection: Connection) -> None:
        """Makes or upgrades the tables, in one transaction, and one replica at a time."""
        connection.rollback()
        if self.file:
            connection.exec_driver_sql("PRAGMA auto_vacuum=FULL")  # the file shrinks as sessions are erased
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
        migrate(connection)
        require_known_format(f"the store at {self.name}", format_of(connection))  # a newer proxy may have come first
        # After a loss the key in memory goes back in, so that tenants stay who they were.
        key = self.insert(schema.secrets).values(name="tenant_key", value=self.tenant_key)
        connection.execute(key.on_conflict_do_nothing())
        connection.commit()


def require_known_format(what: str, found: str | None) -> None:
    if found not in MIGRATIONS:
        raise StoreError(
            f"{what} is from a newer compact-proxy: its format is {found}, and this one reads up to {FORMAT}"
        )


def remembered_value(connection: Connection, name: str) -> bytes | None:
    value: bytes | None = connection.scalar(select(schema.remembered.c.value).where(schema.remembered.c.name == name))
    return value


def chunks(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Splits a long list, since a statement takes only so many parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))


def _sqlite_engine(file: Path, connect: Callable[[], sqlite3.Connection]) -> Engine:
    if lack := lacking():
        raise StoreError(
            f"this Python's SQLite {sqlite3.sqlite_version} {lack}; use another build of Python, or set database_url"
        )
    return create_engine(URL.create("sqlite", database=str(file)), creator=connect, max_overflow=-1)


def _postgres_engine(url: str) -> Engine:
    """Its errors do not quote the URL, which may hold a password."""
    try:
        parsed = make_url(url)
        if parsed.get_backend_name() not in ("postgres", "postgresql"):
            raise ValueError
        engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            # PgBouncer may give each transaction another connection, so nothing is prepared or set for longer.
            connect_args={"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": 10_000, "prepare_threshold": None},
            pool_pre_ping=True,
            pool_timeout=WAIT_SECONDS,
        )
    except (ArgumentError, ValueError):
        raise StoreError("setting database_url: it must look like postgresql://user:password@host/name") from None
    except ImportError:
        raise StoreError("PostgreSQL needs the package's extra: install compact-proxy[postgres]") from None

    @event.listens_for(engine, "begin")
    def configure(connection: Connection) -> None:
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")

    return engine
