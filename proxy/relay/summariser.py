"""Getting a summary: once for what it covers, within a deadline, and not at all while they keep failing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

import msgspec
from cachetools import LRUCache

from proxy.compaction.checkpoint import Summary, dump, load
from proxy.compaction.summary_call import Plan, summary_text
from proxy.messages.codec import Json, decode, encode
from proxy.messages.errors import CREDENTIAL_REFUSED, ApiError
from proxy.messages.usage import Usage
from proxy.relay.memory import Memory
from proxy.relay.metrics import Metrics
from proxy.relay.upstream import FRAMING, Upstream, end_to_end, readable
from proxy.relay.wire import Incoming

log = logging.getLogger(__name__)

CLAIM_SECONDS = 3  # renewed while the call runs, so a replica that dies holds nobody up for long
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Order:
    plan: Plan
    forms: Sequence[Callable[[], Json]]  # request bodies, in order of preference
    incoming: Incoming
    session_key: bytes
    model: str
    charge: Callable[[Usage], Awaitable[None]]


class Summariser:
    def __init__(self, upstream: Upstream, memory: Memory, metrics: Metrics, clock: Callable[[], float]) -> None:
        self._upstream, self._memory, self._metrics, self._clock = upstream, memory, metrics, clock
        self._under_way: dict[bytes, tuple[asyncio.Task[Summary | None], bytes]] = {}  # with the session key
        self._made = LRUCache[bytes, tuple[Summary, bytes]](256)  # likewise
        self._failures = LRUCache[tuple[str, str], tuple[int, float]](10_000)  # how many in a row, and the last

    async def summarise(self, order: Order) -> Summary | None:
        key = order.plan.key
        if key in self._made:
            return self._made[key][0]
        if key not in self._under_way:
            task = asyncio.create_task(self._obtain(order))
            task.add_done_callback(lambda _: self._under_way.pop(key))
            self._under_way[key] = task, order.session_key
        return await self._awaited(key)

    async def prepared(self, keys: Sequence[bytes]) -> Summary | None:
        """The first of these summaries that has been made, or is being made here."""
        for key in keys:
            if key in self._under_way:
                await self._awaited(key)
            if key in self._made:
                return self._made[key][0]
        return await self._stored(keys)

    def forget(self, session_keys: Collection[bytes]) -> None:
        """One that is under way stops too, since recording its cost would bring the session back."""
        for task, session_key in self._under_way.values():
            if session_key in session_keys:
                task.cancel()
        for key in [key for key, (_, session_key) in self._made.items() if session_key in session_keys]:
            del self._made[key]

    async def close(self) -> None:
        tasks = [task for task, _ in self._under_way.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _awaited(self, key: bytes) -> Summary | None:
        """The call outlives a client that leaves, whose retry will want the same summary."""
        task, _ = self._under_way[key]
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def _stored(self, keys: Sequence[bytes]) -> Summary | None:
        stored = await self._memory.summaries(keys)
        return next((load(stored[key], Summary) for key in keys if key in stored), None)

    async def _obtain(self, order: Order) -> Summary | None:
        policy, key, breaker = order.plan.limits.policy, order.plan.key, (order.incoming.tenant, order.model)
        failures, last = self._failures.get(breaker, (0, 0))
        if failures >= policy.summary_failures and self._clock() < last + policy.summary_pause:
            return await self._stored([key])
        try:
            async with asyncio.timeout(policy.summary_timeout):
                while not (summary := await self._stored([key])):
                    if await self._memory.claim_summary(key, order.session_key, CLAIM_SECONDS):
                        summary = await self._make(order)
                        break
                    await asyncio.sleep(POLL_SECONDS)
        except (TimeoutError, ApiError) as error:
            why = error.message if isinstance(error, ApiError) else f"none came in {policy.summary_timeout:g} s"
            log.warning("No summary, so code shortens the carry-over: %s", why)
            self._metrics.summary_failures.inc()
            # A tenant can have many credentials, and a bad one must not pause the others' summaries.
            if not (isinstance(error, ApiError) and error.status in CREDENTIAL_REFUSED):
                self._failures[breaker] = self._failures.get(breaker, (0, 0))[0] + 1, self._clock()
            return None
        self._failures.pop(breaker, None)
        self._made[key] = summary, order.session_key
        return summary

    async def _make(self, order: Order) -> Summary:
        async def renew() -> None:
            while True:
                await asyncio.sleep(CLAIM_SECONDS / 3)
                await self._memory.claim_summary(order.plan.key, order.session_key, CLAIM_SECONDS, renewing=True)

        plan, body, renewing = order.plan, None, asyncio.create_task(renew())
        try:
            summary = Summary(plan.depth, await self._first_answer(order), plan.limits.focus)
            body = dump(summary)
            return summary
        finally:
            renewing.cancel()
            await self._memory.settle_summary(plan.key, body)

    async def _first_answer(self, order: Order) -> str:
        *first, last = order.forms
        for form in first:
            try:
                return await self._ask_model(order, form)
            except ApiError as error:
                log.info("The summary is asked for again, in a call of its own: %s", error.message)
        return await self._ask_model(order, last)

    async def _ask_model(self, order: Order, form: Callable[[], Json]) -> str:
        body = await asyncio.to_thread(lambda: encode(form()))
        headers = readable(end_to_end(order.incoming.headers, [*FRAMING, b"idempotency-key"]))
        headers.append((b"x-compact-purpose", b"summary"))
        async with self._upstream.call("POST", order.incoming.target, headers, body) as response:
            answer = await response.aread()
        if response.status_code != 200:
            raise ApiError(response.status_code, f"upstream answered {response.status_code}")
        try:
            reply = decode(answer)
            text, usage = summary_text(reply), Usage.read(reply.get("usage"))
        except (msgspec.DecodeError, UnicodeDecodeError, LookupError, TypeError, AttributeError):
            raise ApiError(502, "upstream's answer was not a message") from None
        self._metrics.spent("summary", usage)
        await order.charge(usage)
        if text is None:
            raise ApiError(502, f"the reply had no usable text, and stopped for {reply.get('stop_reason')!r:.40}")
        return text
