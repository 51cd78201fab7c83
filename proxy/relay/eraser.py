"""Erasing on request: from the store, from memory, and from turns that are not stored yet."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from proxy.messages.errors import ApiError
from proxy.relay.buffered_store import BufferedStore
from proxy.store import erasing
from proxy.store.database import StoreError
from proxy.store.reading import SessionName, only_tenant, stored_sessions, tenants_of
from proxy.store.records import user_mark

T = TypeVar("T")

log = logging.getLogger(__name__)

STILL_IN_LOG = (
    "it is erased, but its text is still in SQLite's log, which cannot be emptied while another program reads the "
    "store. The proxy keeps trying; send this request again, and a 404 means that the text is gone"
)


class Eraser:
    """In each method, `caller` is the tenant who asks, or None for the admin."""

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
        """Erases a session with its subagents. Returns how many sessions went."""
        tenant = tenant or only_tenant([each.tenant for each in await self._sessions(None, id)], f"session {id!r:.220}")
        return await self._erase_sessions(caller, tenant or "", id)

    async def tenant(self, caller: str | None, tenant: str) -> int:
        """Returns how many sessions went."""
        return await self._erase_sessions(caller, tenant, None)

    async def user(self, caller: str | None, tenant: str | None, user: str) -> dict[bytes, int]:
        """Returns how many of their turns went, by session."""
        unstored = [each.turn for each in self._store.unstored() if each.turn.user == user]
        if not tenant:
            stored = await asyncio.to_thread(tenants_of, self._database, user)
            tenant = only_tenant([*stored, *(turn.tenant for turn in unstored)], f"user {user!r:.220}")
        found = {turn.session_key: 1 for turn in unstored if turn.tenant == tenant}
        if tenant and await self._may_write(caller, tenant):
            found |= await self._run(erasing.erase_user, tenant, user, self._clock())
            self._forget({user_mark(tenant, user)})
        await self._scrub(after_erasing=bool(found))
        return found

    async def _erase_sessions(self, caller: str | None, tenant: str, id: str | None) -> int:
        keys = set[bytes]()
        if await self._may_write(caller, tenant):
            keys = await self._run(erasing.erase_family, tenant, id, self._clock, self._unstored(tenant))
            self._forget(keys)
        await self._scrub(after_erasing=bool(keys))
        return len(keys)

    async def _may_write(self, caller: str | None, tenant: str) -> bool:
        """Erasing stores a mark. Anybody can make up a key, so only a tenant that has a session may do that."""
        return caller is None or bool(await self._sessions(tenant))

    async def _run(self, erase: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.to_thread(erase, self._database, self._files_dir, *arguments)
        except StoreError as error:
            log.error("Erasing failed: %s", error)
            raise

    async def _scrub(self, *, after_erasing: bool) -> None:
        if after_erasing or self._unscrubbed:
            self._unscrubbed = not await asyncio.to_thread(self._database.scrub)
            if self._unscrubbed:
                raise ApiError(503, STILL_IN_LOG)

    async def _sessions(self, tenant: str | None, id: str | None = None) -> list[SessionName]:
        """Memory is asked before the store, so that a session which is stored meanwhile is not missed in both."""
        return self._unstored(tenant, id) + await asyncio.to_thread(stored_sessions, self._database, tenant, id)

    def _unstored(self, tenant: str | None, id: str | None = None) -> list[SessionName]:
        return [
            SessionName(each.turn.tenant, each.turn.session, each.parent_session)
            for each in self._store.unstored()
            if tenant in (None, each.turn.tenant) and id in (None, each.turn.session)
        ]
