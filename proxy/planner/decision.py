"""Whether a turn cuts. A new reason to cut goes into `decide`, and into `CUTS` with the stages that it runs."""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.compaction import pipeline
from proxy.compaction.checkpoint import Trigger
from proxy.compaction.draft import REQUESTED, Draft
from proxy.compaction.snip import over_message_limit
from proxy.compaction.summary import would_gain
from proxy.compaction.view import View
from proxy.planner.record import Decision
from proxy.tools.compact import asked_focus


class Cut(NamedTuple):
    trigger: Trigger
    stages: Sequence[pipeline.Stage]


CUTS = {
    "client asked": Cut("manual", pipeline.SUMMARY_FIRST),
    "model asked": Cut("tool", pipeline.SUMMARY_FIRST),
    "over budget": Cut("auto", pipeline.ALL),
    "cold cache": Cut("idle", pipeline.ALL),
    "too many messages": Cut("auto", pipeline.SNIP),
    # These two answer a refusal.
    "too long": Cut("reactive", pipeline.SUMMARY_FIRST),
    "stale thinking": Cut("thinking", pipeline.DROP_THINKING),
}


def decide(draft: Draft, asked: str | None, *, cold: bool) -> Decision:
    """`asked` is the reason that `asked_for` gave. `cold` says that the cache has expired."""
    if asked:
        reason = asked
    elif _over(draft, draft.policy.idle_share if cold else 1):
        reason = "cold cache" if cold else "over budget"
    elif over_message_limit(draft):
        reason = "too many messages"
    else:
        reason = "under budget"
    scale = draft.limits.scale
    return Decision(reason, round(draft.size * scale), round(draft.budget * scale))


def asked_for(draft: Draft, client_focus: str | None) -> tuple[str | None, str]:
    """Who asks for a summary, if anyone does, and with what focus. The client's wish comes before the model's."""
    view = draft.view
    if client_focus is not None and not view.under_way:
        return (None, "") if _already_summarised(view, client_focus) else ("client asked", client_focus)
    focus = asked_focus(view)
    if focus is not None and not _already_summarised(view, focus) and would_gain(draft):
        return "model asked", focus
    return None, ""


def nears_budget(draft: Draft) -> bool:
    """True on the one turn that takes the view past the share at which a summary is prepared."""
    return draft.size - draft.newest_round < draft.policy.prepare_share * draft.budget <= draft.size


def _over(draft: Draft, share: float) -> bool:
    """A view that the last cut could not get under the budget has to grow before it is cut again."""
    checkpoint = draft.view.checkpoint
    grown = (checkpoint.settled if checkpoint else 0) + draft.policy.growth_share * draft.budget
    return draft.size > max(share * draft.budget, grown) or draft.total > draft.ceiling


def _already_summarised(view: View, focus: str) -> bool:
    """The client is sending a request again that was summarised the first time."""
    checkpoint = view.checkpoint
    if not (checkpoint and checkpoint.summary) or checkpoint.depth != len(view.history) or view.under_way:
        return False
    return checkpoint.trigger in REQUESTED and checkpoint.summary.focus == focus
