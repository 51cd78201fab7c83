"""Bedrock's binary event stream, in which each frame wraps one of the API's events, or is an exception.

    frame  = total length (4) | headers' length (4) | CRC32 of those | headers | payload | CRC32 of all before
    header = name's length (1) | name | type (1) | value

AWS's libraries for Python 3.11 can only read it, and the proxy has to write it too.
"""

import struct
from base64 import b64decode, b64encode
from zlib import crc32

import msgspec

from proxy.messages.codec import Json, encode
from proxy.messages.errors import ApiError, ErrorReply
from proxy.messages.events import Event, Framing, json_object
from proxy.messages.surrogates import encode_with_halves

PRELUDE = struct.Struct(">III")
CHECKSUM_BYTES = 4
MAX_FRAME_BYTES = 25 << 20
STRING = 7
# By a header's type. The two that are missing, bytes and strings, give their length first.
VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}

# The API's type of error for each exception, and the statuses that it stands for once a stream has begun.
EXCEPTIONS = {
    "validationException": ("invalid_request_error", (400, 413)),
    "throttlingException": ("rate_limit_error", (429,)),
    "modelTimeoutException": ("timeout_error", (408, 504)),
    "serviceUnavailableException": ("overloaded_error", (503, 529)),
}


class _Chunk(msgspec.Struct):
    bytes: str


class FrameSplitter:
    def __init__(self) -> None:
        self._pending = bytearray()

    @property
    def pending(self) -> bytes:
        return bytes(self._pending)

    def feed(self, chunk: bytes) -> list[Event]:
        """Raises an ApiError at a damaged frame, since the next one cannot be found."""
        self._pending += chunk
        events, start = [], 0
        while len(self._pending) - start >= PRELUDE.size:
            total, head, checksum = PRELUDE.unpack_from(self._pending, start)
            possible = PRELUDE.size + head + CHECKSUM_BYTES <= total <= MAX_FRAME_BYTES
            if checksum != crc32(self._pending[start : start + 8]) or not possible:
                raise _damaged()
            if len(self._pending) - start < total:
                break
            events.append(_read(bytes(self._pending[start : start + total]), PRELUDE.size + head))
            start += total
        del self._pending[:start]
        return events


def _read(frame: bytes, payload_at: int) -> Event:
    if frame[-CHECKSUM_BYTES:] != _checksum(frame[:-CHECKSUM_BYTES]):
        raise _damaged()
    try:
        headers, payload = _strings(frame[PRELUDE.size : payload_at]), frame[payload_at:-CHECKSUM_BYTES]
        if headers.get(":message-type") in ("exception", "error"):
            return Event(frame, _as_api_error(headers, json_object(payload)))
        if headers.get(":event-type") == "chunk":
            return Event(frame, json_object(b64decode(msgspec.json.decode(payload, type=_Chunk).bytes)))
    except (ValueError, IndexError, msgspec.DecodeError):
        raise _damaged() from None
    return Event(frame, {})


def _strings(head: bytes) -> dict[str, str]:
    """The headers whose values are strings."""
    found, at = {}, 0
    while at < len(head):
        kind_at = at + 1 + head[at]
        name, kind, at = head[at + 1 : kind_at], head[kind_at], kind_at + 1
        if (size := VALUE_BYTES.get(kind)) is None:
            size, at = int.from_bytes(head[at : at + 2]), at + 2
        if kind == STRING:
            found[name.decode()] = head[at : at + size].decode()
        at += size
    return found


def _as_api_error(headers: dict[str, str], payload: Json) -> Json:
    name = headers.get(":exception-type") or headers.get(":error-code", "")
    kind, _ = EXCEPTIONS.get(name[:1].lower() + name[1:], ("api_error", ()))
    message = payload.get("message") or payload.get("Message") or headers.get(":error-message", name)
    return {"type": "error", "error": {"type": kind, "message": message}}


def _damaged() -> ApiError:
    return ApiError(502, "upstream's stream holds a damaged frame, or is not in Bedrock's frames")


def _chunk(data: Json) -> bytes:
    return _frame("event", "chunk", {"bytes": b64encode(encode_with_halves(data)).decode()})


def _exception(error: ErrorReply) -> bytes:
    named = (name for name, (_, statuses) in EXCEPTIONS.items() if error.status in statuses)
    return _frame("exception", next(named, "internalServerException"), {"message": error.reason})


def _frame(kind: str, name: str, payload: Json) -> bytes:
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    head, body = b"".join(_header(key.encode(), value.encode()) for key, value in headers.items()), encode(payload)
    lengths = struct.pack(">II", PRELUDE.size + len(head) + len(body) + CHECKSUM_BYTES, len(head))
    frame = lengths + _checksum(lengths) + head + body
    return frame + _checksum(frame)


def _header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", STRING, len(value)) + value


def _checksum(data: bytes) -> bytes:
    return crc32(data).to_bytes(CHECKSUM_BYTES)


FRAMES = Framing(FrameSplitter, _chunk, _exception)
