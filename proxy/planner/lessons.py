"""What refusals have taught about upstream, so that the next turn is not refused for the same reason."""

from msgspec.structs import replace

from proxy.compaction.caps import learned_caps
from proxy.compaction.view import View
from proxy.messages.errors import Cause, Overflow
from proxy.messages.markers import FIVE_MINUTES, HOUR
from proxy.planner.facts import FALLBACK_SECONDS, LIMIT_SECONDS, Facts
from proxy.planner.record import Fallback, Learned, Markers, Turn


class Lessons:
    """They are kept twice: in memory for the tenant's other conversations, and in the record for after a restart."""

    def __init__(self, facts: Facts, record: Turn) -> None:
        self._record, self._shared = record, facts.shared
        self._key = facts.request.tenant, record.model, facts.wishes.long_context
        self.reply_room: int | None = None  # as a refusal demanded it; it follows this request's max_tokens
        self._learned = Learned(facts.wishes.long_context)
        self._had_tools = False  # upstream took them in this conversation's last turn
        if (previous := facts.known.turn) and previous.model == record.model:
            self._had_tools = previous.status == 200 and bool(facts.known.view.tools)
            earlier = previous.learned or Learned()
            same_day = previous.at // LIMIT_SECONDS == record.at // LIMIT_SECONDS
            if same_day and earlier.long_context == facts.wishes.long_context:
                record.window = previous.window
                self._learn(caps=earlier.caps)
            if record.at < earlier.fallback_until:
                self._learn(fallback=earlier.fallback, fallback_until=earlier.fallback_until)
            if record.at < earlier.no_markers_until:
                self._learn(no_markers_until=earlier.no_markers_until)
        record.window = self._shared.windows.get(self._key, record.window)
        self._learn(caps=self.caps | self._shared.caps.get(self._key, {}))

    @property
    def caps(self) -> dict[Cause, int]:
        return self._learned.caps

    @property
    def fallback(self) -> Fallback | None:
        """What worked the last time that upstream refused our edits."""
        return self._learned.fallback or ("no-tools" if self._key in self._shared.refused_tools else None)

    @property
    def longest_lifetime(self) -> int:
        """Of the cache markers that are worth sending; 0 if none is."""
        if self._learned.no_markers_until or self._record.fallback == "history":
            return 0
        return self._shared.longest_lifetimes.get(self._key, HOUR)

    def has_accepted(self, markers: Markers) -> bool:
        return self._shared.markers_taken.get((self._key, markers.prefix, markers.messages), False)

    def markers_accepted(self, markers: Markers) -> None:
        for messages in (0, markers.messages):
            self._shared.markers_taken[self._key, markers.prefix, messages] = True

    def markers_useless(self) -> None:
        self._shared.longest_lifetimes[self._key] = 0

    def markers_refused(self, markers: Markers, *, by_chance: bool) -> None:
        """A request failed with them, and worked without. If that may be `by_chance`, it counts the second time."""
        choice = self._key, markers.prefix, markers.messages
        if self.has_accepted(markers):  # so the cause lies in this conversation
            self._learn(no_markers_until=self._record.at + FALLBACK_SECONDS)
        elif by_chance and choice not in self._shared.markers_taken:
            self._shared.markers_taken[choice] = False
        else:
            had_hour = HOUR in (markers.prefix, markers.messages)
            self._shared.longest_lifetimes[self._key] = FIVE_MINUTES if had_hour else 0

    @property
    def takes_pings(self) -> bool:
        return self._key not in self._shared.refused_pings

    def ping_refused(self) -> None:
        self._shared.refused_pings[self._key] = True

    def overflowed(self, overflow: Overflow, refused: View) -> None:
        if caps := learned_caps(overflow, refused):
            self._learn(caps=self.caps | caps)
            self._shared.caps[self._key] = self.caps
        if overflow.window:
            self._record.window = self._shared.windows[self._key] = overflow.window
            self.reply_room = overflow.output

    @property
    def has_accepted_tools(self) -> bool:
        return self._had_tools or self._shared.tools_taken.get(self._key, False)

    def tools_accepted(self) -> None:
        self._shared.tools_taken[self._key] = True

    def fell_back(self, fallback: Fallback | None, *, for_tenant: bool, by_chance: bool) -> None:
        """A refusal of our tools is likely to hold for the whole tenant. One of a view may be about its content.

        One that may be `by_chance` counts the second time.
        """
        if by_chance and self._key not in self._shared.tools_taken:
            self._shared.tools_taken[self._key] = False
            return
        self._learn(fallback=fallback, fallback_until=self._record.at + FALLBACK_SECONDS if fallback else 0)
        if fallback == "no-tools" and for_tenant:
            self._shared.refused_tools[self._key] = True

    def _learn(self, **changes: object) -> None:
        self._learned = replace(self._learned, **changes)
        self._record.learned = self._learned if self._learned != Learned() else None
