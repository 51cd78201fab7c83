"""One turn, from top to bottom: cut if that is due, send, recover from a refusal, answer our own tools, look ahead."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

from proxy.compaction.checkpoint import Hidden
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.view import View
from proxy.messages import errors
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.planner.cost import Bill
from proxy.planner.cutting import Cutter
from proxy.planner.facts import Facts
from proxy.planner.hidden import STOPPED, Round, answers
from proxy.planner.lessons import Lessons
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Turn
from proxy.planner.steps import Compute, Failed, Reply, Send, Steps

T = TypeVar("T")

LATER_ROUND_PAUSES = (0.5, 1.5)  # an SDK retries a failed request, but not a stream that it has begun to read


class Planner:
    """`steps` plans the turn. As it goes, `record`, `view` and `hidden` hold what there is to store."""

    def __init__(self, facts: Facts) -> None:
        request, model = facts.request, facts.request.options.model
        self.facts, self.policy = facts, facts.shared.policy(model)
        self.record = Turn.following(facts.known.turn, request, facts.shared.clock())
        self.view = facts.known.view  # even with no new edits: the thinking made under a checkpoint is bound to it
        self.hidden: Hidden | None = None
        self.outgoing = Outgoing(request, self.policy, edits=not facts.wishes.off)
        self.bill = Bill(self.record, facts, self.outgoing)
        self.cutter = Cutter(facts, self.record, self.outgoing, self.bill)
        self._lessons = Lessons(facts, self.record)
        self._edits = not (facts.wishes.off or request.repeats_earlier)

    def steps(self) -> Steps[Reply | ErrorReply]:
        ending = None
        while ending is None:
            if self._edits:
                self.view = yield from self._or(self.view, self.cutter.cut_if_due(self.view, self._limits()))
            reply = yield from self._send()
            if isinstance(reply, ErrorReply):
                return reply
            ending = yield from self._answer_own_calls(Round.read(reply, self.outgoing.own_tool_names(self.view)))
        if not self._edits:
            return ending
        return replace(ending, prepare=(yield from self._or(None, self.cutter.look_ahead(self.view, self._limits()))))

    def _send(self) -> Steps[Json | ErrorReply]:
        """One answer from upstream. A call can be made again only while the client has seen nothing of it."""
        pauses = list(LATER_ROUND_PAUSES) if self.view.under_way else []
        tried: set[str] = set()
        answer = yield from self._call()
        while isinstance(answer, Failed) and not answer.midway:
            if answer.error.transient and pauses:
                answer = yield from self._call(pauses.pop(0))
                continue
            refused = self.view
            self.view = yield from self._or(refused, self._mended(answer.error, tried))
            if self.view is refused:
                break
            answer = yield from self._call()
        return answer.error if isinstance(answer, Failed) else answer

    def _call(self, pause: float = 0) -> Steps[Json | Failed]:
        view = self.view
        self.record.checkpoint = view.checkpoint.id if view.checkpoint else None
        self.bill.sends(view)
        answer: Json | Failed = yield Send(self.outgoing.body(view), view, self.outgoing.own_tool_names(view), pause)
        if not isinstance(answer, Failed):
            self.bill.answered(view, answer)
        return answer

    def _mended(self, error: ErrorReply, tried: set[str]) -> Steps[View]:
        """Two refusals can be mended by a new view, once each."""
        if overflow := errors.overflow(error.status, error.body):
            reason = "too long"
            self._lessons.overflowed(overflow)
            if overflow.window:
                self.record.scale = self.outgoing.rescaled(self.view, overflow.size, self.record.scale)
        elif errors.stale_thinking(error.body) and not self.facts.request.wants_binding_errors:
            reason = "stale thinking"
        else:
            return self.view
        if not self._edits or reason in tried:
            return self.view
        tried.add(reason)
        limits = replace(self._limits(), too_many_bytes=error.status == 413)
        return (yield from self.cutter.cut(self.view, limits, reason))

    def _answer_own_calls(self, round: Round) -> Steps[Reply | None]:
        """Returns the turn's end, or None if the reply goes on with another round."""
        cap = self.policy.hidden_rounds
        if not round.own_calls or self.record.hidden_rounds == cap:
            note = STOPPED.format(cap) if round.own_calls and not round.calls_client else None
            self.hidden = round.unanswered(self.view, note)
            return Reply(note)
        self.record.hidden_rounds += 1
        draft, last = Draft(self.view, self._limits()), self.record.hidden_rounds == cap
        results = yield Compute(partial(answers, round.own_calls, draft, may_compact=self._edits, last=last))
        if round.calls_client:
            self.hidden = round.owing(self.view, results)
            return Reply()
        self.view = round.answered(self.view, results)
        return None

    def _limits(self) -> Limits:
        limits = self.outgoing.limits(self.record.scale, self.record.window, self._lessons.reply_room)
        return replace(limits, folder=self.facts.folder)

    def _or(self, otherwise: T, steps: Steps[T]) -> Steps[T]:
        """A fault in a part that the turn can do without must not fail the turn."""
        try:
            return (yield from steps)
        except Exception as fault:
            self.cutter.faults.append(fault)
            return otherwise
