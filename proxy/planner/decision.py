"""Whether a turn cuts. A new reason to cut goes into `decide`, and into `CUTS` with the stages that it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proxy.compaction import pipeline
from proxy.compaction.caps import over_cap
from proxy.compaction.checkpoint import Trigger
from proxy.compaction.draft import REQUESTED, Draft, Limits, has_recall
from proxy.compaction.snip import over_message_limit
from proxy.compaction.summary import would_gain
from proxy.compaction.view import View
from proxy.planner.cost import Bill
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Decision, Turn
from proxy.planner.summaries import summary_usage
from proxy.tools.compact import asked_focus

SUMMARY_TURNS = 8  # about as many as go by while a summary is written
LEAST_NEAR_SHARE = 0.5


class Cut(NamedTuple):
    trigger: Trigger
    stages: Sequence[pipeline.Stage]
    can_wait: bool = False  # for its summary, which is then made in the background


CUTS = {
    "client asked": Cut("manual", pipeline.SUMMARY_FIRST),
    "model asked": Cut("tool", pipeline.SUMMARY_FIRST),
    "cold cache": Cut("idle", pipeline.ALL),
    "over cap": Cut("auto", pipeline.CAPS),
    # With a stated budget.
    "over budget": Cut("auto", pipeline.ALL),
    "too many messages": Cut("auto", pipeline.SNIP),
    # With none.
    "over ceiling": Cut("auto", pipeline.ALL),
    "near ceiling": Cut("auto", pipeline.ALL, can_wait=True),
    "rent paid": Cut("auto", pipeline.ALL, can_wait=True),
    # After a refusal.
    "too long": Cut("reactive", pipeline.SUMMARY_FIRST),
    "stale thinking": Cut("thinking", pipeline.DROP_THINKING),
}


FLOOR_TOKENS = 50_000
RENT_TIMES_PRICE = 1.5
MOST_AT_RISK = 0.07  # of what the conversation has cost: the loss if it ends with the turn after a cut


@dataclass(frozen=True)
class Account:
    """Rent or buy: what it costs to keep a long view, and what it costs to cut it, in tokens of plain input.

    Nobody knows when a session will end. So the view is kept until the rent that it has cost is a multiple of the price
    of a cut, which bounds what a wrong guess can lose either way.
    """

    rent: float  # of this turn
    paid: float  # in rent since the last cut, this turn's included
    price: float
    direct_cost: float  # of all the conversation's earlier turns

    @property
    def cut_pays(self) -> bool:
        return self.paid >= RENT_TIMES_PRICE * self.price and self.price - self.rent <= MOST_AT_RISK * self.direct_cost


def account(draft: Draft, outgoing: Outgoing, bill: Bill, previous: Turn | None) -> Account:
    policy, scale = draft.policy, draft.limits.scale
    size, target, prefix = draft.size * scale, draft.target * scale, outgoing.request.prefix.tokens * scale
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
    """Are the messages cached? The last bill tells, since some upstreams ignore markers and others need none.

    Markers of our own are set only while upstream heeds them, and the turn before may have had none.
    """
    messages = previous.usage.prompt - outgoing.request.prefix.tokens * previous.scale if previous else 0
    if previous and not outgoing.markers.messages and messages > FLOOR_TOKENS / 10:
        return previous.usage.input < messages / 2
    return outgoing.lifetime is not None


class Moment(NamedTuple):
    """What the decision goes by, besides the view's size and cost."""

    asked: str | None = None  # the reason that `asked_for` gave
    expired: bool = False  # the cache's lifetime has passed
    cold: bool = False  # it has expired, or the client has changed something that it depends on
    side: bool = False  # the conversation will not go on from this request
    prepared: bool = False  # a summary has been ordered
    first: bool = False  # no earlier turn is known, so there may be no later one
    barred: str | None = None  # why no cut is allowed, whatever the view's size


