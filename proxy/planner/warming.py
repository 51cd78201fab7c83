"""Keeping warm: sending a view again with no output just before its cache expires, so that a pause costs no rewrite."""

from dataclasses import dataclass

from msgspec.structs import replace

from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.messages.history import History
from proxy.messages.usage import Usage
from proxy.planner.cost import Bill
from proxy.planner.facts import Facts
from proxy.planner.lessons import Lessons
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Turn
from proxy.planner.steps import Ask, FindTurns, Steps, Wait

MARGIN_SECONDS = 30
TOOL_MINUTES = 30
PINGS_SHARE = 0.04  # of what the conversation has cost


@dataclass(frozen=True)
class Warming:
    facts: Facts
    record: Turn
    outgoing: Outgoing
    bill: Bill
    lessons: Lessons
    view: View

    def carry_account(self) -> None:
        """Adds to what pings may spend: a share of this turn's cost, and what the last pings saved."""
        record, previous, earlier = self.record, self.facts.known.turn, self.bill.earlier
        if not record.cached:
            return
        lifetime = self.outgoing.lifetime
        allowance, long_wait = (earlier.ping_allowance, earlier.long_wait) if earlier else (0, 0)
        allowance += PINGS_SHARE * record.cost
        if previous and lifetime and (pause := record.at - previous.at) > lifetime:
            long_wait = pause if _has_come_back(self.view.history, previous.length) else long_wait
            kept = min(record.usage.cache_read, previous.view_tokens) if previous.pings else 0
            allowance += kept * (self.bill.prices.write(lifetime) - self.outgoing.policy.cache_read_price)
        record.cached = replace(record.cached, ping_allowance=round(allowance), long_wait=round(long_wait))

    def is_wanted(self, *, calls_client: bool) -> bool:
        """Should this turn's cache be kept warm? By default only while a tool runs, if one has come back before."""
        record, lifetime, request = self.record, self.outgoing.lifetime, self.facts.request
        if not (lifetime and lifetime - MARGIN_SECONDS < self._seconds and record.usage.prompt > record.usage.input):
            return False
        if record.side or not self.lessons.takes_pings:
            return False
        if not request.allows_no_output or self.view.messages[-1].role == "assistant":
            return False
        return self._is_stated or (calls_client and _has_come_back(self.view.history, record.unseen))

    def replaces(self, earlier: "Warming") -> bool:
        """A session has one series of pings. A request with no tools, as for a title, leaves the agent's alone."""
        return bool(self.facts.request.prefix.tool_names) or not earlier.facts.request.prefix.tool_names

    def steps(self) -> Steps[None]:
        """Pings until the conversation goes on, or the time or the money is up, or one goes wrong."""
        record, prices, interval = self.record, self.bill.prices, (self.outgoing.lifetime or 0) - MARGIN_SECONDS
        size = self.bill.size(self.view)
        ping = prices.tokens(Usage(cache_read=size))
        left = size * prices.write(self.outgoing.lifetime) - ping  # more than this, and the rewrite is cheaper
        if record.cached and not self._is_stated:
            left = min(left, record.cached.ping_allowance)
            # Pings that end before the tool does are lost, so the allowance is saved until it covers such a wait.
            if left < ping * (min(record.cached.long_wait, self._seconds) // interval):
                return
        due = record.at + interval  # a lifetime counts from the start of the request
        while due < record.at + self._seconds and ping < left:
            is_in_time = (yield Wait(due)) and self.facts.shared.clock() < due + MARGIN_SECONDS
            if not is_in_time or (yield from self._has_gone_on()):
                return
            usage = yield from self._ping(due)
            if not usage or usage.cache_read < usage.prompt / 2:  # the cache was gone, or upstream has none
                return
            due, left = due + interval, left - prices.tokens(usage)

    @property
    def _is_stated(self) -> bool:
        return self.outgoing.policy.keep_warm is not None

    @property
    def _seconds(self) -> float:
        minutes = self.outgoing.policy.keep_warm
        return 60 * (TOOL_MINUTES if minutes is None else minutes)

    def _ping(self, now: float) -> Steps[Usage | None]:
        reply: Json | ErrorReply = yield Ask(self.outgoing.ping(self.view), "keep-warm")
        if isinstance(reply, ErrorReply):
            if reply.status in (400, 422):
                self.lessons.ping_refused()
            return None
        usage = Usage.read(reply.get("usage"))
        self.bill.pinged(reply)
        if cached := self.record.cached:
            allowance = cached.ping_allowance - self.bill.prices.tokens(usage)
            self.record.cached = replace(cached, renewed_at=now, ping_allowance=allowance)
        return usage

    def _has_gone_on(self) -> Steps[bool]:
        """Has the conversation gone on? Its next turn may have gone to another replica."""
        children: list[Turn] = yield FindTurns("parent", [self.record.id], self.record.user, stored=True)
        return any(child.status in (None, 200) and not child.side for child in children)


def _has_come_back(history: History, start: int) -> bool:
    """Has the client, from this message on, come back from a tool with its results and nothing else?

    A call that is only a structured answer gets no result, or gets one together with the user's next words.
    """
    traits = history.traits[start:]
    followed = zip(traits, [*traits[1:], None], strict=False)
    return any(each.answers and not (after and after.role == "user") for each, after in followed)
