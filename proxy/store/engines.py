"""How connections to SQLite and to PostgreSQL are set up."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from proxy.store.sqlite_file import BACKUP_MARK

INCREMENTAL = 2  # as `auto_vacuum` reports it
PRAGMAS = (
    "page_size=2048",  # a turn changes a few bytes in each of many pages
    "synchronous=NORMAL",  # with WAL this survives a killed process; a power cut may lose the last turns
    "foreign_keys=ON",
    "secure_delete=ON",
    "wal_autocheckpoint=224",
    "journal_size_limit=655360",
)


def put_to_use(connection: Connection) -> None:
    """A store that is in use already needs no write for this, so it opens while another process has it locked."""
    if connection.exec_driver_sql("PRAGMA user_version").scalar() == BACKUP_MARK:
        connection.exec_driver_sql("PRAGMA user_version=0")
    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    if connection.exec_driver_sql("PRAGMA auto_vacuum").scalar() == INCREMENTAL:  # erasing was cut off on a full disk
        connection.exec_driver_sql("PRAGMA auto_vacuum=FULL")


def for_sqlite(file: Path, connect: Callable[[], sqlite3.Connection]) -> Engine:
    """Raises a ValueError if this Python's SQLite cannot hold a store."""
    if lacking := _lacking():
        raise ValueError(
            f"this Python's SQLite {sqlite3.sqlite_version} {lacking}; use another build of Python, or set database_url"
        )
    engine = create_engine(URL.create("sqlite", database=str(file)), creator=connect, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _lacking() -> str | None:
    if sqlite3.sqlite_version_info < (3, 35):
        return "is older than 3.35"
    with closing(sqlite3.connect(":memory:")) as probe:
        try:
            probe.execute("CREATE VIRTUAL TABLE probe USING fts5(words)")
        except sqlite3.OperationalError:
            return "lacks FTS5"
    return None


def for_postgres(url: str, wait_seconds: float) -> Engine:
    """Raises a ValueError that does not quote the URL, which may hold a password."""
    try:
        parsed = make_url(url)
        if parsed.get_backend_name() not in ("postgres", "postgresql"):
            raise ValueError
        engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            # PgBouncer may give each transaction another connection, so nothing is prepared or set for longer.
            connect_args={"connect_timeout": wait_seconds, "tcp_user_timeout": 10_000, "prepare_threshold": None},
            pool_pre_ping=True,
            pool_timeout=wait_seconds,
        )
    except (ArgumentError, ValueError):
        raise ValueError("setting database_url: it must look like postgresql://user:password@host/name") from None
    except ImportError:
        raise ValueError("PostgreSQL needs the package's extra: install compact-proxy[postgres]") from None

    @event.listens_for(engine, "begin")
    def configure(connection: Connection) -> None:
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{wait_seconds}s'")

    return engine
