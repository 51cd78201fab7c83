"""Erasing a session, or its old turns. Pieces that another session also holds stay."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Connection, delete, exists, select

from proxy.store import files, histories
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
        ours = turns.c.session_key == key
        old = ours & (turns.c.at < before)
        if not (going := set(connection.scalars(select(turns.c.id).where(old)))):
            return
        histories.rebase(connection, key, going)
        connection.execute(delete(turns).where(old))
        connection.execute(delete(compactions).where(compactions.c.session_key == key, compactions.c.at < before))
        connection.execute(delete(summaries).where(summaries.c.session_key == key, summaries.c.claimed_until < before))
        unneeded, links = histories.parents(connection, key), []
        laid_out = histories.layouts_of(connection, key)
        staying = connection.execute(select(turns.c.id, turns.c.link, *PIECES_OF_A_TURN).where(ours)).all()
        for turn_id, link, *named in staying:
            for id in named:
                unneeded.pop(id, None)
            for id in laid_out[turn_id].messages.values() if turn_id in laid_out else [link]:
                while id in unneeded:
                    links.append(id)
                    id = unneeded.pop(id)
        for some in chunks(list(unneeded)):
            connection.execute(delete(holdings).where(holdings.c.session_key == key, holdings.c.piece.in_(some)))
        _drop_unheld(connection, list(unneeded))
        if files_dir:
            # A file is named by a link that a drifted history no longer has, while its checkpoints still name the file.
            checkpoints = {row.checkpoint for row in staying if row.checkpoint and row.id in laid_out}
            naming = histories.bodies(connection, list(checkpoints)).values()
            files.keep_only(files.folder(files_dir, key), links, naming)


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
