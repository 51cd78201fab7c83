"""Carrying a decision through: the stages, the summary that they want, and the one that the next cut will want."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec

from proxy.compaction import pipeline
from proxy.compaction.checkpoint import Summary
from proxy.compaction.draft import Draft, Limits, has_recall
from proxy.compaction.pipeline import Outcome
from proxy.compaction.rebuild import without_removed, without_thinking
from proxy.compaction.summary import SummaryCall
from proxy.compaction.view import View
from proxy.messages.request import Sent
from proxy.planner.cost import Bill
from proxy.planner.decision import CUTS, Moment, account, asked_for, caches_messages, decide, is_by_choice, nears_budget
from proxy.planner.facts import Facts
from proxy.planner.lessons import Lessons
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Compaction, Prepared, Turn
from proxy.planner.steps import Compute, FindSummary, ReadSent, Steps
from proxy.planner.summaries import Summarise, SummaryJob, summary_key

LEAST_GAIN = 0.5


class Cutter:
    def __init__(self, facts: Facts, record: Turn, outgoing: Outgoing, bill: Bill, lessons: Lessons) -> None:
        self._facts, self._record, self._outgoing, self._bill = facts, record, outgoing, bill
        self._lessons, self._clock = lessons, facts.shared.clock
        self._summary_wait = outgoing.policy.summary_timeout  # for all of this turn's summaries together
        self.compactions: list[Compaction] = []
        self.faults: list[Exception] = []  # of our own, which the turn went on without

    def cut_if_due(self, view: View, limits: Limits) -> Steps[View]:
        record, bill, first_round = self._record, self._bill, not view.under_way
        if view.tools and self._facts.request.rules_out_other_tools and is_by_choice(view, limits):
            view = yield Compute(partial(_whole, view, limits))
        view = yield from self._spill(view, limits)
        draft = Draft(view, limits)
        asked, focus = asked_for(draft, self._facts.options.focus)
        cold = first_round and bill.cache_is_cold(self._facts.known.view)
        previous, prepared = self._facts.known.turn, record.prepared is not None
        moment = Moment(asked, cold and bill.cache_expired, cold, record.side, prepared, first=previous is None)
        decision = decide(draft, account(draft, self._outgoing, bill, previous), moment)
        if decision.reason == "rent paid" and first_round and not prepared and not (yield from _gains(draft)):
            decision = msgspec.structs.replace(decision, reason="cheaper to keep", cuts=False, rent=0)
        if decision.cuts and CUTS[decision.reason].can_wait:
            cuts = first_round and (yield from self._nothing_to_wait_for())
            decision = msgspec.structs.replace(decision, cuts=cuts, summary_failed=prepared and not record.prepared)
        if decision.cuts or first_round:
            record.decision = decision
        return (yield from self.cut(view, replace(limits, focus=focus), decision.reason)) if decision.cuts else view

    def keep(self, view: View, limits: Limits, reason: str) -> None:
        """Records why a turn may make no cut. Its rent still counts toward a later cut."""
        if not view.under_way:
            draft = Draft(view, limits)
            costs = account(draft, self._outgoing, self._bill, self._facts.known.turn)
            self._record.decision = decide(draft, costs, Moment(barred=reason))

    def cut(self, view: View, limits: Limits, reason: str) -> Steps[View]:
        started, (trigger, stages, _) = self._clock(), CUTS[reason]
        limits = replace(limits, trigger=trigger)
        outcome = yield from compacted(view, limits, stages)
        if outcome.summary_tokens:
            summary = yield from self._summary(SummaryCall(view, limits, outcome.summary_tokens))
            if summary:
                summarised = yield from compacted(view, replace(limits, summary=summary), stages)
                outcome = summarised if summarised.stages else outcome
                self._record.prepared = None
            elif self._record.decision:
                self._record.decision = msgspec.structs.replace(self._record.decision, summary_failed=True)
        if outcome.stages and self._record.decision:
            self._record.decision = msgspec.structs.replace(self._record.decision, reason=reason, cuts=True)
        return self._accept(view, outcome, started)

    def look_ahead(self, view: View, limits: Limits) -> Steps[SummaryJob | None]:
        """While the cache is warm, order the summary that the next cut will want."""
        policy, decision = limits.policy, self._record.decision
        if policy.states_budget:
            # A note that comes and goes can take the view past that size on several turns.
            recipe, prepared = view.checkpoint and view.checkpoint.recipe, self._record.prepared
            ordered = prepared and prepared.depth > (recipe.depth if recipe else 0)
            due = not ordered and nears_budget(Draft(view, limits))
        else:
            due = bool(decision and decision.reason in CUTS and not decision.cuts and not self._record.prepared)
        if not (due and self._can_summarise()):
            return None
        # The view and the record of what was done will have grown by the time of the cut.
        later = policy.model_copy(update={"done_share": policy.done_share * policy.prepare_share})
        sooner = limits.summary_from * policy.prepare_share**2
        trial = yield from compacted(view, replace(limits, policy=later, summary_from=sooner), pipeline.ALL)
        if not trial.summary_tokens:
            return None
        job = self._job(SummaryCall(view, limits, trial.summary_tokens), cold=False, background=True)
        self._record.prepared = job.prepared
        return job

    def _spill(self, view: View, limits: Limits) -> Steps[View]:
        """Shortens large new results. That breaks the cache only if it brings our tools, which open the prompt."""
        draft, started, bill = Draft(view, limits), self._clock(), self._bill
        if not pipeline.changes_without_cut(draft):
            return view
        needed = draft.size > draft.budget or (limits.adds_tools and draft.tools != view.tools)
        if not (needed or has_recall(limits.tools)):
            return view
        outcome = yield from compacted(view, limits, pipeline.SPILL)
        rewritten = 0 if view.tools else bill.cached_tokens(view)
        pays = bill.size(view) - bill.size(outcome.view) >= rewritten
        return self._accept(view, outcome, started) if needed or pays else view

    def _nothing_to_wait_for(self) -> Steps[bool]:
        """Has the summary that was ordered come, or is none to be had?"""
        if prepared := self._record.prepared:
            if (yield FindSummary([prepared.key], 0)):
                return True
            if self._lessons.has_failed(prepared.key) or self._clock() > prepared.deadline:
                self._record.prepared = None
        return not self._can_summarise()

    def _summary(self, call: SummaryCall) -> Steps[Summary | None]:
        """A summary that is already paid for, or else a new one. The wait is bounded, since clients give up."""
        deadline, forms = self._clock() + self._summary_wait, [call.limits]
        if not call.limits.focus:  # a client that gave up on this request may be sending it again, to be cut otherwise
            forms += [replace(call.limits, trigger=other) for other in ("auto", "reactive")]
        keys = [summary_key(call, self._record, limits) for limits in forms]
        summary: Summary | None = yield FindSummary(list(dict.fromkeys(keys)), self._summary_wait)
        if not summary and self._record.prepared and call.limits.trigger in ("auto", "idle"):
            summary = yield from self._prepared(self._record.prepared, call.view, max(0, deadline - self._clock()))
        if not summary and self._can_summarise() and self._clock() < deadline:
            cold = not call.view.under_way and self._bill.cache_is_cold(self._facts.known.view)
            summary = yield Summarise(self._job(call, cold=cold), deadline - self._clock())
        self._summary_wait = max(0, deadline - self._clock())
        return summary

    def _prepared(self, prepared: Prepared, view: View, timeout: float) -> Steps[Summary | None]:
        """The summary that was ordered some turns ago, less any text that the client has removed since."""
        summary: Summary | None = yield FindSummary([prepared.key], timeout)
        if summary is None or prepared.held_by is None:
            return summary
        earlier: Sent | None = yield ReadSent(self._record.tenant, prepared.held_by)
        now = Sent(view.history, self._facts.request.prefix_json)
        return (yield Compute(partial(without_removed, summary, earlier, now))) if earlier else None

    def _can_summarise(self) -> bool:
        return self._outgoing.policy.summary and not self._lessons.summaries_paused

    def _job(self, call: SummaryCall, *, cold: bool, background: bool = False) -> SummaryJob:
        warm = not cold and caches_messages(self._outgoing, self._facts.known.turn)
        return SummaryJob(
            call, self._outgoing, self._facts.shared, self._bill, self._lessons, warm=warm, background=background
        )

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


def compacted(view: View, limits: Limits, stages: Sequence[pipeline.Stage]) -> Steps[Outcome]:
    """Runs the stages. If they fail as a whole, or take too long, the view stays as it is."""
    try:
        outcome: Outcome = yield Compute(partial(pipeline.compact, view, limits, stages))
    except Exception as fault:
        return Outcome(view, [], None, [fault])
    return outcome


def _gains(draft: Draft) -> Steps[bool]:
    """Would a cut remove most of what its rent was charged on? Some text always stays, such as the current request."""
    trial = yield from compacted(draft.view, draft.limits, pipeline.ALL)
    return draft.view.tokens - trial.view.tokens >= LEAST_GAIN * (draft.size - draft.target)


def _whole(view: View, limits: Limits) -> View:
    """The whole history again, for a turn on which the model cannot use recall."""
    return without_thinking(View.of(view.history), 0, limits) if view.is_shortened else view
