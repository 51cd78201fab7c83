"""`--files-dir`, as a turn sees it. The model is pointed to files only while the folder takes them."""

import asyncio
import logging
from pathlib import Path

from proxy.compaction.results import transcript_file
from proxy.messages.history import History
from proxy.relay.metrics import Metrics
from proxy.store import files

log = logging.getLogger(__name__)

COPIES = 2  # a result is in a file of its own, and in the transcript
PATIENCE_TO_PROBE = 0.8  # seconds


class FileWriter:
    def __init__(self, files_dir: Path | None, metrics: Metrics) -> None:
        self._files_dir, self._metrics = files_dir, metrics
        self.trouble: str | None = None
        self._probing: asyncio.Task[None] | None = None
        self.unwritten: dict[str, set[str]] = {}  # by folder: the names of the transcripts whose writing failed

    async def folder(self, session_key: bytes, history: History) -> str | None:
        """Where this history's files would be. None while they cannot be written, so that markers name only refs."""
        if self._files_dir is None:
            return None
        await self._check(self._files_dir, COPIES * sum(map(len, history.raws)))
        return None if self.trouble else str(files.folder(self._files_dir, session_key))

    async def write(self, folder: str, history: History) -> None:
        """If this fails the turn goes on, since its markers name refs too. The session's next turn writes again."""
        missing = self.unwritten[folder] = self.unwritten.get(folder, set()) | {transcript_file(history)}
        try:
            await asyncio.to_thread(files.write_files, Path(folder), history, missing)
        except OSError as error:
            self._fail(error)
        else:
            self.unwritten.pop(folder, None)

    async def probe(self) -> None:
        """Brings `trouble` up to date, waiting no longer than a readiness check can."""
        if self._files_dir:
            if self._probing is None or self._probing.done():
                self._probing = asyncio.create_task(self._check(self._files_dir, 0))
            await asyncio.wait([self._probing], timeout=PATIENCE_TO_PROBE)

    async def _check(self, files_dir: Path, size: int) -> None:
        try:
            await asyncio.to_thread(files.require_room, files_dir, size)
        except OSError as error:
            self._fail(error)
            return
        if self.trouble:
            log.info("%s takes files again", files_dir)
            self.trouble = None

    def _fail(self, error: OSError) -> None:
        self._metrics.store_errors.inc()
        if self.trouble is None:
            log.error("No files can be written in %s, so markers name only refs: %s", self._files_dir, error.strerror)
        self.trouble = str(error)
