"""Reading a request's body off the wire, within limits."""

import asyncio
import io
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial

import zstandard
from starlette.requests import Request

from proxy.messages.errors import ApiError

MAX_BYTES = 128 << 20
STEP = 1 << 20
LEAST_PROGRESS = 64 << 10
ZSTD_WINDOW = 8 << 20  # the most that HTTP allows; the decoder holds this much


def _too_large() -> ApiError:
    return ApiError(413, f"the body is larger than {MAX_BYTES >> 20} MB once decoded")


async def read_body(request: Request, timeout: float) -> tuple[bytes, bytes]:
    """The body decoded, and as it came."""
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise _too_large()
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding != "identity" and encoding not in DECODERS:
        raise ApiError(415, f"content-encoding {encoding!r:.40} is not supported; use {', '.join(DECODERS)} or none")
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
    """A body that is passed on can be of any size, so `timeout` is for each 64 KB, and counts only our waiting."""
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
    """Decodes twice: first only to measure, so that a body that expands past the limit is never held in memory."""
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
