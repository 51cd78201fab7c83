"""What a turn cost, and what the client would have paid with no proxy. The reply is in both, so neither counts it."""

from dataclasses import dataclass

from msgspec.structs import replace

from proxy.compaction.policy import Policy
from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.markers import SECONDS
from proxy.messages.models import model_named
from proxy.messages.usage import Usage, prompt_size
from proxy.planner.cache import Prompt
from proxy.planner.facts import Facts
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Cached, CacheEntry, Turn

LEAST_CACHED_TOKENS = 4_096  # some models cache nothing shorter


@dataclass(frozen=True)
class Prices:
    model: str
    policy: Policy

    def tokens(self, usage: Usage) -> float:
        """In tokens of plain input."""
        return (
            usage.input
            + usage.cache_read * self.policy.cache_read_price
            + usage.cache_write * self.policy.cache_write_price
            + usage.cache_write_1h * self.policy.cache_write_1h_price
            + usage.output * self.policy.output_price
        )

    def usd(self, usage: Usage) -> float | None:
        if self.policy.input_usd is None:
            return None
        above, times = model_named(self.model).long_prompt or (0, 1)
        return self.tokens(usage) * self.policy.input_usd / 1e6 * (times if usage.prompt > above else 1)


def estimated_usage(size: int, cached: int, lifetime: int | None) -> Usage:
    """The usage of a prompt that was never sent. `lifetime` is that of its messages' cache markers, if it has any."""
    read = min(size, cached)
    if lifetime is None:
        return Usage(cache_read=read, input=size - read)
    if lifetime == SECONDS["1h"]:
        return Usage(cache_read=read, cache_write_1h=size - read)
    return Usage(cache_read=read, cache_write=size - read)


class Bill:
    """Keeps a turn's sizes, costs and cache entries up to date in its record."""

    def __init__(self, facts: Facts, record: Turn, outgoing: Outgoing) -> None:
        self._record, self._outgoing, self._previous = record, outgoing, facts.known.turn
        writer = outgoing.policy.summary_model or record.model
        self.prices = Prices(record.model, outgoing.policy)
        self.summary_prices = Prices(writer, facts.shared.policy(writer) if writer != record.model else outgoing.policy)
        self._earlier = record.cached  # as the turn before left it
        used_at = self._earlier.renewed_at if self._earlier else self._previous.at if self._previous else record.at
        self.cache_expired = record.at - used_at > (outgoing.lifetime or float("inf"))
        self._last_output: int | None = None  # None until a round has been answered
        record.cost_usd = record.direct_cost_usd = self.prices.usd(Usage())

    def size(self, view: View) -> int:
        return round(self._outgoing.estimate(view) * self._record.scale)

    def cached_tokens(self, view: View) -> int:
        """How much of this view upstream should read from its cache."""
        entry = None if self.cache_expired else self._sent_entry(view)
        return self._covered(self._outgoing.estimate(view), entry, self.size(view))

    def cache_is_cold(self, view: View) -> bool:
        """The client caches its messages, but none of them will be read. With no record, we cannot know that."""
        if self.cache_expired or not (self._outgoing.lifetime and self._earlier):
            return self.cache_expired
        entry = self._sent_entry(view)
        return not (entry and (entry.messages or entry.blocks))

    def sends(self, view: View) -> None:
        if self._last_output is None:
            self._measure(view, self.size(view))

    def answered(self, view: View, reply: Json) -> None:
        record, usage, reported = self._record, Usage.read(reply.get("usage")), prompt_size(reply)
        record.scale = self._outgoing.rescaled(view, reported, record.scale)
        whole = Prompt.unedited(view, self._outgoing)
        if self._last_output is None:
            self._measure(view, reported or self.size(view))
            direct = self._direct_usage(view, usage, whole)
            record.direct_cost, record.direct_cost_usd = self.prices.tokens(direct), self.prices.usd(direct)
        # The output of hidden rounds is our doing. The last round's would have been paid for anyway.
        self._charge(replace(usage, output=self._last_output or 0), self.prices)
        record.usage += usage
        sent = Prompt.of(view, self._outgoing).entries(marked_by_us=self._outgoing.adds_markers)
        record.cached, self._last_output = Cached(sent, whole.entries(), record.at), usage.output

    def summarised(self, usage: Usage) -> None:
        self._record.summary_calls += 1
        self._record.summary_usage += usage
        self._charge(usage, self.summary_prices)

    def pinged(self, usage: Usage, at: float) -> None:
        record = self._record
        record.pings, record.usage = record.pings + 1, record.usage + usage
        record.cached = record.cached and replace(record.cached, renewed_at=at)
        self._charge(usage, self.prices)

    def _charge(self, usage: Usage, prices: Prices) -> None:
        record, usd = self._record, prices.usd(usage)
        record.cost += prices.tokens(usage)
        record.cost_usd = None if usd is None or record.cost_usd is None else record.cost_usd + usd

    def _measure(self, view: View, size: int) -> None:
        removed = view.history_tokens - view.tokens if view.checkpoint else 0
        self._record.view_tokens = size
        self._record.history_tokens = max(0, size + round(removed * self._record.scale))

    def _sent_entry(self, view: View) -> CacheEntry | None:
        return Prompt.of(view, self._outgoing).cached(self._earlier.sent) if self._earlier else None

    def _covered(self, estimate: int, entry: CacheEntry | None, size: int) -> int:
        """Only the short part after the entry is estimated, since a token of it costs many times one that is read."""
        return max(0, size - round((estimate - entry.tokens) * self._record.scale)) if entry else 0

    def _direct_usage(self, view: View, sent: Usage, whole: Prompt) -> Usage:
        """What the client would have been billed with no proxy, the cache breaks of its own making included."""
        outgoing, previous, size = self._outgoing, self._previous, self._record.history_tokens
        kept_warm = bool(previous and previous.pings)
        if not (outgoing.edits(view) or kept_warm):
            return replace(sent, output=0)
        if all(each.prompt == each.input for each in (sent, previous.usage if previous else sent)):
            return Usage(input=size)  # upstream has no cache, or the client uses none
        lifetime, prefix = outgoing.client_lifetime, round(outgoing.request.preamble.tokens * self._record.scale)
        if outgoing.adds_markers:
            cached = 0
        elif not lifetime:  # only the prefix is marked, or upstream caches unasked: the same part is new either way
            cached = size - (sent.prompt - sent.cache_read) if sent.cache_read > sent.input + prefix else prefix
        elif not previous or self._record.at - previous.at > lifetime:
            cached = 0 if kept_warm else min(sent.cache_read, prefix)  # other conversations keep a prefix warm
        elif (expected := self.cached_tokens(view)) > LEAST_CACHED_TOKENS and sent.cache_read < expected / 2:
            cached = sent.cache_read  # upstream lost its cache, and would have done so anyway
        elif self._earlier:
            entry = whole.cached(self._earlier.direct)
            cached = max(self._covered(whole.tokens, entry, size), min(sent.cache_read, prefix))
        else:  # the turn before was stored with no cache entries
            cached = previous.history_tokens
        return estimated_usage(size, cached, lifetime)
