"""Carries out the pings that keep a cache warm. Each holds its client's credential in memory until it ends."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.planner.record import Turn
from proxy.planner.steps import Ask, FindTurns, Wait
from proxy.planner.warming import Warming
from proxy.relay.buffered_store import BufferedStore
from proxy.relay.log_lines import log_fault
from proxy.relay.own_calls import OwnCalls
from proxy.relay.wire import Incoming
from proxy.store.records import is_erased

if TYPE_CHECKING:
    from proxy.relay.recorder import Recorder

log = logging.getLogger(__name__)

MOST_BYTES = 256 << 20  # of the requests that are held; past it, the oldest are given up


class _Warm(NamedTuple):
    task: asyncio.Task[None]
    turn: Turn
    size: int
    has_tools: bool


class Warmer:
    def __init__(self, calls: OwnCalls, store: BufferedStore) -> None:
        self._calls, self._store = calls, store
        self._warm: dict[bytes, _Warm] = {}  # by session

    def start(self, warming: Warming, incoming: Incoming, recorder: "Recorder") -> None:
        key, has_tools = recorder.turn.session_key, bool(warming.facts.request.preamble.tool_names)
        if key in self._warm and self._warm[key].has_tools and not has_tools:
            return  # a request for a title, or the like, beside the agent's conversation
        self.stop([key])
        task = asyncio.create_task(self._keep_warm(warming, incoming, recorder), name="keep-warm")
        self._warm[key] = warm = _Warm(task, recorder.turn, len(incoming.body), has_tools)
        task.add_done_callback(lambda _: self._warm.get(key) is warm and self._warm.pop(key))
        while sum(each.size for each in self._warm.values()) > MOST_BYTES:
            self.stop([next(iter(self._warm))])

    def continued(self, session_key: bytes, turn_id: str) -> None:
        """The conversation has gone on from this turn, and keeps its own cache warm."""
        if session_key in self._warm and self._warm[session_key].turn.id == turn_id:
            self.stop([session_key])

    def stop(self, session_keys: Collection[bytes] | None = None) -> None:
        for key in [key for key in self._warm if session_keys is None or key in session_keys]:
            self._warm.pop(key).task.cancel()

    def forget(self, erased: Collection[bytes]) -> None:
        self.stop([key for key, warm in self._warm.items() if is_erased(warm.turn, erased)])

    async def _keep_warm(self, warming: Warming, incoming: Incoming, recorder: "Recorder") -> None:
        try:
            await self._ping(warming, incoming, recorder)
        except Exception as fault:  # asyncio would log its message, which may quote the conversation
            log_fault("A cache is no longer kept warm", fault)

    async def _ping(self, warming: Warming, incoming: Incoming, recorder: "Recorder") -> None:
        steps = warming.steps()
        step = next(steps, None)
        with suppress(StopIteration):
            while step:
                match step:
                    case Wait(until):
                        await asyncio.sleep(until - warming.facts.shared.clock())
                        if await recorder.was_erased():  # by a command, or by another replica
                            return
                        step = steps.send(None)
                    case FindTurns():
                        step = steps.send(await self._store.turns(step))
                    case Ask():
                        reply = await self._ask(step, incoming, recorder.turn)
                        try:
                            step = steps.send(reply)
                        finally:
                            await recorder.charged()

    async def _ask(self, step: Ask, incoming: Incoming, turn: Turn) -> Json | ErrorReply:
        reply = await self._calls.ask(step, incoming, "keep-warm")
        if isinstance(reply, ErrorReply):
            log.warning("Session %s is no longer kept warm: upstream answered %d", turn.session, reply.status)
        return reply
