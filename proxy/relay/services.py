"""What all turns share."""

from collections.abc import Callable, Collection

from cachetools import LRUCache

from proxy.planner.facts import Shared
from proxy.relay.buffered_store import BufferedStore
from proxy.relay.eraser import Eraser
from proxy.relay.file_writer import FileWriter
from proxy.relay.housekeeping import Housekeeping
from proxy.relay.metrics import Metrics
from proxy.relay.own_calls import OwnCalls
from proxy.relay.steering import Steerer
from proxy.relay.summariser import Summariser
from proxy.relay.tracing import Tracing
from proxy.relay.upstream import Upstream
from proxy.relay.warmer import Warmer
from proxy.settings import Settings
from proxy.store.archive import Archive
from proxy.store.database import Database


class Services:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        upstream: Upstream,
        metrics: Metrics,
        clock: Callable[[], float],
        *,
        is_server: bool,
    ) -> None:
        self.settings, self.database, self.upstream, self.metrics = settings, database, upstream, metrics
        self.clock, self.shared = clock, Shared(settings.policy, clock)
        self.store = BufferedStore(Archive(database, keeps_text=settings.archive), metrics)
        self.steerer = Steerer(database, self.store)
        self.tracing = Tracing()
        calls = OwnCalls(upstream, metrics, self.tracing)
        self.summariser, self.warmer = Summariser(calls, self.store), Warmer(calls, self.store)
        self.files = FileWriter(settings.files_dir, metrics)
        self.eraser = Eraser(settings.files_dir, self.store, clock, self.forget)
        self.housekeeping = Housekeeping(settings, database, clock, self.forget, is_server=is_server)
        self.credentials = LRUCache[str, int](10_000)  # by hash: the bytes that it may store before its next 200
        metrics.store_up.set_function(lambda: self.healthy)

    @property
    def healthy(self) -> bool:
        return not (self.store.trouble or self.files.trouble)

    async def close(self) -> None:
        self.warmer.stop()
        await self.summariser.close()
        await self.upstream.close()
        await self.store.close()
        self.database.close()
        self.metrics.close()
        self.tracing.close()

    def forget(self, erased: Collection[bytes]) -> None:
        """`erased` holds the keys of sessions, and the marks of users."""
        for memory in (self.store, self.steerer, self.summariser, self.warmer):
            memory.forget(erased)
