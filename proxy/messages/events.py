"""A stream's events: splitting it into them, writing them, and building the message that they spell."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from proxy.messages.codec import Json
from proxy.messages.errors import ApiError, ErrorReply
from proxy.messages.surrogates import decode_with_halves, encode_with_halves, without_halves

BOUNDARY = re.compile(rb"\r?\n\r?\n")


def json_object(raw: bytes) -> Json:
    """Empty if it is none."""
    try:
        data = decode_with_halves(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}


@dataclass(slots=True)
class Event:
    raw: bytes  # in its stream's framing
    data: Json  # empty for a comment, or anything else that is not a JSON object

    @classmethod
    def of(cls, data: Json) -> Event:
        return cls(b"event: %s\ndata: %s\n\n" % (data["type"].encode(), encode_with_halves(data)), data)

    @classmethod
    def parse(cls, raw: bytes) -> Event:
        return cls(raw, json_object(b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:"))))

    @property
    def kind(self) -> str:
        return str(self.data.get("type") or ("error" if "error" in self.data else ""))


class Splits(Protocol):
    @property
    def pending(self) -> bytes: ...

    def feed(self, chunk: bytes) -> list[Event]: ...


@dataclass(frozen=True)
class Framing:
    """How a stream's events are written: as server-sent events, or in the frames of `frames.py`."""

    splitter: Callable[[], Splits]
    event: Callable[[Json], bytes]
    error: Callable[[ErrorReply], bytes]  # for one that came with a status, after the stream had begun


class Splitter:
    """For server-sent events. Boundaries are found in bytes, since a chunk can end inside a character."""

    def __init__(self) -> None:
        self._pending = bytearray()

    @property
    def pending(self) -> bytes:
        return bytes(self._pending)

    def feed(self, chunk: bytes) -> list[Event]:
        searched = max(0, len(self._pending) - 3)
        self._pending += chunk
        events, start = [], 0
        for end in [match.end() for match in BOUNDARY.finditer(self._pending, searched)]:
            events.append(Event.parse(bytes(self._pending[start:end])))
            start = end
        del self._pending[:start]
        return events


def _error_event(error: ErrorReply) -> bytes:
    data = json_object(error.sent.replace(b"\n", b" ").replace(b"\r", b" "))
    if "error" not in data:
        data = ApiError(502, f"upstream broke off with a {error.status}").body()
    return Event.of(data | {"type": "error"}).raw


SERVER_SENT = Framing(Splitter, lambda data: Event.of(data).raw, _error_event)


@dataclass
class Assembler:
    """Builds a message from its events. Raises LookupError, TypeError or AttributeError on ones that make no sense."""

    message: Json = field(default_factory=lambda: {"content": [], "usage": {}})
    whole: bool = False
    beside_delta: set[str] = field(default_factory=set)  # the message's keys that came at the top of `message_delta`
    _pieces: dict[int, dict[str, list[str]]] = field(default_factory=dict)

    def feed(self, event: Event) -> None:
        data, content = event.data, self.message["content"]
        match event.kind:
            case "content_block_delta":
                self._add(data["index"], data["delta"])
            case "message_start":
                self.message = data["message"] | {"content": list(data["message"].get("content") or [])}
            case "content_block_start":
                self._pieces[len(content)] = {}
                content.append({**data["content_block"]})
            case "content_block_stop":
                self._close(data["index"])
                if data.get("incomplete"):
                    del content[data["index"]]
            case "message_delta":
                given = {key: value for key, value in (data.get("usage") or {}).items() if value is not None}
                beside = {k: v for k, v in data.items() if k not in ("type", "delta", "usage") and v is not None}
                self.beside_delta.update(beside)
                self.message |= beside | data["delta"] | {"usage": (self.message.get("usage") or {}) | given}
            case "message_stop":
                for index in list(self._pieces):
                    self._close(index)
                # Only now, since a pair can be split between two deltas.
                self.message, self.whole = without_halves(self.message), True

    def _add(self, index: int, delta: Json) -> None:
        if "citation" in delta:
            block = self.message["content"][index]
            block["citations"] = [*(block.get("citations") or []), delta["citation"]]
        for key, piece in delta.items():
            if key != "type" and isinstance(piece, str):
                self._pieces.setdefault(index, {}).setdefault(key, []).append(piece)

    def _close(self, index: int) -> None:
        block = self.message["content"][index]
        for key, pieces in self._pieces.pop(index, {}).items():
            if key != "partial_json":
                block[key] = (block.get(key) or "") + "".join(pieces)
                continue
            try:
                block["input"] = decode_with_halves(without_halves("".join(pieces)).encode())
            except (msgspec.DecodeError, RecursionError):  # no arguments, or cut off by max_tokens
                block.setdefault("input", {})
