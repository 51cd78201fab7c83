"""The client's side of a replay: each request as it is played, from a stored session or supposed from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

import msgspec

from proxy.cli.replay.recording import Cache, Conversation, Said
from proxy.cli.terminal import NEEDS_A_KEY
from proxy.compaction.view import mark_last
from proxy.messages.blocks import as_blocks, text_block, unmarked
from proxy.messages.codec import Json, decode, encode
from proxy.messages.markers import EPHEMERAL, MOST_MARKERS, mark, with_prefix_marked
from proxy.messages.models import STANDARD_WINDOW
from proxy.planner.facts import RequestOptions
from proxy.planner.rehearsal import filler
from proxy.simulator.content import block_tokens, read_tool

MAX_TOKENS = 8_192
FILLER_TOKENS = 2_700
CLAUDE_CODE = b"You are Claude Code"  # headers are not recorded, so its system prompt identifies Claude Code
MARKERS = {"5m": EPHEMERAL, "warm": EPHEMERAL, "1h": EPHEMERAL | {"ttl": "1h"}, "off": None}
CACHES = {
    "5m": "The client caches for 5 minutes",
    "1h": "The client caches for an hour",
    "warm": "The client caches, and the cache never expires",
    "off": "The client does not cache",
}
LEAST_GROWTH = 500  # tokens; less says nothing of the scale
LEAST_SCALE, MOST_SCALE = 0.5, 3
SHRUNK = 0.9  # a prompt under this share of the largest before it has been shortened by the client

AssumedCache = Cache | Literal["warm"]


@dataclass(frozen=True)
class Assumptions:
    """What the user has asked for. Where a field is None, the recording decides."""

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
    options: RequestOptions
    scale: float = 1  # upstream's tokens for each of the simulator's
    marked: Sequence[tuple[int, int]] = ()  # each marker's place, as in `CacheEntry`; by default, the end
    user: str | None = None
    shares_prefix: bool = False  # other conversations had just left the same prefix in the cache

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
            at, prefix = 0 if cache == "warm" else self.at, _with_only(MARKERS[cache], self.prefix)
            marked = self.marked[-(MOST_MARKERS - 1) :]  # the prefix has taken one marker
            return replace(exchange, at=at, cache=cache, prefix=prefix, marked=marked)
        return exchange

    def of_a_stranger(self) -> bytes:
        """The body of another conversation with the same prefix."""
        opening = msgspec.Raw(encode({"role": "user", "content": "Another conversation."}))
        return replace(self, messages=[opening], marked=(), user=None).body()


@dataclass(frozen=True)
class Traffic:
    """The requests of one conversation."""

    name: str
    opening: str
    # Played whole, a log in which the client compacted would credit the proxy with what the client saved.
    parts: list[list[Exchange]]
    filler_tokens: int
    assumed: list[str]  # sentences for the report


def supposed(conversation: Conversation, assumptions: Assumptions) -> Traffic:
    """The requests behind a file's history, from a client that resends it and marks its prefix and newest block."""
    # Times, sizes and tools mark a coding agent's log, and nearly all of Claude Code's have the one-hour cache.
    cache = conversation.cache or ("1h" if conversation.times and conversation.sizes and conversation.tools else "5m")
    parts = [_exchanges(part, cache, assumptions) for part in conversation.parts or [conversation]]
    assumed = [NEEDS_A_KEY] if conversation.is_log else []  # a log does not say which login it had
    source = "as recorded" if conversation.cache else "where the file does not say. --cache changes that"
    assumed.append(f"{CACHES[assumptions.cache]}." if assumptions.cache else f"{CACHES[cache]}, {source}.")
    if not conversation.times:
        assumed.append("With no logged times, the cache stays warm.")
    if assumptions.system_tokens is not None:
        assumed.append(f"The system prompt is padded to {assumptions.system_tokens:,} tokens.")
    elif conversation.sizes:
        assumed.append("The system prompt and tools are as large as the first logged request shows.")
    else:
        assumed.append("With no logged sizes, there is no system prompt but the file's. --system-tokens adds one.")
    if conversation.sizes and assumptions.calibrate:
        assumed.append("Messages are scaled to the logged sizes.")
    if conversation.parts:
        assumed.append("The client compacts where its log says so, with the proxy and without.")
    else:
        assumed.append("Without the proxy, nothing is compacted and no window is ever full.")
    filler_tokens = assumptions.filler_tokens or FILLER_TOKENS
    return Traffic(conversation.name, conversation.opening, list(filter(None, parts)), filler_tokens, assumed)


