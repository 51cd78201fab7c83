"""The client that a replay supposes. It resends the whole history, and marks the system prompt and the newest block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import msgspec

from proxy.cli.conversations.records import Conversation
from proxy.cli.replay.calibration import calibrate
from proxy.compaction.view import mark_last
from proxy.messages.blocks import as_blocks, live_calls
from proxy.messages.codec import Json, encode
from proxy.messages.markers import EPHEMERAL
from proxy.messages.models import STANDARD_WINDOW
from proxy.planner.facts import Wishes
from proxy.planner.rehearsal import filler
from proxy.simulator import text

MAX_TOKENS = 8_192
MARKERS = {"5m": EPHEMERAL, "warm": EPHEMERAL, "1h": EPHEMERAL | {"ttl": "1h"}, "off": None}


@dataclass(frozen=True)
class Assumptions:
    """What the user has asked for. Where one is None, the file decides."""

    cache: Literal["5m", "1h", "warm", "off"] | None
    system_tokens: int | None
    filler_tokens: int
    model: str | None = None
    calibrate: bool = True


class SupposedClient:
    def __init__(self, conversation: Conversation, assumptions: Assumptions) -> None:
        self.conversation, self.assumptions = conversation, assumptions
        self.model = assumptions.model or conversation.model
        self.cache = assumptions.cache or conversation.cache or _likely_cache(conversation)
        self.times = None if self.cache == "warm" else conversation.times
        self.calibration = calibrate(conversation, assumptions.system_tokens, growth=assumptions.calibrate)
        self.after_turn: Callable[[], None] = lambda: None

    @property
    def wishes(self) -> Wishes:
        """What its headers would say. Only with the long-context beta does Claude Code pass the standard window."""
        logged, peak = self.conversation.logged, max(self.conversation.sizes.values(), default=0)
        return Wishes(claude_code=logged, long_context=logged and peak > STANDARD_WINDOW)

    @property
    def depths(self) -> list[int]:
        """The length of each request's history."""
        roles = [message["role"] for message in self.conversation.messages]
        if not self.conversation.logged:
            roles.append("assistant")
        return [at for at in range(1, len(roles)) if roles[at] == "assistant" != roles[at - 1]]

    def requests(self) -> Iterator[tuple[float, bytes]]:
        """Each one's time and body."""
        conversation, marker, times = self.conversation, MARKERS[self.cache], self.times
        fields: Json = {"model": self.model, "max_tokens": MAX_TOKENS}
        if system := self._system():
            fields["system"] = [*system[:-1], system[-1] | {"cache_control": marker}] if marker else system
        if conversation.tools:
            fields["tools"] = conversation.tools
        raws = [msgspec.Raw(encode(message)) for message in conversation.messages]
        for depth in self.depths:
            messages = raws[:depth]
            if marker:
                mark_last(messages, depth, marker)
            yield times[depth - 1] if times else 0, encode(fields | {"messages": messages})
            self.after_turn()

    def calls_at(self, depth: int) -> list[Json]:
        """Those of the logged reply to the request of this length."""
        reply = takewhile(lambda message: message["role"] == "assistant", self.conversation.messages[depth:])
        return live_calls([block for message in reply for block in as_blocks(message["content"])])

    def _system(self) -> list[Json]:
        recorded, missing = self.conversation.system, self.calibration.padding
        return [*recorded, text(filler(missing))] if missing > 0 else recorded


def _likely_cache(conversation: Conversation) -> Literal["5m", "1h"]:
    """Times, sizes and tools mark a coding agent's log, and nearly all of Claude Code's have the one-hour cache."""
    return "1h" if conversation.times and conversation.sizes and conversation.tools else "5m"
