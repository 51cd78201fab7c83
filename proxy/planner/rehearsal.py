"""Planning a turn that is not carried out: for shadow mode, and for counting tokens."""

from dataclasses import replace
from typing import Any

from proxy.compaction.checkpoint import Checkpoint, Summary
from proxy.compaction.draft import Draft
from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.messages.tokens import BYTES_PER_TOKEN
from proxy.messages.usage import Usage
from proxy.planner.facts import Facts
from proxy.planner.record import Prepared
from proxy.planner.steps import Failed, FindSummary, Reply, Send, Steps, Summarise
from proxy.planner.summaries import WRITTEN_SHARE, SummaryJob, summary_usage
from proxy.planner.turn import Planner

FILLER = "Filler stands in for text here. "


def filler(tokens: int) -> str:
    chars = tokens * BYTES_PER_TOKEN
    return (FILLER * (chars // len(FILLER) + 1))[:chars]


def counting(facts: Facts, *, shadow: bool) -> Steps[Any]:
    """Sends what the turn would send, with the same fallbacks, and ends with the first answer that is no refusal.

    Or it ends with the `ErrorReply` that the turn would. Filler stands in for a summary that has not been made.
    """
    planner = ShadowPlanner(facts) if shadow else Planner(facts)
    steps, answer = planner.steps(), object()
    try:
        step = next(steps)
        while True:
            match step:
                case Summarise(job=job):
                    answer = _stand_in(job.prepared, job.call.limits.focus)
                case Send(view=view):
                    planner.record.markers = None  # a count caches nothing
                    answer = yield replace(step, body=planner.outgoing.body(view))
                    if not isinstance(answer, Failed):
                        return answer
                case _:
                    answer = yield step
            step = steps.send(answer)
    except StopIteration as end:
        return end.value


class ShadowPlanner(Planner):
    """Plans the turn with no new edits. Then it plans it again with them, and records what that would have done."""

    is_shadow = True

    def __init__(self, facts: Facts) -> None:
        super().__init__(replace(facts, wishes=replace(facts.wishes, off=True)))
        known = facts.known
        self.shadow_checkpoint: Checkpoint | None = known.shadow
        view = View.of(known.view.history, known.shadow) if known.shadow else known.view
        self._would = Planner(replace(facts, known=replace(known, view=view)))

    def steps(self) -> Steps[Reply | ErrorReply]:
        ending = yield from super().steps()
        if isinstance(ending, Reply):
            with self._surviving_faults():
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
        if would.markers:  # its bill with no proxy was an estimate, and this turn's is known
            misjudged_usd = (record.direct_cost_usd or 0) - (would.direct_cost_usd or 0)
            record.cache_saving = would.cache_saving + record.direct_cost - would.direct_cost
            record.cache_saving_usd = would.cache_saving_usd + misjudged_usd
        record.summary_calls, record.cost, record.cost_usd = would.summary_calls, would.cost, would.cost_usd

    def _supposed_reply(self, view: View) -> Json:
        would, usage = self._would, self.record.usage
        if view.checkpoint is not self.view.checkpoint or would.record.markers:
            uncached = usage.prompt == usage.input and not would.record.markers
            usage = Usage(input=would.bill.size(view)) if uncached else would.marking.expected_usage(view)
        return self._like_the_real_one(usage)

    def _like_the_real_one(self, usage: Usage) -> Json:
        """A reply with this usage, at the model, speed and region of the one that upstream made."""
        real = self.last_reply.get("usage")
        served = {name: real.get(name) for name in ("speed", "inference_geo")} if isinstance(real, dict) else {}
        return {"content": [], "model": self.last_reply.get("model"), "usage": usage.as_json() | served}

    def _supposed_summary(self, job: SummaryJob) -> Summary:
        usage = summary_usage(Draft(job.call.view, job.call.limits), self.facts.request, job.call.tokens, warm=job.warm)
        job.bill.summarised(self._like_the_real_one(usage))
        return _stand_in(job.prepared, job.call.limits.focus)


def _stand_in(prepared: Prepared, focus: str) -> Summary:
    return Summary(prepared.depth, filler(round(WRITTEN_SHARE * prepared.tokens)), focus)
