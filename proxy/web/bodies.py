"""Reading a conversation off the wire, within limits."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable

import zstandard
from starlette.requests import Request

from proxy.messages.errors import ApiError

MAX_BYTES = 128 << 20
STEP = 1 << 20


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
        read, size = DECODERS[encoding](wire), 0
        while step := read(STEP):
            if (size := size + len(step)) > MAX_BYTES:
                raise _too_large()
        return DECODERS[encoding](wire)(size)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise ApiError(400, f"the body is not valid {encoding}: {error}") from None


def _inflater(wire: bytes) -> Callable[[int], bytes]:
    stream, pending = zlib.decompressobj(), [wire]
    return lambda most: stream.decompress(pending.pop() if pending else stream.unconsumed_tail, most)


DECODERS: dict[str, Callable[[bytes], Callable[[int], bytes]]] = {
    "gzip": lambda wire: gzip.GzipFile(fileobj=io.BytesIO(wire)).read,
    "deflate": _inflater,
    "zstd": lambda wire: zstandard.ZstdDecompressor().stream_reader(wire, read_across_frames=True).read,
}
