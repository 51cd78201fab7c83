"""Keeping warm: sending a view again with no output just before its cache expires, so that a pause costs no rewrite."""

from dataclasses import dataclass

from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.messages.usage import Usage
from proxy.planner.cost import Bill, estimated_usage
from proxy.planner.facts import Facts
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Turn
from proxy.planner.steps import Ask, Steps

MARGIN_SECONDS = 30


@dataclass(frozen=True)
class Warming:
    facts: Facts
    record: Turn
    outgoing: Outgoing
    bill: Bill
    view: View

    @classmethod
    def after(cls, facts: Facts, record: Turn, outgoing: Outgoing, bill: Bill, view: View) -> "Warming | None":
        minutes, lifetime, usage = outgoing.policy.keep_warm, outgoing.lifetime, record.usage
        if not (lifetime and lifetime - MARGIN_SECONDS < 60 * minutes and usage.prompt > usage.input):
            return None
        if record.side or not facts.request.allows_no_output or view.messages[-1].role == "assistant":
            return None
        return cls(facts, record, outgoing, bill, view)

    def steps(self) -> Steps[None]:
        """Pings until the time is up, or they would cost more than the rewrite, or one goes wrong."""
        clock, prices, lifetime = self.facts.shared.clock, self.bill.prices, self.outgoing.lifetime or 0
        size, until = self.bill.size(self.view), self.record.at + 60 * self.outgoing.policy.keep_warm
        ping = prices.tokens(Usage(cache_read=size))
        allowance = prices.tokens(estimated_usage(size, 0, lifetime)) - ping
        due = self.record.at + lifetime - MARGIN_SECONDS  # a lifetime counts from the start of the request
        body = self.outgoing.ping(self.view)
        while due < until and ping < allowance and clock() < due + MARGIN_SECONDS:
            reply: Json | ErrorReply = yield Ask(body, max(0, due - clock()))
            if isinstance(reply, ErrorReply):
                return
            usage = Usage.read(reply.get("usage"))
            self.bill.pinged(usage, due)
            if usage.cache_read < usage.prompt / 2:  # the cache was gone, or upstream has none
                return
            due, allowance = due + lifetime - MARGIN_SECONDS, allowance - prices.tokens(usage)
