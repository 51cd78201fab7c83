"""What a turn cost, and what the client would have paid with no proxy. The reply is in both, so neither counts it."""

from dataclasses import dataclass

from msgspec.structs import replace

from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.markers import lifetime_of
from proxy.messages.usage import Usage, prompt_size
from proxy.planner.cache import SURELY_CACHED_TOKENS, Prompt, covered
from proxy.planner.facts import Facts
from proxy.planner.outgoing import Outgoing
from proxy.planner.prices import Prices, estimated_usage
from proxy.planner.record import Cached, CacheEntry, Turn


class Bill:
    """Keeps a turn's sizes, costs and cache entries up to date in its record."""

    def __init__(self, facts: Facts, record: Turn, outgoing: Outgoing) -> None:
        self._facts, self._record, self._outgoing, self._previous = facts, record, outgoing, facts.known.turn
        writer = outgoing.policy.summary_model or record.model
        self.prices = Prices(record.model, outgoing.policy)
        self.summary_prices = Prices(writer, facts.shared.policy(writer) if writer != record.model else outgoing.policy)
        self.earlier = earlier = record.cached  # as the turn before left it
        self.pause = record.at - (earlier.renewed_at if earlier else self._previous.at if self._previous else record.at)
        lifetime = outgoing.client_lifetime or (earlier and earlier.pace and earlier.pace.lifetime)
        self.cache_expired = self.pause > (lifetime or float("inf"))
        self._prefix_key = record.tenant, record.model, facts.request.prefix.digest
        self._prefix_sent_at = facts.shared.prefixes_sent_at.get(self._prefix_key)
        self._last_output: int | None = None  # None until a round has been answered
        record.cost_usd = record.direct_cost_usd = 0

    def size(self, view: View) -> int:
        return round(self._outgoing.estimate(view) * self._record.scale)

    def cached_tokens(self, view: View, size: int | None = None) -> int:
        """How much of this view upstream should read from its cache. `size` is the view's, where that is known."""
        entry = None if self.cache_expired else self._sent_entry(view)
        return covered(
            entry.tokens if entry else 0, self._outgoing.estimate(view), size or self.size(view), self._record.scale
        )

    def cache_is_cold(self, view: View) -> bool:
        """Will none of the marked messages be read from the cache? With no record of the cache, we suppose not."""
        if self.cache_expired or not (self._outgoing.lifetime and self.earlier):
            return self.cache_expired
        entry = self._sent_entry(view)
        return not (entry and (entry.messages or entry.blocks))

    def sends(self, view: View) -> None:
        if self._last_output is None:
            self._measure(view, self.size(view))

    def answered(self, view: View, reply: Json) -> None:
        record, usage, reported = self._record, Usage.read(reply.get("usage")), prompt_size(reply)
        record.scale = self._outgoing.rescaled(view, reported, record.scale)
        whole, prices = Prompt.unedited(view, self._outgoing), self.prices.of_reply(reply, self._facts)
        if self._last_output is None:
            self._measure(view, reported or self.size(view))
            sent = replace(usage, output=0)
            direct = self._direct_usage(view, sent, whole)
            self._facts.shared.prefixes_sent_at[self._prefix_key] = record.at
            record.direct_cost, record.direct_cost_usd = prices.tokens(direct), prices.usd(direct)
            if record.markers or self._was_kept_warm:
                self._credit_cache(direct, self._uncut_usage(sent), prices)
        # The output of hidden rounds is our doing. The last round's would have been paid for anyway.
        self._charge(replace(usage, output=self._last_output or 0), prices)
        record.usage += usage
        record.cached = Cached(Prompt.of(view, self._outgoing).entries(), whole.entries(), record.at)
        self._last_output = usage.output

    def summarised(self, reply: Json) -> None:
        usage = Usage.read(reply.get("usage"))
        self._record.summary_calls += 1
        self._record.summary_usage += usage
        self._charge(usage, self.summary_prices.of_reply(reply, self._facts))

    def pinged(self, reply: Json) -> None:
        record, usage, prices = self._record, Usage.read(reply.get("usage")), self.prices.of_reply(reply, self._facts)
        record.pings, record.usage = record.pings + 1, record.usage + usage
        self._charge(usage, prices)
        self._credit_cache(Usage(), usage + Usage(cache_read=record.history_tokens - record.view_tokens), prices)

    def _charge(self, usage: Usage, prices: Prices) -> None:
        record, usd = self._record, prices.usd(usage)
        record.cost += prices.tokens(usage)
        record.cost_usd = None if usd is None or record.cost_usd is None else record.cost_usd + usd

    def _credit_cache(self, without: Usage, with_ours: Usage, prices: Prices) -> None:
        """Both usages are of the whole history, so that what a cut saves is not counted here."""
        self._record.cache_saving += prices.tokens(without) - prices.tokens(with_ours)
        self._record.cache_saving_usd += (prices.usd(without) or 0) - (prices.usd(with_ours) or 0)

    def _measure(self, view: View, size: int) -> None:
        removed = view.history_tokens - view.tokens if view.checkpoint else 0
        self._record.view_tokens = size
        self._record.history_tokens = max(0, size + round(removed * self._record.scale))

    def _sent_entry(self, view: View) -> CacheEntry | None:
        return Prompt.of(view, self._outgoing).cached(self.earlier.sent) if self.earlier else None

    @property
    def _was_kept_warm(self) -> bool:
        return bool(self._previous and self._previous.pings)

    def _uncut_usage(self, sent: Usage) -> Usage:
        """What the whole history would have been billed, with our markers and pings."""
        size, lifetime, before = self._record.history_tokens, self._outgoing.lifetime, self._facts.known.view
        if size == self._record.view_tokens or not lifetime or sent.prompt == sent.input:
            return sent + Usage(input=size - self._record.view_tokens)
        if self.cache_is_cold(before):
            return estimated_usage(size, sent.cache_read, lifetime)
        return estimated_usage(size, size - (self.size(before) - self.cached_tokens(before)), lifetime)

    def _direct_usage(self, view: View, sent: Usage, whole: Prompt) -> Usage:
        if not (self._outgoing.edits(view) or self._was_kept_warm):
            return sent
        expected_read = self.cached_tokens(view)
        return Unproxied(
            whole, self._record, self._previous, self.earlier, self._prefix_sent_at, sent, expected_read
        ).usage()


