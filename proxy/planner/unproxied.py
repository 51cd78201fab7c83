"""What a client would have been billed with no proxy, the cache breaks of its own making included."""

from dataclasses import dataclass

from proxy.messages.markers import lifetime_of
from proxy.messages.usage import Usage
from proxy.planner.cache import SURELY_CACHED_TOKENS, Prompt, covered
from proxy.planner.prices import estimated_usage
from proxy.planner.record import Cached, Turn


@dataclass(frozen=True)
class Unproxied:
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
        lifetime = lifetime_of(outgoing.request.preamble.lifetimes[-1])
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
        """All of it, if a request has sent it within its lifetime. A read shows that too, unless a ping caused it."""
        previous = self.previous
        times = [self.prefix_sent_at, previous.at if previous and previous.prefix == self.record.prefix else None]
        was_sent = any(at is not None and self.record.at - at <= lifetime for at in times)
        was_read = self.sent.cache_read > 0 and not (previous and previous.pings)
        return self._prefix if was_sent or was_read else 0

    @property
    def _prefix(self) -> int:
        """The size of the part of it that the client marks."""
        return self._size_of(self.whole.outgoing.request.preamble.marked_tokens)

    def _size_of(self, start: int) -> int:
        return covered(start, self.whole.tokens, self.record.history_tokens, self.record.scale)
