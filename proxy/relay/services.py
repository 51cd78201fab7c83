"""What all turns share."""

from collections.abc import Callable, Collection

from cachetools import LRUCache

from proxy.planner.facts import Shared
from proxy.relay.background import Background
from proxy.relay.buffered_store import BufferedStore
from proxy.relay.eraser import Eraser
from proxy.relay.file_writer import FileWriter
from proxy.relay.housekeeping import Housekeeping
from proxy.relay.metrics import Metrics
from proxy.relay.steering import Steerer
from proxy.relay.tracing import Tracing
from proxy.relay.upstream import Upstream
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
        self.pinned = settings.pinned()  # as last read
        self.steerer = Steerer(database, self.store)
        self.tracing = Tracing()
        self.background = Background(self.store, metrics)
        self.files = FileWriter(settings.files_dir, metrics)
        self.eraser = Eraser(settings.files_dir, self.store, clock, self.forget)
        self.housekeeping = Housekeeping(settings, database, clock, self.forget, is_server=is_server)
        self.credentials = LRUCache[str, int](10_000)  # by hash: the bytes that it may store before its next 200
        metrics.store_up.set_function(lambda: self.healthy)

    @property
    def healthy(self) -> bool:
        return not (self.store.trouble or self.files.trouble)

    async def close(self) -> None:
        await self.background.close()
        await self.upstream.close()
        await self.store.close()
        self.database.close()
        self.metrics.close()
        self.tracing.close()

    def forget(self, erased: Collection[bytes]) -> None:
        """`erased` holds the keys of sessions, and the marks of users."""
        self.store.forget(erased)
        self.background.cancel(erased)
