"""Keeps the search index up to date in the background, so that no turn waits for it."""

import asyncio
import logging
import time
from collections.abc import Iterator

from proxy.relay.services import Services
from proxy.store.database import StoreError
from proxy.store.search import index

log = logging.getLogger(__name__)

PAUSE_SECONDS = 10
PURGE_SECONDS = 3600  # between two, since each rewrites the whole index


async def keep_indexed(services: Services) -> None:
    """Runs for as long as the proxy does."""
    database, purge_at, failing = services.database, 0.0, False
    while True:
        await asyncio.sleep(PAUSE_SECONDS)
        try:
            if time.monotonic() >= purge_at and await _carry_out(index.purging(database)):
                purge_at = time.monotonic() + PURGE_SECONDS
            if services.settings.archive:
                await _carry_out(index.catching_up(database))
            failing = False
        except StoreError as error:
            if not failing:
                log.warning("Indexing for search is put off: %s", error)
            failing = True


async def _carry_out(steps: Iterator[None]) -> bool:
    """A step at a time, so that it can be cancelled. False if there was nothing to do."""
    worked = False
    while await asyncio.to_thread(next, steps, "done") is None:
        worked = True
    return worked
