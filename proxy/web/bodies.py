"""Reading a request off the wire, within limits."""

import asyncio
import io
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import zstandard
from starlette.requests import Request
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from proxy.messages.codec import encode
from proxy.messages.errors import ApiError

HEADER_BYTES = 64 << 10
HEADER_SECONDS = 30.0
MAX_BYTES = 128 << 20
STEP = 1 << 20
ZSTD_WINDOW = 8 << 20  # the most that HTTP allows; the decoder holds this much


class LimitedHttp(HttpToolsProtocol):
    """Uvicorn by itself waits for headers for ever, and takes any amount of them."""

    _deadline: asyncio.TimerHandle | None = None
    _header_bytes: int | None = 0  # None once they are whole

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.cycle and self.cycle.response_complete:  # the next request, or the rest of a body that was refused
            self._start_waiting()
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > HEADER_BYTES:
                self._refuse(ApiError(431, f"the headers are larger than {HEADER_BYTES >> 10} KB"))

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._stop_waiting()
        super().on_headers_complete()

    def _start_waiting(self) -> None:
        if self._deadline is None:
            late = ApiError(408, f"the headers did not arrive within {HEADER_SECONDS:g} s")
            self._deadline = self.loop.call_later(HEADER_SECONDS, self._refuse, late)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _refuse(self, error: ApiError) -> None:
        # Only a request that has begun gets an answer, and not in the middle of another's.
        if self._header_bytes and (self.cycle is None or self.cycle.response_complete):
            head = b"content-type: application/json\r\nconnection: close\r\n\r\n"
            self.transport.write(STATUS_LINE[error.status] + head + encode(error.body()))
        self.transport.close()


def _too_large() -> ApiError:
    return ApiError(413, f"the body is larger than {MAX_BYTES >> 20} MB once decoded")


async def read_body(request: Request, timeout: float) -> tuple[bytes, bytes]:
    """The body decoded, and as it came."""
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise _too_large()
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding != "identity" and encoding not in DECODERS:
        raise ApiError(415, f"content-encoding {encoding!r:.40} is not supported; use {', '.join(DECODERS)} or none")
    received = io.BytesIO()  # grows in place, where joining chunks would hold the body twice
    try:
        async with asyncio.timeout(timeout):
            async for chunk in request.stream():
                if received.tell() + len(chunk) > MAX_BYTES:
                    raise _too_large()
                received.write(chunk)
    except TimeoutError:
        raise ApiError(408, f"the body did not arrive within {timeout:g} s") from None
    wire = received.getvalue()
    return wire if encoding == "identity" else await asyncio.to_thread(_decode, encoding, wire), wire


def _decode(encoding: str, wire: bytes) -> bytes:
    """It is measured first, a step at a time, so that a bomb is refused without ever being held."""
    try:
        size = 0
        for step in DECODERS[encoding](wire):
            if (size := size + len(step)) > MAX_BYTES:
                raise _too_large()
        decoded = io.BytesIO()
        decoded.writelines(DECODERS[encoding](wire))
        return decoded.getvalue()
    except (zlib.error, zstandard.ZstdError) as error:
        raise ApiError(400, f"the body is not valid {encoding}: {error}") from None


def _inflated(wire: bytes) -> Iterator[bytes]:
    """One gzip member or zlib stream. Millions of empty members would take minutes, and no client sends two."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    for start in range(0, len(wire), STEP):
        pending = wire[start : start + STEP]
        while not stream.eof and (step := stream.decompress(pending, STEP)):
            pending = stream.unconsumed_tail
            yield step
        if stream.eof and (stream.unused_data or start + STEP < len(wire)):
            raise zlib.error("more follows its end")
    if not stream.eof:
        raise zlib.error("it is cut short")


def _unzstd(wire: bytes) -> Iterator[bytes]:
    stream = zstandard.ZstdDecompressor(max_window_size=ZSTD_WINDOW).stream_reader(wire, read_across_frames=True)
    return iter(partial(stream.read, STEP), b"")


DECODERS: dict[str, Callable[[bytes], Iterator[bytes]]] = {"gzip": _inflated, "deflate": _inflated, "zstd": _unzstd}
