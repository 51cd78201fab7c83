"""Calls that the proxy makes up, with the credential of a client's request."""

import asyncio
from importlib.metadata import version

from proxy.messages.codec import Json
from proxy.messages.errors import NOT_A_MESSAGE, ApiError, ErrorReply
from proxy.messages.replies import read_reply
from proxy.messages.usage import Usage
from proxy.planner.steps import Ask
from proxy.relay.metrics import Metrics
from proxy.relay.tracing import Tracing, describe_call
from proxy.relay.upstream import FRAMING, Upstream, end_to_end, readable
from proxy.relay.wire import Incoming

USER_AGENT = f"compact-proxy/{version('compact-proxy')}".encode()
NAME_THE_CLIENT = (b"user-agent", b"x-app", b"x-stainless-")  # a call of ours never passes for the client's


class OwnCalls:
    def __init__(self, upstream: Upstream, metrics: Metrics, tracing: Tracing) -> None:
        self._upstream, self.metrics, self._tracing = upstream, metrics, tracing

    async def ask(self, step: Ask, incoming: Incoming, purpose: str) -> Json | ErrorReply:
        await asyncio.sleep(step.pause)
        with self._tracing.child(purpose):
            describe_call(answer := await self._call(step, incoming, purpose))
        return answer

    async def _call(self, step: Ask, incoming: Incoming, purpose: str) -> Json | ErrorReply:
        theirs = readable(end_to_end(incoming.headers, [*FRAMING, b"idempotency-key", b"accept"]))
        headers = [pair for pair in theirs if not pair[0].startswith(NAME_THE_CLIENT)]
        headers += [(b"user-agent", USER_AGENT), (b"x-compact-purpose", purpose.encode())]
        headers.append((b"accept", b"application/json"))  # the client may have asked for a stream
        target, sent = incoming.route.own_call(step.body)
        try:
            async with self._upstream.call("POST", target, headers, sent) as response:
                body = await response.aread()
            if response.status_code != 200:
                return ErrorReply(response.status_code, end_to_end(response.headers.raw), body)
            reply = read_reply(body)
            self.metrics.spent(purpose, Usage.read(reply.get("usage")))
        except ApiError as error:
            return ErrorReply.of(error)
        except NOT_A_MESSAGE:
            return ErrorReply.of(ApiError(502, "upstream's answer was not a message"))
        return reply
