"""One turn, from top to bottom: cut if that is due, send, recover from a refusal, answer our own tools, look ahead.

Whether to cut is in `decision.py`, and what to do about a refusal is in `recovery.py`.
"""

from dataclasses import replace
from typing import TypeVar

from proxy.compaction.checkpoint import Hidden
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.planner.cost import Bill
from proxy.planner.cutting import Cutter
from proxy.planner.facts import Facts
from proxy.planner.hidden import STOPPED, Round, answers, earlier_parts, failures
from proxy.planner.lessons import Lessons
from proxy.planner.limits import is_opening, limits_for
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Refusal, Turn
from proxy.planner.recovery import Recovery
from proxy.planner.retrying import retry_after
from proxy.planner.steps import Failed, Reply, Send, Steps
from proxy.planner.warming import Warming
from proxy.tools import offered

T = TypeVar("T")

LATER_ROUND_PAUSES = (0.5, 1.5)  # an SDK retries a failed request, but not a stream that it has begun to read
LONGEST_PAUSE = 60  # as long as clients would wait themselves


class Planner:
    """`steps` plans the turn. As it goes, `record`, `view` and `hidden` hold what there is to store."""

    def __init__(self, facts: Facts) -> None:
        request, wishes = facts.request, facts.wishes
        self.facts, self.policy = facts, facts.shared.policy(request.options.model).with_budget(wishes.budget)
        self.record = record = Turn.following(facts.known.turn, request, facts.shared.clock(), side=wishes.side)
        self.view = facts.known.view  # even with no new edits: the thinking made under a checkpoint is bound to it
        self.hidden: Hidden | None = None
        self.outgoing = Outgoing(request, self.policy, record, may_mark=not wishes.off)
        self._lessons = Lessons(facts, record)
        record.fallback = None if self.view.tools else self._lessons.fallback
        self.bill = Bill(facts, record, self.outgoing)
        self.cutter = Cutter(facts, record, self.outgoing, self.bill)
        self._may_cut = not (wishes.off or request.repeats_earlier)
        self._has_past = False  # the client has replaced its history, and the model may want to recall the old one

    def steps(self) -> Steps[Reply | ErrorReply]:
        ending = None
        if self._edits and is_opening(self.facts.request.history) and offered(self.facts.request, self.policy):
            self._has_past = bool((yield from self._or({}, earlier_parts(self.facts))))
        while ending is None:
            if self._edits:
                self.view = yield from self._or(self.view, self.cutter.cut_if_due(self.view, self._limits()))
            reply = yield from self._send()
            if isinstance(reply, ErrorReply):
                return reply
            ending = yield from self._answer_own_calls(reply)
        prepare = (
            (yield from self._or(None, self.cutter.look_ahead(self.view, self._limits()))) if self._edits else None
        )
        warming = Warming.after(self.facts, self.record, self.outgoing, self.bill, self.view) if self._may_cut else None
        return replace(ending, prepare=prepare, warming=warming)

    @property
    def _edits(self) -> bool:
        """While upstream takes only the history itself, nothing is cut until it is refused as too long."""
        return self._may_cut and self.record.fallback != "history"

    def _send(self) -> Steps[Json | ErrorReply]:
        """One answer from upstream. A call can be made again only while the client has seen nothing of it."""
        pauses = list(LATER_ROUND_PAUSES) if self.view.under_way else []
        recovery = Recovery(self.facts, self.record, self.outgoing, self.cutter, self._lessons)
        answer = yield from self._call()
        while isinstance(answer, Failed) and not answer.midway:
            wait = retry_after(answer.error)
            if pauses and wait is not None and wait <= LONGEST_PAUSE:
                answer = yield from self._call(max(wait, pauses.pop(0)))
            elif view := (
                yield from self._or(None, recovery.next_view(self.view, answer.error, may_cut=self._may_cut))
            ):
                self.view = view
                answer = yield from self._call()
            else:
                break
        if isinstance(answer, Failed):
            view, error = recovery.gave_up(self.view, answer.error)
            self._show(view)
            return error
        recovery.succeeded()
        return answer

    def _call(self, pause: float = 0) -> Steps[Json | Failed]:
        self._show(view := self.view)
        answer: Json | Failed = yield Send(self.outgoing.body(view), view, self.outgoing.own_tool_names(view), pause)
        if isinstance(answer, Failed):
            self.record.refusals += (Refusal(answer.error.status, answer.error.reason),)
        else:
            self.bill.answered(view, answer)
        return answer

    def _answer_own_calls(self, reply: Json) -> Steps[Reply | None]:
        """Returns the turn's end, or None if the reply goes on with another round."""
        round, cap = Round.read(reply, self.outgoing.own_tool_names(self.view)), self.policy.hidden_rounds
        if not round.own_calls or self.record.hidden_rounds == cap:
            note = STOPPED.format(cap) if round.own_calls and not round.calls_client else None
            self.hidden = round.unanswered(self.view, note)
            return Reply(note)
        self.record.hidden_rounds += 1
        self.record.own_calls += tuple(call["name"] for call in round.own_calls)
        draft, last = Draft(self.view, self._limits()), self.record.hidden_rounds == cap
        answering = answers(round.own_calls, self.facts, draft, may_compact=self._edits, last=last)
        results = yield from self._or(failures(round.own_calls), answering)
        if round.calls_client:
            self.hidden = round.owing(self.view, results)
            return Reply()
        self.view = round.answered(self.view, results)
        self.outgoing.follows(reply)
        return None

    def _show(self, view: View) -> None:
        self.view, self.record.checkpoint = view, view.checkpoint.id if view.checkpoint else None
        self.bill.sends(view)

    def _limits(self) -> Limits:
        return limits_for(self.facts, self.policy, self.record, self._lessons, has_past=self._has_past)

    def _or(self, otherwise: T, steps: Steps[T]) -> Steps[T]:
        """A fault in a part that the turn can do without must not fail the turn."""
        try:
            return (yield from steps)
        except Exception as fault:
            self.cutter.faults.append(fault)
            return otherwise
