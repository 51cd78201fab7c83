"""Cache markers: finding the client's, and putting them on other blocks."""

from collections.abc import Iterator

import msgspec

from proxy.messages.blocks import THINKING, as_blocks, inner_blocks, unmarked
from proxy.messages.codec import Json, decode, encode
from proxy.messages.message import Message
from proxy.messages.request import Request

EPHEMERAL = {"type": "ephemeral"}
FIVE_MINUTES, HOUR = 300, 3_600
MOST_MARKERS = 4  # in one request
UNMARKABLE = (*THINKING, "connector_text", "fallback", "mcp_tool_listing")


def marker_for(lifetime: int) -> Json:
    return EPHEMERAL | {"ttl": "1h"} if lifetime == HOUR else EPHEMERAL


def lifetime_of(ttl: object) -> int:
    return HOUR if ttl == "1h" else FIVE_MINUTES


def markers(message: Message) -> Iterator[tuple[Json, Json]]:
    """Each marked block, without its marker, and that marker. A marker inside a tool result counts as the result's."""
    for block in as_blocks(decode(message.raw).get("content")) if message.traits.marked else []:
        holders = [block, *inner_blocks(block)] if block["type"] == "tool_result" else [block]
        found = [each.get("cache_control") for each in holders]
        if marker := next((each for each in found if isinstance(each, dict)), None):
            yield unmarked(block), marker


def mark(raw: msgspec.Raw, marker: Json, like: Json | None = None) -> msgspec.Raw | None:
    """Mark the block that matches `like`, or else the last block that takes a marker. None if no block does."""
    message = decode(raw)
    blocks = as_blocks(message.get("content"))
    able = list(filter(_takes_marker, blocks))
    if not able or message.get("clear_at"):  # a turn-scoped system message takes no marker
        return None
    target = next((block for block in able if like and _same(block, like)), able[-1])
    # Keep a marker that is already here: it came from earlier in the prompt, so its lifetime is at least as long.
    if not any(each.get("cache_control") for each in [target, *inner_blocks(target)]):
        target["cache_control"] = marker
    return msgspec.Raw(encode(message | {"content": blocks}))


def with_prefix_marked(fields: Json, marker: Json) -> Json:
    """A request's fields, with a marker at the end of the system prompt, or else of the tools."""
    for name in ("system", "tools"):
        items = as_blocks(decode(encode(fields.get(name))))
        if able := list(filter(_takes_marker, items)):
            able[-1]["cache_control"] = able[-1].get("cache_control") or marker
            return fields | {name: items}
    return fields


def _takes_marker(item: Json) -> bool:
    """Whether the API accepts a marker on this block or tool definition."""
    return item.get("type") not in UNMARKABLE and item.get("text") != "" and not item.get("defer_loading")


def take_last(raw: msgspec.Raw) -> tuple[msgspec.Raw, Json | None]:
    """The message without its last marker, and that marker."""
    message = decode(raw)
    for block in reversed(as_blocks(message.get("content"))):
        for holder in [block, *reversed(inner_blocks(block))] if block["type"] == "tool_result" else [block]:
            if marker := holder.pop("cache_control", None):
                return msgspec.Raw(encode(message)), marker
    return raw, None


def _same(block: Json, like: Json) -> bool:
    return block == like or ("tool_use_id" in like and block.get("tool_use_id") == like["tool_use_id"])


def cache_lifetime(request: Request) -> int | None:
    """For how many seconds the client caches its messages; None if it does not."""
    history = request.history
    found = [request.parameters.cache_control] if request.parameters.cache_control else []
    found += [marker for at in history.marked[-4:] for _, marker in markers(history[at])]
    return max((lifetime_of(marker.get("ttl")) for marker in found), default=None)
