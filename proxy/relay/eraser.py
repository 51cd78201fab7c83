"""Erasing on request: from the store, from memory, and from turns that are not stored yet."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from proxy.messages.errors import ApiError
from proxy.relay.buffered_store import BufferedStore
from proxy.store import families
from proxy.store.database import StoreError
from proxy.store.families import Member

log = logging.getLogger(__name__)

STILL_IN_LOG = (
    "it is erased, but its text is still in SQLite's log, which cannot be emptied while another program reads the "
    "store. The proxy keeps trying; send this request again, and a 404 means that the text is gone"
)


class Eraser:
    """`caller` is the tenant who asks, or None for the admin."""

    def __init__(
        self,
        files_dir: Path | None,
        store: BufferedStore,
        clock: Callable[[], float],
        forget: Callable[[set[bytes]], None],
    ) -> None:
        self._files_dir, self._store, self._clock, self._forget = files_dir, store, clock, forget
        self._database = store.archive.database
        self._unscrubbed = False

    async def session(self, caller: str | None, tenant: str | None, id: str) -> int:
        """With its subagents. Returns how many sessions went. With no tenant, the newest with this id is meant."""
        if not tenant:
            namesakes = await self._sessions(None, id)
            tenant = max(namesakes, key=lambda each: each.updated_at).tenant if namesakes else ""
        return await self._erase(caller, tenant, id)

    async def tenant(self, caller: str | None, tenant: str) -> int:
        """Returns how many sessions went."""
        return await self._erase(caller, tenant, None)

    async def _erase(self, caller: str | None, tenant: str, id: str | None) -> int:
        keys = set[bytes]()
        # Anybody can make up a key, and must not get to write with it.
        if caller is None or await self._sessions(tenant):
            try:
                keys = await asyncio.to_thread(
                    families.erase, self._database, self._files_dir, tenant, id, self._clock, self._unstored(tenant)
                )
            except StoreError as error:
                log.error("Erasing failed: %s", error)
                raise
            self._forget(keys)
        if keys or self._unscrubbed:
            self._unscrubbed = not await asyncio.to_thread(self._database.scrub)
            if self._unscrubbed:
                raise ApiError(503, STILL_IN_LOG)
        return len(keys)

    async def _sessions(self, tenant: str | None, id: str | None = None) -> list[Member]:
        """Memory is asked first, so that one which is stored meanwhile is not missed in both."""
        return self._unstored(tenant, id) + await asyncio.to_thread(families.stored, self._database, tenant, id)

    def _unstored(self, tenant: str | None, id: str | None = None) -> list[Member]:
        return [
            Member(each.tenant, each.turn.session, each.parent_session, each.turn.at)
            for each in self._store.unstored()
            if tenant in (None, each.tenant) and id in (None, each.turn.session)
        ]
