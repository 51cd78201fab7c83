"""Cache markers: finding the client's, and putting them on other blocks."""

from collections.abc import Iterator

import msgspec

from proxy.messages.blocks import THINKING, as_blocks, parts, unmarked
from proxy.messages.codec import Json, decode, encode
from proxy.messages.message import Message
from proxy.messages.request import Request

EPHEMERAL = {"type": "ephemeral"}
SECONDS = {"5m": 300, "1h": 3600}


def markers(message: Message) -> Iterator[tuple[Json, Json]]:
    """Each marked block, bare, with its marker. One inside a tool result counts as the result's."""
    if message.traits.marked:
        for block in as_blocks(decode(message.raw).get("content")):
            holders = [block, *parts(block)] if block["type"] == "tool_result" else [block]
            found = [each.get("cache_control") for each in holders]
            if marker := next((each for each in found if isinstance(each, dict)), None):
                yield unmarked(block), marker


def mark(raw: msgspec.Raw, marker: Json, like: Json | None = None) -> msgspec.Raw | None:
    """Mark the block that stands for `like`, else the last one that can be marked. None if there is none."""
    message = decode(raw)
    blocks = as_blocks(message.get("content"))
    able = [block for block in blocks if block["type"] not in THINKING and block.get("text") != ""]
    if not able:
        return None
    target = next((block for block in able if like and _same(block, like)), able[-1])
    # A marker that is already here came earlier, so its lifetime is at least as long.
    if not any(each.get("cache_control") for each in [target, *parts(target)]):
        target["cache_control"] = marker
    return msgspec.Raw(encode(message | {"content": blocks}))


def take_last(raw: msgspec.Raw) -> tuple[msgspec.Raw, Json | None]:
    """The message without its last marker, and that marker."""
    message = decode(raw)
    for block in reversed(as_blocks(message.get("content"))):
        for holder in [block, *reversed(parts(block))] if block["type"] == "tool_result" else [block]:
            if marker := holder.pop("cache_control", None):
                return msgspec.Raw(encode(message)), marker
    return raw, None


def _same(block: Json, like: Json) -> bool:
    return block == like or ("tool_use_id" in like and block.get("tool_use_id") == like["tool_use_id"])


def cache_lifetime(request: Request) -> int | None:
    """For how many seconds the client caches its messages; None if it does not."""
    history = request.history
    found = [request.options.cache_control] if request.options.cache_control else []
    found += [marker for at in history.marked[-4:] for _, marker in markers(history[at])]
    return max((SECONDS["1h" if marker.get("ttl") == "1h" else "5m"] for marker in found), default=None)