def _exchanges(conversation: Conversation, cache: Cache, assumptions: Assumptions) -> list[Exchange]:
    said, times, is_log = conversation.said, conversation.times, conversation.is_log
    padding, scale = _calibration(conversation, assumptions)
    system = [*conversation.system, text_block(filler(padding))] if padding > 0 else conversation.system
    prefix = _with_only(MARKERS[cache] or conversation.prefix_marker, {"system": system, "tools": conversation.tools})
    # Only with the long-context beta does Claude Code pass the standard window.
    is_long = max(conversation.sizes.values(), default=0) > STANDARD_WINDOW
    is_claude_code = is_log or CLAUDE_CODE in encode(conversation.system)
    options = RequestOptions(claude_code=is_claude_code, long_context=is_log and is_long)
    raws = [msgspec.Raw(encode(each.message)) for each in said]
    replies = {at: each for at, each in enumerate(said) if each.role == "assistant" and at}
    if not is_log and said[-1].role != "assistant":
        replies[len(said)] = Said({"content": []})
    return [
        Exchange(
            at=times[depth - 1] if times else 0,
            model=reply.model or conversation.model,
            prefix=prefix,
            messages=raws[:depth],
            reply=reply.message["content"],
            cache=cache,
            options=options,
            scale=scale,
        ).under(assumptions)
        for depth, reply in replies.items()
    ]


def _with_only(marker: Json | None, prefix: Json) -> Json:
    """The prefix with this one marker, at its end."""
    bare = {name: list(map(unmarked, as_blocks(items))) for name, items in prefix.items() if items}
    return with_prefix_marked(bare, marker) if marker else bare


def _calibration(conversation: Conversation, assumptions: Assumptions) -> tuple[int, float]:
    """The tokens to add to the system prompt, and the scale, that bring the simulator's counts to the logged ones.

    A log leaves out the prefix and some of the harness's notes, and models differ in how they count. The first logged
    size gives the prefix, and the growth from there gives the scale.
    """
    system = sum(map(block_tokens, conversation.system))
    if not (sizes := _while_whole(conversation.sizes)):
        return (assumptions.system_tokens or 0) - system, 1
    prefix = system + sum(read_tool(tool).tokens for tool in conversation.tools)
    messages = (sum(map(block_tokens, message["content"])) for message in conversation.messages)
    counted = list(accumulate(messages, initial=prefix))
    first, last, scale = min(sizes), max(sizes), 1.0
    if assumptions.calibrate and counted[last] - counted[first] >= LEAST_GROWTH:
        scale = (sizes[last] - sizes[first]) / (counted[last] - counted[first])
        scale = bounded(min(scale, sizes[last] / counted[last]))  # what is recorded must fit, with no padding at all
    if assumptions.system_tokens is not None:
        return round(assumptions.system_tokens / scale) - system, scale
    return round(sizes[first] / scale) - counted[first], scale


def bounded(scale: float) -> float:
    """Keeps a scale plausible, since some gateways report next to no tokens, or a constant."""
    return min(max(scale, LEAST_SCALE), MOST_SCALE)


def _while_whole(sizes: dict[int, int]) -> dict[int, int]:
    """The sizes until the client first shortened its history. Later ones are not those of the whole history."""
    whole, largest = {}, 0
    for depth, size in sizes.items():
        if size < SHRUNK * largest:
            break
        whole[depth], largest = size, max(largest, size)
    return whole
