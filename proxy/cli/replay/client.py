"""The client that a replay supposes. It resends the whole history, and marks the system prompt and the newest block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from proxy.cli.conversations.records import Conversation
from proxy.compaction.view import mark_last
from proxy.messages.codec import Json, encode
from proxy.messages.markers import EPHEMERAL
from proxy.planner.rehearsal import filler
from proxy.simulator import text
from proxy.simulator.tokens import block_tokens

SYSTEM_TOKENS = 15_000  # about what a coding agent sends, and leaves out of its log
MAX_TOKENS = 8_192
MARKERS = {"5m": EPHEMERAL, "warm": EPHEMERAL, "1h": EPHEMERAL | {"ttl": "1h"}, "off": None}


@dataclass(frozen=True)
class Assumptions:
    cache: Literal["5m", "1h", "warm", "off"]
    system_tokens: int | None
    filler_tokens: int


class SupposedClient:
    def __init__(self, conversation: Conversation, assumptions: Assumptions) -> None:
        self.conversation, self.assumptions = conversation, assumptions
        self.after_turn: Callable[[], None] = lambda: None

    @property
    def depths(self) -> list[int]:
        """The length of each request's history."""
        roles = [message["role"] for message in self.conversation.messages]
        if not self.conversation.logged:
            roles.append("assistant")
        return [at for at in range(1, len(roles)) if roles[at] == "assistant" != roles[at - 1]]

    def requests(self) -> Iterator[tuple[float, bytes]]:
        """Each one's time and body."""
        conversation, marker = self.conversation, MARKERS[self.assumptions.cache]
        times = None if self.assumptions.cache == "warm" else conversation.times
        fields: Json = {"model": conversation.model, "max_tokens": MAX_TOKENS}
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

    def _system(self) -> list[Json]:
        recorded, wanted = self.conversation.system, self.assumptions.system_tokens
        if wanted is None:
            wanted = 0 if recorded else SYSTEM_TOKENS
        missing = wanted - sum(map(block_tokens, recorded))
        return [*recorded, text(filler(missing))] if missing > 0 else recorded
