"""Where the proxy's cache markers go, for a client that does not mark its messages.

A write that is never read costs more than no marker. So the prefix and the messages each get the lifetime that would
have been cheapest for them so far: none until they have come back, then five minutes, an hour or none by their pauses.
"""

from msgspec.structs import replace

from proxy.compaction.view import View
from proxy.messages.markers import FIVE_MINUTES, HOUR, MOST_MARKERS, lifetime_of
from proxy.messages.models import model_named
from proxy.messages.usage import Usage
from proxy.planner.cache import Prompt
from proxy.planner.cost import LEAST_CACHED_TOKENS, Bill
from proxy.planner.facts import Facts
from proxy.planner.lessons import Lessons
from proxy.planner.outgoing import Outgoing, lasting_end
from proxy.planner.prices import Prices, estimated_usage
from proxy.planner.record import Markers, Pace, Turn

LIFETIMES = (0, FIVE_MINUTES, HOUR)
MOST_LEAD = 1.5  # times the size; a lifetime falls no further behind, so a change of pace is followed in a few turns
MOST_EXTRA = 0.3  # of a tenant's bill with no proxy; a five-minute write never costs that much more, but an hour's can


class Marking:
    def __init__(self, facts: Facts, record: Turn, outgoing: Outgoing, bill: Bill, lessons: Lessons) -> None:
        self._facts, self._record, self._outgoing, self._bill, self._lessons = facts, record, outgoing, bill, lessons
        self._applies = outgoing.policy.add_cache_markers and not (outgoing.client_lifetime or facts.wishes.off)
        self._messages = Pace(record.at, 0)
        self._prefix_is_cached = False

    def choose(self) -> Markers | None:
        """Before any cut, since it is the client's habits that tell what will be read."""
        if not self._applies:
            return None
        view, previous = self._facts.known.view, self._facts.known.turn
        prompt = Prompt.of(view, self._outgoing)
        prefix, self._prefix_is_cached = self._prefix_pace(prompt)
        self._messages, stop_at_reply = self._messages_pace(prompt)
        if self._lessons.takes_markers is False or self._record.fallback == "history":
            return None
        if self._facts.request.repeats_earlier:
            return previous.markers if previous else None
        preamble, longest = self._facts.request.preamble, self._longest(view)
        room = MOST_MARKERS - len(preamble.lifetimes)
        for_messages = for_prefix = 0
        if room > 0 and self._is_cacheable(prompt.tokens):
            is_cached = bool(self._messages.repeated and self._messages.lifetime and not self._bill.cache_expired)
            for_messages = _cheapest(self._messages, longest, is_cached=is_cached)
        ends_unmarked = preamble.marked_tokens < preamble.tokens
        if room > bool(for_messages) and ends_unmarked and self._is_cacheable(prompt.entry(0).tokens):
            # Beside marked messages this one is free, and the API wants the longer lifetime first.
            for_prefix = max(for_messages, _cheapest(prefix, longest, is_cached=self._prefix_is_cached))
        return Markers(for_prefix, for_messages, stop_at_reply) if for_prefix or for_messages else None

    def answered(self, view: View, usage: Usage) -> None:
        """Notes what the next request will go by. The bill has recorded this round already."""
        record, shared, markers = self._record, self._facts.shared, self._outgoing.markers
        if not (self._applies and record.cached):
            return
        prompt = Prompt.of(view, self._outgoing)
        prefix = prompt.entry(0)
        ends = [prompt.entry(lasting_end(view.messages, stop_at_reply=early)) for early in (True, False)]
        marked = [prefix] if markers.prefix else []
        if markers.messages:
            marked.append(ends[0] if markers.stop_at_reply else ends[1])
        if marked and (usage.prompt > usage.input or marked[-1].tokens * record.scale > 1.5 * LEAST_CACHED_TOKENS):
            self._lessons.markers_tried(cached=usage.prompt > usage.input or not usage.prompt)
        if not view.under_way:
            self._messages = replace(self._messages, hour_failed=self._hour_failed(view, usage))
            shared.prefixes[record.tenant, prefix.digest] = replace(
                self._prefix_pace(prompt)[0], tokens=prefix.tokens, lifetime=markers.prefix
            )
            shared.allowances[record.tenant] = self._allowance + (1 + MOST_EXTRA) * record.direct_cost - record.cost
        pace = replace(self._messages, tokens=ends[1].tokens - prefix.tokens, lifetime=markers.messages)
        record.cached = replace(record.cached, sent=record.cached.sent + marked, pace=pace, ends=ends)

    def expected_usage(self, view: View) -> Usage:
        """Of this view, if it were sent with the markers that were chosen."""
        markers, prompt, size = self._outgoing.markers, Prompt.of(view, self._outgoing), self._bill.size(view)
        prefix = self._bill.covered(prompt.tokens, prompt.entry(0).tokens, size)
        cached = prefix if markers.prefix and self._prefix_is_cached else 0
        if markers.prefix and not markers.messages:
            return estimated_usage(size, cached, markers.prefix, prefix)
        return estimated_usage(size, max(cached, self._bill.cached_tokens(view)), self._outgoing.lifetime)

    def _prefix_pace(self, prompt: Prompt) -> tuple[Pace, bool]:
        """With this request counted, and whether a marker of ours still holds the prefix in the cache."""
        now, prefix = self._record.at, prompt.entry(0)
        if not (earlier := self._facts.shared.prefixes.get((self._record.tenant, prefix.digest))):
            return Pace(now, 0), False
        pause = now - earlier.at
        return _after(earlier, now, pause, prefix.tokens, self._bill.prices), pause < earlier.lifetime

    def _messages_pace(self, prompt: Prompt) -> tuple[Pace, bool]:
        """With this request counted, and whether it repeats the one before only as far as that one's last reply."""
        if not ((earlier := self._bill.earlier) and earlier.pace):
            return self._messages, False
        held = prompt.cached(earlier.ends)
        repeated = held.tokens - prompt.entry(0).tokens if held else 0
        pace = _after(earlier.pace, self._record.at, self._bill.pause, max(repeated, 0), self._bill.prices)
        return pace, held is not None and held != earlier.ends[-1]

    def _longest(self, view: View) -> int:
        """An hour may not follow the client's five minutes, and is bought only if its loss could be borne."""
        size, theirs = self._bill.size(view), self._facts.request.preamble.lifetimes
        extra = self._bill.prices.tokens(estimated_usage(size, self._bill.cached_tokens(view), HOUR)) - size
        if self._messages.hour_failed or extra > self._allowance + MOST_EXTRA * size:
            return FIVE_MINUTES
        return min(map(lifetime_of, theirs), default=HOUR)

    @property
    def _allowance(self) -> float:
        return self._facts.shared.allowances.get(self._record.tenant, 0)

    def _is_cacheable(self, tokens: int) -> bool:
        return tokens * self._record.scale >= model_named(self._record.model).least_cached

    def _hour_failed(self, view: View, usage: Usage) -> bool:
        """Some upstreams take an hour's marker, and keep its entry for five minutes."""
        pace, repeated = self._messages, self._messages.repeated * self._record.scale
        relied_on = pace.lifetime == HOUR and self._bill.pause > FIVE_MINUTES and self._outgoing.markers.messages
        was_lost = relied_on and usage.cache_read < self._bill.cached_tokens(view) - repeated / 2
        return pace.hour_failed or bool(was_lost and self._is_cacheable(pace.repeated))


def _after(pace: Pace, now: float, pause: float, repeated: int, prices: Prices) -> Pace:
    """Adds, for each lifetime, the price of what was new last time and of what has now come again."""
    new = max(0, (repeated or pace.tokens) - pace.repeated)
    costs = []
    for lifetime, cost in zip(LIFETIMES, pace.costs, strict=True):
        again = prices.policy.cache_read_price if lifetime and pause < lifetime else prices.write(lifetime)
        costs.append(cost + new * prices.write(lifetime) + repeated * again)
    behind = tuple(round(min(cost - min(costs), MOST_LEAD * pace.tokens)) for cost in costs)
    return replace(pace, at=now, repeated=repeated, costs=behind)


def _cheapest(pace: Pace, longest: int, *, is_cached: bool) -> int:
    """What is in the cache already can be read only by a marker."""
    allowed = [each for each in LIFETIMES if each <= longest and (each or not is_cached)]
    return min(allowed, key=lambda lifetime: pace.costs[LIFETIMES.index(lifetime)])
