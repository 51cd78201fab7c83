"""Keeping warm: sending a view again with no output just before its cache expires, so that a pause costs no rewrite."""

from dataclasses import dataclass

from msgspec.structs import replace

from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.messages.usage import Usage
from proxy.planner.cost import Bill
from proxy.planner.facts import Facts
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Turn
from proxy.planner.steps import Ask, FindTurns, Steps, Wait

MARGIN_SECONDS = 30
TOOL_MINUTES = 30
MOST_AT_RISK = 0.04  # of what the conversation has cost


def ping_allowance(facts: Facts, record: Turn, outgoing: Outgoing, bill: Bill) -> float:
    """Pings may spend a share of each turn's cost, and what earlier pings saved. So they lose that share at most."""
    previous, lifetime = facts.known.turn, outgoing.lifetime
    allowance = (bill.earlier.ping_allowance if bill.earlier else 0) + MOST_AT_RISK * record.cost
    if lifetime and previous and previous.pings and record.at - previous.at > lifetime:
        kept = min(record.usage.cache_read, previous.view_tokens)
        allowance += kept * (bill.prices.write(lifetime) - outgoing.policy.cache_read_price)
    return allowance


@dataclass(frozen=True)
class Warming:
    facts: Facts
    record: Turn
    outgoing: Outgoing
    bill: Bill
    view: View
    minutes: float

    @classmethod
    def after(
        cls, facts: Facts, record: Turn, outgoing: Outgoing, bill: Bill, view: View, *, calls_client: bool
    ) -> "Warming | None":
        minutes, lifetime, usage = outgoing.policy.keep_warm, outgoing.lifetime, record.usage
        if minutes is None:
            minutes = TOOL_MINUTES if calls_client and _has_come_back(view, record) else 0
        if not (lifetime and lifetime - MARGIN_SECONDS < 60 * minutes and usage.prompt > usage.input):
            return None
        if record.side or facts.wishes.subscription:
            return None
        if not facts.request.allows_no_output or view.messages[-1].role == "assistant":
            return None
        return cls(facts, record, outgoing, bill, view, minutes)

    def steps(self) -> Steps[None]:
        """Pings until the conversation goes on, or the time or the money is up, or one goes wrong."""
        record, prices, lifetime = self.record, self.bill.prices, self.outgoing.lifetime or 0
        size = self.bill.size(self.view)
        ping = prices.tokens(Usage(cache_read=size))
        left = size * prices.write(lifetime) - ping  # more than this, and the rewrite is cheaper
        if self.outgoing.policy.keep_warm is None and record.cached:
            left = min(left, record.cached.ping_allowance)
        due = record.at + lifetime - MARGIN_SECONDS  # a lifetime counts from the start of the request
        while due < record.at + 60 * self.minutes and ping < left:
            yield Wait(due)
            if self.facts.shared.clock() >= due + MARGIN_SECONDS or (yield from self._has_gone_on()):
                return
            reply: Json | ErrorReply = yield Ask(self.outgoing.ping(self.view))
            if isinstance(reply, ErrorReply):
                return
            usage = Usage.read(reply.get("usage"))
            self.bill.pinged(reply)
            if cached := record.cached:
                allowance = cached.ping_allowance - prices.tokens(usage)
                record.cached = replace(cached, renewed_at=due, ping_allowance=allowance)
            if usage.cache_read < usage.prompt / 2:  # the cache was gone, or upstream has none
                return
            due, left = due + lifetime - MARGIN_SECONDS, left - prices.tokens(usage)

    def _has_gone_on(self) -> Steps[bool]:
        """The next turn may have gone to another replica."""
        children: list[Turn] = yield FindTurns("parent", [self.record.id], self.record.user, stored=True)
        return any(child.status in (None, 200) and not child.side for child in children)


def _has_come_back(view: View, record: Turn) -> bool:
    """With results alone. A call that is only a structured answer gets none, or gets one beside the user's next words.

    The messages that a conversation opened with do not count, since they may be examples.
    """
    return any(traits.answers for traits in view.history.traits[record.unseen :])
