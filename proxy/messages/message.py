"""One message: its bytes as they came, parsed only when something reads it."""

from __future__ import annotations

import re

import msgspec

from proxy.messages.blocks import THINKING, as_blocks, unmarked
from proxy.messages.codec import Json, decode, encode
from proxy.messages.speech import is_notice
from proxy.messages.tokens import block_tokens, excess_chars

MARKER = re.compile(rb'"cache_control"\s*:\s*\{')


class Traits(msgspec.Struct, frozen=True, gc=False):
    """All that an ordinary turn needs to know about a message, and what spares a compaction from parsing it."""

    role: str
    tokens: int
    thinking_tokens: int
    chars: int  # as JSON, however the client spaced and escaped it
    marked: bool  # may hold a cache marker
    compacted: bool  # holds a server-side compaction block
    only_results: bool  # holds nothing but tool results


class Message:
    __slots__ = ("_blocks", "_json", "raw", "role", "tokens", "traits")

    def __init__(self, raw: msgspec.Raw, traits: Traits | None = None) -> None:
        self.raw = raw
        self._json: Json | None = None
        self._blocks: list[Json] | None = None
        self.traits = traits or self._measure()
        self.role, self.tokens = self.traits.role, self.traits.tokens

    @classmethod
    def of(cls, json: Json) -> Message:
        return cls(msgspec.Raw(encode(json)))

    @classmethod
    def make(cls, role: str, blocks: list[Json]) -> Message:
        return cls.of({"role": role, "content": blocks})

    @property
    def json(self) -> Json:
        """The message without cache markers, which move on every turn."""
        if self._json is None:
            self._json = unmarked(decode(self.raw)) if self.traits.marked else decode(self.raw)
        return self._json

    @property
    def blocks(self) -> list[Json]:
        if self._blocks is None:
            self._blocks = as_blocks(self.json.get("content"))
        return self._blocks

    @property
    def user_texts(self) -> list[str]:
        return [block["text"] for block in self.blocks if block["type"] == "text"] if self.role == "user" else []

    @property
    def typed_texts(self) -> list[str]:
        return [text for text in self.user_texts if not is_notice(text)]

    def with_blocks(self, blocks: list[Json]) -> Message:
        return Message.of(self.json | {"content": blocks})

    def with_block(self, index: int, block: Json) -> Message:
        return self.with_blocks([*self.blocks[:index], block, *self.blocks[index + 1 :]])

    def _measure(self) -> Traits:
        self._json = unmarked(decode(self.raw))
        sizes = [(block["type"], block_tokens(block)) for block in self.blocks]
        return Traits(
            role=self.json["role"],
            tokens=sum(size for _, size in sizes),
            thinking_tokens=sum(size for kind, size in sizes if kind in THINKING),
            chars=len(encode(self.json).decode()) - sum(map(excess_chars, self.blocks)),
            marked=bool(MARKER.search(self.raw)),
            compacted=any(block["type"] == "compaction" and block.get("content") for block in self.blocks),
            only_results=all(kind == "tool_result" for kind, _ in sizes),
        )
