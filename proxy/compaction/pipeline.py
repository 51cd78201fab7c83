"""The stages in their order: cheapest and least lossy first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from proxy.compaction.carry_over import choices_in
from proxy.compaction.carry_over.working_set import recalled
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.fit import fit, fit_caps, fit_window
from proxy.compaction.snip import over_message_limit, snip
from proxy.compaction.spill import may_spill, spill
from proxy.compaction.stub import stub
from proxy.compaction.summary import summary
from proxy.compaction.view import View

SUMMARY_SHARE = 0.25  # of the target, so that under a small budget the rest of the carry-over still has room
TERSE_SHARE = 0.5  # of an ordinary summary
LEAST_SUMMARY_TOKENS = 100


@dataclass(frozen=True)
class Outcome:
    view: View  # the same object, if nothing changed
    stages: list[str]
    summary_tokens: int | None  # set where a summary of this length would do better: make one, and run again
    faults: list[Exception] = field(default_factory=list)  # of stages that were skipped


def compact(view: View, limits: Limits) -> Outcome:
    draft = Draft(view, limits)
    if limits.trigger == "thinking":
        draft.changed("thinking", 0)
    faults = _run([spill], draft)
    if draft.requested:
        stages = [summary, stub, fit, fit_window, fit_caps]
    elif over_budget(draft):
        stages = [snip, stub, fit, summary, fit_window, fit_caps]
    else:
        stages = [snip] if over_message_limit(draft) else []
    faults += _run(stages, draft)
    return replace(_outcome(draft, settles=bool(stages)), faults=faults)


def foresee(view: View, limits: Limits) -> int | None:
    """The length of the summary that the next compaction will want, if it will. The record grows until then."""
    policy = limits.policy
    early = policy.model_copy(update={"idle_share": 0, "done_share": policy.done_share * policy.prepare_share})
    return compact(view, replace(limits, policy=early, trigger="idle")).summary_tokens


def nears_budget(draft: Draft) -> bool:
    """True on the one turn that takes the view past the share at which a summary is prepared."""
    return draft.size - draft.newest_round < draft.policy.prepare_share * draft.budget <= draft.size


def due(draft: Draft) -> bool:
    """Could `compact` change anything? Every turn asks, so this parses nothing."""
    asked = draft.limits.trigger not in ("auto", "idle")
    return asked or over_budget(draft) or over_message_limit(draft) or may_spill(draft) or _adds_tools(draft)


def over_budget(draft: Draft) -> bool:
    policy, checkpoint, budget = draft.policy, draft.view.checkpoint, draft.budget
    limit = budget * policy.idle_share if draft.limits.trigger == "idle" else budget
    grown = (checkpoint.settled if checkpoint else 0) + policy.growth_share * budget
    return draft.size > max(limit, grown) or draft.total > draft.ceiling


def _run(stages: Sequence[Callable[[Draft], None]], draft: Draft) -> list[Exception]:
    faults = []
    for stage in stages:
        try:
            stage(draft)
        except Exception as fault:  # it would fail again on every turn, so the others must do without it
            faults.append(fault)
    return faults


def _adds_tools(draft: Draft) -> bool:
    return draft.policy.own_tools == "always" and draft.tools != draft.view.tools


def _outcome(draft: Draft, settles: bool) -> Outcome:
    view = draft.view
    if draft.stages or _adds_tools(draft):
        draft.changed(None, len(draft.entries))
        view = view.checkpointed(
            draft.entries,
            tools=draft.tools,
            summary=draft.summary,
            trigger=draft.limits.trigger if draft.stages else None,
            recalled=recalled(draft),
            choices=choices_in(draft.entries),
            **({"settled": draft.size} if settles else {}),
        )
    return Outcome(view, draft.stages, _summary_tokens(draft) if draft.wants_summary and draft.policy.summary else None)


def _summary_tokens(draft: Draft) -> int:
    length = min(draft.policy.summary_tokens, SUMMARY_SHARE * draft.target * draft.limits.scale)
    return max(int(length * (TERSE_SHARE if draft.limits.trigger == "reactive" else 1)), LEAST_SUMMARY_TOKENS)
