"""Where the proxy's cache markers go, for a client that does not mark its messages.

A write that is never read costs more than no marker. So the prefix and the messages each get the lifetime that would
have been cheapest for them so far: none until they have come back, then five minutes, an hour or none by their pauses.
"""

from msgspec.structs import replace

from proxy.compaction.view import View
from proxy.messages.markers import FIVE_MINUTES, HOUR, MOST_MARKERS, lifetime_of
from proxy.messages.models import model_named
from proxy.messages.usage import Usage
from proxy.planner.cache import SURELY_CACHED_TOKENS, Prompt, covered
from proxy.planner.cost import Bill
from proxy.planner.facts import Facts
from proxy.planner.lessons import Lessons
from proxy.planner.outgoing import Outgoing, lasting_end
from proxy.planner.prices import Prices, estimated_usage
from proxy.planner.record import LIFETIMES, CacheEntry, Markers, Pace, Turn

# A lifetime is never counted as more than this many times the prompt's size behind the cheapest. So when a conversation
# changes its pace, the lifetime follows in a few turns, however long the old pace lasted.
MOST_BEHIND = 1.5
# What markers may add to a tenant's bill with no proxy. A five-minute write never adds this much, but an hour's can.
MOST_EXTRA = 0.3


class Marking:
    def __init__(self, facts: Facts, record: Turn, outgoing: Outgoing, bill: Bill, lessons: Lessons) -> None:
        self._facts, self._record, self._outgoing, self._bill, self._lessons = facts, record, outgoing, bill, lessons
        self._applies = outgoing.policy.add_cache_markers and not (outgoing.client_lifetime or facts.options.off)
        self._messages = Pace(record.at, 0)
        self._prefix_is_cached = False

    def choose(self) -> Markers | None:
        """The markers for this turn. They go by the view before any cut, which shows what the client has repeated."""
        if not self._applies:
            return None
        view, previous = self._facts.known.view, self._facts.known.turn
        prompt = Prompt.of(view, self._outgoing)
        prefix, self._prefix_is_cached = self._prefix_pace(prompt.entry(0))
        self._messages, stop_at_reply = self._messages_pace(prompt)
        if not (longest := self._longest(view)):
            return None
        if self._facts.request.repeats_earlier:
            return previous.markers if previous else None
        theirs = self._facts.request.prefix
        room = MOST_MARKERS - len(theirs.lifetimes)
        for_messages = for_prefix = 0
        if room > 0 and self._is_cacheable(prompt.tokens):
            for_messages = _cheapest(self._messages, longest)
        ends_unmarked = theirs.marked_tokens < theirs.tokens
        if room > bool(for_messages) and ends_unmarked and self._is_cacheable(prompt.entry(0).tokens):
            # Beside marked messages this one is free, and the API wants the longer lifetime first.
            for_prefix = max(for_messages, _cheapest(prefix, longest))
        return Markers(for_prefix, for_messages, stop_at_reply) if for_prefix or for_messages else None

    def answered(self, view: View, usage: Usage) -> None:
        """Adds what the next request will go by to the cache entries that the bill has just recorded."""
        record, markers = self._record, self._outgoing.markers
        if not (self._applies and record.cached):
            return
        prompt = Prompt.of(view, self._outgoing)
        prefix = prompt.entry(0)
        last_reply, end = (prompt.entry(lasting_end(view.messages, stop_at_reply=early)) for early in (True, False))
        marked = [prefix] if markers.prefix else []
        if markers.messages:
            marked.append(last_reply if markers.stop_at_reply else end)
        self._learn(usage, marked[-1].tokens if marked else 0, end.tokens - prefix.tokens)
        if not view.under_way:
            self._messages = replace(self._messages, hour_failed=self._hour_failed(view, usage))
            self._tell_other_conversations(prefix)
        pace = replace(self._messages, tokens=end.tokens - prefix.tokens, lifetime=markers.messages)
        record.cached = replace(record.cached, sent=record.cached.sent + marked, pace=pace, ends=[last_reply, end])

    def expected_usage(self, view: View, size: int) -> Usage:
        """The usage of a view of this size, if it were sent with the markers that were chosen."""
        markers, prompt = self._outgoing.markers, Prompt.of(view, self._outgoing)
        prefix = covered(prompt.entry(0).tokens, prompt.tokens, size, self._record.scale)
        cached = prefix if markers.prefix and self._prefix_is_cached else 0
        if markers.prefix and not markers.messages:
            return estimated_usage(size, cached, markers.prefix, marked=prefix)
        return estimated_usage(size, max(cached, self._bill.cached_tokens(view, size)), self._outgoing.lifetime)

    def _prefix_pace(self, prefix: CacheEntry) -> tuple[Pace, bool]:
        """The prefix's pace with this request counted, and whether a marker of ours still holds it in the cache."""
        now = self._record.at
        if not (earlier := self._facts.shared.prefixes.get((self._record.tenant, prefix.digest))):
            return Pace(now, 0), False
        pause = now - earlier.at
        return _with_return(earlier, now, pause, prefix.tokens, self._bill.prices), pause < earlier.lifetime

    def _messages_pace(self, prompt: Prompt) -> tuple[Pace, bool]:
        """The messages' pace with this request counted, and whether the client rewrote what followed the last reply."""
        if not ((earlier := self._bill.earlier) and earlier.pace):
            return self._messages, False
        held = prompt.cached(earlier.ends)
        repeated = max(0, held.tokens - prompt.entry(0).tokens) if held else 0
        pace = _with_return(earlier.pace, self._record.at, self._bill.pause, repeated, self._bill.prices)
        return pace, held is not None and held != earlier.ends[-1]

    def _longest(self, view: View) -> int:
        """The longest lifetime that may be used. An hour may not follow a five-minute marker of the client's."""
        size, theirs = self._bill.size(view), self._facts.request.prefix.lifetimes
        extra = self._bill.prices.tokens(estimated_usage(size, self._bill.cached_tokens(view), HOUR)) - size
        may_buy_hour = extra <= self._allowance + MOST_EXTRA * size and not self._messages.hour_failed
        return min(HOUR if may_buy_hour else FIVE_MINUTES, self._lessons.longest_lifetime, *map(lifetime_of, theirs))

    @property
    def _allowance(self) -> float:
        return self._facts.shared.allowances.get((self._record.tenant, self._record.model), 0)

    def _is_cacheable(self, tokens: int) -> bool:
        return tokens * self._record.scale >= model_named(self._record.model).least_cached

    def _learn(self, usage: Usage, marked: int, messages: int) -> None:
        """Markers are of no use where upstream ignores them, or caches the messages without any."""
        scale, has_cached = self._record.scale, usage.prompt > usage.input
        if self._record.markers:
            self._lessons.markers_accepted(self._record.markers)
            is_useless = usage.prompt > 0 and not has_cached and marked * scale > 1.5 * SURELY_CACHED_TOKENS
        else:
            is_useless = has_cached and usage.input < messages * scale / 2
        if is_useless:
            self._lessons.markers_useless()

    def _hour_failed(self, view: View, usage: Usage) -> bool:
        """Did an hour's marker fail? Some upstreams accept one, and keep its entry for only five minutes."""
        pace, repeated = self._messages, self._messages.repeated * self._record.scale
        relied_on = pace.lifetime == HOUR and self._bill.pause > FIVE_MINUTES and self._outgoing.markers.messages
        was_lost = relied_on and usage.cache_read < self._bill.cached_tokens(view) - repeated / 2
        return pace.hour_failed or bool(was_lost and self._is_cacheable(pace.repeated))

    def _tell_other_conversations(self, prefix: CacheEntry) -> None:
        record, shared, (pace, _) = self._record, self._facts.shared, self._prefix_pace(prefix)
        pace = replace(pace, tokens=prefix.tokens, lifetime=self._outgoing.markers.prefix)
        shared.prefixes[record.tenant, prefix.digest] = pace
        left = self._allowance + (1 + MOST_EXTRA) * record.direct_cost - record.cost
        shared.allowances[record.tenant, record.model] = left


def _with_return(pace: Pace, now: float, pause: float, repeated: int, prices: Prices) -> Pace:
    """The pace after a request that came `pause` seconds after the last, and repeated that many of its tokens.

    Each lifetime is charged what it would have cost: a write of what the last request added, and a read or a second
    write of what has now come again. If nothing came again, all that the last request added was written in vain.
    What this request adds is charged with the next one, since only then is it known to have been of use.
    """
    added = max(0, (repeated or pace.tokens) - pace.repeated)
    costs = []
    for lifetime, cost in zip(LIFETIMES, pace.costs, strict=True):
        again = prices.policy.cache_read_price if lifetime and pause < lifetime else prices.write(lifetime)
        costs.append(cost + added * prices.write(lifetime) + repeated * again)
    behind = tuple(round(min(cost - min(costs), MOST_BEHIND * pace.tokens)) for cost in costs)
    return replace(pace, at=now, repeated=repeated, costs=behind)


def _cheapest(pace: Pace, longest: int) -> int:
    """The lifetime that would have cost least so far. Of equals it is the shortest, and so at first no marker."""
    return min((cost, each) for cost, each in zip(pace.costs, LIFETIMES, strict=True) if each <= longest)[1]
