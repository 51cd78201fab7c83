"""Planning a turn that is not carried out: for shadow mode, and for counting tokens."""

from dataclasses import replace

import msgspec

from proxy.compaction.checkpoint import Checkpoint, Summary
from proxy.messages.errors import ErrorReply
from proxy.messages.tokens import BYTES_PER_TOKEN
from proxy.messages.usage import Usage
from proxy.planner.cost import supposed
from proxy.planner.facts import Facts
from proxy.planner.gaps import view_of
from proxy.planner.known import Known
from proxy.planner.record import Prepared
from proxy.planner.steps import FindSummary, Reply, Send, Step, Steps, Summarise
from proxy.planner.summaries import SummaryJob
from proxy.planner.turn import Planner

FILLER = "Filler stands in for text here. "
SUMMARY_SHARE = 0.5  # of the length that was asked for; models write about this much


def filler(tokens: int) -> str:
    chars = tokens * BYTES_PER_TOKEN
    return (FILLER * (chars // len(FILLER) + 1))[:chars]


def first_body(facts: Facts, *, shadow: bool) -> Steps[bytes]:
    """What the turn would send. Filler stands in for a summary that has not been made."""
    steps, answer = (ShadowPlanner(facts) if shadow else Planner(facts)).steps(), None
    while not isinstance(step := steps.send(answer), Send):
        answer = (
            _stand_in(step.job.prepared, step.job.call.limits.focus) if isinstance(step, Summarise) else (yield step)
        )
    return step.body


class ShadowPlanner(Planner):
    """Plans the turn with no new edits. Then it plans it again with them, and records what that would have done."""

    def __init__(self, facts: Facts) -> None:
        super().__init__(replace(facts, wishes=replace(facts.wishes, off=True)))
        known = facts.known
        self.shadow_checkpoint: Checkpoint | None = known.shadow
        previous = known.turn and msgspec.structs.replace(
            known.turn,
            checkpoint=known.turn.shadow_checkpoint,
            view_tokens=known.turn.shadow_tokens or known.turn.view_tokens,
        )
        view = view_of(known.view.history, known.shadow) if known.shadow else known.view
        self._would = Planner(replace(facts, known=Known(previous, view)))

    def steps(self) -> Steps[Reply | ErrorReply]:
        ending = yield from super().steps()
        would, record, answer = self._would, self.record, None
        steps = would.steps()
        try:
            while True:
                step = steps.send(answer)
                answer = self._pretend(step) if isinstance(step, Send | FindSummary | Summarise) else (yield step)
        except StopIteration as end:
            if end.value.prepare:
                self._pretend_summary(end.value.prepare)
        self.shadow_checkpoint, record.shadow_tokens = would.view.checkpoint, would.bill.size(would.view)
        self.cutter.faults += would.cutter.faults
        self.cutter.compactions += [replace(each, turn_id=record.id, shadow=True) for each in would.cutter.compactions]
        record.decision, record.prepared = would.record.decision, would.record.prepared
        if isinstance(ending, Reply):
            record.summary_calls, record.cost = would.record.summary_calls, would.record.cost
        return ending

    def _pretend(self, step: Step) -> object:
        previous, prepared = self._would.facts.known.turn, self._would.record.prepared
        match step:
            case Send(view=view):
                if view.checkpoint is self.view.checkpoint and not self._would.outgoing.adds_markers:
                    usage = self.record.usage
                else:
                    extends = previous and previous.checkpoint == self._would.record.checkpoint
                    usage = self._usage(self._would.bill.size(view), extends=bool(extends))
                return {"content": [], "usage": usage.as_json()}
            case Summarise(job=job):
                return self._pretend_summary(job)
            case FindSummary(keys=keys):
                return _stand_in(prepared, "") if prepared and prepared.key in keys else None
        return None

    def _pretend_summary(self, job: SummaryJob) -> Summary:
        size = job.bill.size(job.call.view)
        usage = supposed(size, size, None if job.cold else self._would.outgoing.lifetime)
        job.bill.summarised(usage + Usage(output=int(SUMMARY_SHARE * job.call.tokens)))
        return _stand_in(job.prepared, job.call.limits.focus)

    def _usage(self, size: int, *, extends: bool) -> Usage:
        would, previous, cached = self._would, self._would.facts.known.turn, 0
        if previous and not would.bill.cache_expired:
            if extends:
                cached = previous.view_tokens
            elif previous.checkpoint:  # the first checkpoint adds our tools, which leaves nothing cached
                cached = round(would.facts.request.preamble.tokens * would.record.scale)
        return supposed(size, cached, would.outgoing.lifetime)


def _stand_in(prepared: Prepared, focus: str) -> Summary:
    return Summary(prepared.depth, filler(int(SUMMARY_SHARE * prepared.tokens)), focus)
