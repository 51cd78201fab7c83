"""Erasing a session, or its old turns. Pieces that another session also holds stay."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Connection, delete, exists, select

from proxy.store import files
from proxy.store.database import Database, StoreError, chunks
from proxy.store.schema import compactions, erasures, holdings, pieces, sessions, summaries, turns

PIECES_OF_A_TURN = turns.c.preamble, turns.c.checkpoint, turns.c.shadow_checkpoint, turns.c.reply, turns.c.hidden


def erase(
    database: Database, files_dir: Path | None, keys: Sequence[bytes], now: float, *, idle_since: float | None = None
) -> list[bytes]:
    """Returns those that it erased. With `idle_since`, a session that has had a turn after that is spared."""
    erased = []
    for key in keys:
        with database.writing() as connection:
            updated_at = _lock(connection, key)
            if idle_since and updated_at and updated_at > idle_since:
                continue
            if files_dir:  # first, so that a failure leaves a session to erase again
                _remove_files(files.folder(files_dir, key))
            held = connection.scalars(select(holdings.c.piece).where(holdings.c.session_key == key)).all()
            connection.execute(delete(sessions).where(sessions.c.key == key))
            connection.execute(delete(summaries).where(summaries.c.session_key == key))
            _drop_unheld(connection, held)
            erasure = database.insert(erasures).values(session_key=key, at=now)
            connection.execute(erasure.on_conflict_do_update(index_elements=["session_key"], set_={"at": now}))
        erased.append(key)
    database.scrub()
    return erased


def trim(database: Database, files_dir: Path | None, key: bytes, before: float) -> None:
    """Erase a session's turns before this time, and all that its later turns do not need."""
    with database.writing() as connection:
        if (_lock(connection, key) or 0) < before:
            return  # nothing would be left of it
        if not connection.execute(delete(turns).where(turns.c.session_key == key, turns.c.at < before)).rowcount:
            return
        connection.execute(delete(compactions).where(compactions.c.session_key == key, compactions.c.at < before))
        connection.execute(delete(summaries).where(summaries.c.session_key == key, summaries.c.claimed_until < before))
        held = select(pieces.c.id, pieces.c.parent).join(holdings).where(holdings.c.session_key == key)
        unneeded, links = {row.id: row.parent for row in connection.execute(held)}, []
        for link, *named in connection.execute(
            select(turns.c.link, *PIECES_OF_A_TURN).where(turns.c.session_key == key)
        ):
            for id in named:
                unneeded.pop(id, None)
            while link in unneeded:
                links.append(link)
                link = unneeded.pop(link)
        for some in chunks(list(unneeded)):
            connection.execute(delete(holdings).where(holdings.c.session_key == key, holdings.c.piece.in_(some)))
        _drop_unheld(connection, list(unneeded))
        if files_dir:
            files.keep_only(files.folder(files_dir, key), links)


def _lock(connection: Connection, key: bytes) -> float | None:
    """Locks the session's row, so that no turn adds to it meanwhile. Returns the time of its last turn."""
    query = select(sessions.c.updated_at).where(sessions.c.key == key).with_for_update()
    updated_at: float | None = connection.scalar(query)
    return updated_at


def _drop_unheld(connection: Connection, ids: Sequence[bytes]) -> None:
    for some in chunks(sorted(ids)):
        # Locked first, and in order: two forks erased at once would each leave what they share to the other.
        connection.execute(select(pieces.c.id).where(pieces.c.id.in_(some)).order_by(pieces.c.id).with_for_update())
        connection.execute(
            delete(pieces).where(pieces.c.id.in_(some), ~exists().where(holdings.c.piece == pieces.c.id))
        )


def _remove_files(folder: Path) -> None:
    try:
        files.remove(folder)
    except OSError as error:
        raise StoreError(f"the files in {folder} could not be erased: {error.strerror}") from None
