"""What all turns share."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from cachetools import LRUCache

from proxy.planner.facts import Shared
from proxy.relay.buffered_store import BufferedStore
from proxy.relay.metrics import Metrics
from proxy.relay.own_calls import OwnCalls
from proxy.relay.steering import Steerer
from proxy.relay.summariser import Summariser
from proxy.relay.upstream import Upstream
from proxy.relay.warmer import Warmer
from proxy.settings import Settings
from proxy.store.archive import Archive
from proxy.store.database import Database, StoreError
from proxy.store.erasing import erase
from proxy.store.retention import retain

log = logging.getLogger(__name__)

RETENTION_SECONDS = 600


class Services:
    def __init__(
        self, settings: Settings, database: Database, upstream: Upstream, metrics: Metrics, clock: Callable[[], float]
    ) -> None:
        self.settings, self.database, self.upstream, self.metrics = settings, database, upstream, metrics
        self.clock, self.shared = clock, Shared(settings.policy, clock)
        self.store = BufferedStore(Archive(database, keeps_text=settings.archive), metrics)
        self.steerer = Steerer(database, self.store)
        calls = OwnCalls(upstream, metrics)
        self.summariser, self.warmer = Summariser(calls, self.store), Warmer(calls)
        self.credentials = LRUCache[str, bool](10_000)  # the hashes of those that upstream has taken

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
        self.warmer.stop()
        await self.summariser.close()
        await self.upstream.close()
        await self.store.close()
        self.database.close()

    def _forget(self, session_keys: set[bytes]) -> None:
        self.store.forget(session_keys)
        self.steerer.forget(session_keys)
        self.summariser.forget(session_keys)
        self.warmer.stop(session_keys)
