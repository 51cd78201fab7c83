"""Planning a turn that is not carried out: for shadow mode, and for counting tokens."""

from dataclasses import replace

import msgspec

from proxy.compaction.checkpoint import Checkpoint, Summary
from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.messages.tokens import BYTES_PER_TOKEN
from proxy.messages.usage import Usage
from proxy.planner.cost import estimated_usage
from proxy.planner.facts import Facts
from proxy.planner.record import Prepared
from proxy.planner.steps import FindSummary, Reply, Send, Steps, Summarise
from proxy.planner.summaries import UNCACHED_SHARE, WRITTEN_SHARE, SummaryJob
from proxy.planner.turn import Planner

FILLER = "Filler stands in for text here. "


def filler(tokens: int) -> str:
    chars = tokens * BYTES_PER_TOKEN
    return (FILLER * (chars // len(FILLER) + 1))[:chars]


def first_body(facts: Facts, *, shadow: bool) -> Steps[bytes]:
    """What the turn would send. Filler stands in for a summary that has not been made."""
    steps, answer = (ShadowPlanner(facts) if shadow else Planner(facts)).steps(), None
    while not isinstance(step := steps.send(answer), Send):
        if isinstance(step, Summarise):
            answer = _stand_in(step.job.prepared, step.job.call.limits.focus)
        else:
            answer = yield step
    return step.body


class ShadowPlanner(Planner):
    """Plans the turn with no new edits. Then it plans it again with them, and records what that would have done."""

    def __init__(self, facts: Facts) -> None:
        super().__init__(replace(facts, wishes=replace(facts.wishes, off=True)))
        known = facts.known
        self.shadow_checkpoint: Checkpoint | None = known.shadow
        view = View.of(known.view.history, known.shadow) if known.shadow else known.view
        previous = known.turn
        if previous and self.policy.add_cache_markers:  # its usage is that of a prompt with no markers
            previous = msgspec.structs.replace(previous, usage=Usage())
        self._would = Planner(replace(facts, known=replace(known, turn=previous, view=view)))

    def steps(self) -> Steps[Reply | ErrorReply]:
        ending = yield from super().steps()
        if isinstance(ending, Reply):
            yield from self._rehearse()
            self._record_rehearsal()
        return ending

    def _rehearse(self) -> Steps[None]:
        steps, answer = self._would.steps(), object()
        try:
            step = next(steps)
            while True:
                match step:
                    case Send(view=view):
                        answer = self._supposed_reply(view)
                    case Summarise(job=job):
                        answer = self._supposed_summary(job)
                    case FindSummary(keys=keys):
                        prepared = self._would.record.prepared
                        answer = _stand_in(prepared, "") if prepared and prepared.key in keys else None
                    case _:
                        answer = yield step
                step = steps.send(answer)
        except StopIteration as end:
            if end.value.prepare:
                self._supposed_summary(end.value.prepare)

    def _record_rehearsal(self) -> None:
        record, would, cutter = self.record, self._would.record, self._would.cutter
        self.shadow_checkpoint, record.shadow_tokens = self._would.view.checkpoint, would.view_tokens
        self.cutter.faults += cutter.faults
        self.cutter.compactions += [replace(each, turn_id=record.id, shadow=True) for each in cutter.compactions]
        record.decision, record.prepared, record.cached = would.decision, would.prepared, would.cached
        record.summary_calls, record.cost, record.cost_usd = would.summary_calls, would.cost, would.cost_usd

    def _supposed_reply(self, view: View) -> Json:
        would, usage = self._would, self.record.usage
        if view.checkpoint is not self.view.checkpoint or would.outgoing.adds_markers:
            uncached = usage.prompt == usage.input and not would.outgoing.adds_markers
            size, cached = would.bill.size(view), would.bill.cached_tokens(view)
            usage = Usage(input=size) if uncached else estimated_usage(size, cached, would.outgoing.lifetime)
        return {"content": [], "usage": usage.as_json()}

    def _supposed_summary(self, job: SummaryJob) -> Summary:
        size = job.bill.size(job.call.view)
        prompt = Usage(cache_read=size) if job.warm else Usage(input=round(UNCACHED_SHARE * size))
        job.bill.summarised(prompt + Usage(output=round(WRITTEN_SHARE * job.call.tokens)))
        return _stand_in(job.prepared, job.call.limits.focus)


def _stand_in(prepared: Prepared, focus: str) -> Summary:
    return Summary(prepared.depth, filler(round(WRITTEN_SHARE * prepared.tokens)), focus)
