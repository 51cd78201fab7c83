"""The store, as a turn sees it: it never fails and is never waited on for long.

Recent turns and checkpoints are also held in memory, so that a conversation keeps its view through an outage. What the
store misses waits in a backlog, which is written when it is back.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from proxy.compaction.checkpoint import Checkpoint, Hidden, Summary, dump, load
from proxy.messages.request import Sent
from proxy.planner.memory import Memory, Owner
from proxy.planner.record import Pieces, Turn
from proxy.planner.steps import FindTurns
from proxy.relay.metrics import Metrics
from proxy.store.archive import Archive
from proxy.store.backlog import Backlog
from proxy.store.database import StoreError
from proxy.store.records import Record, is_erased

T = TypeVar("T")
Piece = TypeVar("Piece", Checkpoint, Hidden)

log = logging.getLogger(__name__)

THREADS = 4
PATIENCE = 5.0  # seconds
PATIENCE_TO_PROBE = 0.8
PATIENCE_WHEN_DOWN = 0.25
RETRY_SECONDS = 1.0
TOKENS_A_SECOND = 2e6  # a long history takes longer to write, and that is no outage
ROOM_WITH_NO_ARCHIVE = 4  # times as much memory, which then has the only copy


class BufferedStore:
    def __init__(self, archive: Archive, metrics: Metrics) -> None:
        self.archive, self._metrics = archive, metrics
        self.trouble: str | None = None
        # Apart, so that writes that wait for a lock hold up no reads.
        self._readers, self._writers = ThreadPoolExecutor(THREADS, "read"), ThreadPoolExecutor(THREADS, "write")
        self._answers = True
        self._backlog = Backlog()
        self._probing: asyncio.Task[None] | None = None
        self._retrying: asyncio.TimerHandle | None = None
        self.memory = Memory(1 if archive.keeps_text else ROOM_WITH_NO_ARCHIVE)
        self.under_way = WeakValueDictionary[str, Record]()  # by the turn's id, until its end has been saved

    async def turns(self, step: FindTurns) -> list[Turn]:
        found = self._in_memory(step)
        if not step.stored:
            return found
        if found:  # the store is asked only for values that rank as high as the one in memory
            step = replace(step, values=step.values[: step.values.index(getattr(found[0], step.field)) + 1])
        found = (await self.read(partial(self.archive.turns, step)) or []) + found
        first = getattr(found[0], step.field) if found else None
        return list({turn.id: turn for turn in found if getattr(turn, step.field) == first}.values())

    def has_continued(self, parent: str | None) -> bool:
        """Has a request to this process gone on from that turn?"""
        return bool(parent and self._in_memory(FindTurns("parent", [parent], None, stored=False)))

    async def sent(self, tenant: str, turn_id: str) -> Sent | None:
        return self.memory.sent(turn_id) or await self.read(partial(self.archive.sent, tenant, turn_id))

    async def pieces(self, turn: Turn) -> Pieces:
        checkpoint, hidden = (
            await self._piece(turn, turn.checkpoint, Checkpoint),
            await self._piece(turn, turn.hidden, Hidden),
        )
        return Pieces(checkpoint, hidden, await self._piece(turn, turn.shadow_checkpoint, Checkpoint))

    def attach(self, record: Record, piece: Checkpoint | Hidden | None) -> bytes | None:
        """Have it saved with the record. Returns its id."""
        if piece is None:
            return None
        id, body = self.memory.add_piece(record.turn, piece)
        record.pieces[id] = body
        return id

    async def save(self, record: Record) -> bool:
        """Stores the record, now or later. False if the store refuses it, since its session or user was erased."""
        record = record.copy()
        self.memory.add_turn(record.turn, record.history, record.pieces[record.turn.preamble])
        if self.trouble:
            self._backlog.add(record)
            await self.probe(PATIENCE_WHEN_DOWN)
            return True
        try:
            async with asyncio.timeout(PATIENCE + record.turn.history_tokens / TOKENS_A_SECOND):
                return await asyncio.shield(self._write(record))  # it lands even if its client leaves
        except Exception as error:
            self._fail(error)
            self._backlog.add(record)
            return True

    def unstored(self) -> list[Record]:
        """The records that the store may know nothing of yet."""
        return [*self.under_way.values(), *self._backlog]

    def forget(self, erased: Collection[bytes]) -> None:
        self._backlog.forget(erased)
        self.memory.forget(lambda owner: is_erased(owner, erased))

    async def was_erased(self, record: Record) -> bool:
        return bool(await self.read(partial(self.archive.was_erased, record)))

    async def summary(self, keys: Sequence[bytes]) -> Summary | None:
        """The first of these that has been made."""
        if held := self.memory.summary(keys):
            return held
        stored = await self.read(partial(self.archive.summaries, keys)) or {}
        return next((load(stored[key], Summary) for key in keys if key in stored), None)

    async def claim_summary(self, key: bytes, turn: Turn, seconds: float, *, renewing: bool = False) -> bool:
        """May this replica make the summary? With the store down it may, since the turn must go on."""
        until = time.time() + seconds
        lapsed_by = until if renewing else time.time()
        claim = partial(self.archive.claim_summary, key, turn, lapsed_by, until)
        return await self._ask(self._writers, claim) is not False

    async def settle_summary(self, key: bytes, turn: Turn, summary: Summary | None) -> None:
        """Keeps the summary. With none, it gives up the claim."""
        if summary:
            self.memory.put("summary", key, summary, Owner.of(turn))
        await self.write(partial(self.archive.settle_summary, key, dump(summary) if summary else None))

    async def read(self, work: Callable[[], T]) -> T | None:
        """None if the store fails or takes too long."""
        return await self._ask(self._readers, work)

    async def write(self, work: Callable[[], None]) -> None:
        """For a write that can be lost: it is not put in the backlog."""
        await self._ask(self._writers, work)

    async def probe(self, patience: float = PATIENCE_TO_PROBE) -> None:
        """Write the backlog and bring `trouble` up to date, waiting no longer than a readiness check can."""
        done, _ = await asyncio.wait([self._start_probe()], timeout=patience)
        if not done and not self.trouble:
            self._fail(TimeoutError())

    async def close(self) -> None:
        if self._backlog:
            await self.probe(PATIENCE)
        if self._backlog:
            log.error("The last turns of %d conversations were never stored", len(self._backlog))
        for pending in (self._probing, self._retrying):
            if pending:
                pending.cancel()
        for threads in (self._readers, self._writers):
            threads.shutdown(cancel_futures=bool(self.trouble))

    def _in_memory(self, step: FindTurns) -> list[Turn]:
        under_way = [each.turn for each in self.under_way.values()] if step.field == "parent" else []
        return self.memory.turns(step) + [turn for turn in under_way if turn.parent in step.values]

    async def _ask(self, threads: ThreadPoolExecutor, work: Callable[[], T]) -> T | None:
        """None if the store fails or takes too long."""
        try:
            async with asyncio.timeout(PATIENCE if self._answers else PATIENCE_WHEN_DOWN):
                answer = await asyncio.get_running_loop().run_in_executor(threads, work)
        except Exception as error:
            self._answers = False
            self._fail(error)
            return None
        self._answers = True
        return answer

    def _write(self, record: Record) -> asyncio.Future[bool]:
        return asyncio.get_running_loop().run_in_executor(self._writers, self.archive.record, record)

    def _start_probe(self) -> asyncio.Task[None]:
        """Starts catching up, unless that is under way."""
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._catch_up())
        return self._probing

    async def _catch_up(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._writers, self.archive.probe)
            while record := self._backlog.next():
                try:
                    await self._write(record)
                except StoreError:
                    raise
                except Exception as error:  # the record's own fault, so trying again is no use
                    log.error("A turn of session %s cannot be stored: %s", record.turn.session, type(error).__name__)
                self._backlog.remove(record)
        except Exception as error:
            self._fail(error)
        else:
            if self.trouble:
                log.info("The store is back, and has caught up")
            self.trouble, self._answers = None, True

    def _fail(self, error: Exception) -> None:
        """Notes an outage, and plans a retry. Only our own errors are quoted, since others may hold a conversation."""
        trouble = str(error) if isinstance(error, StoreError) else f"the store failed: {type(error).__name__}"
        self._metrics.store_errors.inc()
        if self.trouble is None or (trouble != self.trouble and isinstance(error, StoreError)):
            log.error("Turns go on, and wait in memory to be stored: %s", trouble)
            self.trouble = trouble
        if self._retrying is None:
            self._retrying = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        self._retrying = None
        self._start_probe()

    async def _piece(self, turn: Turn, id: bytes | None, kind: type[Piece]) -> Piece | None:
        if id is None:
            return None
        if isinstance(piece := self.memory.get("piece", id), kind):
            return piece
        waiting = self._backlog.piece(id)

        def read() -> tuple[Piece, int] | None:
            body = waiting or self.archive.piece(id)
            return (load(body, kind), len(body)) if body else None

        # Without it the history is compacted anew, which costs a cache break and loses nothing.
        if (found := await self.read(read)) is None:
            return None
        self.memory.put("piece", id, found[0], Owner.of(turn), found[1])
        return found[0]
