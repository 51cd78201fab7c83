"""Erasing sessions: on request, and by age and size."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import delete, exists, select

from proxy.store.database import Database, chunks
from proxy.store.files import folder
from proxy.store.schema import holdings, pieces, sessions, summaries

LIVE_SECONDS = 3600  # a session this recent is never expired: its next turn needs its checkpoint


def erase(database: Database, files_dir: Path | None, keys: Sequence[bytes]) -> None:
    """Pieces that another session also holds stay."""
    for key in keys:
        with database.writing() as connection:
            # Locked first, so that no turn adds to what is about to be listed.
            connection.execute(select(sessions.c.key).where(sessions.c.key == key).with_for_update())
            held = connection.scalars(select(holdings.c.piece).where(holdings.c.session_key == key)).all()
            connection.execute(delete(sessions).where(sessions.c.key == key))
            connection.execute(delete(summaries).where(summaries.c.session_key == key))
            unheld = ~exists().where(holdings.c.piece == pieces.c.id)
            for some in chunks(held):
                connection.execute(delete(pieces).where(pieces.c.id.in_(some), unheld))
        if files_dir and folder(files_dir, key).exists():
            shutil.rmtree(folder(files_dir, key))
    if keys:
        database.scrub()


def expired(database: Database, now: float, days: float, megabytes: float) -> list[bytes]:
    """Sessions idle for too long, and those idle longest while the rest are too large."""
    with database.reading() as connection:
        newest_first = select(sessions.c.key, sessions.c.updated_at, sessions.c.size).order_by(
            sessions.c.updated_at.desc()
        )
        keys, size = [], 0
        for row in connection.execute(newest_first):
            size += row.size
            idle = now - row.updated_at
            if idle > LIVE_SECONDS and (0 < days * 86400 < idle or 0 < megabytes * 1e6 < size):
                keys.append(row.key)
    return keys
