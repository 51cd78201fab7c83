"""The last resort of a turn. If the proxy's own code fails, the client's bytes go upstream, as with no proxy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from proxy.messages.blocks import THINKING, as_blocks
from proxy.messages.codec import decode, encode
from proxy.messages.errors import ApiError, ErrorReply, stale_thinking
from proxy.relay.log_lines import log_fault
from proxy.relay.services import Services
from proxy.relay.splice import Splice
from proxy.relay.upstream import from_upstream, readable
from proxy.relay.wire import Incoming


def report_fault(services: Services, splice: Splice, what: str, fault: Exception) -> None:
    log_fault(what, fault)
    services.metrics.fallbacks.labels("fault").inc()
    splice.met_fault = True


@asynccontextmanager
async def guard(services: Services, incoming: Incoming, splice: Splice) -> AsyncIterator[None]:
    """An ApiError is no fault, but a refusal that is meant for the client."""
    try:
        yield
    except ApiError:
        raise
    except Exception as fault:
        report_fault(services, splice, "The proxy failed, so this turn goes on without it", fault)
        try:
            if splice.has_final_round:  # it has been paid for
                await splice.finish()
            elif splice.client.started and splice.midway:
                raise ApiError(500, f"it failed in the middle of this reply, with {type(fault).__name__}")
            else:
                splice.our_headers = {"x-compact-session": splice.our_headers.get("x-compact-session", "")}
                # After a cut, the thinking in the history is signed against our view, and is refused without it.
                if not await _send(services, incoming, splice, incoming.body, unless_stale=True):
                    await _send(services, incoming, splice, _without_thinking(incoming.body), unless_stale=False)
        except ApiError as error:
            await splice.refuse(incoming.route.refusal(error))


async def _send(services: Services, incoming: Incoming, splice: Splice, body: bytes, *, unless_stale: bool) -> bool:
    """Gives upstream's answer to the client. False if that was held back, as a refusal of stale thinking."""
    (headers, sent), client = incoming.sent_as(body), splice.client
    async with services.upstream.call("POST", incoming.route.target, readable(headers), sent) as response:
        if unless_stale and response.status_code == 400 and stale_thinking(await response.aread()):
            return False
        if client.started:  # its stream has had hidden rounds, and this one follows them
            reply = await splice.take(response, (), lambda citation: citation)
            await (splice.refuse(reply) if isinstance(reply, ErrorReply) else splice.finish())
        else:
            await splice.start(response.status_code, from_upstream(response))
            async for chunk in response.aiter_bytes():
                await client.write(chunk)
            await client.write(b"", last=True)
    return True


def _without_thinking(body: bytes) -> bytes:
    """It uses none of the planner's code, since that may be what failed."""
    fields = decode(body)
    for message in fields.get("messages", []):
        if message["role"] == "assistant":
            message["content"] = [block for block in as_blocks(message["content"]) if block["type"] not in THINKING]
    fields["messages"] = [each for each in fields.get("messages", []) if each["content"] or each["role"] != "assistant"]
    return encode(fields)
