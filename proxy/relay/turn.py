"""One turn: find its conversation, drive the planner, record it, and reply. The decisions are in `planner/turn.py`."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterable

from proxy.compaction.view import View
from proxy.messages.errors import ApiError, ErrorReply
from proxy.messages.request import Request
from proxy.planner.facts import Facts, RequestOptions
from proxy.planner.known import Known, known_from
from proxy.planner.parent import Lineage, lineage
from proxy.planner.rehearsal import ShadowPlanner, counting
from proxy.planner.turn import Planner, Reply
from proxy.relay.driver import Driver
from proxy.relay.guard import guard, report_fault
from proxy.relay.recorder import Recorder
from proxy.relay.services import Services
from proxy.relay.splice import Splice
from proxy.relay.upstream import Headers, end_to_end
from proxy.relay.wire import Client, Incoming
from proxy.settings import BadSettings
from proxy.store.records import session_key
from proxy.store.steering import Steering

log = logging.getLogger(__name__)

INLINE_BYTES = 512_000  # a larger body is read in a thread, so that live streams keep their pace
PINNED_SECONDS = 1
CLIENT_LEFT = 499
OWN_FAULT = 500
NO_THREADS = "threads hide the history, so send all of it each time"


async def create_message(services: Services, incoming: Incoming, client: Client) -> None:
    driver = Driver(services, incoming, Splice(client, incoming.route))
    with services.tracing.turn(incoming.headers):
        async with guard(services, incoming, driver.splice):
            request = await _parse(incoming)
            if request and request.thread == "create":
                raise ApiError(400, NO_THREADS, "thread_unsupported_request")
            if not request or request.thread:
                await pass_on(services, "POST", incoming.route.target, incoming.headers, incoming.wire, client)
                return
            facts, session, steering = await _facts(driver, request)
            # Another request may have gone on from the same turn while we were looking, which can mean a new session.
            if not incoming.session[0] and services.store.has_continued(facts.known.parent):
                facts, session, steering = await _facts(driver, request)
            await _run(driver, facts, session, steering)


async def count_tokens(services: Services, incoming: Incoming, client: Client) -> None:
    driver = Driver(services, incoming, splice := Splice(client, incoming.route))
    async with guard(services, incoming, splice):
        request = await _parse(incoming)
        if not request or request.thread:
            await pass_on(services, "POST", incoming.route.target, incoming.headers, incoming.wire, client)
            return
        facts, _, _ = await _facts(driver, request)
        answer = await driver.drive(counting(facts, shadow=services.settings.shadow))
        await (splice.refuse(answer) if isinstance(answer, ErrorReply) else splice.end(200, *answer))


async def pass_on(
    services: Services, method: str, target: str, headers: Headers, body: bytes | AsyncIterable[bytes], client: Client
) -> None:
    """For a request that is none of our business: it is passed on, and its reply streamed back, unread."""
    async with services.upstream.call(method, target, end_to_end(headers), body) as response:
        await client.start(response.status_code, end_to_end(response.headers.raw, (b"date", b"server")))
        async for chunk in response.aiter_raw():
            await client.write(chunk)
    await client.write(b"", last=True)


async def _run(driver: Driver, facts: Facts, session: str, steering: Steering) -> None:
    """The turn is recorded before its reply ends: a client that has all of it may go on at any replica."""
    services, splice, status = driver.services, driver.splice, OWN_FAULT
    planner = ShadowPlanner(facts) if services.settings.shadow else Planner(facts)
    driver.recorder = recorder = Recorder(services, driver.incoming, planner, session)
    splice.our_headers = recorder.headers()
    if facts.known.turn and not planner.record.side:
        services.background.continued(facts.known.turn)
    try:
        ending = await driver.drive(planner.steps())
        if isinstance(ending, Reply):
            if ending.note:
                await splice.close_with(ending.note)
            recorder.replied(splice.content)
        status = 200 if isinstance(ending, Reply) else 502 if ending.status == 200 else ending.status
    except asyncio.CancelledError:
        status = CLIENT_LEFT
        raise
    finally:
        await recorder.end(status)
        if steering.request:
            await services.steerer.settle(steering.request, recorder.turn)
    splice.our_headers = recorder.headers()
    if isinstance(ending, ErrorReply):
        log.warning("Session %s: a turn failed with status %d", session, status)
        await splice.refuse(ending)
        return
    if ending.prepare:
        driver.start_summary(ending.prepare)
    if ending.warming:
        driver.keep_warm(ending.warming)
    await splice.finish()


async def _parse(incoming: Incoming) -> Request | None:
    if len(incoming.body) <= INLINE_BYTES:
        return incoming.route.read(incoming.tenant, incoming.body)
    return await asyncio.to_thread(incoming.route.read, incoming.tenant, incoming.body)


async def _facts(driver: Driver, request: Request) -> tuple[Facts, str, Steering]:
    """What the planner is told, the turn's session, and that session's pins and request to compact."""
    services, settings, incoming = driver.services, driver.services.settings, driver.incoming
    options, session, steering = incoming.options(request.history), incoming.session[0] or _new_session(), Steering()
    pinned = await _standing_rules(services)
    try:
        found, session, steering = await _look_up(driver, request, options)
        if steering.erased:  # by a command, or by another replica
            services.forget(steering.erased)
            found, session, steering = await _look_up(driver, request, options)
        policy = settings.policy(request.parameters.model)
        known = await driver.drive(known_from(request, found, policy, steering.texts, pinned))
    except Exception as fault:  # a stored view may hold what the client has removed, so none is used
        what = "A conversation could not be followed, so the turn starts a new one"
        report_fault(services, driver.splice, what, fault)
        known = Known(None, View.of(request.history))
    folder = await services.files.folder(session_key(request.tenant, session), request.history)
    facts = Facts(request, known, services.shared, options, steering.texts, pinned, folder)
    return services.steerer.apply(steering.request, facts), session, steering


async def _look_up(driver: Driver, request: Request, options: RequestOptions) -> tuple[Lineage, str, Steering]:
    found = await driver.drive(lineage(request, driver.incoming.session[0]))
    session, previous = found.session or _new_session(), found.match.turn if found.match else None
    key = session_key(request.tenant, session)
    return found, session, await driver.services.steerer.read(key, request, options, previous)


async def _standing_rules(services: Services) -> str:
    """The pinned file is read for every turn, so that a change needs no restart. If it fails, its last text stands."""
    if services.settings.pinned_file:
        try:
            services.pinned = await asyncio.wait_for(asyncio.to_thread(services.settings.pinned), PINNED_SECONDS)
        except (BadSettings, TimeoutError) as error:
            log.warning("The pinned file was not read, so its last text stands: %s", str(error) or "it took too long")
    return services.pinned


def _new_session() -> str:
    return f"s_{secrets.token_hex(6)}"
