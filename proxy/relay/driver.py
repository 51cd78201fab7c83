"""Carries out the planner's steps for one request, on the event loop."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import TypeVar

from proxy.messages.codec import Json
from proxy.messages.errors import NOT_A_MESSAGE, ApiError, ErrorReply
from proxy.messages.replies import read_reply
from proxy.messages.usage import Usage
from proxy.planner.steps import (
    Ask,
    Compute,
    Count,
    Failed,
    FindSummary,
    FindTurns,
    ReadPieces,
    ReadSent,
    Send,
    Step,
    Steps,
    Wait,
)
from proxy.planner.summaries import Summarise, SummaryJob
from proxy.planner.warming import Warming
from proxy.relay.recorder import Recorder
from proxy.relay.services import Services
from proxy.relay.splice import Splice
from proxy.relay.tracing import describe_call
from proxy.relay.upstream import FRAMING, Headers, end_to_end, from_upstream, readable
from proxy.relay.wire import Incoming

T = TypeVar("T")

log = logging.getLogger(__name__)

COMPUTE_SECONDS = 60  # many times what the largest body takes
USER_AGENT = f"compact-proxy/{version('compact-proxy')}".encode()
NAME_THE_CLIENT = (b"user-agent", b"x-app", b"x-stainless-")  # a call of ours never passes for the client's


class Driver:
    recorder: Recorder  # set once the turn has a planner. Finding the conversation and counting record nothing.

    def __init__(self, services: Services, incoming: Incoming, splice: Splice) -> None:
        self.services, self.incoming, self.splice = services, incoming, splice

    async def drive(self, steps: Steps[T]) -> T:
        """A step that raises does so inside the planner, which knows whether the turn can do without it."""
        resume: Callable[[], Step] = partial(steps.send, None)
        while True:
            try:
                step = resume()
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            try:
                resume = partial(steps.send, await self._carry_out(step))
            except Exception as fault:
                resume = partial(steps.throw, fault)

    def start_summary(self, job: SummaryJob) -> None:
        self.services.background.summarise(job, partial(self._charged, job.steps()))

    def keep_warm(self, warming: Warming) -> None:
        self.services.background.keep_warm(warming, partial(self._charged, warming.steps()))

    async def _carry_out(self, step: Step) -> object:
        services = self.services
        match step:
            case Send(view=view) if view.under_way:
                with services.tracing.child("hidden round"):
                    answer = await self._send(step)
                    describe_call(answer.error if isinstance(answer, Failed) else answer)
                return answer
            case Send():
                return await self._send(step)
            case Count(body):
                return await self._count(body)
            case Ask():
                await asyncio.sleep(step.pause)
                with services.tracing.child(step.purpose):
                    describe_call(reply := await self._ask(step))
                return reply
            case Wait(until):
                await self.recorder.charged()  # a wait follows each ping, whose cost is recorded now
                await asyncio.sleep(until - services.clock())
                return not await self.recorder.was_erased()  # by a command, or by another replica
            case Compute(work):
                async with asyncio.timeout(COMPUTE_SECONDS):
                    return await asyncio.to_thread(work)
            case Summarise(job, timeout):
                self.start_summary(job)
                return await services.background.find_summary([job.key], timeout)
            case FindSummary(keys, timeout):
                return await services.background.find_summary(keys, timeout)
            case FindTurns():
                return await services.store.turns(step)
            case ReadSent(tenant, turn_id):
                return await services.store.sent(tenant, turn_id)
            case ReadPieces(turn):
                return await services.store.pieces(turn)
        raise AssertionError(f"nothing here carries out {type(step).__name__}")

    async def _charged(self, steps: Steps[T]) -> T:
        """Drives calls of our own, and records what they cost, even after the turn's end."""
        try:
            return await self.drive(steps)
        finally:
            await self.recorder.charged()

    async def _send(self, step: Send) -> Json | Failed:
        await asyncio.sleep(step.pause)
        await self.recorder.sending()
        self.splice.our_headers = self.recorder.headers()
        route, (headers, body) = self.incoming.route, self.incoming.sent_as(step.body)
        try:
            async with self.services.upstream.call("POST", route.target, readable(headers), body) as response:
                await self.recorder.responded(response)
                reply = await self.splice.take(response, step.own_tools, step.view.for_client)
        except ApiError as error:
            reply = route.refusal(error)
        if isinstance(reply, ErrorReply):
            return Failed(route.with_cause(reply, len(step.body)), self.splice.midway)
        return reply

    async def _count(self, body: bytes) -> tuple[Headers, bytes] | Failed:
        route = self.incoming.route
        headers, sent = self.incoming.sent_as(route.wrap(body))
        async with self.services.upstream.call("POST", route.target, readable(headers), sent) as response:
            answer = await response.aread()
        if response.status_code != 200:
            return Failed(ErrorReply(response.status_code, from_upstream(response), answer))
        return from_upstream(response), answer

    async def _ask(self, step: Ask) -> Json | ErrorReply:
        """A call that the proxy has made up, with the credential of the client's request."""
        theirs = readable(end_to_end(self.incoming.headers, [*FRAMING, b"idempotency-key", b"accept"]))
        headers = [pair for pair in theirs if not pair[0].startswith(NAME_THE_CLIENT)]
        headers += [(b"user-agent", USER_AGENT), (b"x-compact-purpose", step.purpose.encode())]
        headers.append((b"accept", b"application/json"))  # the client may have asked for a stream
        target, sent = self.incoming.route.own_call(step.body)
        try:
            async with self.services.upstream.call("POST", target, headers, sent) as response:
                body = await response.aread()
            if (status := response.status_code) != 200:
                log.warning(
                    "Session %s: upstream answered a %s call with %d", self.recorder.turn.session, step.purpose, status
                )
                return ErrorReply(status, end_to_end(response.headers.raw), body)
            reply = read_reply(body)
            self.services.metrics.spent(step.purpose, Usage.read(reply.get("usage")))
        except ApiError as error:
            return ErrorReply.of(error)
        except NOT_A_MESSAGE:
            return ErrorReply.of(ApiError(502, "upstream's answer was not a message"))
        return reply
