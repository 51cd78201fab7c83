"""What a turn cost and would have cost, in tokens of plain input. The reply is the same in both, so neither has it."""

from dataclasses import dataclass

from proxy.compaction.policy import Policy
from proxy.messages.markers import SECONDS
from proxy.messages.usage import Usage
from proxy.relay.outgoing import Outgoing
from proxy.store.records import Turn


def cost(usage: Usage, policy: Policy) -> float:
    return (
        usage.input
        + usage.cache_read * policy.cache_read_price
        + usage.cache_write * policy.cache_write_price
        + usage.cache_write_1h * policy.cache_write_1h_price
        + usage.output * policy.output_price
    )


@dataclass(frozen=True)
class Supposition:
    """The usage of prompts that were never sent, judged from the one that was."""

    outgoing: Outgoing
    turn: Turn
    previous: Turn | None
    sent: Usage  # of the turn's first round
    cold: bool

    def without_proxy(self) -> Usage:
        if not (self.turn.checkpoint or self.outgoing.adds_markers):
            return self.sent + Usage(output=-self.sent.output)
        cached = self._warm.history_tokens if self._warm else self._preamble
        return self._usage(self.turn.history_tokens, cached, self.outgoing.client_lifetime)

    def shadow_turn(self) -> Usage:
        cached = 0  # a first checkpoint adds tools, which leaves nothing cached
        if self._warm and self._warm.shadow_checkpoint == self.turn.shadow_checkpoint:
            cached = self._warm.shadow_tokens or 0
        elif self._warm and self._warm.shadow_checkpoint:
            cached = self._preamble
        return self._usage(self.turn.shadow_tokens or 0, cached, self.outgoing.lifetime)

    def shadow_summary(self, tokens: int) -> Usage:
        earlier = (self.previous.shadow_tokens or 0) if self.previous and tokens else 0
        return self._usage(earlier, earlier if self._warm else 0, self.outgoing.lifetime) + Usage(output=tokens)

    @property
    def _warm(self) -> Turn | None:
        return None if self.cold else self.previous

    @property
    def _preamble(self) -> int:
        size = round(self.outgoing.request.preamble.tokens * self.turn.scale)
        return size if self.outgoing.withholds_markers else min(self.sent.cache_read, size)

    def _usage(self, size: int, cached: int, lifetime: int | None) -> Usage:
        ignores_markers = self.sent.prompt == self.sent.input and not self.outgoing.withholds_markers
        if lifetime is None or ignores_markers:
            return Usage(input=size)
        read = min(size, cached)
        if lifetime == SECONDS["1h"]:
            return Usage(cache_read=read, cache_write_1h=size - read)
        return Usage(cache_read=read, cache_write=size - read)
