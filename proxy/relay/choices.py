"""Why to compact, and how to ask for a summary. No I/O, so that a replay makes the very same choices."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from proxy.compaction.draft import REQUESTED, Draft, Limits
from proxy.compaction.policy import Policy
from proxy.compaction.summary import would_gain
from proxy.compaction.summary_call import Plan
from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.relay.outgoing import Outgoing
from proxy.tools.compact import asked_focus

INSTRUCTION_TOKENS = 400
NEVER_SENT = 1.5  # a view this many times the budget has not gone upstream, so no cache holds it


def with_trigger(view: View, limits: Limits, *, cold: bool, manual_focus: str | None = None) -> Limits:
    """The client's wish comes first, then the model's. `cold` says that the cache has expired."""
    if manual_focus is not None and not view.under_way:
        return limits if _is_retry(view, manual_focus) else replace(limits, trigger="manual", focus=manual_focus)
    if (focus := asked_focus(view)) is not None and not _is_retry(view, focus):
        asked = replace(limits, trigger="tool", focus=focus)
        if would_gain(Draft(view, asked)):
            return asked
    return replace(limits, trigger="idle") if cold and not view.under_way else limits


def summary_calls(plan: Plan, outgoing: Outgoing, writer: Policy, *, cold: bool) -> list[Callable[[], Json]]:
    """The requests that could get this summary, cheapest first. `writer` is the policy of the model that writes it."""
    request, limits, draft = outgoing.request, plan.limits, Draft(plan.view, plan.limits)
    same_model = limits.policy.summary_model in (None, request.options.model)
    room = draft.ceiling + request.preamble.tokens if same_model else float("inf")
    if writer.window_tokens:
        room = min(room, writer.window_tokens / limits.scale)
    flat = partial(plan.flat, request, room - plan.max_tokens / limits.scale)
    cached = draft.size - draft.newest_round <= NEVER_SENT * draft.budget
    fits = draft.total - draft.newest_round + INSTRUCTION_TOKENS <= draft.ceiling
    if same_model and request.allows_plain_answer and cached and fits:
        return [partial(plan.appended, request, outgoing.fields(plan.view), None if cold else outgoing.lifetime), flat]
    return [flat]


def _is_retry(view: View, focus: str) -> bool:
    """This very history has been summarised on request already."""
    checkpoint = view.checkpoint
    if not (checkpoint and checkpoint.summary) or checkpoint.depth != len(view.history) or view.under_way:
        return False
    return checkpoint.trigger in REQUESTED and checkpoint.summary.focus == focus
