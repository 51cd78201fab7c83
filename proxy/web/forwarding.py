"""The routes that go upstream. They are plain ASGI, so that a call upstream is cancelled when its client leaves."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Coroutine
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from proxy.messages.errors import ApiError
from proxy.relay.passing import pass_on
from proxy.relay.routes import route_of
from proxy.relay.services import Services
from proxy.relay.turn import count_tokens, create_message
from proxy.relay.upstream import Headers
from proxy.relay.wire import Incoming
from proxy.settings import is_loopback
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
    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = self.ended = False

    async def start(self, status: int, headers: Headers) -> None:
        self.started = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        self.ended = last
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})


class Forwarding:
    def __init__(self, services: Services, access: Access) -> None:
        self.services, self.access = services, access
        self._private_headers = {services.settings.tenant_header.lower().encode()}
        self._via = b"via", f"1.1 compact-proxy-{secrets.token_hex(4)}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, client, body_read = Request(scope, receive), _Client(send), asyncio.Event()
        broken: ClientDisconnect | ApiError | None = None  # why a body that is passed on did not end
        self._admit(request)
        target = (scope["raw_path"] + b"?" * bool(scope["query_string"]) + scope["query_string"]).decode("latin-1")
        route, timeout = route_of(target), self.services.settings.body_timeout
        if route.is_cloud and self.services.settings.upstream.host == "api.anthropic.com":
            raise ApiError(400, "this request is for a cloud, but the upstream is Anthropic's API; set upstream")
        headers = [pair for pair in scope["headers"] if pair[0] not in self._private_headers]
        # An upstream on our own port may be this proxy under another name. If so, this header comes back to us.
        if self.services.settings.upstream.port == self.services.settings.port:
            headers.append(self._via)

        async def streamed() -> AsyncIterator[bytes]:
            nonlocal broken
            try:
                async for chunk in stream_body(request, timeout):
                    yield chunk
            except (ClientDisconnect, ApiError) as error:
                broken = error
                body_read.set()
                # Wait to be cancelled. An exception here would be reported as upstream's failure.
                await asyncio.Future()
            body_read.set()

        async def disconnected() -> None:
            await body_read.wait()
            while not broken and (await receive())["type"] != "http.disconnect":
                pass

        try:
            if request.method == "POST" and route.kind:
                tenant, credential = self.access.tenant(request.headers), self.access.credential(request.headers)
                body, wire = await read_body(request, timeout)
                body_read.set()
                incoming = Incoming(tenant, credential, route, headers, body, wire)
                if route.kind == "count":
                    work = count_tokens(self.services, incoming, client)
                else:
                    work = create_message(self.services, incoming, client)
            elif self.services.settings.sign_aws:  # the signature covers the body, so it cannot be streamed
                _, wire = await read_body(request, timeout)
                body_read.set()
                work = pass_on(self.services, request.method, route.target, headers, wire, client)
            elif "content-length" in request.headers or "transfer-encoding" in request.headers:
                work = pass_on(self.services, request.method, route.target, headers, streamed(), client)
            else:
                body_read.set()
                work = pass_on(self.services, request.method, route.target, headers, b"", client)
            await _run_until(disconnected(), work, client)
            if broken:
                raise broken
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # by the server, once `shutdown_timeout` is over
            if not client.started:
                raise ApiError(503, "it was stopped before the reply came") from None
        except ApiError:
            # Too late for a status. Returning with the body unfinished drops the connection, which the client sees.
            if not client.started:
                raise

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
        if self.services.settings.sign_aws:
            if _may_be_from_a_page(request):
                raise ApiError(403, NOT_A_PROGRAM)
        elif request.headers.get("authorization", "").startswith("AWS4-"):
            raise ApiError(400, SIGNED)


def _may_be_from_a_page(request: Request) -> bool:
    """Browsers add these headers. A site that points its own name at loopback may lack them, but not its name."""
    return "origin" in request.headers or "sec-fetch-site" in request.headers or not is_loopback(request.url.hostname)


async def _run_until(disconnected: Awaitable[None], work: Coroutine[Any, Any, None], client: _Client) -> None:
    working, watching = asyncio.create_task(work), asyncio.ensure_future(disconnected)
    # The server also reports a disconnect once the reply is whole.
    watching.add_done_callback(lambda _: client.ended or working.cancel())
    try:
        await working
    except asyncio.CancelledError:
        if not watching.done():
            raise
    finally:
        watching.cancel()
