"""Erasing, on request and by retention: from the store, from memory, and from turns that are not stored yet."""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

from sqlalchemy import select

from proxy.messages.errors import ApiError
from proxy.relay.buffered_store import BufferedStore
from proxy.settings import Settings
from proxy.store import erasing, ownership
from proxy.store.database import StoreError
from proxy.store.records import session_key, tenant_mark
from proxy.store.retention import retain
from proxy.store.schema import sessions

log = logging.getLogger(__name__)

RETENTION_SECONDS = 600
LIMITS = ("retention_days", "retention_mb")
STILL_IN_LOG = (
    "it is erased, but its text is still in SQLite's log, which cannot be emptied while another program reads the "
    "store. The proxy keeps trying; send this request again, and a 404 means that the text is gone"
)


class _Session(NamedTuple):
    tenant: str
    id: str
    parent: str | None
    updated_at: float


class Eraser:
    """`caller` is the tenant who asks, or None for the admin."""

    def __init__(
        self,
        settings: Settings,
        store: BufferedStore,
        clock: Callable[[], float],
        forget: Callable[[set[bytes]], None],
    ) -> None:
        self._settings, self._store, self._clock, self._forget = settings, store, clock, forget
        self._database = store.archive.database
        self.is_server = True  # see `ownership`
        self._limits: dict[str, float] = {}
        self._unscrubbed = False

    async def session(self, caller: str | None, tenant: str | None, id: str) -> int:
        """With its subagents. Returns how many sessions went. With no tenant, the newest with this id is meant."""
        if not tenant:
            namesakes = await self._sessions(None, id)
            tenant = max(namesakes, key=lambda each: each.updated_at).tenant if namesakes else ""
        known = await self._marked(caller, tenant, session_key(tenant, id))
        family, more = set[str](), {id}
        while more:
            family |= more
            more = {each.id for each in known if each.parent in more} - family
        return await self._erase([each for each in known if each.id in family])

    async def tenant(self, caller: str | None, tenant: str) -> int:
        """Returns how many sessions went."""
        return await self._erase(await self._marked(caller, tenant, tenant_mark(tenant)))

    async def retain(self) -> None:
        """Runs for as long as the proxy does."""
        while True:
            try:
                if keys := await asyncio.to_thread(self._retain):
                    self._forget(set(keys))
                    log.info("Retention erased %d sessions", len(keys))
            except (StoreError, OSError) as error:
                log.warning("Retention is put off: %s", error)
            await asyncio.sleep(RETENTION_SECONDS)

    async def _erase(self, going: Collection[_Session]) -> int:
        keys = {session_key(each.tenant, each.id) for each in going}
        try:
            await asyncio.to_thread(erasing.erase, self._database, self._settings.files_dir, [*keys], self._clock())
        except StoreError as error:
            log.error("Erasing failed: %s", error)
            raise
        self._forget(keys)
        if keys or self._unscrubbed:
            self._unscrubbed = not await asyncio.to_thread(self._database.scrub)
            if self._unscrubbed:
                raise ApiError(503, STILL_IN_LOG)
        return len(keys)

    async def _marked(self, caller: str | None, tenant: str, mark: bytes) -> list[_Session]:
        """The tenant's sessions, once the mark is stored. It stops those that only another replica knows of yet."""
        if caller is not None and not await self._sessions(tenant):
            return []  # anybody can make up a key, and must not get to write with it
        await asyncio.to_thread(erasing.mark, self._database, mark, self._clock())
        return await self._sessions(tenant)

    async def _sessions(self, tenant: str | None, id: str | None = None) -> list[_Session]:
        """Memory is asked first, so that one which is stored meanwhile is not missed in both."""
        found = [
            _Session(each.tenant, each.turn.session, each.parent_session, each.turn.at)
            for each in self._store.unstored()
            if tenant in (None, each.tenant) and id in (None, each.turn.session)
        ]
        query = select(*(sessions.c[name] for name in _Session._fields))
        query = query.where(sessions.c.id == id if tenant is None else sessions.c.tenant == tenant)

        def stored() -> list[_Session]:
            with self._database.reading() as connection:
                return [_Session(*row) for row in connection.execute(query)]

        return found + await asyncio.to_thread(stored)

    def _retain(self) -> list[bytes]:
        settings, now = self._settings, self._clock()
        if settings.files_dir:
            ownership.note_files_dir(self._database, settings.files_dir)
        given = {name: getattr(settings, name) for name in LIMITS if name in settings.model_fields_set}
        defaults = {name: Settings.model_fields[name].default for name in LIMITS}
        limits = ownership.limits_in_force(self._database, given, defaults, now, is_server=self.is_server)
        for name, limit in limits.items():
            if limit not in (getattr(settings, name), self._limits.get(name)):
                log.warning("Retention goes by the store's own limit: %s is %g", name, limit)
        self._limits = limits
        return retain(self._database, settings.files_dir, now, *(limits[name] for name in LIMITS))
