"""Carries out the pings that keep a cache warm. Each holds its client's credential in memory until it ends."""

import asyncio
import logging
from collections.abc import Collection
from typing import TYPE_CHECKING

from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.planner.steps import Ask
from proxy.planner.warming import Warming
from proxy.relay.own_calls import OwnCalls
from proxy.relay.wire import Incoming

if TYPE_CHECKING:
    from proxy.relay.recorder import Recorder

log = logging.getLogger(__name__)

MOST_BYTES = 256 << 20  # of the requests that are held; past it, the oldest are given up


class Warmer:
    def __init__(self, calls: OwnCalls) -> None:
        self._calls = calls
        self._tasks: dict[bytes, tuple[asyncio.Task[None], str, int]] = {}  # by session: its turn's id, and its size

    def start(self, warming: Warming, incoming: Incoming, recorder: "Recorder") -> None:
        key = recorder.turn.session_key
        self.stop([key])
        task = asyncio.create_task(self._ping(warming, incoming, recorder))
        self._tasks[key] = held = task, recorder.turn.id, len(incoming.body)
        task.add_done_callback(lambda _: self._tasks.get(key) is held and self._tasks.pop(key))
        while sum(size for _, _, size in self._tasks.values()) > MOST_BYTES:
            self.stop([next(iter(self._tasks))])

    def continued(self, session_key: bytes, turn_id: str) -> None:
        """The conversation has gone on from this turn, and keeps its own cache warm."""
        if session_key in self._tasks and self._tasks[session_key][1] == turn_id:
            self.stop([session_key])

    def stop(self, session_keys: Collection[bytes] | None = None) -> None:
        for key in [key for key in self._tasks if session_keys is None or key in session_keys]:
            self._tasks.pop(key)[0].cancel()

    async def _ping(self, warming: Warming, incoming: Incoming, recorder: "Recorder") -> None:
        steps = warming.steps()
        step = next(steps, None)
        while isinstance(step, Ask):
            reply: Json | ErrorReply = await self._calls.ask(step, incoming, "keep-warm")
            if isinstance(reply, ErrorReply):
                log.warning(
                    "Session %s is no longer kept warm: upstream answered %d", recorder.turn.session, reply.status
                )
            try:
                step = steps.send(reply)
            except StopIteration:
                step = None
            await recorder.charged()
