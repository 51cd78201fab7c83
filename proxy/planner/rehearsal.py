"""Planning a turn that is not carried out: for shadow mode, and for counting tokens."""

from dataclasses import replace
from typing import Any

import msgspec

from proxy.compaction.checkpoint import Summary
from proxy.compaction.draft import Draft
from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.messages.tokens import BYTES_PER_TOKEN
from proxy.messages.usage import Usage
from proxy.planner.facts import Facts
from proxy.planner.record import Prepared
from proxy.planner.steps import Count, FindSummary, Send, Step, Steps, answered
from proxy.planner.summaries import WRITTEN_SHARE, Summarise, SummaryJob, summary_usage
from proxy.planner.turn import Planner, Reply

FILLER = "Filler stands in for text here. "


def filler(tokens: int) -> str:
    chars = tokens * BYTES_PER_TOKEN
    return (FILLER * (chars // len(FILLER) + 1))[:chars]


def counting(facts: Facts, *, shadow: bool) -> Steps[Any]:
    """Counts what the turn would send, with the same fallbacks. Ends with upstream's answer or an `ErrorReply`."""

    def stand_in(step: Step) -> object:
        match step:
            case Summarise(job):
                return _stand_in(job.prepared, job.call.limits.focus)
            case Send(view=view):
                planner.record.markers = None  # a count caches nothing
                return Count(planner.outgoing.body(view))
        return step

    planner = ShadowPlanner(facts) if shadow else Planner(facts)
    planner.choose_markers()  # they bear on whether it cuts
    answer, _ = yield from answered(planner.round(), stand_in)
    return answer


class ShadowPlanner(Planner):
    """Plans the turn with no new edits. Then it plans it again with them, and records what that would have done."""

    is_shadow = True

    def __init__(self, facts: Facts) -> None:
        super().__init__(replace(facts, options=replace(facts.options, off=True)))
        known = facts.known
        self.shadow_checkpoint = known.shadow
        view = View.of(known.view.history, known.shadow) if known.shadow else known.view
        self._would = Planner(replace(facts, known=replace(known, view=view)))
        if (earlier := self.record.cached) and earlier.shadow_scale:
            self._would.record.scale = earlier.shadow_scale

    def steps(self) -> Steps[Reply | ErrorReply]:
        ending = yield from super().steps()
        if isinstance(ending, Reply):
            with self._surviving_faults():
                yield from self._rehearse()
                self._record_rehearsal()
        return ending

    def _rehearse(self) -> Steps[None]:
        ending = yield from answered(self._would.steps(), self._suppose)
        if isinstance(ending, Reply) and ending.prepare:
            self._supposed_summary(ending.prepare)

    def _suppose(self, step: Step) -> object:
        """Answers in upstream's place."""
        match step:
            case Send(view=view):
                return self._supposed_reply(view)
            case Summarise(job):
                return self._supposed_summary(job)
            case FindSummary(keys):
                prepared = self._would.record.prepared
                return _stand_in(prepared, "") if prepared and prepared.key in keys else None
        return step

    def _record_rehearsal(self) -> None:
        record, would, cutter = self.record, self._would.record, self._would.cutter
        self.shadow_checkpoint, record.shadow_tokens = self._would.view.checkpoint, would.view_tokens
        self.cutter.faults += cutter.faults
        self.cutter.compactions += [replace(each, turn_id=record.id, shadow=True) for each in cutter.compactions]
        record.decision, record.prepared = would.decision, would.prepared
        record.cached = would.cached and msgspec.structs.replace(would.cached, shadow_scale=would.scale)
        if would.markers:  # the rehearsal only estimated the cost with no proxy, which the real turn has shown
            misjudged_usd = (record.direct_cost_usd or 0) - (would.direct_cost_usd or 0)
            record.cache_saving = would.cache_saving + record.direct_cost - would.direct_cost
            record.cache_saving_usd = would.cache_saving_usd + misjudged_usd
        record.summary_calls, record.cost, record.cost_usd = would.summary_calls, would.cost, would.cost_usd

    def _supposed_reply(self, view: View) -> Json:
        would, usage = self._would, self.record.usage
        if view.checkpoint is not self.view.checkpoint or would.record.markers:
            uncached = usage.prompt == usage.input and not would.record.markers
            # Upstream never counts this view, so it is taken to count at the rate of the prompt that it did get.
            size = round(would.outgoing.estimate(view) * self.record.view_tokens / self.outgoing.estimate(self.view))
            usage = Usage(input=size) if uncached else would.marking.expected_usage(view, size)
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
