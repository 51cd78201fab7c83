"""Reading and writing a stream's events, as server-sent events or in Bedrock's binary frames."""

from __future__ import annotations

import re
import struct
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass
from zlib import crc32

import msgspec

from proxy.messages.codec import Json, decode_with_halves, encode, encode_with_halves
from proxy.messages.errors import ApiError, ErrorReply

BOUNDARY = re.compile(rb"\r?\n\r?\n")


def _json_object(raw: bytes) -> Json:
    """Parse a JSON object. Anything else gives an empty dict."""
    try:
        data = decode_with_halves(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}


@dataclass(slots=True)
class Event:
    raw: bytes  # as it came, with its framing
    data: Json  # empty for a comment, or anything else that is not a JSON object

    @classmethod
    def of(cls, data: Json) -> Event:
        return cls(b"event: %s\ndata: %s\n\n" % (data["type"].encode(), encode_with_halves(data)), data)

    @classmethod
    def parse(cls, raw: bytes) -> Event:
        return cls(raw, _json_object(b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:"))))

    @property
    def kind(self) -> str:
        return str(self.data.get("type") or ("error" if "error" in self.data else ""))


class Splitter:
    """Splits server-sent events. Boundaries are found in bytes, since a chunk can end inside a character."""

    def __init__(self) -> None:
        self.pending = bytearray()  # the start of an event that has not ended yet

    def feed(self, chunk: bytes) -> list[Event]:
        searched = max(0, len(self.pending) - 3)
        self.pending += chunk
        events, start = [], 0
        for end in [match.end() for match in BOUNDARY.finditer(self.pending, searched)]:
            events.append(Event.parse(bytes(self.pending[start:end])))
            start = end
        del self.pending[:start]
        return events


@dataclass(frozen=True)
class Framing:
    """How a route's streams are read and written."""

    splitter: type[Splitter]
    event: Callable[[Json], bytes]
    error: Callable[[ErrorReply], bytes]  # writes an HTTP error into a stream that has already begun


def _error_event(error: ErrorReply) -> bytes:
    data = _json_object(error.sent.replace(b"\n", b" ").replace(b"\r", b" "))
    if "error" not in data:
        data = ApiError(502, f"upstream broke off with a {error.status}").body()
    return Event.of(data | {"type": "error"}).raw


SERVER_SENT = Framing(Splitter, lambda data: Event.of(data).raw, _error_event)


# Bedrock's frames. Each wraps one of the API's events, or is an exception. AWS's libraries for Python 3.11 can only
# read them, and the proxy has to write them too.
#
#     frame  = total length (4) | headers' length (4) | CRC32 of those | headers | payload | CRC32 of all before
#     header = name's length (1) | name | type (1) | value

PRELUDE = struct.Struct(">III")
CHECKSUM_BYTES = 4
MAX_FRAME_BYTES = 25 << 20
STRING = 7
# The size of a header's value, by its type. Bytes and strings are missing: they give their length first.
VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}

# For each of Bedrock's exceptions: the API's type of error, and the HTTP statuses that we report as that exception.
EXCEPTIONS = {
    "validationException": ("invalid_request_error", (400, 413)),
    "throttlingException": ("rate_limit_error", (429,)),
    "modelTimeoutException": ("timeout_error", (408, 504)),
    "serviceUnavailableException": ("overloaded_error", (503, 529)),
}


class FrameSplitter(Splitter):
    def feed(self, chunk: bytes) -> list[Event]:
        """Split off the whole frames. A damaged frame raises ApiError, since the next cannot be found after it."""
        self.pending += chunk
        events, start = [], 0
        while len(self.pending) - start >= PRELUDE.size:
            total, head, checksum = PRELUDE.unpack_from(self.pending, start)
            possible = PRELUDE.size + head + CHECKSUM_BYTES <= total <= MAX_FRAME_BYTES
            if checksum != crc32(self.pending[start : start + 8]) or not possible:
                raise _damaged()
            if len(self.pending) - start < total:
                break
            events.append(_read_frame(bytes(self.pending[start : start + total]), PRELUDE.size + head))
            start += total
        del self.pending[:start]
        return events


def _read_frame(frame: bytes, payload_at: int) -> Event:
    if frame[-CHECKSUM_BYTES:] != _checksum(frame[:-CHECKSUM_BYTES]):
        raise _damaged()
    try:
        headers, payload = _string_headers(frame[PRELUDE.size : payload_at]), frame[payload_at:-CHECKSUM_BYTES]
        if headers.get(":message-type") in ("exception", "error"):
            return Event(frame, _as_api_error(headers, _json_object(payload)))
        if headers.get(":event-type") == "chunk":
            return Event(frame, _json_object(b64decode(_json_object(payload)["bytes"])))
    except (ValueError, LookupError, TypeError):
        raise _damaged() from None
    return Event(frame, {})


def _string_headers(head: bytes) -> dict[str, str]:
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
    head, body = b"", encode(payload)
    for key, value in headers.items():  # all are ASCII
        head += bytes([len(key)]) + key.encode() + struct.pack(">BH", STRING, len(value)) + value.encode()
    lengths = struct.pack(">II", PRELUDE.size + len(head) + len(body) + CHECKSUM_BYTES, len(head))
    frame = lengths + _checksum(lengths) + head + body
    return frame + _checksum(frame)


def _checksum(data: bytes) -> bytes:
    return crc32(data).to_bytes(CHECKSUM_BYTES)


FRAMES = Framing(FrameSplitter, _chunk, _exception)
