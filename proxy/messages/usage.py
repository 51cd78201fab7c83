"""Tokens by price class."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import msgspec

from proxy.messages.blocks import is_server_result
from proxy.messages.codec import Json

HOUR = "ephemeral_1h_input_tokens"


class Usage(msgspec.Struct, frozen=True):
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0

    @classmethod
    def read(cls, usage: Any) -> Usage:
        written, hour = _count(usage, "cache_creation_input_tokens"), _count(usage, "cache_creation", HOUR)
        return cls(
            input=_count(usage, "input_tokens"),
            cache_read=_count(usage, "cache_read_input_tokens"),
            cache_write=max(written - hour, 0),
            cache_write_1h=hour,
            output=_count(usage, "output_tokens"),
        )

    def as_json(self) -> Json:
        """The usage in the API's own shape."""
        return {
            "input_tokens": self.input,
            "cache_read_input_tokens": self.cache_read,
            "cache_creation_input_tokens": self.cache_write + self.cache_write_1h,
            "cache_creation": {HOUR: self.cache_write_1h},
            "output_tokens": self.output,
        }

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def written(self) -> int:
        return self.cache_write + self.cache_write_1h

    def __add__(self, other: Usage) -> Usage:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Usage(*(ours + theirs for ours, theirs in pairs))


def _count(value: Any, *path: str) -> int:
    """Read a count, or 0 if a gateway reports it in another shape. A strange usage must not lose the reply."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return max(int(value), 0) if isinstance(value, int | Decimal) else 0


def prompt_size(reply: Json) -> int | None:
    """The size of the prompt that was sent, or None if the reply does not tell it.

    With server tools the totals add up several passes of the model. Only the first pass read the prompt alone, and not
    even that one if the server compacted the prompt or finished a call before it.
    """
    usage, content = reply.get("usage"), reply["content"]
    passes = usage.get("iterations") if isinstance(usage, dict) else None
    if isinstance(passes, list) and passes:
        by_model = isinstance(passes[0], dict) and passes[0].get("type") in ("message", "fallback_message")
        if not by_model or (content and is_server_result(content[0])):
            return None
        usage = passes[0]
    elif any(is_server_result(block) or block["type"] == "compaction" for block in content):
        return None
    return Usage.read(usage).prompt or None
