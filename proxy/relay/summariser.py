"""Carries out summary jobs: each only once, on any replica, and to its end even if the client leaves."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from cachetools import LRUCache

from proxy.compaction.checkpoint import Summary, dump, load
from proxy.messages.codec import Json
from proxy.messages.errors import ApiError, ErrorReply
from proxy.planner.record import Turn
from proxy.planner.steps import Ask, Step
from proxy.planner.summaries import SummaryJob
from proxy.relay.buffered_store import BufferedStore
from proxy.relay.driving import drive
from proxy.relay.log_lines import log_fault
from proxy.relay.own_calls import OwnCalls
from proxy.relay.wire import Incoming
from proxy.store.records import is_erased

if TYPE_CHECKING:
    from proxy.relay.recorder import Recorder

log = logging.getLogger(__name__)

CLAIM_SECONDS = 3  # renewed while the call runs, so a replica that dies holds nobody up for long
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Order:
    """A job, the request whose credential it uses, and the record that it is charged to."""

    job: SummaryJob
    incoming: Incoming
    recorder: Recorder

    @property
    def turn(self) -> Turn:
        return self.recorder.turn


class Summariser:
    def __init__(self, calls: OwnCalls, store: BufferedStore) -> None:
        self._calls, self._store = calls, store
        self._under_way: dict[bytes, tuple[asyncio.Task[None], Turn]] = {}  # with the turn that ordered it
        self._made = LRUCache[bytes, tuple[Summary, Turn]](256)  # likewise

    def start(self, order: Order) -> None:
        key = order.job.key
        if key not in self._made and key not in self._under_way:
            task = asyncio.create_task(self._obtain(order))
            task.add_done_callback(lambda _: self._under_way.pop(key))
            self._under_way[key] = task, order.turn

    async def summarise(self, order: Order, timeout: float) -> Summary | None:
        self.start(order)
        return await self.find([order.job.key], timeout)

    async def find(self, keys: Sequence[bytes], timeout: float) -> Summary | None:
        """The first of these summaries that has been made, or is being made here and ends in time."""
        if tasks := [self._under_way[key][0] for key in keys if key in self._under_way]:
            await asyncio.wait(tasks, timeout=timeout)
        return next((self._made[key][0] for key in keys if key in self._made), None) or await self._stored(keys)

    def forget(self, erased: Collection[bytes]) -> None:
        """One that is under way stops too, since recording its cost would bring the session back."""
        for task, turn in self._under_way.values():
            if is_erased(turn, erased):
                task.cancel()
        for key in [key for key, (_, turn) in self._made.items() if is_erased(turn, erased)]:
            del self._made[key]

    async def close(self) -> None:
        tasks = [task for task, _ in self._under_way.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _stored(self, keys: Sequence[bytes]) -> Summary | None:
        stored = await self._store.summaries(keys)
        return next((load(stored[key], Summary) for key in keys if key in stored), None)

    async def _obtain(self, order: Order) -> None:
        key, timeout = order.job.key, order.job.timeout
        try:
            async with asyncio.timeout(timeout):
                while not (summary := await self._stored([key])):
                    if await self._store.claim_summary(key, order.turn, CLAIM_SECONDS):
                        summary = await self._make(order)
                        break
                    await asyncio.sleep(POLL_SECONDS)  # another replica is making it
            self._made[key] = summary, order.turn
            return
        except ApiError as refusal:
            error = refusal
        except TimeoutError:
            error = ApiError(504, f"none came in {timeout:g} s")
        except Exception as fault:
            log_fault("A summary failed", fault)
            error = ApiError(500, "the proxy's own code failed")
        log.warning("No summary, so code shortens the carry-over: %s", error.message)
        self._calls.metrics.summary_failures.inc()
        order.job.failed(error)

    async def _make(self, order: Order) -> Summary:
        async def renew() -> None:
            while True:
                await asyncio.sleep(CLAIM_SECONDS / 3)
                await self._store.claim_summary(key, order.turn, CLAIM_SECONDS, renewing=True)

        key, summary, renewing = order.job.key, None, asyncio.create_task(renew())
        try:
            summary = await drive(order.job.steps(), partial(self._ask, order))
            return summary
        finally:
            renewing.cancel()
            if order.turn.summary_calls:
                await order.recorder.charged()
            await self._store.settle_summary(key, dump(summary) if summary else None)

    async def _ask(self, order: Order, step: Step) -> Json | ErrorReply:
        assert isinstance(step, Ask)
        return await self._calls.ask(step, order.incoming, "summary")
