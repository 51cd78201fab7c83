"""Whole replies: read from a body, assembled from events, or joined from several hidden rounds."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from proxy.messages.codec import Json, decode_with_halves, without_halves
from proxy.messages.events import Event

SUMMED_USAGE = ("output_tokens", "output_tokens_details", "server_tool_use")


def read_reply(body: bytes) -> Json:
    reply: Json = without_halves(decode_with_halves(body))
    return reply


@dataclass
class Assembler:
    """Builds a reply from its events. A malformed event raises LookupError, TypeError or AttributeError."""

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
                # Halves are repaired only at the end, since a surrogate pair can be split between two deltas.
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


def joined(earlier: Json, later: Json) -> Json:
    """Merge the fields of two rounds' replies. The content and the reason for stopping are the later round's."""
    lasting = {key: value for key, value in earlier.items() if not key.startswith("stop_")}
    message = later | {key: _merged(value, later.get(key)) for key, value in lasting.items() if key != "content"}
    if isinstance(earlier.get("usage"), dict) and isinstance(later.get("usage"), dict):
        message["usage"] = _usage(earlier["usage"], later["usage"])
    return message


def with_container(fields: Json, reply: Json) -> Json:
    """Add a reply's container to the next request's fields, which would otherwise get a new one, without the files."""
    match reply.get("container"), fields.get("container"):
        case {"id": str(id)}, dict(asked):
            return fields | {"container": asked | {"id": id}}
        case {"id": str(id)}, _:
            return fields | {"container": id}
    return fields


def _usage(earlier: Json, later: Json) -> Json:
    """Add up the output. The input is the last round's, since clients take it for the size of their context."""
    usage = later | {key: _sum(earlier[key], later.get(key)) for key in SUMMED_USAGE if key in earlier}
    # Clients also take the last iteration for that size, so the list must not end with an earlier round's.
    if isinstance(earlier.get("iterations"), list) and isinstance(last := later.get("iterations"), list) and last:
        usage["iterations"] = earlier["iterations"] + last
    return usage


def _sum(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return later | {key: _sum(value, later.get(key)) for key, value in earlier.items()}
    if isinstance(earlier, int) and isinstance(later, int):
        return earlier + later
    return earlier if later is None else later


def _merged(earlier: Any, later: Any) -> Any:
    """Merge a field whose meaning is unknown. Everything is kept, and the later round wins a conflict."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        if any(earlier.get(key) != later.get(key) for key in ("type", "id")):
            return later
        return later | {key: _merged(value, later.get(key)) for key, value in earlier.items()}
    if isinstance(earlier, list) and isinstance(later, list):
        # A client looks an entry up by its type, as in `safeguard_results`, and would not see a second one.
        items, added = list(earlier), []
        for item in later:
            at = next((at for at, other in enumerate(earlier) if _label(other) == _label(item)), None)
            if at is None:
                added.append(item)
            else:
                items[at] = _merged(items[at], item)
        return items + added
    return earlier if later is None else later


def _label(item: Any) -> Any:
    """What identifies an entry of a list: its fields that are not nested."""
    if not isinstance(item, dict):
        return item
    return {key: value for key, value in item.items() if not isinstance(value, (dict, list))}
