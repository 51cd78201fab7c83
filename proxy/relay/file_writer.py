"""`--files-dir`, as a turn sees it. The model is pointed only to files that can be written."""

import asyncio
import logging
from collections.abc import Collection
from pathlib import Path

from cachetools import FIFOCache

from proxy.messages.history import History
from proxy.relay.metrics import Metrics
from proxy.store import files

log = logging.getLogger(__name__)

OWED_BYTES = 64 << 20
COPIES = 2  # a result is in a file of its own, and in the transcript
PATIENCE_TO_PROBE = 0.8  # seconds


class FileWriter:
    def __init__(self, files_dir: Path | None, metrics: Metrics) -> None:
        self._files_dir, self._metrics = files_dir, metrics
        self.trouble: str | None = None
        # Histories whose files a view names, and whose writing failed. By session key and link.
        self._owed = FIFOCache[tuple[bytes, bytes], History](OWED_BYTES, _size)
        self._wanted = 0  # the room that the last check did not find
        self._probing: asyncio.Task[None] | None = None

    async def folder(self, session_key: bytes, history: History) -> str | None:
        """Where this history's files would be. None while they cannot be written, so that markers name only refs."""
        if self._files_dir is None:
            return None
        await self._check(self._files_dir, COPIES * _size(history))
        return None if self.trouble else str(files.folder(self._files_dir, session_key))

    async def write(self, session_key: bytes, history: History) -> None:
        assert self._files_dir
        try:
            await asyncio.to_thread(files.write_files, files.folder(self._files_dir, session_key), history)
        except OSError as error:
            self._fail(error)
            if _size(history) <= OWED_BYTES:
                self._owed[session_key, history.links[-1]] = history

    async def probe(self) -> None:
        """Writes what is owed and brings `trouble` up to date, waiting no longer than a readiness check can."""
        if self._files_dir:
            if self._probing is None or self._probing.done():
                self._probing = asyncio.create_task(self._check(self._files_dir, self._wanted))
            await asyncio.wait([self._probing], timeout=PATIENCE_TO_PROBE)

    def forget(self, session_keys: Collection[bytes]) -> None:
        for key in [key for key in self._owed if key[0] in session_keys]:
            del self._owed[key]

    async def _check(self, files_dir: Path, size: int) -> None:
        try:
            await asyncio.to_thread(files.require_room, files_dir, size)
        except OSError as error:
            self._wanted = size
            self._fail(error)
            return
        self._wanted = 0
        for key in list(self._owed):
            if history := self._owed.pop(key, None):
                await self.write(key[0], history)
        if self.trouble and not self._owed:
            log.info("Files are written in %s again", files_dir)
            self.trouble = None

    def _fail(self, error: OSError) -> None:
        self._metrics.store_errors.inc()
        if self.trouble is None:
            log.error("No files can be written in %s, so markers name only refs: %s", self._files_dir, error.strerror)
        self.trouble = str(error)


def _size(history: History) -> int:
    return sum(map(len, history.raws))
