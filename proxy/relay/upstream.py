"""Calls to the Messages API, and which headers cross the proxy."""

import asyncio
import logging
import os
import ssl
import sys
import urllib.request
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import certifi
import httpx
import truststore
from aiohttp import ClientConnectorError, ClientError
from httpx_aiohttp import AiohttpTransport

from proxy.messages.errors import ApiError
from proxy.settings import BadSettings

log = logging.getLogger(__name__)

Headers = list[tuple[bytes, bytes]]

HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"host", b"expect"}
FRAMING = {b"content-length", b"content-encoding"}
CONNECT_SECONDS = 10
IDLE_SECONDS = 4  # many servers close an idle connection at 5, and a POST that meets the closing cannot be repeated


def end_to_end(headers: Iterable[tuple[bytes, bytes]], without: Iterable[bytes] = ()) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    named = {word.strip().lower() for name, value in lowered if name == b"connection" for word in value.split(b",")}
    dropped = HOP_BY_HOP.union(named, without)
    return [pair for pair in lowered if pair[0] not in dropped and not pair[0].startswith((b"proxy-", b"x-compact"))]


def readable(headers: Headers) -> Headers:
    """The headers for a call whose reply we have to read. Upstream is offered only what we can decode."""
    return [*end_to_end(headers, [b"accept-encoding"]), (b"accept-encoding", b"gzip, deflate")]


def from_upstream(response: httpx.Response) -> Headers:
    """The headers for the client, of a reply that we have decoded."""
    return end_to_end(response.headers.raw, {*FRAMING, b"date", b"server"})


def trusted_authorities() -> ssl.SSLContext:
    """The authorities that may sign upstream's certificate: the system's, where a company puts its own; and the
    public ones, for a system that has none.

    As for the SDK, SSL_CERT_FILE or SSL_CERT_DIR takes the place of both.
    """
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if file or folder:
        try:
            return ssl.create_default_context(cafile=file or None, capath=folder or None)
        except OSError as error:
            raise BadSettings(f"SSL_CERT_FILE {file} cannot be loaded: {error.strerror}") from None
    # On Linux OpenSSL reads the system's store by itself, if it knows where that is. truststore would read it again
    # for each connection, and hold up every stream for 40 ms.
    paths = ssl.get_default_verify_paths()
    finds_store = sys.platform == "linux" and (paths.cafile or paths.capath)
    context = ssl.create_default_context() if finds_store else truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    return context


def network(base_url: str, tls: ssl.SSLContext | None = None) -> httpx.AsyncBaseTransport:
    """aiohttp's connections, since httpx's own pool takes time that grows with the square of their number."""
    url = httpx.URL(base_url)
    proxy = None if urllib.request.proxy_bypass(url.host) else urllib.request.getproxies().get(url.scheme)
    limits = httpx.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS)
    verify = (tls or trusted_authorities()) if url.scheme == "https" else True
    return AiohttpTransport(verify, limits=limits, proxy=httpx.Proxy(proxy) if proxy else None)


class Upstream:
    """Calls upstream on a bare transport, since an httpx client would keep one tenant's cookies for the next."""

    def __init__(self, base_url: str, timeout: float, transport: httpx.AsyncBaseTransport) -> None:
        self.base_url, self._transport, self._seconds = base_url.rstrip("/"), transport, timeout
        self._timeout = httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS))

    @asynccontextmanager
    async def call(
        self, method: str, target: str, headers: Headers, body: bytes | AsyncIterable[bytes]
    ) -> AsyncIterator[httpx.Response]:
        """Leaving the block closes the call. A failure while its body is read becomes an ApiError too."""
        extensions = {"timeout": self._timeout.as_dict()}
        # The transport's timer starts once the body is sent, which is never if upstream does not read it.
        deadline, answered = asyncio.timeout(self._seconds), False

        async def timed(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
            """Upstream has the full time for each piece, and is not charged for the wait for the client."""

            def allow(seconds: float | None) -> None:
                if not (answered or deadline.expired()):
                    deadline.reschedule(seconds and asyncio.get_running_loop().time() + seconds)

            allow(None)
            async for chunk in chunks:
                allow(self._seconds)
                yield chunk
                allow(None)
            allow(self._seconds)

        content = body if isinstance(body, bytes) else timed(body)
        request = httpx.Request(method, self.base_url + target, headers=headers, content=content, extensions=extensions)
        try:
            try:
                async with deadline:
                    response = await self._transport.handle_async_request(request)
            finally:
                answered = True
            try:
                yield response
            finally:
                await response.aclose()
        except (httpx.TimeoutException, TimeoutError):
            raise _failure(504, f"upstream {self.base_url} did not answer in time") from None
        except (httpx.HTTPError, ClientError) as error:
            raise _failure(502, f"the connection to upstream {self.base_url} failed: {_cause(error)}") from None

    async def close(self) -> None:
        await self._transport.aclose()


def _failure(status: int, message: str) -> ApiError:
    log.warning("A call failed: %s", message)
    return ApiError(status, message)


def _cause(error: Exception) -> object:
    if isinstance(error.__cause__, ClientConnectorError):
        cause = error.__cause__.os_error
        return os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else cause
    # Not the error's own text where it quotes the request, which holds the key.
    return error if isinstance(error, httpx.HTTPError) else "its answer was not HTTP"


def origin_of(base_url: str) -> str:
    """Without a password, or the path, which at a gateway can hold a token."""
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
