"""The stages in their order: cheapest and least lossy first. The planner decides when they run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from proxy.compaction.caps import fit_caps, over_cap
from proxy.compaction.carry_over import making_of
from proxy.compaction.carry_over.working_set import recalled
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.fit import fit, fit_round, fit_window
from proxy.compaction.snip import snip
from proxy.compaction.spill import may_spill, spill
from proxy.compaction.stub import stub
from proxy.compaction.summary import summary
from proxy.compaction.view import View, tool_tokens

SUMMARY_SHARE = 0.25  # of the target, so that under a small budget the rest of the carry-over still has room
TERSE_SHARE = 0.5  # of an ordinary summary
LEAST_SUMMARY_TOKENS = 100

Stage = Callable[[Draft], None]


def drop_thinking(draft: Draft) -> None:
    draft.changed("thinking", 0)


SPILL = (spill,)  # not a cut: it changes only what has not been sent yet
ALL = (snip, stub, fit, summary, fit_round, fit_window, fit_caps)
SUMMARY_FIRST = (summary, stub, fit, fit_round, fit_window, fit_caps)
SNIP = (snip, fit_caps)
CAPS = (fit_caps,)
DROP_THINKING = (drop_thinking,)


@dataclass(frozen=True)
class Outcome:
    view: View  # the same object, if nothing changed
    stages: list[str]
    summary_tokens: int | None  # set where a summary of this length would do better: make one, and run again
    faults: list[Exception] = field(default_factory=list)  # the exceptions of stages that failed and were skipped


def compact(view: View, limits: Limits, stages: Sequence[Stage]) -> Outcome:
    """Run these stages on a view. A cut that would not make the prompt smaller leaves the view as it was."""
    draft, faults = Draft(view, limits), []
    is_cut = stages not in (SPILL, DROP_THINKING)
    must_shrink = is_cut and not over_cap(draft)  # a cap on bytes or images can be met with no fewer tokens
    if is_cut:
        draft.drop_pins()
    for stage in stages:
        try:
            stage(draft)
        except Exception as fault:  # skip the stage, since it would fail again on every turn
            faults.append(fault)
    # The carry-over's headings and our tools take room too.
    saved = (view.tokens - draft.total - tool_tokens(draft.tools)) * limits.scale
    if must_shrink and saved <= 0:
        return Outcome(view, [], None, faults)
    if draft.stages or _adds_tools(draft):
        draft.changed(None, len(draft.entries))
        sizes = {}
        if stages != SPILL:
            sizes["cut_tokens"] = max(0, round((view.history_tokens - draft.total) * limits.scale))
            sizes |= {} if stages == DROP_THINKING else {"settled": draft.size}
        view = view.checkpointed(
            draft.entries,
            tools=draft.tools,
            summary=draft.summary,
            trigger=limits.trigger if draft.stages else None,
            recalled=recalled(draft),
            **making_of(draft.entries),
            **sizes,
        )
    # Ask for no more than the stages saved. A longer summary would be paid for and then not used.
    length = min(_summary_tokens(draft), int(saved))
    wants_summary = draft.wants_summary and draft.policy.summary and length >= LEAST_SUMMARY_TOKENS
    return Outcome(view, draft.stages, length if wants_summary else None, faults)


def changes_without_cut(draft: Draft) -> bool:
    """Whether running `SPILL` could change anything. This runs on every turn, so it parses nothing."""
    return may_spill(draft) or _adds_tools(draft)


def _adds_tools(draft: Draft) -> bool:
    return draft.limits.adds_tools and draft.tools != draft.view.tools


def _summary_tokens(draft: Draft) -> int:
    length = min(draft.policy.summary_tokens, SUMMARY_SHARE * draft.target * draft.limits.scale)
    return max(int(length * (TERSE_SHARE if draft.limits.trigger == "reactive" else 1)), LEAST_SUMMARY_TOKENS)
