"""One turn, from top to bottom: mark, cut if due, send, recover from a refusal, answer our own tools, look ahead.

Where cache markers go is in `marking.py`, whether to cut in `decision.py`, and what to do about a refusal in
`recovery.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from proxy.compaction.checkpoint import Hidden
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.pins import with_pins
from proxy.compaction.policy import Policy
from proxy.compaction.view import View
from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.messages.models import model_named
from proxy.messages.usage import Usage
from proxy.planner.cost import Bill
from proxy.planner.cutting import Cutter
from proxy.planner.facts import Facts
from proxy.planner.hidden import STOPPED, UpstreamReply, answers, failures
from proxy.planner.lessons import Lessons
from proxy.planner.limits import limits_for
from proxy.planner.marking import Marking
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Refusal, Turn
from proxy.planner.recovery import Recovery
from proxy.planner.retrying import retry_after
from proxy.planner.steps import Failed, Reply, Send, Steps
from proxy.planner.warming import Warming

LATER_ROUND_PAUSES = (0.5, 1.5)  # an SDK retries a failed request, but not a stream that it has begun to read
# Anthropic's terms keep a subscription's tokens for its own applications, so we make no call of our own with one.
ONLY_FORWARDED = {"summary": False, "own_tools": "never", "keep_warm": 0, "add_cache_markers": False}
LONGEST_PAUSE = 60  # as long as clients would wait themselves


class Planner:
    """`steps` plans the turn. As it goes, `record`, `view` and `hidden` hold what there is to store.

    Its parts each write their own fields of `record`: the bill its sizes and costs, the marking its pace, the
    cutter its decision and stages, and the lessons what refusals have taught.
    """

    is_shadow = False

    def __init__(self, facts: Facts) -> None:
        request, wishes = facts.request, facts.wishes
        if wishes.subscription and facts.known.view.tools:  # a call to one would cost the login a request of ours
            facts = replace(facts, known=replace(facts.known, view=View.of(facts.known.view.history)))
        self.facts, self.policy = facts, _policy(facts)
        self.record = record = _new_record(facts)
        # Start from the stored view even when edits are off: the thinking in the history is signed against it.
        self.view = facts.known.view
        self.hidden: Hidden | None = None
        self.last_reply: Json = {}  # from upstream
        self.outgoing = Outgoing(request, self.policy, record)
        self._lessons = Lessons(facts, record)
        record.fallback = None if self.view.tools else self._lessons.fallback
        self.bill = Bill(facts, record, self.outgoing)
        self.marking = Marking(facts, record, self.outgoing, self.bill, self._lessons)
        self.cutter = Cutter(facts, record, self.outgoing, self.bill)
        self._client_allows_edits = not (wishes.off or request.repeats_earlier)
        # On a subscription a cut has no summary and no recall, and Claude Code's own compaction is better than that.
        self._client_compacts = wishes.subscription and not self.policy.states_budget and wishes.focus is None

    def steps(self) -> Steps[Reply | ErrorReply]:
        with self._surviving_faults():
            self.record.markers = self.marking.choose()
        ending = None
        while ending is None:
            with self._surviving_faults():
                self.view = yield from self._cut_if_due()
            reply = yield from self._send()
            if isinstance(reply, ErrorReply):
                return reply
            ending = yield from self._answer_own_calls(reply)
        with self._surviving_faults():
            ending = yield from self._look_ahead(ending)
        return ending

    @property
    def _may_edit(self) -> bool:
        """While upstream takes only the history itself, nothing is cut until it is refused as too long."""
        return self._client_allows_edits and self.record.fallback != "history"

    def _cut_if_due(self) -> Steps[View]:
        limits = self._limits()
        if not self._may_edit:
            self.cutter.keep(self.view, limits, "edits off")
            return self.view
        if self._client_compacts:
            self.cutter.keep(self.view, limits, "subscription")
            return with_pins(self.view, self.facts.pins)
        return with_pins((yield from self.cutter.cut_if_due(self.view, limits)), self.facts.pins)

    def _send(self) -> Steps[Json | ErrorReply]:
        """One answer from upstream. A call can be made again only while the client has seen nothing of it."""
        pauses = list(LATER_ROUND_PAUSES) if self.view.under_way else []
        recovery = Recovery(self.facts, self.record, self.outgoing, self.cutter, self._lessons)
        may_cut = self._client_allows_edits and not self._client_compacts
        # Where we only watch, stale thinking is the client's to deal with, unless an earlier edit of ours caused it.
        previous = self.facts.known.turn
        may_drop_thinking = not (self.is_shadow or self._client_compacts) or bool(previous and previous.checkpoint)
        answer = yield from self._call(self.view)
        while isinstance(answer, Failed) and not answer.midway:
            wait = retry_after(answer.error)
            if pauses and wait is not None and wait <= LONGEST_PAUSE:
                answer = yield from self._call(self.view, max(wait, pauses.pop(0)))
                continue
            mended = None
            with self._surviving_faults():
                mended = yield from recovery.next_view(
                    self.view, answer.error, may_cut=may_cut, may_drop_thinking=may_drop_thinking
                )
            if mended is None:
                break
            answer = yield from self._call(mended)
        if isinstance(answer, Failed):
            view, error = recovery.gave_up(self.view, answer.error)
            self._set_view(view)
            return error
        with self._surviving_faults():
            recovery.succeeded(self.view)
        return answer

    def _call(self, view: View, pause: float = 0) -> Steps[Json | Failed]:
        self._set_view(view)
        answer: Json | Failed = yield Send(self.outgoing.body(view), view, self.outgoing.own_tool_names(view), pause)
        if isinstance(answer, Failed):
            self.record.refusals += (Refusal(answer.error.status, answer.error.reason),)
        else:
            self.last_reply = answer
            with self._surviving_faults():
                self.bill.answered(view, answer)
                self.marking.answered(view, Usage.read(answer.get("usage")))
        return answer

    def _answer_own_calls(self, message: Json) -> Steps[Reply | None]:
        """Returns the turn's end, or None if the reply goes on with another round."""
        reply = UpstreamReply.read(message, self.outgoing.own_tool_names(self.view))
        record, cap = self.record, self.policy.hidden_rounds
        if not reply.own_calls or record.hidden_rounds == cap:
            note = STOPPED.format(cap) if reply.own_calls and not reply.calls_client else None
            self.hidden = reply.unanswered(self.view, note, after_rounds=record.hidden_rounds > 0)
            return Reply(note)
        record.hidden_rounds += 1
        record.own_calls += tuple(call["name"] for call in reply.own_calls)
        results = failures(reply.own_calls)
        with self._surviving_faults():
            draft, last = Draft(self.view, self._limits()), record.hidden_rounds == cap
            results = yield from answers(reply.own_calls, draft, may_compact=self._may_edit, last=last)
        if reply.calls_client:
            self.hidden = reply.owing(self.view, results)
            return Reply()
        self.view = reply.answered(self.view, results)
        self.outgoing.follows(message)
        return None

    def _look_ahead(self, ending: Reply) -> Steps[Reply]:
        """Adds what is to be done in the background: the pings, and the summary that the next cut will want."""
        warming = Warming(self.facts, self.record, self.outgoing, self.bill, self._lessons, self.view)
        warming.carry_account()
        calls_client = UpstreamReply.read(self.last_reply, self.outgoing.own_tool_names(self.view)).calls_client
        if self._client_allows_edits and warming.is_wanted(calls_client=calls_client):
            ending = replace(ending, warming=warming)
        if self._may_edit:
            ending = replace(ending, prepare=(yield from self.cutter.look_ahead(self.view, self._limits())))
        return ending

    def _set_view(self, view: View) -> None:
        self.view, self.record.checkpoint = view, view.checkpoint.id if view.checkpoint else None
        with self._surviving_faults():
            self.bill.sends(view)

    def _limits(self) -> Limits:
        return limits_for(self.facts, self.policy, self.record, self._lessons)

    @contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        """A fault in a part that the turn can do without is recorded, and does not fail the turn."""
        try:
            yield
        except Exception as fault:
            self.cutter.faults.append(fault)


def _policy(facts: Facts) -> Policy:
    request = facts.request
    policy = facts.shared.policy(request.options.model).with_budget(facts.wishes.budget)
    if facts.wishes.subscription:
        return policy.model_copy(update=ONLY_FORWARDED)
    # A summary must be written in the conversation's region. If its model cannot promise that, the request's own does.
    if request.fields.get("inference_geo") and not model_named(policy.summary_model or "").takes_region:
        return policy.model_copy(update={"summary_model": None})
    return policy


def _new_record(facts: Facts) -> Turn:
    request, known = facts.request, facts.known
    turn = Turn(
        tenant=request.tenant,
        at=facts.shared.clock(),
        model=request.options.model,
        user=request.user,
        parent=known.parent,
        starts_part=known.starts_part,
        link=request.history.links[-1],
        depth=len(request.history),
        unseen=known.unseen,
        prefix=request.preamble.digest,
        side=facts.wishes.side,
        subscription=facts.wishes.subscription,
        drift=known.drift,
    )
    if previous := known.turn:
        turn.scale, turn.prepared, turn.cached = previous.scale, previous.prepared, previous.cached
    return turn
