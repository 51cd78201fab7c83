"""Carrying a decision through: the stages, the summary that they want, and the one that the next cut will want."""

from dataclasses import replace

from proxy.compaction import pipeline
from proxy.compaction.checkpoint import Summary
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.pipeline import Outcome
from proxy.compaction.summary_call import SummaryCall
from proxy.compaction.view import View
from proxy.planner.cost import Bill
from proxy.planner.decision import CUTS, asked_for, decide, nears_budget
from proxy.planner.facts import Facts
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Compaction, Turn
from proxy.planner.steps import Compact, FindSummary, Steps, Summarise
from proxy.planner.summaries import SummaryJob


class Cutter:
    def __init__(self, facts: Facts, record: Turn, outgoing: Outgoing, bill: Bill) -> None:
        self._facts, self._record, self._outgoing, self._bill = facts, record, outgoing, bill
        self._clock = facts.shared.clock
        self._summary_wait = outgoing.policy.summary_timeout  # for all of this turn's summaries together
        self.compactions: list[Compaction] = []
        self.faults: list[Exception] = []  # of our own, which the turn went on without

    def cut_if_due(self, view: View, limits: Limits) -> Steps[View]:
        draft, started = Draft(view, limits), self._clock()
        asked, focus = asked_for(draft, self._facts.wishes.focus)
        if pipeline.changes_without_cut(draft):
            draft = Draft(self._accept(view, (yield Compact(view, limits, pipeline.SPILL)), started), limits)
        decision = decide(draft, asked, cold=self._bill.cache_expired and not view.under_way)
        if decision.reason in CUTS or not view.under_way:
            self._record.decision = decision
        if decision.reason not in CUTS:
            return draft.view
        return (yield from self.cut(draft.view, replace(limits, focus=focus), decision.reason))

    def cut(self, view: View, limits: Limits, reason: str) -> Steps[View]:
        started, (trigger, stages) = self._clock(), CUTS[reason]
        limits = replace(limits, trigger=trigger)
        outcome: Outcome = yield Compact(view, limits, stages)
        if outcome.summary_tokens:
            summary = yield from self._summary(SummaryCall(view, limits, outcome.summary_tokens))
            if summary:
                outcome = yield Compact(view, replace(limits, summary=summary), stages)
                self._record.prepared = None
        return self._accept(view, outcome, started)

    def look_ahead(self, view: View, limits: Limits) -> Steps[SummaryJob | None]:
        """While the cache is warm, order the summary that the next cut will want."""
        policy = limits.policy
        if not (policy.summary and nears_budget(Draft(view, limits))):
            return None
        # The record of what was done will have grown by the time of the cut, so this trial gives it less room.
        later = policy.model_copy(update={"done_share": policy.done_share * policy.prepare_share})
        trial: Outcome = yield Compact(view, replace(limits, policy=later), pipeline.ALL)
        if not trial.summary_tokens:
            return None
        job = self._job(SummaryCall(view, limits, trial.summary_tokens), cold=False)
        if job.paused:
            return None
        self._record.prepared = job.prepared
        return job

    def _summary(self, call: SummaryCall) -> Steps[Summary | None]:
        """One that was already paid for comes first. The wait is bounded, since clients give up on a silent turn."""
        job, prepared = self._job(call, cold=self._bill.cache_expired), self._record.prepared
        deadline = self._clock() + self._summary_wait
        keys = [prepared.key, job.key] if prepared and call.limits.trigger in ("auto", "idle") else [job.key]
        summary: Summary | None = yield FindSummary(keys, self._summary_wait)
        if not (summary or job.paused) and self._clock() < deadline:
            summary = yield Summarise(job, deadline - self._clock())
        self._summary_wait = max(0, deadline - self._clock())
        return summary

    def _job(self, call: SummaryCall, *, cold: bool) -> SummaryJob:
        return SummaryJob(call, self._outgoing, self._facts.shared, self._bill, cold=cold)

    def _accept(self, before: View, outcome: Outcome, started: float) -> View:
        """Records the compaction, if it changed anything."""
        record, checkpoint, now = self._record, outcome.view.checkpoint, self._clock()
        self.faults += outcome.faults
        if checkpoint and checkpoint.trigger and outcome.stages:
            stages, elapsed = ",".join(outcome.stages), round(1000 * (now - started), 1)
            sizes = self._bill.size(before), self._bill.size(outcome.view)
            done = Compaction(checkpoint.id, record.id, now, checkpoint.trigger, stages, *sizes, elapsed)
            self.compactions.append(done)
            record.stages = ",".join(dict.fromkeys(filter(None, [*record.stages.split(","), *outcome.stages])))
        return outcome.view