@dataclass(frozen=True)
class Unproxied:
    """What a client would have been billed with no proxy, the cache breaks of its own making included."""

    whole: Prompt  # what the client sent
    record: Turn
    previous: Turn | None
    earlier: Cached | None  # as the turn before left it
    prefix_sent_at: float | None  # when the tenant last sent this prefix, in any conversation
    sent: Usage  # what the view was billed
    expected_read: int  # of the view

    def usage(self) -> Usage:
        usages = [self.sent, self.previous.usage] if self.previous else [self.sent]
        if all(each.prompt == each.input for each in usages):  # upstream has no cache, or nobody uses it
            return Usage(input=self.record.history_tokens)
        lifetime = self.whole.outgoing.client_lifetime
        return self._with_marked_messages(lifetime) if lifetime else self._with_unmarked_messages()

    def _with_unmarked_messages(self) -> Usage:
        size, sent, outgoing = self.record.history_tokens, self.sent, self.whole.outgoing
        only_prefix_is_ours = outgoing.markers.prefix and not outgoing.markers.messages
        if sent.cache_read > sent.input + self._prefix and not (sent.written or only_prefix_is_ours):
            return sent + Usage(cache_read=size - sent.prompt)  # upstream caches by itself, and charges for no write
        if not self._prefix:
            return Usage(input=size)
        lifetime = lifetime_of(outgoing.request.prefix.lifetimes[-1])
        return estimated_usage(size, self._cached_prefix(lifetime), lifetime, marked=self._prefix)

    def _with_marked_messages(self, lifetime: int) -> Usage:
        size, sent, previous = self.record.history_tokens, self.sent, self.previous
        if not previous or self.record.at - previous.at > lifetime:
            cached = self._cached_prefix(lifetime)
        elif self.expected_read > SURELY_CACHED_TOKENS and sent.cache_read < self.expected_read / 2:
            cached = sent.cache_read  # upstream lost its cache, and would have done so anyway
        elif self.earlier:
            entry = self.whole.cached(self.earlier.direct)
            cached = max(self._size_of(entry.tokens if entry else 0), min(sent.cache_read, self._prefix))
        else:  # the turn before was stored with no cache entries
            cached = previous.history_tokens
        return estimated_usage(size, cached, lifetime)

    def _cached_prefix(self, lifetime: int) -> int:
        """The prefix is cached if a request sent it within its lifetime, or if it was read with no help from pings."""
        previous = self.previous
        times = [self.prefix_sent_at, previous.at if previous and previous.prefix == self.record.prefix else None]
        was_sent = any(at is not None and self.record.at - at <= lifetime for at in times)
        was_read = self.sent.cache_read > 0 and not (previous and previous.pings)
        return self._prefix if was_sent or was_read else 0

    @property
    def _prefix(self) -> int:
        """The size of the part of the prefix that the client marks."""
        return self._size_of(self.whole.outgoing.request.prefix.marked_tokens)

    def _size_of(self, start: int) -> int:
        return covered(start, self.whole.tokens, self.record.history_tokens, self.record.scale)
