"""Reading a request's body off the wire, within limits."""

import asyncio
import io
import zlib
from collections.abc import AsyncIterator

import zstandard
from starlette.requests import Request

from proxy.messages.errors import ApiError

MAX_BYTES = 128 << 20
ENCODINGS = ("gzip", "deflate", "zstd")
LEAST_PROGRESS = 64 << 10
ZSTD_WINDOW = 8 << 20  # the most that HTTP allows; the decoder holds this much


def _too_large() -> ApiError:
    return ApiError(413, f"the body is larger than {MAX_BYTES >> 20} MB once decoded")


async def read_body(request: Request, timeout: float) -> tuple[bytes, bytes]:
    """The body decoded, and as it came."""
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise _too_large()
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding != "identity" and encoding not in ENCODINGS:
        raise ApiError(415, f"content-encoding {encoding!r:.40} is not supported; use {', '.join(ENCODINGS)} or none")
    wire = await receive_body(request, timeout, MAX_BYTES, _too_large())
    return wire if encoding == "identity" else await asyncio.to_thread(_decode, encoding, wire), wire


async def receive_body(request: Request, timeout: float, most_bytes: int, too_large: ApiError) -> bytes:
    """The body as it came."""
    received = io.BytesIO()  # grows in place, where joining chunks would hold the body twice
    try:
        async with asyncio.timeout(timeout):
            async for chunk in request.stream():
                if received.tell() + len(chunk) > most_bytes:
                    raise too_large
                received.write(chunk)
    except TimeoutError:
        raise ApiError(408, f"the body did not arrive within {timeout:g} s") from None
    return received.getvalue()


async def stream_body(request: Request, timeout: float) -> AsyncIterator[bytes]:
    """For a body that is passed on. It can be of any size, so `timeout` is how long we wait for each 64 KB."""
    chunks, clock = request.stream(), asyncio.get_running_loop().time
    seconds, owed = timeout, LEAST_PROGRESS
    while True:
        try:
            async with asyncio.timeout_at(deadline := clock() + seconds):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise ApiError(408, f"the body stalled: under {LEAST_PROGRESS >> 10} KB came in {timeout:g} s") from None
        if chunk is None:
            return
        seconds, owed = (deadline - clock(), owed - len(chunk)) if len(chunk) < owed else (timeout, LEAST_PROGRESS)
        yield chunk


def _decode(encoding: str, wire: bytes) -> bytes:
    """Decoding stops just past the limit, however far the body would expand."""
    try:
        if encoding == "zstd":
            decoder = zstandard.ZstdDecompressor(max_window_size=ZSTD_WINDOW)
            body = decoder.stream_reader(wire, read_across_frames=True).read(MAX_BYTES + 1)
        else:
            stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # takes gzip's header or zlib's
            body = stream.decompress(wire, MAX_BYTES + 1)
            if len(body) <= MAX_BYTES and (stream.unused_data or not stream.eof):
                raise zlib.error("more follows its end" if stream.eof else "it is cut short")
    except (zlib.error, zstandard.ZstdError) as error:
        raise ApiError(400, f"the body is not valid {encoding}: {error}") from None
    if len(body) > MAX_BYTES:
        raise _too_large()
    return body
