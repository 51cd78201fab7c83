"""What refusals have taught about upstream, so that the next turn is not refused for the same reason.

A lesson holds for all of a tenant's conversations with a model, and lapses. What a conversation cannot do without also
goes into each turn's record, so that it outlasts a restart.
"""

from typing import Any, Literal

from msgspec.structs import replace

from proxy.compaction.caps import learned_caps
from proxy.compaction.policy import Policy
from proxy.compaction.view import View
from proxy.messages.errors import Cause, ErrorReply, Overflow
from proxy.messages.markers import FIVE_MINUTES, HOUR
from proxy.planner.facts import Facts
from proxy.planner.record import Fallback, Learned, Markers, Turn

LIMIT_SECONDS = 86_400  # a learned limit lapses, since a plan can lift it
FALLBACK_SECONDS = 1_800  # after this, our own edits are tried again

# How upstream has taken our tools or markers. A 5xx may be chance, so only the second counts as a refusal.
Verdict = Literal["accepted", "failed once"]


class Lessons:
    def __init__(self, facts: Facts, record: Turn, policy: Policy) -> None:
        self._record, self._shared, self._policy = record, facts.shared, policy
        self._subject = facts.request.tenant, record.model, facts.options.long_context
        self._writer = facts.request.tenant, policy.summary_model or record.model  # the subject of summaries' lessons
        self.reply_room: int | None = None  # as a refusal demanded it; it follows this request's max_tokens
        self._learned = Learned(facts.options.long_context)
        self._had_tools = False  # upstream took them in this conversation's last turn
        if (previous := facts.known.turn) and previous.model == record.model:
            self._had_tools = previous.status == 200 and bool(facts.known.view.tools)
            earlier = previous.learned or Learned()
            same_day = previous.at // LIMIT_SECONDS == record.at // LIMIT_SECONDS
            if same_day and earlier.long_context == facts.options.long_context:
                record.window = previous.window
                self._record_for_conversation(caps=earlier.caps)
            if record.at < earlier.fallback_until:
                self._record_for_conversation(fallback=earlier.fallback, fallback_until=earlier.fallback_until)
            if record.at < earlier.no_markers_until:
                self._record_for_conversation(no_markers_until=earlier.no_markers_until)
        record.window = self._lesson("window", record.window)
        self._record_for_conversation(caps=self.caps | self._lesson("caps", {}))

    # Limits.

    @property
    def caps(self) -> dict[Cause, int]:
        return self._learned.caps

    def overflowed(self, overflow: Overflow, refused: View) -> None:
        if caps := learned_caps(overflow, refused):
            self._record_for_conversation(caps=self.caps | caps)
            self._learn("caps", self.caps, LIMIT_SECONDS)
        if overflow.window:
            self._record.window, self.reply_room = overflow.window, overflow.output
            self._learn("window", overflow.window, LIMIT_SECONDS)

    # Our tools, and our views.

    @property
    def fallback(self) -> Fallback | None:
        """What worked the last time that upstream refused our edits."""
        return self._learned.fallback or ("no-tools" if self._lesson("tools refused", False) else None)

    @property
    def has_accepted_tools(self) -> bool:
        return self._had_tools or self._verdict("tools") == "accepted"

    def tools_accepted(self) -> None:
        self._learn("tools", "accepted")

    def fell_back(self, fallback: Fallback | None, *, for_tenant: bool, by_chance: bool) -> None:
        """Notes the fallback that worked. Refused tools hold for the tenant; a refused view may be this one alone."""
        if by_chance and not self._verdict("tools"):
            self._learn("tools", "failed once")
            return
        until = self._record.at + FALLBACK_SECONDS if fallback else 0
        self._record_for_conversation(fallback=fallback, fallback_until=until)
        if fallback == "no-tools" and for_tenant:
            self._learn("tools refused", True)  # a topic of its own, so that one lucky request does not undo it

    # Our cache markers and pings.

    @property
    def longest_lifetime(self) -> int:
        """The longest lifetime for which a cache marker is worth sending, or 0 if none is."""
        if self._learned.no_markers_until or self._record.fallback == "history":
            return 0
        return int(self._lesson("longest lifetime", HOUR))

    def has_accepted(self, markers: Markers) -> bool:
        return self._verdict((markers.prefix, markers.messages)) == "accepted"

    def markers_accepted(self, markers: Markers) -> None:
        for messages in (0, markers.messages):
            self._learn((markers.prefix, messages), "accepted")

    def markers_useless(self) -> None:
        self._learn("longest lifetime", 0)

    def markers_refused(self, markers: Markers, *, by_chance: bool) -> None:
        """A request failed with these markers, and worked without them."""
        lifetimes = markers.prefix, markers.messages
        if self.has_accepted(markers):  # so the cause lies in this conversation
            self._record_for_conversation(no_markers_until=self._record.at + FALLBACK_SECONDS)
        elif by_chance and not self._verdict(lifetimes):
            self._learn(lifetimes, "failed once")
        else:
            self._learn("longest lifetime", FIVE_MINUTES if HOUR in lifetimes else 0)

    @property
    def takes_pings(self) -> bool:
        return not self._lesson("pings refused", False)

    def ping_refused(self) -> None:
        self._learn("pings refused", True)

    # Summaries.

    @property
    def summaries_paused(self) -> bool:
        """True while summaries keep failing, or upstream has asked us to wait."""
        return bool(self._lesson("paused", False, self._writer))

    def has_failed(self, summary_key: bytes) -> bool:
        return bool(self._lesson(summary_key, False, self._writer))

    def summary_made(self) -> None:
        self._learn("failures", 0, subject=self._writer)
        self._learn("paused", False, subject=self._writer)

    def summary_failed(self, key: bytes, *, counts: bool, asked_pause: float) -> None:
        self._learn(key, True, LIMIT_SECONDS, self._writer)
        if counts:
            failures = self._lesson("failures", 0, self._writer) + 1
            pause = self._policy.summary_pause if failures >= self._policy.summary_failures else 0
            self._learn("failures", failures, LIMIT_SECONDS, self._writer)
            self._learn("paused", True, max(pause, asked_pause), self._writer)

    def _learn(self, topic: object, lesson: object, seconds: float = FALLBACK_SECONDS, subject: object = None) -> None:
        self._shared.lessons[subject or self._subject, topic] = lesson, self._shared.clock() + seconds

    def _lesson(self, topic: object, default: object, subject: object = None) -> Any:
        lesson, until = self._shared.lessons.get((subject or self._subject, topic), (default, 0))
        return lesson if self._shared.clock() < until else default

    def _verdict(self, topic: object) -> Verdict | None:
        verdict: Verdict | None = self._lesson(topic, None)
        return verdict

    def _record_for_conversation(self, **changes: object) -> None:
        self._learned = replace(self._learned, **changes)
        self._record.learned = self._learned if self._learned != Learned() else None


def retry_after(error: ErrorReply) -> float | None:
    """The seconds that upstream asks us to wait, or 0 if it names none. None if asking again is of no use."""
    headers = {name.lower(): value.strip() for name, value in error.headers}
    if not {b"true": True, b"false": False}.get(headers.get(b"x-should-retry", b""), error.transient):
        return None
    for name, unit in (b"retry-after-ms", 0.001), (b"retry-after", 1):
        if headers.get(name, b"").replace(b".", b"", 1).isdigit():
            return float(headers[name]) * unit
    return 0
