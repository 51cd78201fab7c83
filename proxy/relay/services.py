"""What all turns share."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from cachetools import LRUCache, TTLCache

from proxy.relay.memory import Memory
from proxy.relay.metrics import Metrics
from proxy.relay.summariser import Summariser
from proxy.relay.upstream import Upstream
from proxy.settings import Settings
from proxy.store.archive import Archive
from proxy.store.database import Database, StoreError
from proxy.store.erasing import erase
from proxy.store.retention import retain

log = logging.getLogger(__name__)

WINDOW_SECONDS = 86_400  # a learned window lapses, since a plan or a beta can widen it
RETENTION_SECONDS = 600


class Services:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.settings, self.clock = settings, clock
        self.metrics = Metrics()
        self.database = Database(settings.data_dir, settings.plain_database_url, self._store_was_lost)
        self.upstream = Upstream(str(settings.upstream), settings.upstream_timeout)
        self.memory = Memory(Archive(self.database), self.metrics)
        self.summariser = Summariser(self.upstream, self.memory, self.metrics, clock)
        self.windows = TTLCache[tuple[str, str, bool], int](10_000, WINDOW_SECONDS, clock)  # by tenant, model, beta
        self.credentials = LRUCache[str, bool](10_000)  # the hashes of those that upstream has taken
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def erase(self, session_keys: Sequence[bytes]) -> None:
        await asyncio.to_thread(erase, self.database, self.settings.files_dir, session_keys, self.clock())
        self._forget(set(session_keys))

    async def retain(self) -> None:
        """Runs for as long as the proxy does."""
        settings = self.settings
        limits = settings.retention_days, settings.retention_mb
        while True:
            try:
                if keys := await asyncio.to_thread(retain, self.database, settings.files_dir, self.clock(), *limits):
                    self._forget(set(keys))
                    log.info("Retention erased %d sessions", len(keys))
            except (StoreError, OSError) as error:
                log.warning("Retention is put off: %s", error)
            await asyncio.sleep(RETENTION_SECONDS)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.summariser.close()
        await self.upstream.close()
        await self.memory.close()
        self.database.close()

    def _forget(self, session_keys: set[bytes]) -> None:
        self.memory.forget(session_keys)
        self.summariser.forget(session_keys)

    def _store_was_lost(self) -> None:
        self.metrics.store_errors.inc()
        log.error("The store at %s was lost. A new one fills from each conversation's next turn", self.database.name)
