"""One message: its bytes as they came, parsed only when something reads it."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from proxy.messages.attachments import Attached, attached, cites
from proxy.messages.blocks import SERVER_CALLS, THINKING, as_blocks, by_code, is_server_result, unmarked
from proxy.messages.codec import Json, canonical, decode, digest, encode
from proxy.messages.tokens import block_tokens, excess_chars

MARKER = re.compile(rb'"cache_control"\s*:\s*\{')


class Traits(msgspec.Struct, frozen=True, gc=False):
    """What is measured once about a message, so that an ordinary turn does not have to parse it again."""

    id: bytes  # a hash of its role and content, wherever it sits and however it is marked
    role: str
    tokens: int
    thinking_tokens: int
    chars: int  # as compact JSON, however the client spaced and escaped it
    marked: bool  # may hold a cache marker
    compacted: bool  # holds a server-side compaction block
    only_results: bool  # holds nothing but tool results
    answers: tuple[str, ...] | None  # the ids of the calls that it answers, if it holds only results
    values: int  # how many JSON values it has
    attached: Attached
    cites: bool
    script_calls: tuple[str, ...]  # the ids of the calls that a script makes to the client
    server_step: bool  # holds server calls or their results, and no call for the client, as a paused turn does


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

    def with_blocks(self, blocks: list[Json]) -> Message:
        return Message.of(self.json | {"content": blocks})

    def with_block(self, index: int, block: Json) -> Message:
        return self.with_blocks([*self.blocks[:index], block, *self.blocks[index + 1 :]])

    def answering_script(self, calls: tuple[str, ...]) -> Message:
        """The same message, sized without the results of these calls, which go to a script and not to the model."""
        tokens = chars = 0
        if self.traits.answers != calls and self.tokens:
            read = [block for block in self.blocks if block.get("tool_use_id") not in calls]
            tokens, chars = sum(map(block_tokens, read)), len(encode(read).decode()) - sum(map(excess_chars, read))
        if tokens == self.tokens:
            return self
        return Message(self.raw, msgspec.structs.replace(self.traits, tokens=tokens, chars=chars))

    def _measure(self) -> Traits:
        self._json = unmarked(decode(self.raw))
        blocks, kinds = self.blocks, {block["type"] for block in self.blocks}
        by_script = {block["id"]: block["type"] for block in blocks if by_code(block)}
        read = [block for block in blocks if block.get("tool_use_id") not in by_script] if by_script else blocks
        sizes = [(block["type"], block_tokens(block)) for block in read]
        only_results = kinds <= {"tool_result"}
        has_server_block = not kinds.isdisjoint(SERVER_CALLS) or any(map(is_server_result, blocks))
        return Traits(
            id=digest(canonical(self.json | {"content": blocks})),
            role=self.json["role"],
            tokens=sum(size for _, size in sizes),
            thinking_tokens=sum(size for kind, size in sizes if kind in THINKING),
            chars=len(encode(self.json).decode()) - sum(map(excess_chars, blocks)),
            marked=bool(MARKER.search(self.raw)),
            compacted=any(block["type"] == "compaction" and block.get("content") for block in blocks),
            only_results=only_results,
            answers=tuple(str(block.get("tool_use_id")) for block in blocks) if only_results else None,
            values=_values(self.json),
            attached=attached(blocks),
            cites=any(map(cites, blocks)),
            script_calls=tuple(id for id, kind in by_script.items() if kind == "tool_use"),
            server_step=has_server_block and "tool_use" not in kinds,
        )


def _values(json: Any) -> int:
    found = [json]
    for value in found:
        if isinstance(value, (dict, list)):
            found.extend(value.values() if isinstance(value, dict) else value)
    return len(found)
