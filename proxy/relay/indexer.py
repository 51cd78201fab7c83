"""Keeps the search index up to date in the background, so that no turn waits for it."""

import asyncio
import logging
import time
from collections.abc import Iterator

from proxy.relay.log_lines import log_fault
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
        except Exception as error:
            if not failing:
                log_fault("Indexing for search failed, and will be tried again", error)
            failing = True


async def _carry_out(steps: Iterator[None]) -> bool:
    """A step at a time, so that it can be cancelled. False if there was nothing to do."""
    worked = False
    while await asyncio.to_thread(_take_step, steps):
        worked = True
    return worked


def _take_step(steps: Iterator[None]) -> bool:
    """False if none was left."""
    for _ in steps:
        return True
    return False
