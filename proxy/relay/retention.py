"""Runs retention in the background, under the limits that this process may erase by."""

import asyncio
import logging
from collections.abc import Callable

from proxy.relay.log_lines import log_fault
from proxy.settings import Settings
from proxy.store import ownership
from proxy.store.database import Database, StoreError
from proxy.store.retention import retain

log = logging.getLogger(__name__)

RETENTION_SECONDS = 600
LIMITS = ("retention_days", "retention_mb")


class Retention:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        clock: Callable[[], float],
        forget: Callable[[set[bytes]], None],
        *,
        is_server: bool,
    ) -> None:
        """Only a server may change the limits of a store that a server has used."""
        self._settings, self._database, self._clock, self._forget = settings, database, clock, forget
        self._is_server = is_server
        self._logged: dict[str, float] = {}

    async def run(self) -> None:
        """For as long as the proxy does."""
        while True:
            try:
                if keys := await asyncio.to_thread(self._retain):
                    self._forget(set(keys))
                    log.info("Retention erased %d sessions", len(keys))
            except (StoreError, OSError) as error:
                log.warning("Retention is put off: %s", error)
            except Exception as error:
                log_fault("Retention failed, and will be tried again", error)
            await asyncio.sleep(RETENTION_SECONDS)

    def unknown_limits(self) -> list[str]:
        """The settings under which nothing is erased until somebody gives them."""
        known = self._limits()
        return [name for name in LIMITS if name not in known]

    def _limits(self) -> dict[str, float]:
        given = {name: getattr(self._settings, name) for name in LIMITS if name in self._settings.model_fields_set}
        defaults = {name: Settings.model_fields[name].default for name in LIMITS}
        return ownership.limits_in_force(self._database, given, defaults, self._clock(), is_server=self._is_server)

    def _retain(self) -> list[bytes]:
        settings = self._settings
        if settings.files_dir:
            ownership.note_files_dir(self._database, settings.files_dir)
        limits = dict.fromkeys(LIMITS, 0.0) | self._limits()
        for name, limit in limits.items():
            if limit not in (getattr(settings, name), self._logged.get(name)):
                log.warning("Retention goes by the store's own limit: %s is %g", name, limit)
        self._logged = limits
        return retain(self._database, settings.files_dir, self._clock(), *(limits[name] for name in LIMITS))
