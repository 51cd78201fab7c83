"""The client's side of a replay: each request as it is played, from a stored session or supposed from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from proxy.cli.conversations.records import Cache, Conversation
from proxy.cli.replay.calibration import calibrate
from proxy.compaction.view import mark_last
from proxy.messages.blocks import as_blocks, text_block, unmarked
from proxy.messages.codec import Json, decode, encode
from proxy.messages.markers import EPHEMERAL, mark, with_prefix_marked
from proxy.messages.models import STANDARD_WINDOW
from proxy.planner.facts import Wishes
from proxy.planner.rehearsal import filler

MAX_TOKENS = 8_192
FILLER_TOKENS = 2_700
CLAUDE_CODE = b"You are Claude Code"  # headers are not recorded, so it is known by its system prompt
MARKERS = {"5m": EPHEMERAL, "warm": EPHEMERAL, "1h": EPHEMERAL | {"ttl": "1h"}, "off": None}

AssumedCache = Cache | Literal["warm"]


@dataclass(frozen=True)
class Assumptions:
    """What the user has asked for. Where one is None, the recording decides."""

    cache: AssumedCache | None
    system_tokens: int | None
    filler_tokens: int | None
    model: str | None = None
    calibrate: bool = True


@dataclass(frozen=True)
class Exchange:
    """A request and its reply. The body is made on demand, since each one repeats the whole history."""

    at: float
    model: str
    prefix: Json  # the system prompt and the tools, with the client's markers
    messages: Sequence[msgspec.Raw]  # with no markers
    reply: list[Json]
    cache: AssumedCache  # of the messages
    wishes: Wishes
    scale: float = 1  # upstream's tokens for each of the simulator's
    marked: Sequence[tuple[int, int]] = ()  # after so many messages and blocks of the next; by default, at the end
    user: str | None = None
    shares_prefix: bool = False  # other conversations have just sent it, and so left it in the cache

    def body(self) -> bytes:
        messages = list(self.messages)
        if marker := MARKERS[self.cache]:
            for count, blocks in self.marked or [(len(messages), 0)]:
                if blocks:
                    block = as_blocks(decode(self.messages[count])["content"])[blocks - 1]
                    messages[count] = mark(messages[count], marker, block) or messages[count]
                else:
                    mark_last(messages, count, marker)
        metadata = {"metadata": {"user_id": self.user}} if self.user else {}
        return encode({"model": self.model, "max_tokens": MAX_TOKENS, **metadata, **self.prefix, "messages": messages})

    def under(self, assumptions: Assumptions) -> "Exchange":
        exchange = replace(self, model=assumptions.model or self.model)
        if cache := assumptions.cache:
            at = 0 if cache == "warm" else self.at
            return replace(exchange, at=at, cache=cache, prefix=_with_only(MARKERS[cache], self.prefix))
        return exchange

    def of_a_stranger(self) -> bytes:
        """The body of another conversation with the same prefix."""
        opening = msgspec.Raw(encode({"role": "user", "content": "Another conversation."}))
        return replace(self, messages=[opening], marked=(), user=None).body()


@dataclass(frozen=True)
class Traffic:
    """What is played of one conversation, and how much of that is known and not supposed."""

    name: str
    opening: str
    # Played whole, a log in which the client compacted would credit the proxy with what the client saved.
    parts: list[list[Exchange]]
    filler_tokens: int
    shows_cache: bool = True
    has_sizes: bool = True
    stored: bool = False

    @property
    def exchanges(self) -> list[Exchange]:
        return [exchange for part in self.parts for exchange in part]


def supposed(conversation: Conversation, assumptions: Assumptions) -> Traffic:
    """A file holds one history. The client is supposed to resend it, and to mark its prefix and its newest block."""
    parts = (_exchanges(part, assumptions) for part in conversation.parts or [conversation])
    return Traffic(
        name=conversation.name,
        opening=conversation.opening,
        parts=list(filter(None, parts)),
        filler_tokens=assumptions.filler_tokens or FILLER_TOKENS,
        shows_cache=conversation.cache is not None,
        has_sizes=bool(conversation.sizes),
    )


def _exchanges(conversation: Conversation, assumptions: Assumptions) -> list[Exchange]:
    messages, times, logged = conversation.messages, conversation.times, conversation.logged
    calibration = calibrate(conversation, assumptions.system_tokens, growth=assumptions.calibrate)
    padding = [text_block(filler(calibration.padding))] if calibration.padding > 0 else []
    cache = conversation.cache or _likely_cache(conversation)
    fields = {"system": conversation.system + padding, "tools": conversation.tools}
    prefix = _with_only(MARKERS[cache] or conversation.prefix_marker, fields)
    # Only with the long-context beta does Claude Code pass the standard window.
    is_long = max(conversation.sizes.values(), default=0) > STANDARD_WINDOW
    wishes = Wishes(claude_code=logged or CLAUDE_CODE in encode(conversation.system), long_context=logged and is_long)
    raws = [msgspec.Raw(encode(message)) for message in messages]
    replies = {at: message["content"] for at, message in enumerate(messages) if message["role"] == "assistant" and at}
    if not logged and messages[-1]["role"] != "assistant":
        replies[len(messages)] = []
    return [
        Exchange(
            at=times[depth - 1] if times else 0,
            model=conversation.model,
            prefix=prefix,
            messages=raws[:depth],
            reply=reply,
            cache=cache,
            wishes=wishes,
            scale=calibration.scale,
        ).under(assumptions)
        for depth, reply in replies.items()
    ]


def _with_only(marker: Json | None, prefix: Json) -> Json:
    """The prefix with this one marker, at its end."""
    bare = {name: list(map(unmarked, as_blocks(items))) for name, items in prefix.items() if items}
    return with_prefix_marked(bare, marker) if marker else bare


def _likely_cache(conversation: Conversation) -> Cache:
    """Times, sizes and tools mark a coding agent's log, and nearly all of Claude Code's have the one-hour cache."""
    return "1h" if conversation.times and conversation.sizes and conversation.tools else "5m"
