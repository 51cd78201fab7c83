"""How connections to SQLite and to PostgreSQL are set up."""

import sqlite3
from collections.abc import Callable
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
    engine = create_engine(URL.create("sqlite", database=str(file)), creator=connect, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def for_postgres(url: str, wait_seconds: float) -> Engine:
    """Raises a ValueError that does not quote the URL, which may hold a password."""
    try:
        parsed = make_url(url)
        if parsed.get_backend_name() not in ("postgres", "postgresql"):
            raise ValueError
        engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": wait_seconds, "tcp_user_timeout": 10_000},
            pool_pre_ping=True,
            pool_timeout=wait_seconds,
        )
    except (ArgumentError, ValueError):
        raise ValueError("setting database_url: it must look like postgresql://user:password@host/name") from None
    except ImportError:
        raise ValueError("PostgreSQL needs the package's extra: install compact-proxy[postgres]") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET lock_timeout = '{wait_seconds}s'")
        connection.commit()

    return engine
