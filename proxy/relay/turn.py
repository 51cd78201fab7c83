"""One turn: ask the planner what to do, do it, record it, and reply. The decisions are in `planner/turn.py`."""

import asyncio
import logging
import secrets
from dataclasses import replace
from functools import partial

from proxy.messages.codec import Json
from proxy.messages.errors import ApiError, ErrorReply
from proxy.messages.request import Request
from proxy.planner.facts import Facts, Wishes
from proxy.planner.known import Known, known_from
from proxy.planner.parent import Lineage, lineage
from proxy.planner.rehearsal import ShadowPlanner, counting
from proxy.planner.steps import Failed, Reply, Send, Step, Summarise
from proxy.planner.turn import Planner
from proxy.relay.driving import carry_out, drive
from proxy.relay.file_writer import FilesNotWritten
from proxy.relay.guard import guard, report_fault
from proxy.relay.passing import pass_on
from proxy.relay.recorder import Recorder
from proxy.relay.services import Services
from proxy.relay.splice import Splice
from proxy.relay.summariser import Order
from proxy.relay.tracing import describe_call
from proxy.relay.upstream import from_upstream, readable
from proxy.relay.wire import Client, Incoming
from proxy.store.records import session_key
from proxy.store.steering import Steering

log = logging.getLogger(__name__)

INLINE_BYTES = 512_000  # a larger body is read in a thread, so that live streams keep their pace
CLIENT_LEFT = 499
OWN_FAULT = 500


async def create_message(services: Services, incoming: Incoming, client: Client) -> None:
    splice = Splice(client, incoming.route)
    with services.tracing.turn(incoming.headers):
        async with guard(services, incoming, splice):
            request = await _parse(incoming)
            if request and request.thread == "create":
                raise ApiError(
                    400, "threads hide the history, so send all of it each time", "thread_unsupported_request"
                )
            if not request or request.thread:
                await pass_on(services, "POST", incoming.route.target, incoming.headers, incoming.wire, client)
                return
            facts, session, steering = await _facts(services, incoming, splice, request)
            # Another request may have gone on from the same turn while we were looking, which can mean a new session.
            if not incoming.session[0] and services.store.has_continued(facts.known.parent):
                facts, session, steering = await _facts(services, incoming, splice, request)
            try:
                await _Turn(services, incoming, splice, facts, session, steering).run()
            except FilesNotWritten:
                await _Turn(services, incoming, splice, replace(facts, folder=None), session, steering).run()


async def count_tokens(services: Services, incoming: Incoming, client: Client) -> None:
    async def count(step: Step) -> object:
        if not isinstance(step, Send):
            return await carry_out(services, step)
        headers, body = incoming.sent_as(incoming.body if step.body is facts.request.body else route.wrap(step.body))
        async with services.upstream.call("POST", route.target, readable(headers), body) as response:
            answer = await response.aread()
        if response.status_code != 200:
            return Failed(ErrorReply(response.status_code, from_upstream(response), answer))
        return from_upstream(response), answer

    route, splice = incoming.route, Splice(client, incoming.route)
    async with guard(services, incoming, splice):
        request = await _parse(incoming)
        if not request or request.thread:
            await pass_on(services, "POST", route.target, incoming.headers, incoming.wire, client)
            return
        facts, _, _ = await _facts(services, incoming, splice, request)
        answer = await drive(counting(facts, shadow=services.settings.shadow), count)
        await (splice.refuse(answer) if isinstance(answer, ErrorReply) else splice.end(200, *answer))


async def _parse(incoming: Incoming) -> Request | None:
    if len(incoming.body) <= INLINE_BYTES:
        return incoming.route.read(incoming.tenant, incoming.body)
    return await asyncio.to_thread(incoming.route.read, incoming.tenant, incoming.body)


async def _facts(
    services: Services, incoming: Incoming, splice: Splice, request: Request
) -> tuple[Facts, str, Steering]:
    """What the planner is told, the turn's session, and what that session was told from outside its client."""
    wishes, named = incoming.wishes(request.history), incoming.session[0]
    session, steering = named or _new_session(), Steering()
    try:
        found, session, steering = await _look_up(services, request, named, wishes)
        if steering.erased:  # by a command, or by another replica
            services.forget(steering.erased)
            found, session, steering = await _look_up(services, request, named, wishes)
        steps = known_from(request, found, services.settings.policy(request.options.model), steering.texts)
        known = await drive(steps, partial(carry_out, services))
    except Exception as fault:  # a stored view may hold what the client has removed, so none is used
        report_fault(services, splice, "A conversation could not be followed, so the turn starts a new one", fault)
        known = Known.after(request.history)
    folder = await services.files.folder(session_key(request.tenant, session), request.history)
    facts = Facts(request, known, services.shared, wishes, steering.texts, folder)
    return services.steerer.apply(steering.request, facts), session, steering


async def _look_up(
    services: Services, request: Request, named: str | None, wishes: Wishes
) -> tuple[Lineage, str, Steering]:
    found = await drive(lineage(request, named), partial(carry_out, services))
    session, previous = found.session or _new_session(), found.match.turn if found.match else None
    return found, session, await services.steerer.read(session_key(request.tenant, session), request, wishes, previous)


def _new_session() -> str:
    return f"s_{secrets.token_hex(6)}"


class _Turn:
    def __init__(
        self, services: Services, incoming: Incoming, splice: Splice, facts: Facts, session: str, steering: Steering
    ) -> None:
        self.services, self.incoming, self.steering = services, incoming, steering
        self.planner = ShadowPlanner(facts) if services.settings.shadow else Planner(facts)
        self.recorder = Recorder(services, incoming, self.planner, session)
        self.splice, splice.our_headers = splice, self.recorder.headers()

    async def run(self) -> None:
        """The turn is recorded before its reply ends: a client that has all of it may go on at any replica."""
        status = OWN_FAULT
        try:
            ending = await self._get_reply()
            status = 200 if isinstance(ending, Reply) else 502 if ending.status == 200 else ending.status
        except asyncio.CancelledError:
            status = CLIENT_LEFT
            raise
        finally:
            await self._end(status)
        self.splice.our_headers = self.recorder.headers()
        if isinstance(ending, Reply):
            if ending.prepare:
                self.services.summariser.start(Order(ending.prepare, self.incoming, self.recorder))
            if ending.warming:
                self.services.warmer.start(ending.warming, self.incoming, self.recorder)
            await self.splice.finish()
        else:
            log.warning("Session %s: a turn failed with status %d", self.recorder.turn.session, status)
            await self.splice.refuse(ending)

    async def _get_reply(self) -> Reply | ErrorReply:
        if (previous := self.planner.facts.known.turn) and not self.planner.record.side:
            self.services.warmer.continued(previous.session_key, previous.id)
        ending = await drive(self.planner.steps(), self._carry_out)
        if isinstance(ending, Reply):
            if ending.note:
                await self.splice.close_with(ending.note)
            self.recorder.replied(self.splice.content)
        return ending

    async def _end(self, status: int) -> None:
        await self.recorder.end(status)
        if self.steering.request:
            await self.services.steerer.settle(self.steering.request, self.recorder.turn)

    async def _carry_out(self, step: Step) -> object:
        match step:
            case Send(view=view) if view.under_way:
                with self.services.tracing.child("hidden round"):
                    answer = await self._send(step)
                    describe_call(answer.error if isinstance(answer, Failed) else answer)
                return answer
            case Send():
                return await self._send(step)
            case Summarise(job, timeout):
                return await self.services.summariser.summarise(Order(job, self.incoming, self.recorder), timeout)
        return await carry_out(self.services, step)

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
