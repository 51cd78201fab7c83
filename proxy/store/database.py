"""Opening the database, and all that differs between SQLite and PostgreSQL."""

import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, select, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from proxy.store import schema

T = TypeVar("T")

FILE_NAME = "compact-proxy.db"
WAIT_SECONDS = 2  # for a lock or a connection
MIGRATION_LOCK = 8484
PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=NORMAL",  # with WAL this survives a killed process; a power cut may lose the last turns
    "foreign_keys=ON",
    "secure_delete=ON",
    "wal_autocheckpoint=128",
    "journal_size_limit=524288",
)


class StoreError(Exception):
    """One line that names the store and the cause, and never a conversation's text or a password."""


class Database:
    def __init__(self, data_dir: Path, url: str | None = None) -> None:
        self.file = None if url else data_dir / FILE_NAME
        self.engine = _postgres(url) if url else _sqlite(data_dir / FILE_NAME)
        self.name = str(self.file or self.engine.url.set(query={}))
        self.tenant_key = secrets.token_bytes(32)
        # SQLite has one writer. Queueing here is fair, where its own retries sleep.
        self._writer: AbstractContextManager[Any] = nullcontext() if url else threading.Lock()
        self._opening = threading.Lock()
        self._open = False
        self._inode = 0
        with self.reading():
            pass

    def insert(self, table: Table) -> Any:
        """An INSERT that takes ON CONFLICT, which both spell the same way."""
        if self.file:
            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql  # not imported for SQLite, which starts sooner

        return postgresql.insert(table)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            self._ensure_open()
            with self.engine.connect() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            self._open = False  # it may come back empty
            cause = str(getattr(error, "orig", None) or error).strip().splitlines()[0]
            raise StoreError(f"the store at {self.name} failed: {cause}") from None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._writer, self.reading() as connection, connection.begin():
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def scrub(self) -> None:
        """Erased text would otherwise linger in SQLite's log."""
        if self.file:
            with self._writer, self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()

    def _ensure_open(self) -> None:
        # SQLite goes on writing to a file that was deleted, and says nothing.
        if self._open and self._inode == self._current_inode():
            return
        with self._opening:
            if self._inode != self._current_inode():
                self.engine.dispose()
            if self.file and not self.file.exists():
                self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.file.touch(mode=0o600)
            self._inode = self._current_inode()
            with self.engine.connect() as connection:
                if _revision(connection) != schema.REVISION:
                    self._migrate(connection)
                key = select(schema.secrets.c.value).where(schema.secrets.c.name == "tenant_key")
                self.tenant_key = connection.execute(key).scalar_one()
            self._open = True

    def _current_inode(self) -> int:
        try:
            return os.stat(self.file).st_ino if self.file else 0  # noqa: PTH116
        except FileNotFoundError:
            return -1

    def _migrate(self, connection: Connection) -> None:
        """In one transaction, and one replica at a time."""
        from alembic import command, config, util  # slow to import, and seldom needed

        connection.rollback()
        lock = "BEGIN IMMEDIATE" if self.file else f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"
        connection.exec_driver_sql(lock)
        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "proxy.store:migrations")
        try:
            command.upgrade(setup, "head")
        except util.CommandError:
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
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _sqlite(file: Path) -> Engine:
    url = URL.create("sqlite", database=str(file))
    engine = create_engine(url, connect_args={"timeout": WAIT_SECONDS}, max_overflow=-1, pool_use_lifo=True)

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
        return create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": 10_000},
            pool_pre_ping=True,
            pool_timeout=WAIT_SECONDS,
        )
    except (ArgumentError, ValueError):
        raise StoreError("setting database_url: it must look like postgresql://user:password@host/name") from None
    except ImportError:
        raise StoreError("PostgreSQL needs the package's extra: install compact-proxy[postgres]") from None
