"""The routes that go upstream. They are plain ASGI, so that a call upstream is cancelled when its client leaves."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from proxy.messages.errors import ApiError
from proxy.relay.routes import route_of
from proxy.relay.services import Services
from proxy.relay.turn import count_tokens, create_message, pass_on
from proxy.relay.upstream import Headers
from proxy.relay.wire import Incoming
from proxy.settings import ANTHROPIC_HOST, is_loopback
from proxy.web.access import Access
from proxy.web.bodies import read_body, stream_body

# Anthropic's paths, the same with no /v1, Vertex's others, and Bedrock's.
PATHS = [
    *("/v1/{rest:path}", "/api/{rest:path}"),
    *("/messages", "/messages/count_tokens"),
    *("/v1beta1/{rest:path}", "/projects/{rest:path}"),
    *("/model/{rest:path}", "/inference-profiles{rest:path}"),
]
OWN_TOKEN = "this token reads every tenant's conversations, so it is not sent upstream; use your own key"
SIGNED = (
    "a request signed with AWS SigV4 cannot pass through a proxy, since the signature covers the host and the body. "
    "Start the proxy with --sign-aws, or use a Bedrock API key: set AWS_BEARER_TOKEN_BEDROCK"
)
NOT_A_PROGRAM = "it signs with its own AWS identity, so it takes no request from a web page, or for another host name"


class _Client:
    """One request's connection. It never raises into the relay, which would take that for a failure of upstream's."""

    def __init__(self, request: Request, send: Send, timeout: float) -> None:
        self._request, self._send, self._timeout = request, send, timeout
        self._body_read = asyncio.Event()
        self._broken: asyncio.Future[ClientDisconnect | ApiError] = asyncio.Future()
        self.started = self._ended = False

    async def whole_body(self) -> tuple[bytes, bytes]:
        """Decoded, and as it came."""
        both = await read_body(self._request, self._timeout)
        self._body_read.set()
        return both

    def streamed_body(self) -> AsyncIterator[bytes] | bytes:
        if "content-length" in self._request.headers or "transfer-encoding" in self._request.headers:
            return self._chunks()
        self._body_read.set()
        return b""

    async def start(self, status: int, headers: Headers) -> None:
        self.started = True
        await self._send_in_time({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        self._ended = last
        await self._send_in_time({"type": "http.response.body", "body": chunk, "more_body": not last})

    async def serve(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work`, and cancels it if the client leaves or stalls."""
        working, watching = asyncio.create_task(work), asyncio.create_task(self._watch())
        self._broken.add_done_callback(lambda _: working.cancel())
        try:
            await working
        except asyncio.CancelledError:
            if not self._broken.done():
                raise
        finally:
            watching.cancel()
        if self._broken.done():
            raise self._broken.result()

    async def _chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in stream_body(self._request, self._timeout):
                yield chunk
        except (ClientDisconnect, ApiError) as error:
            await self._break_off(error)
        self._body_read.set()

    async def _send_in_time(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self._timeout):  # sending waits only while the client is behind in reading
                await self._send(message)
        except TimeoutError:
            await self._break_off(ClientDisconnect())

    async def _watch(self) -> None:
        await self._body_read.wait()
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        if not self._ended:  # the server also reports a disconnect once the reply is whole
            await self._break_off(ClientDisconnect())

    async def _break_off(self, why: ClientDisconnect | ApiError) -> None:
        """Has `serve` cancel the work, and waits for that."""
        if not self._broken.done():
            self._broken.set_result(why)
            await asyncio.Future()
        raise asyncio.CancelledError


class Forwarding:
    def __init__(self, services: Services, access: Access) -> None:
        self.services, self.settings, self.access = services, services.settings, access
        self._via = b"via", f"1.1 compact-proxy-{secrets.token_hex(4)}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self._admit(request)
        client = _Client(request, send, self.settings.body_timeout)
        try:
            await client.serve(await self._work_for(request, client))
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # by the server, once `shutdown_timeout` is over
            if not client.started:
                raise ApiError(503, "it was stopped before the reply came") from None
        except ApiError:
            # Too late for a status. Returning with the body unfinished drops the connection, which the client sees.
            if not client.started:
                raise

    async def _work_for(self, request: Request, client: _Client) -> Coroutine[Any, Any, None]:
        path, query = request.scope["raw_path"], request.scope["query_string"]
        route = route_of((path + b"?" + query if query else path).decode("latin-1"))
        if route.is_cloud and self.settings.upstream.host == ANTHROPIC_HOST:
            raise ApiError(400, "this request is for a cloud, but the upstream is Anthropic's API; set upstream")
        headers = [pair for pair in request.headers.raw if pair[0] != self.settings.tenant_header.lower().encode()]
        # An upstream on our own port may be this proxy under another name. If so, this header comes back to us.
        if self.settings.upstream.port == self.settings.port:
            headers.append(self._via)

        if request.method == "POST" and route.kind:
            tenant, credential = self.access.tenant(request.headers), self.access.credential(request.headers)
            incoming = Incoming(tenant, credential, route, headers, *await client.whole_body())
            return (count_tokens if route.kind == "count" else create_message)(self.services, incoming, client)
        # A signature covers the body, so that cannot be streamed.
        body = (await client.whole_body())[1] if self.settings.sign_aws else client.streamed_body()
        return pass_on(self.services, request.method, route.target, headers, body, client)

    def _admit(self, request: Request) -> None:
        """Raises an ApiError for a request that must not go upstream."""
        if self.access.role(request.headers) != "tenant":
            raise ApiError(403, OWN_TOKEN)
        if ".." in request.scope["path"].split("/"):
            raise ApiError(400, "a path may not hold `..`")
        if request.scope["path"].startswith("/v1/v1/"):
            raise ApiError(400, "the client's base URL ends in /v1; leave that out")
        if self._via in request.scope["headers"]:
            raise ApiError(400, "setting upstream leads back to this proxy")
        if self.settings.sign_aws:
            if _may_be_from_a_page(request):
                raise ApiError(403, NOT_A_PROGRAM)
        elif request.headers.get("authorization", "").startswith("AWS4-"):
            raise ApiError(400, SIGNED)


def _may_be_from_a_page(request: Request) -> bool:
    """Browsers add these headers. A site that points its own name at loopback may lack them, so check the host."""
    return "origin" in request.headers or "sec-fetch-site" in request.headers or not is_loopback(request.url.hostname)
