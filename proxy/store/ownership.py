"""What the store remembers of the settings that it is used with, since processes with other settings may share it.

A server owns the store that it uses. Until one does, whoever else uses it does: `run`, as a rule.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec
from sqlalchemy import Connection, exists, select

from proxy.messages.codec import digest
from proxy.store.database import Database
from proxy.store.schema import remembered, sessions

LIMITS = "retention"
FILES_DIR = "files_dir:"
NO_ARCHIVE = "no_archive_since"
NEW_SECONDS = 3600  # a store with nothing older than this holds no archive of an earlier owner's


class _Stored(msgspec.Struct):
    by_server: bool = False
    limits: dict[str, float] = {}


def limits_in_force(
    database: Database, given: Mapping[str, float], defaults: Mapping[str, float], now: float, *, is_server: bool
) -> dict[str, float]:
    """The limits that this process may erase under, by name. 0 is no limit, and one that nobody knows is left out.

    The owner's are stored for the others.
    """
    with database.reading() as connection:
        found = _get(connection, LIMITS)
        is_new = not connection.scalar(select(exists().where(sessions.c.created_at < now - NEW_SECONDS)))
    stored = msgspec.json.decode(found, type=_Stored) if found else _Stored()
    if stored.by_server and not is_server:
        return {name: _keeping_more(limit, given.get(name, defaults[name])) for name, limit in stored.limits.items()}
    limits = dict(given)
    for name in defaults.keys() - given.keys():
        if name in stored.limits:  # to leave a flag out must not erase what it kept
            limits[name] = _keeping_more(stored.limits[name], defaults[name])
        elif is_server or is_new:  # else it may be the store of a server that is yet to be upgraded
            limits[name] = defaults[name]
    if (chosen := _Stored(is_server, limits)) != stored:
        _put(database, LIMITS, msgspec.json.encode(chosen), replacing=found)
    return limits


def note_archiving(database: Database, archives: bool, now: float) -> None:
    """Call at start. Commands that would store text do not know the proxy's settings."""
    with database.reading() as connection:
        found = _get(connection, NO_ARCHIVE)
    if found or not archives:
        _put(database, NO_ARCHIVE, b"" if archives else str(now).encode(), replacing=found)


def unarchived_since(connection: Connection) -> float:
    """When the last proxy started, if that was with `--no-archive`. Else 0."""
    return float(_get(connection, NO_ARCHIVE) or 0)


def note_files_dir(database: Database, files_dir: Path) -> None:
    """So that a session's files go with it, whichever process erases it."""
    with database.reading() as connection:
        if files_dir in files_dirs(connection, None):
            return
    path = os.fsencode(files_dir)
    _put(database, FILES_DIR + digest(path).hex(), path)


def files_dirs(connection: Connection, own: Path | None) -> set[Path]:
    """Every folder that sessions of this store may have files in."""
    noted = connection.scalars(select(remembered.c.value).where(remembered.c.name.startswith(FILES_DIR)))
    return {Path(os.fsdecode(path)) for path in noted} | ({own} if own else set())


def _keeping_more(one: float, other: float) -> float:
    return one and other and max(one, other)


def _get(connection: Connection, name: str) -> bytes | None:
    value: bytes | None = connection.scalar(select(remembered.c.value).where(remembered.c.name == name))
    return value


def _put(database: Database, name: str, value: bytes, replacing: bytes | None = None) -> None:
    """Does nothing if another process has changed the value since it was read."""
    row = database.insert(remembered).values(name=name, value=value)
    row = row.on_conflict_do_update(
        index_elements=["name"], set_={"value": value}, where=remembered.c.value == replacing
    )

    def write() -> None:
        with database.writing() as connection:
            connection.execute(row)

    database.using_reserve(write)
