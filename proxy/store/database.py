"""Opening the database, and all that differs between SQLite and PostgreSQL."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from proxy.store import files, schema

T = TypeVar("T")

FILE_NAME = "compact-proxy.db"
WAIT_SECONDS = 2  # for a lock or a connection
START_SECONDS = 20  # for another process that is setting up the same file
MIGRATION_LOCK = 8484
PRAGMAS = (
    "page_size=2048",  # a turn changes a few bytes in each of many pages
    "synchronous=NORMAL",  # with WAL this survives a killed process; a power cut may lose the last turns
    "foreign_keys=ON",
    "secure_delete=ON",
    "wal_autocheckpoint=224",
    "journal_size_limit=655360",
)


class StoreError(Exception):
    """One line that names the store and the cause, and never a conversation's text or a password."""


class Locked(StoreError):
    """Another process is writing to the SQLite file."""


class Database:
    def __init__(
        self, data_dir: Path, url: str | None = None, on_loss: Callable[[], None] = lambda: None, *, create: bool = True
    ) -> None:
        """`on_loss` is called when the store has vanished, and an empty one has taken its place."""
        self._create = create
        self.file = None if url else data_dir / FILE_NAME
        self.engine = _postgres(url) if url else _sqlite(data_dir / FILE_NAME)
        self.name = str(self.file or self.engine.url.set(query={}))
        self.tenant_key = secrets.token_bytes(32)
        # SQLite has one writer. Threads queue on this lock, since SQLite itself would make them sleep and retry.
        self._writer: AbstractContextManager[Any] = nullcontext() if url else threading.Lock()
        self._opening = threading.Lock()
        self._open = False
        self._inode: int | None = None
        self._damage: str | None = None
        self._on_loss: Callable[[], None] = lambda: None
        self._start()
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
        with self._writer, self.reading() as connection, connection.begin():
            if self._damage:  # writing to a damaged file could spoil what can still be recovered
                raise StoreError(self._damage)
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def require_room(self) -> None:
        """Call before a write that adds data. Erasing does not, since it must work on a disk that is nearly full."""
        if self.file and files.nearly_full(self.file.parent):
            raise StoreError(f"the store at {self.name} is not written: its disk is nearly full")

    def scrub(self) -> None:
        """Erased text would otherwise linger in SQLite's log."""
        if self.file and not self._damage:
            with self._writer, self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """Whatever goes wrong with the store in this block becomes a StoreError."""
        try:
            self._ensure_open()
            yield
        except (SQLAlchemyError, OSError) as error:
            self._open = False  # check it again on next use: it may come back empty
            cause = getattr(error, "orig", None) or error
            message = f"the store at {self.name} failed: {str(cause).strip().splitlines()[0]}"
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._damage = message = f"{message}; restore it, or move it aside to begin a new one"
            raise (Locked if code == sqlite3.SQLITE_BUSY else StoreError)(message) from None

    def _start(self) -> None:
        """Retries while locked: when proxies start together, SQLite does not wait for the lock that turns on WAL."""
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                with self.reading():
                    return
            except StoreError as error:
                self.close()
                if not isinstance(error, Locked) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def _ensure_open(self) -> None:
        # SQLite goes on writing to a file that was deleted, and says nothing.
        if self._open and self._inode == _inode(self.file):
            return
        # No lock for PostgreSQL: if it does not answer, threads would wait out their timeouts one after another.
        with self._opening if self.file else nullcontext():
            if self.file and (self._inode is None or self._inode != _inode(self.file)):
                self._open_file(self.file)
            with self.engine.connect() as connection:
                if (found := _revision(connection)) is None and not self._create:
                    raise StoreError(f"{self.name} holds no compact-proxy store")
                if found != schema.REVISION:
                    self._migrate(connection)
                if self.file:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                key = select(schema.secrets.c.value).where(schema.secrets.c.name == "tenant_key")
                self.tenant_key = connection.execute(key).scalar_one()
            self._open = True
            if found is None:
                self._on_loss()

    def _open_file(self, file: Path) -> None:
        self._open = False
        if self._inode and not file.exists():  # the lost file's log must not be taken for the new one's
            for ending in ("-wal", "-shm"):
                Path(f"{file}{ending}").unlink(missing_ok=True)
        self.engine.dispose()
        if not file.exists():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.touch(mode=0o600)
        self._inode, self._damage = _inode(file), None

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


def _inode(file: Path | None) -> int | None:
    try:
        return file.stat().st_ino if file else None
    except FileNotFoundError:
        return None


def _sqlite(file: Path) -> Engine:
    url = URL.create("sqlite", database=str(file))
    engine = create_engine(url, connect_args={"timeout": WAIT_SECONDS}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None  # we say BEGIN ourselves, so that migrations are in the transaction too
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(url: str) -> Engine:
    try:
        parsed = make_url(url)
        if parsed.get_backend_name() not in ("postgres", "postgresql"):
            raise ValueError
        engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": 10_000},
            pool_pre_ping=True,
            pool_timeout=WAIT_SECONDS,
        )
    except (ArgumentError, ValueError):
        raise StoreError("setting database_url: it must look like postgresql://user:password@host/name") from None
    except ImportError:
        raise StoreError("PostgreSQL needs the package's extra: install compact-proxy[postgres]") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET lock_timeout = '{WAIT_SECONDS}s'")
        connection.commit()

    return engine
