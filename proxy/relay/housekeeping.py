"""Work on the store that no turn waits for: retention, the search index, and emptying SQLite's log after an erasure."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator

from proxy.relay.log_lines import log_fault
from proxy.settings import Settings
from proxy.store.database import Database, StoreError
from proxy.store.erasing import note_files_dir
from proxy.store.retention import limits_in_force, retain
from proxy.store.search import index

log = logging.getLogger(__name__)

RETENTION_SECONDS = 600
PAUSE_SECONDS = 10  # between two looks for turns to index, and between two tries to empty the log
PURGE_SECONDS = 3600  # between two purges of erased words, since each rewrites the whole index


class Housekeeping:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        clock: Callable[[], float],
        forget: Callable[[set[bytes]], None],
        *,
        is_server: bool,
    ) -> None:
        """`forget` is given the keys of the sessions that retention has erased."""
        self._settings, self._database, self._clock, self._forget = settings, database, clock, forget
        self._is_server = is_server
        self._logged_limits: dict[str, float] = {}
        self._purge_at = 0.0

    def start(self) -> list[asyncio.Task[None]]:
        """The tasks run until they are cancelled."""
        return [
            asyncio.create_task(_repeat("Retention", self._retain, 0, RETENTION_SECONDS)),
            asyncio.create_task(_repeat("Indexing for search", self._index, PAUSE_SECONDS, PAUSE_SECONDS)),
            asyncio.create_task(_repeat("Emptying SQLite's log", self._scrub, PAUSE_SECONDS, PAUSE_SECONDS)),
        ]

    async def _retain(self) -> None:
        if keys := await asyncio.to_thread(self._erase_under_limits):
            self._forget(set(keys))
            log.info("Retention erased %d sessions", len(keys))

    def _erase_under_limits(self) -> list[bytes]:
        settings, database = self._settings, self._database
        if settings.files_dir:
            note_files_dir(database, settings.files_dir)
        limits = limits_in_force(database, settings, is_server=self._is_server)
        for name, limit in limits.items():
            if limit not in (getattr(settings, name), self._logged_limits.get(name)):
                log.warning("Retention goes by the store's own limit: %s is %g. `serve` can change it", name, limit)
        self._logged_limits = limits
        return retain(database, settings.files_dir, self._clock(), limits["retention_days"], limits["retention_mb"])

    async def _index(self) -> None:
        if time.monotonic() >= self._purge_at and await _step_through(index.purging(self._database)):
            self._purge_at = time.monotonic() + PURGE_SECONDS
        if self._settings.archive:
            await _step_through(index.catching_up(self._database))

    async def _scrub(self) -> None:
        """Does not wait for the reader that keeps the log in use, since turns would wait with it."""
        if self._database.needs_scrub:
            await asyncio.to_thread(self._database.scrub, wait=False)


async def _repeat(name: str, work: Callable[[], Awaitable[None]], first_pause: float, pause: float) -> None:
    """Goes on whatever fails. Of failures in a row, only the first is logged."""
    failing = False
    await asyncio.sleep(first_pause)
    while True:
        try:
            await work()
            failing = False
        except Exception as error:
            if not failing and isinstance(error, StoreError | OSError):
                log.warning("%s is put off: %s", name, error)
            elif not failing:
                log_fault(f"{name} failed, and will be tried again", error)
            failing = True
        await asyncio.sleep(pause)


async def _step_through(steps: Iterator[None]) -> bool:
    """Takes each step in a thread, so that the work can be cancelled between two. False if there was no step."""
    worked = False
    while await asyncio.to_thread(next, steps, "done") != "done":
        worked = True
    return worked
