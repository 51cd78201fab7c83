"""What a turn cost and would have cost, in tokens of plain input. The reply is the same in both, so neither has it."""

from proxy.compaction.policy import Policy
from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.markers import SECONDS
from proxy.messages.usage import Usage, prompt_size
from proxy.planner.facts import Facts
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Turn


def cost(usage: Usage, prices: Policy) -> float:
    return (
        usage.input
        + usage.cache_read * prices.cache_read_price
        + usage.cache_write * prices.cache_write_price
        + usage.cache_write_1h * prices.cache_write_1h_price
        + usage.output * prices.output_price
    )


def supposed(size: int, cached: int, lifetime: int | None) -> Usage:
    """The usage of a prompt that was never sent. `lifetime` is that of its cache markers, if it has any."""
    if lifetime is None:
        return Usage(input=size)
    read = min(size, cached)
    if lifetime == SECONDS["1h"]:
        return Usage(cache_read=read, cache_write_1h=size - read)
    return Usage(cache_read=read, cache_write=size - read)


class Bill:
    """Keeps a turn's sizes and costs up to date in its record."""

    def __init__(self, record: Turn, facts: Facts, outgoing: Outgoing) -> None:
        self._record, self._outgoing, self._prices = record, outgoing, outgoing.policy
        self._summary_prices = facts.shared.policy(self._prices.summary_model or record.model)
        previous, lifetime = facts.known.turn, outgoing.lifetime
        self.cache_expired = bool(lifetime and previous and record.at - previous.at > lifetime)
        self._warm = None if self.cache_expired else previous
        self._last_output: int | None = None  # None until a round has been answered

    def size(self, view: View) -> int:
        return round(self._outgoing.estimate(view) * self._record.scale)

    def sends(self, view: View) -> None:
        if self._last_output is None:
            self._measure(view, self.size(view))

    def answered(self, view: View, reply: Json) -> None:
        record, usage, reported = self._record, Usage.read(reply.get("usage")), prompt_size(reply)
        record.scale = self._outgoing.rescaled(view, reported, record.scale)
        if self._last_output is None:
            self._measure(view, reported or self.size(view))
            record.direct_cost = cost(self._direct_usage(view, usage), self._prices)
        # The output of hidden rounds is our doing. The last round's would have been paid for anyway.
        record.cost += cost(usage + Usage(output=(self._last_output or 0) - usage.output), self._prices)
        record.usage += usage
        self._last_output = usage.output

    def summarised(self, usage: Usage) -> None:
        self._record.summary_calls += 1
        self._record.summary_usage += usage
        self._record.cost += cost(usage, self._summary_prices)

    def _measure(self, view: View, size: int) -> None:
        removed = view.history.tokens - view.tokens if view.checkpoint else 0
        self._record.view_tokens = size
        self._record.history_tokens = max(0, size + round(removed * self._record.scale))

    def _direct_usage(self, view: View, sent: Usage) -> Usage:
        """What the client would have been billed with no proxy."""
        outgoing, record = self._outgoing, self._record
        if not (view.checkpoint or outgoing.adds_markers):
            return sent + Usage(output=-sent.output)
        prefix = min(sent.cache_read, round(outgoing.request.preamble.tokens * record.scale))
        lifetime = None if sent.prompt == sent.input else outgoing.client_lifetime  # some upstreams have no cache
        return supposed(record.history_tokens, self._warm.history_tokens if self._warm else prefix, lifetime)