def decide(draft: Draft, account: Account, moment: Moment) -> Decision:
    if moment.barred:
        reason = moment.barred
    elif moment.asked:
        reason = moment.asked
    elif draft.policy.states_budget:
        reason = _by_budget(draft, moment)
    else:
        reason = _by_cost(draft, account, moment)
    if not moment.barred and (reason not in CUTS or CUTS[reason].can_wait) and over_cap(draft):
        reason = "over cap"
    size, limit, target = (round(tokens * draft.limits.scale) for tokens in (draft.size, draft.budget, draft.target))
    costs = round(account.paid), round(account.price), round(account.direct_cost)
    return Decision(reason, reason in CUTS, size, limit, target, *costs)


def _by_budget(draft: Draft, moment: Moment) -> str:
    if _over(draft, draft.policy.idle_share if moment.expired else 1):
        return "cold cache" if moment.expired else "over budget"
    return "too many messages" if over_message_limit(draft) else "under budget"


def _by_cost(draft: Draft, account: Account, moment: Moment) -> str:
    """The reason where no budget is stated. The draft's budget is then what the ceiling leaves for the messages."""
    if _over(draft, 1):
        return "over ceiling"
    if moment.side:
        return "side request"
    if not has_recall(draft.limits.tools):
        return "no recall"
    # The newest round always stays, so a view that is little else has nothing to cut.
    if draft.size * draft.limits.scale < FLOOR_TOKENS or draft.size - draft.newest_round < 1.5 * draft.target:
        return "under floor"
    if moment.first:
        return "first turn"
    if moment.cold:
        return "cold cache"
    if _over(draft, _near_share(draft)):
        return "near ceiling"
    return "rent paid" if moment.prepared or account.cut_pays else "cheaper to keep"


def asked_for(draft: Draft, client_focus: str | None) -> tuple[str | None, str]:
    """Who asks for a summary, if anyone does, and with what focus. The client's wish comes before the model's."""
    view = draft.view
    if client_focus is not None and not view.under_way:
        return (None, "") if _already_summarised(view, client_focus) else ("client asked", client_focus)
    focus = asked_focus(view)
    if focus is not None and not _already_summarised(view, focus) and would_gain(draft):
        return "model asked", focus
    return None, ""


def is_by_choice(view: View, limits: Limits) -> bool:
    """Was this view cut only to save money? Then nobody asked for the cut, and the whole history would fit."""
    whole = Draft(View.of(view.history), limits)
    was_asked = view.checkpoint and view.checkpoint.trigger in REQUESTED
    return not (was_asked or whole.size > whole.budget or over_cap(whole) or over_message_limit(whole))


def nears_budget(draft: Draft) -> bool:
    """True on the one turn that takes the view past the share at which a summary is prepared."""
    return draft.size - draft.newest_round < draft.policy.prepare_share * draft.budget <= draft.size


def _near_share(draft: Draft) -> float:
    """The share of the ceiling at which to order a summary. It is lower for a view that grows fast."""
    since_cut = [entry.message for entry in draft.entries[draft.opening :] if entry.origin == "history"]
    growth = sum(message.tokens for message in since_cut[-2 * SUMMARY_TURNS :])
    return max(LEAST_NEAR_SHARE, min(draft.policy.prepare_share, 1 - growth / draft.budget))


def _over(draft: Draft, share: float) -> bool:
    """Is the view over this share of the budget? One that the last cut left too large must first grow."""
    checkpoint = draft.view.checkpoint
    grown = (checkpoint.settled if checkpoint else 0) + draft.policy.growth_share * draft.budget
    return draft.size > max(share * draft.budget, grown) or draft.total > draft.ceiling


def _already_summarised(view: View, focus: str) -> bool:
    """Is the client resending a request that was summarised the first time?"""
    checkpoint = view.checkpoint
    if not (checkpoint and checkpoint.summary) or checkpoint.depth != len(view.history) or view.under_way:
        return False
    return checkpoint.trigger in REQUESTED and checkpoint.summary.focus == focus
