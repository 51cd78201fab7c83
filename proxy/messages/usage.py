"""Tokens by price class."""

from __future__ import annotations

import msgspec

from proxy.messages.codec import Json


class Usage(msgspec.Struct, frozen=True):
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0

    @classmethod
    def read(cls, usage: Json | None) -> Usage:
        usage = usage or {}
        hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        return cls(
            input=usage.get("input_tokens") or 0,
            cache_read=usage.get("cache_read_input_tokens") or 0,
            cache_write=(usage.get("cache_creation_input_tokens") or 0) - hour,
            cache_write_1h=hour,
            output=usage.get("output_tokens") or 0,
        )

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    def __add__(self, other: Usage) -> Usage:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Usage(*(ours + theirs for ours, theirs in pairs))


def prompt_size(reply: Json) -> int | None:
    """The size of the prompt that a reply answers; None where server tools have added their own passes to it."""
    if any(block["type"].endswith("_tool_result") or block["type"] == "compaction" for block in reply["content"]):
        return None
    return Usage.read(reply.get("usage")).prompt or None
