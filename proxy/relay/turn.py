"""One turn: ask the planner what to do, do it, record it, and reply. The decisions are in `planner/turn.py`."""

import asyncio
import logging
import secrets
from functools import partial

from proxy.messages.codec import Json
from proxy.messages.errors import ApiError, ErrorReply
from proxy.messages.request import Request
from proxy.planner.facts import Facts, Wishes
from proxy.planner.known import Known, known_from
from proxy.planner.parent import Lineage, lineage
from proxy.planner.rehearsal import ShadowPlanner, first_body
from proxy.planner.steps import Failed, Reply, Send, Step, Summarise
from proxy.planner.turn import Planner
from proxy.relay.driving import carry_out, drive
from proxy.relay.log_lines import log_fault
from proxy.relay.passing import pass_on
from proxy.relay.recorder import Recorder
from proxy.relay.rotation import Rotation
from proxy.relay.services import Services
from proxy.relay.splice import Splice
from proxy.relay.summariser import Order
from proxy.relay.upstream import readable
from proxy.relay.wire import Client, Incoming
from proxy.store.records import session_key
from proxy.store.steering import Steering

log = logging.getLogger(__name__)

INLINE_BYTES = 512_000  # a larger body is read in a thread, so that live streams keep their pace
CLIENT_LEFT = 499


async def create_message(services: Services, incoming: Incoming, client: Client, rotation: Rotation) -> None:
    request = await _parse(incoming)
    if request and request.thread == "create":
        raise ApiError(400, "threads hide the history, so send all of it each time", "thread_unsupported_request")
    if not request or request.thread:
        await pass_on(services, "POST", incoming.route.target, incoming.headers, incoming.wire, client)
        return
    facts, session, steering = await _facts(services, incoming, request)
    # Another request may have gone on from the same turn while we were looking, which can mean a new session.
    if not incoming.session[0] and services.store.has_continued(facts.known.parent):
        facts, session, steering = await _facts(services, incoming, request)
    await _Turn(services, incoming, client, facts, session, steering).run(rotation)


async def count_tokens(services: Services, incoming: Incoming, client: Client) -> None:
    request, body = await _parse(incoming), incoming.body
    if request and not request.thread:
        facts, _, _ = await _facts(services, incoming, request)
        steps = first_body(facts, shadow=services.settings.shadow)
        planned = await drive(steps, partial(carry_out, services))
        body = body if planned is request.body else incoming.route.wrap(planned)
    await pass_on(services, "POST", incoming.route.target, *incoming.sent_as(body), client)


async def _parse(incoming: Incoming) -> Request | None:
    if len(incoming.body) <= INLINE_BYTES:
        return incoming.route.read(incoming.tenant, incoming.body)
    return await asyncio.to_thread(incoming.route.read, incoming.tenant, incoming.body)


async def _facts(services: Services, incoming: Incoming, request: Request) -> tuple[Facts, str, Steering]:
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
        log_fault("A conversation could not be followed, and the turn goes on as a new one", fault)
        services.metrics.stage_errors.inc()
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
        self, services: Services, incoming: Incoming, client: Client, facts: Facts, session: str, steering: Steering
    ) -> None:
        self.services, self.incoming, self.steering = services, incoming, steering
        self.planner = ShadowPlanner(facts) if services.settings.shadow else Planner(facts)
        self.recorder = Recorder(services, incoming, self.planner, session)
        self.splice = Splice(client, incoming.route, self.recorder.headers)

    async def run(self, rotation: Rotation) -> None:
        if (previous := self.planner.facts.known.turn) and not self.planner.record.side:
            self.services.warmer.continued(previous.session_key, previous.id)
        try:
            ending = await drive(self.planner.steps(), self._carry_out)
        except asyncio.CancelledError:
            await self._end(CLIENT_LEFT)
            raise
        except Exception as error:
            log_fault("A turn failed", error)
            fault = ApiError(500, f"this turn failed with {type(error).__name__}; the log says where")
            ending = self.incoming.route.refusal(fault)
        # It is recorded before the reply ends: a client that has all of it may send the next turn to any replica.
        if isinstance(ending, Reply):
            if ending.note:
                await self.splice.close_with(ending.note)
            self.recorder.replied(self.splice.content)
            rotation.answered(self.incoming, self.planner.facts, self.recorder.turn, self.splice.content)
            await self._end(200)
            if ending.prepare:
                self.services.summariser.start(Order(ending.prepare, self.incoming, self.recorder))
            if ending.warming:
                self.services.warmer.start(ending.warming, self.incoming, self.recorder)
            await self.splice.finish()
        else:
            status = 502 if ending.status == 200 else ending.status
            log.warning("Session %s: a turn failed with status %d", self.recorder.turn.session, status)
            await self._end(status)
            await self.splice.refuse(ending)

    async def _end(self, status: int) -> None:
        await self.recorder.end(status)
        if self.steering.request:
            await self.services.steerer.settle(self.steering.request, self.recorder.turn)

    async def _carry_out(self, step: Step) -> object:
        match step:
            case Send():
                return await self._send(step)
            case Summarise(job, timeout):
                return await self.services.summariser.summarise(Order(job, self.incoming, self.recorder), timeout)
        return await carry_out(self.services, step)

    async def _send(self, step: Send) -> Json | Failed:
        await asyncio.sleep(step.pause)
        await self.recorder.sending()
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
