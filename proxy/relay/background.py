"""The work that outlives its request: summaries, and the pings that keep a cache warm.

Each task holds its client's credential in memory until it ends.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from typing import Any, NamedTuple

from proxy.compaction.checkpoint import Summary
from proxy.messages.errors import ApiError
from proxy.planner.record import Turn
from proxy.planner.summaries import SummaryJob
from proxy.planner.warming import Warming
from proxy.relay.buffered_store import BufferedStore
from proxy.relay.log_lines import log_fault
from proxy.relay.metrics import Metrics
from proxy.store.records import is_erased

log = logging.getLogger(__name__)

CLAIM_SECONDS = 3  # renewed while the call runs, so a replica that dies holds nobody up for long
POLL_SECONDS = 0.2
WARM_BYTES = 256 << 20  # of the requests that are held for pings; past it, the oldest are given up

Task = asyncio.Task[None]


class _Pings(NamedTuple):
    task: Task
    warming: Warming


class Background:
    def __init__(self, store: BufferedStore, metrics: Metrics) -> None:
        self._store, self._metrics = store, metrics
        self._turns: dict[Task, Turn] = {}  # the turn that each task is charged to
        self._summaries: dict[bytes, Task] = {}  # by the summary's key
        self._pings: dict[bytes, _Pings] = {}  # by session

    def summarise(self, job: SummaryJob, make: Callable[[], Awaitable[Summary]]) -> None:
        """Each summary is made only once, on any replica, and to its end even if the client leaves."""
        if job.key not in self._summaries:
            self._summaries[job.key] = task = self._start("summary", job.turn, self._obtain(job, make))
            task.add_done_callback(lambda _: self._summaries.pop(job.key))

    async def find_summary(self, keys: Sequence[bytes], timeout: float) -> Summary | None:
        """The first of these summaries that has been made, or is being made here and ends in time."""
        if tasks := [self._summaries[key] for key in keys if key in self._summaries]:
            await asyncio.wait(tasks, timeout=timeout)
        return await self._store.summary(keys)

    def keep_warm(self, warming: Warming, ping: Callable[[], Awaitable[None]]) -> None:
        async def pinging() -> None:
            try:
                await ping()
            except Exception as fault:  # asyncio would log its message, which may quote the conversation
                log_fault("A cache is no longer kept warm", fault)

        def ended(_: Task) -> None:
            if self._pings.get(key) is pings:
                del self._pings[key]

        if earlier := self._pings.get(key := warming.record.session_key):
            if not warming.replaces(earlier.warming):
                return
            self._stop_pings(key)
        self._pings[key] = pings = _Pings(self._start("keep-warm", warming.record, pinging()), warming)
        pings.task.add_done_callback(ended)
        while sum(len(each.warming.facts.request.body) for each in self._pings.values()) > WARM_BYTES:
            self._stop_pings(next(iter(self._pings)))

    def continued(self, turn: Turn) -> None:
        """The conversation has gone on from this turn, and keeps its own cache warm."""
        if (pings := self._pings.get(turn.session_key)) and pings.warming.record.id == turn.id:
            self._stop_pings(turn.session_key)

    def cancel(self, erased: Collection[bytes]) -> None:
        """Recording what a task has cost would bring its erased session back."""
        for task, turn in self._turns.items():
            if is_erased(turn, erased):
                task.cancel()

    async def close(self) -> None:
        for task in self._turns:
            task.cancel()
        await asyncio.gather(*self._turns, return_exceptions=True)

    def _start(self, name: str, turn: Turn, work: Coroutine[Any, Any, None]) -> Task:
        self._turns[task := asyncio.create_task(work, name=name)] = turn
        task.add_done_callback(self._turns.pop)
        return task

    def _stop_pings(self, session_key: bytes) -> None:
        self._pings.pop(session_key).task.cancel()

    async def _obtain(self, job: SummaryJob, make: Callable[[], Awaitable[Summary]]) -> None:
        try:
            async with asyncio.timeout(job.timeout):
                while not await self._store.summary([job.key]):
                    if await self._store.claim_summary(job.key, job.turn, CLAIM_SECONDS):
                        return await self._make(job, make)
                    await asyncio.sleep(POLL_SECONDS)  # another replica is making it
            return None
        except ApiError as refusal:
            error = refusal
        except TimeoutError:
            error = ApiError(504, f"none came in {job.timeout:g} s")
        except Exception as fault:
            log_fault("A summary failed", fault)
            error = ApiError(500, "the proxy's own code failed")
        log.warning("No summary, so code shortens the carry-over: %s", error.message)
        self._metrics.summary_failures.inc()
        return job.failed(error)

    async def _make(self, job: SummaryJob, make: Callable[[], Awaitable[Summary]]) -> None:
        async def renew() -> None:
            while True:
                await asyncio.sleep(CLAIM_SECONDS / 3)
                await self._store.claim_summary(job.key, job.turn, CLAIM_SECONDS, renewing=True)

        summary, renewing = None, asyncio.create_task(renew())
        try:
            summary = await make()
        finally:
            renewing.cancel()
            await self._store.settle_summary(job.key, job.turn, summary)
