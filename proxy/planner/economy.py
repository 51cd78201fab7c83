"""Rent or buy: what it costs to keep a long view, and what it costs to cut it. All in tokens of plain input.

Nobody knows when a session will end. So the view is kept until the rent that it has cost is a multiple of the price of
a cut, which bounds what a wrong guess can lose either way.
"""

from dataclasses import dataclass

from proxy.compaction.draft import Draft
from proxy.planner.cost import Bill
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Turn
from proxy.planner.summaries import summary_usage

FLOOR_TOKENS = 50_000
RENT_TIMES_PRICE = 1.5
MOST_AT_RISK = 0.07  # of what the conversation has cost: the loss if it ends with the turn after a cut


@dataclass(frozen=True)
class Account:
    rent: float  # of this turn
    paid: float  # in rent since the last cut, this turn's included
    price: float
    direct_cost: float  # of all the conversation's earlier turns

    @property
    def cut_pays(self) -> bool:
        return self.paid >= RENT_TIMES_PRICE * self.price and self.price - self.rent <= MOST_AT_RISK * self.direct_cost


def account(draft: Draft, outgoing: Outgoing, bill: Bill, previous: Turn | None) -> Account:
    policy, scale = draft.policy, draft.limits.scale
    size, target, prefix = draft.size * scale, draft.target * scale, outgoing.request.preamble.tokens * scale
    cached = caches_messages(outgoing, previous)
    read = policy.cache_read_price if cached else 1
    write = bill.prices.write(outgoing.lifetime if cached else None)
    # Our tools come with the first cut, unless they are there already, and then the prefix is written again too.
    rewritten = target + (prefix if draft.tools != draft.view.tools else 0)
    price = rewritten * (write - read)
    if policy.summary:
        price += bill.summary_prices.tokens(summary_usage(draft, outgoing.request, policy.summary_tokens, warm=cached))
    rent = max(0, size - target) * read
    earlier = previous.decision if previous else None
    paid = earlier.rent if earlier and not earlier.cuts else 0
    direct_cost = (earlier.direct_cost if earlier else 0) + (previous.direct_cost if previous else 0)
    return Account(rent, paid + rent, price, direct_cost)


def caches_messages(outgoing: Outgoing, previous: Turn | None) -> bool:
    """By the last bill where it says anything, since some upstreams ignore markers, and others cache with none.

    Markers of our own are set only while upstream heeds them, and the turn before may have had none.
    """
    messages = previous.usage.prompt - outgoing.request.preamble.tokens * previous.scale if previous else 0
    if previous and not outgoing.markers.messages and messages > FLOOR_TOKENS / 10:
        return previous.usage.input < messages / 2
    return outgoing.lifetime is not None
