"""What goes when the store is too old or too large."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Row, delete, exists, func, select

from proxy.settings import Settings
from proxy.store import files
from proxy.store.database import Database, remembered_value
from proxy.store.erasing import erase, files_dirs, trim
from proxy.store.schema import RETENTION, erasures, holdings, remembered, sessions, summaries, turns

DAY = 86_400
LIVE_SECONDS = 3600  # a turn this recent is never erased: the next one needs its checkpoint
ERASURE_SECONDS = 7 * DAY  # longer than any write is held up
PIECE_ROW_BYTES = 200  # what rows and their indexes take, beside the content
TURN_ROW_BYTES = 400


class _StoredLimits(msgspec.Struct):
    by_server: bool = False
    limits: dict[str, float] = {}


def limits_in_force(database: Database, settings: Settings, *, is_server: bool) -> dict[str, float]:
    """The limits that this process may erase under, by the name of their setting. 0 is no limit.

    Processes with other settings may share the store, so each goes by its own limit or the stored one, whichever keeps
    more. Only the store's owner lowers a limit, by stating it. The owner is the server, or anyone until one has come.
    """
    with database.writing() as connection:
        database.lock_new_sessions(connection, shared=False)  # so that no server's limits are stored meanwhile
        stored = msgspec.json.decode(remembered_value(connection, RETENTION) or b"{}", type=_StoredLimits)
        is_owner = is_server or not stored.by_server
        limits: dict[str, float] = {}
        for name in ("retention_days", "retention_mb"):
            own = getattr(settings, name)
            kept = stored.limits.get(name, own if is_owner else 0)
            if is_owner and name in settings.model_fields_set:
                limits[name] = own
            else:
                limits[name] = max(own, kept) if own and kept else 0
        if is_owner:
            value = msgspec.json.encode(_StoredLimits(is_server, limits))
            database.upsert(connection, remembered, name=RETENTION, value=value)
    return limits


def retain(database: Database, files_dir: Path | None, now: float, days: float, megabytes: float) -> list[bytes]:
    """Erases the sessions idle for too long, and more idle ones while the rest are too large. Returns their keys."""
    live_since, most = now - LIVE_SECONDS, megabytes * 1e6 or float("inf")
    oldest = now - days * DAY if days else 0
    with database.reading() as connection:
        newest_first = connection.execute(select(sessions).order_by(sessions.c.updated_at.desc())).all()
    # A session is live too while it waits for a subagent.
    waiting = {(row.tenant, row.parent) for row in newest_first if row.updated_at > live_since}
    live = {row.key for row in newest_first if row.updated_at > live_since or (row.tenant, row.id) in waiting}
    expired = [row.key for row in newest_first if row.key not in live and row.updated_at < oldest]
    staying = [row for row in newest_first if row.key in live or row.updated_at >= oldest]
    erased = erase(database, files_dir, expired, now, idle_since=live_since)
    sizes = _sizes(database, files_dir)
    if sum(sizes[key] for key in live) > most:  # a session that is never idle would grow for ever
        for key in live:
            trim(database, files_dir, key, live_since)
        sizes = _sizes(database, files_dir)
    erased += erase(database, files_dir, _surplus(staying, live, sizes, most), now, idle_since=live_since)
    _sweep(database, files_dir, now, min(oldest, live_since))
    database.scrub()
    return erased


def _surplus(
    newest_first: Sequence[Row[Any]], live: Collection[bytes], sizes: Mapping[bytes, int], most: float
) -> Iterator[bytes]:
    """The idle sessions that must go for the rest to fit: each time, the oldest of the tenant that is then largest.

    A tenant within its share loses nothing, even while another's live sessions keep the store over the limit.
    """
    held, idle = Counter[str](), defaultdict[str, list[bytes]](list)
    for row in newest_first:
        held[row.tenant] += sizes[row.key]
        if row.key not in live:
            idle[row.tenant].append(row.key)
    total, share = held.total(), _share(held.values(), most)
    largest = sorted((-held[tenant], tenant) for tenant in idle)
    while total > most and largest and -largest[0][0] > share:
        _, tenant = heapq.heappop(largest)
        yield (key := idle[tenant].pop())
        total -= sizes[key]
        held[tenant] -= sizes[key]
        if idle[tenant]:
            heapq.heappush(largest, (-held[tenant], tenant))


def _share(sizes: Collection[int], most: float) -> float:
    """An equal part of the limit, with what the small tenants leave of theirs."""
    for smaller, size in enumerate(sorted(sizes)):
        if size > (share := most / (len(sizes) - smaller)):
            return share
        most -= size
    return float("inf")


def _sizes(database: Database, files_dir: Path | None) -> Counter[bytes]:
    """The bytes that each session takes, with its files. What forks share counts for each of them."""
    content = select(holdings.c.session_key, func.sum(holdings.c.size + PIECE_ROW_BYTES))
    rows = select(turns.c.session_key, func.count() * TURN_ROW_BYTES)
    sizes = Counter[bytes]()
    with database.reading() as connection:
        for query in (content, rows):
            sizes.update({key: int(size) for key, size in connection.execute(query.group_by("session_key"))})
        folders = files_dirs(connection, files_dir)
    for each in folders:
        sizes.update({key: files.size(folder) for key, folder in files.folders(each).items()})
    return sizes


def _sweep(database: Database, files_dir: Path | None, now: float, oldest: float) -> None:
    """Removes summaries and files that have no session, as after a killed process, a lost store or an erasure."""
    with database.writing() as connection:
        owned = exists().where(sessions.c.key == summaries.c.session_key)
        connection.execute(delete(summaries).where(~owned, summaries.c.claimed_until < now - LIVE_SECONDS))
        connection.execute(delete(erasures).where(erasures.c.at < now - ERASURE_SECONDS))
        erased = set(connection.scalars(select(erasures.c.session_key)))
        stored = set(connection.scalars(select(sessions.c.key)))
    for key, folder in files.folders(files_dir).items() if files_dir else ():
        if key not in stored and (key in erased or folder.lstat().st_mtime < oldest):
            files.remove(folder)
