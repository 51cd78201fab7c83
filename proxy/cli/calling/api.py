"""The user's upstream, reached over the proxy's own connections with the key that the SDK would use."""

import asyncio
import logging
import time
from importlib.metadata import version
from typing import Self
from urllib.parse import quote, urlsplit

from proxy.cli.calling.destination import Destination
from proxy.cli.terminal import Failure, one_line
from proxy.messages.blocks import resendable
from proxy.messages.codec import Json, decode
from proxy.messages.errors import NOT_A_MESSAGE, ApiError, ErrorReply
from proxy.messages.models import model_named
from proxy.messages.usage import Usage
from proxy.relay.envelope import origin_of
from proxy.relay.routes import route_of
from proxy.relay.upstream import FRAMING, Upstream, network, readable
from proxy.settings import Settings

PAUSES = (1.0, 4.0)  # seconds before each new try, while upstream is busy
PAYMENT_REQUIRED = 402
QUOTED_CHARS = 300
LEAST_SECRET_CHARS = 4  # hiding shorter words would only garble the message


class NotTried(Exception):
    """There is no answer to judge by, for a reason that says nothing about what was being tried."""

    def __init__(self, why: str, said: str = "") -> None:
        self.why, self.said = why, said


class Refused(Exception):
    """Upstream refused a request for what it held."""

    def __init__(self, error: ErrorReply, said: str) -> None:
        self.status, self.body, self.said = error.status, error.body, said


def _read_message(body: bytes) -> Json:
    """Raises one of `NOT_A_MESSAGE` unless the content can be sent back, and its calls answered."""
    reply: Json = decode(body)
    calls = [block for block in resendable(reply["content"]) if block["type"] == "tool_use"]
    if not all(call["id"] and call["name"] for call in calls):
        raise LookupError("a call has no id or no name")
    return reply


class Api:
    def __init__(self, destination: Destination) -> None:
        settings, headers = destination.settings, destination.headers
        self.route_name, self._lists_models = destination.name, destination.lists_models
        self._route = route_of(destination.path)
        self._route.header_fields = destination.fields
        url = str(settings.upstream).rstrip("/")
        parts = urlsplit(url)
        self.origin = origin_of(url)
        self.is_default = settings.upstream == Settings.model_fields["upstream"].default
        self.long_context = "context-1m" in headers.get("anthropic-beta", "")
        self.requests = 0
        self.usage = Usage()
        values = [value for name, value in headers.items() if name != "anthropic-version"]
        words = [parts.password or "", *parts.path.split("/"), *" ".join(values).split()]
        self._secrets = sorted((word for word in words if len(word) >= LEAST_SECRET_CHARS), key=len, reverse=True)
        ours = {"content-type": "application/json", "user-agent": f"compact-proxy/{version('compact-proxy')}"}
        pairs = [(name.encode(), value.encode()) for name, value in (headers | ours).items()]
        self._headers = readable([pair for pair in pairs if pair[0] not in FRAMING])
        self._upstream = Upstream(url, settings.upstream_timeout, network(url))
        self._loop = asyncio.Runner()

    def __enter__(self) -> Self:
        # The relay logs each failed call. With no handler, Python would print that beside our own line.
        logging.getLogger("proxy").addHandler(logging.NullHandler())
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.run(self._upstream.close())
        self._loop.close()

    def message(self, body: bytes, purpose: str | None = None) -> Json:
        """Raises `Refused`, or `NotTried` where upstream gives no answer to judge by."""
        pauses, (target, body) = list(PAUSES), self._route.own_call(body)
        while isinstance(answer := self._call("POST", target, body, purpose), ErrorReply):
            if not (answer.transient or answer.status == PAYMENT_REQUIRED):
                raise Refused(answer, self._said(answer))
            if not (answer.transient and pauses):
                raise NotTried(f"upstream could not serve the request (status {answer.status})", self._said(answer))
            time.sleep(pauses.pop(0))
        try:
            reply = _read_message(answer)
        except NOT_A_MESSAGE:
            raise NotTried("upstream's answer was not a message") from None
        self.requests += 1
        self.usage += Usage.read(reply.get("usage"))
        return reply

    def window(self, model: str) -> int | None:
        """As the Models API gives it. The clouds have none, and serve only models whose windows are published."""
        if not self._lists_models:
            return model_named(model).window
        match self._get(f"/v1/models/{quote(model, safe='')}"):
            case {"max_input_tokens": int(tokens)} if tokens > 0:
                return tokens
        return None

    def refuse_compact_proxy(self) -> None:
        """Another proxy would edit the requests that are being measured, and store them."""
        match self._get("/openapi.json"):
            case {"info": {"title": "compact-proxy"}}:
                raise Failure(f"{self.origin} is a compact-proxy: give the upstream behind it with --upstream")

    def _get(self, target: str) -> object:
        answer = self._call("GET", target, b"")
        try:
            return None if isinstance(answer, ErrorReply) else decode(answer)
        except NOT_A_MESSAGE:
            return None

    def _call(self, method: str, target: str, body: bytes, purpose: str | None = None) -> bytes | ErrorReply:
        headers = [*self._headers, (b"x-compact-purpose", purpose.encode())] if purpose else self._headers

        async def call() -> bytes | ErrorReply:
            async with self._upstream.call(method, target, headers, body) as response:
                content = await response.aread()
            return content if response.status_code == 200 else ErrorReply(response.status_code, [], content)

        try:
            return self._loop.run(call())
        except ApiError as error:
            cause = error.message.replace(self._upstream.base_url, self.origin)
            raise NotTried("upstream did not answer", self._quoted(cause)) from None

    def _said(self, error: ErrorReply) -> str:
        try:
            said = decode(error.body)
            return self._quoted(str(said.get("error", said)["message"]))
        except NOT_A_MESSAGE:
            return self._quoted(error.body.decode(errors="replace"))

    def _quoted(self, text: str) -> str:
        """Gateways echo keys and URLs in their errors."""
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return one_line(text)[:QUOTED_CHARS]
