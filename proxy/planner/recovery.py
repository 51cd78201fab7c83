"""What to send after a refusal. A turn that would have worked with no proxy has to work with it.

We know how to mend two refusals: a prompt that is too long, and thinking that has gone stale. Any other may be due to
a rule that we do not know, so we take our edits back: first our markers, then our tools, and then all the rest.
"""

from dataclasses import replace

from proxy.compaction import pipeline
from proxy.compaction.checkpoint import Checkpoint
from proxy.compaction.draft import Limits
from proxy.compaction.view import View
from proxy.messages import errors
from proxy.messages.errors import ErrorReply
from proxy.planner.cutting import Cutter
from proxy.planner.decision import is_by_choice
from proxy.planner.facts import Facts
from proxy.planner.lessons import Lessons
from proxy.planner.limits import limits_for
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Fallback, Turn
from proxy.planner.steps import Compact, Steps

NOT_ABOUT_THE_BODY = (401, 402, 404, 408, 409, 429)
GATEWAY_FAULTS = (404, 500, 502, 503)  # some fail on our markers or tools as if they were broken, or had no such model


class Recovery:
    """For one round. Each remedy is tried once at most, which bounds the number of requests."""

    def __init__(self, facts: Facts, record: Turn, outgoing: Outgoing, cutter: Cutter, lessons: Lessons) -> None:
        self._facts, self._record, self._outgoing, self._cutter, self._lessons = (
            facts,
            record,
            outgoing,
            cutter,
            lessons,
        )
        self._tried: set[str] = set()
        self._first_refused: tuple[View, ErrorReply] | None = None  # the view that we fell back from, and its refusal
        self._before = record.fallback, record.stages
        self._markers = record.markers
        self._on_markers: ErrorReply | None = None  # the refusal for which they were taken off

    def next_view(
        self, refused: View, error: ErrorReply, *, may_cut: bool, may_drop_thinking: bool
    ) -> Steps[View | None]:
        """None if there is nothing left to try."""
        if overflow := errors.overflow(error.status, error.body):
            self._lessons.overflowed(overflow, refused)
            if overflow.window:
                self._record.scale = self._outgoing.rescaled(refused, overflow.size, self._record.scale)
            return (yield from self._after_overflow(refused, error, may_cut))
        if errors.stale_thinking(error.body):
            return (yield from self._after_stale_thinking(refused)) if may_drop_thinking else None
        about_edits = _may_be_about_our_edits(error)
        if markers := self._record.markers:
            suspect = about_edits or (error.status in GATEWAY_FAULTS and not self._lessons.has_accepted(markers))
            if suspect and self._first_try("no-markers"):
                self._on_markers = error
                self._record.markers, self._record.fallback = None, self._record.fallback or "no-markers"
                return refused
        fails_on_tools = error.status in GATEWAY_FAULTS and refused.tools and not self._lessons.has_accepted_tools
        if about_edits or fails_on_tools:
            return (yield from self._fall_back(refused, error))
        return None

    def succeeded(self, view: View) -> None:
        if view.tools:
            self._lessons.tools_accepted()
        if self._markers and self._on_markers and self._first_refused is None:
            self._lessons.markers_refused(self._markers, by_chance=self._on_markers.transient)
        if self._record.fallback not in (self._before[0], "no-markers"):
            by_chance = bool(self._first_refused and self._first_refused[1].transient)
            # In a later round upstream has already accepted our tools, so they are not what it refuses.
            self._lessons.fell_back(
                self._record.fallback, for_tenant=not self._record.hidden_rounds, by_chance=by_chance
            )

    def gave_up(self, view: View, error: ErrorReply) -> tuple[View, ErrorReply]:
        """The view to keep, and the error for the client. A fallback that did not work teaches us nothing."""
        if self._first_refused:
            self._record.fallback, self._record.stages = self._before
        if self._record.fallback == "no-markers":
            self._record.fallback = None
        if self._first_refused is None:
            return view, error
        # If the fallback failed only because it was too long or its thinking was stale, report the first refusal.
        ours_is_better = errors.overflow(error.status, error.body) or errors.stale_thinking(error.body)
        return self._first_refused[0], self._first_refused[1] if ours_is_better else error

    def _after_overflow(self, refused: View, error: ErrorReply, may_cut: bool) -> Steps[View | None]:
        if self._first_refused is None and may_cut and self._first_try("too long"):
            view = yield from self._cutter.cut(refused, self._limits(), "too long")
            if view is not refused:
                self._record.fallback = None if self._record.fallback == "history" else self._record.fallback
                return view
        # Our tools or a recalled page can be what took it over the limit.
        return self._history(refused, error) if refused.history_tokens < refused.tokens else None

    def _after_stale_thinking(self, refused: View) -> Steps[View | None]:
        """Also where edits are off: the thinking may be bound to a view whose checkpoint is lost, and would stay so."""
        request = self._facts.request
        # After a fallback it is our doing: the thinking is bound to the edits that we have just taken back.
        allowed = self._first_refused or not (request.wants_binding_errors or request.repeats_earlier)
        if not (allowed and self._first_try(f"stale thinking, {self._record.fallback}")):
            return None
        limits = replace(self._limits(), tools=[], adds_tools=False)  # thinking cannot be recalled, so none are needed
        view = yield from self._cutter.cut(refused, limits, "stale thinking")
        return None if view is refused else view

    def _fall_back(self, refused: View, error: ErrorReply) -> Steps[View | None]:
        if refused.tools and self._first_try("no-tools"):
            self._begin("no-tools", refused, error)
            if self._markers and self._lessons.has_accepted(self._markers):  # they were not the cause
                self._record.markers = self._markers
            return (yield from self._without_tools(refused))
        return self._history(refused, error)

    def _without_tools(self, refused: View) -> Steps[View]:
        """Built anew from the history, since a carry-over and its stubs tell the model to use those tools."""
        history, checkpoint = refused.history, refused.checkpoint
        limits = self._limits()
        if not (checkpoint and refused.is_shortened) or is_by_choice(refused, limits):
            return View.of(history)
        whole = View.of(history, Checkpoint.uncut(checkpoint.link, [], checkpoint.summary))
        thinking = pipeline.DROP_THINKING if self._facts.known.view.tools else ()  # it is bound to the tools
        outcome: pipeline.Outcome = yield Compact(whole, limits, (*thinking, *pipeline.SPILL, *pipeline.ALL))
        return outcome.view if outcome.stages else View.of(history)

    def _history(self, refused: View, error: ErrorReply) -> View | None:
        whole, window = View.of(refused.history), self._record.window
        fits = not window or self._outgoing.estimate(whole) * self._record.scale <= window
        if not (fits and self._outgoing.edits(refused) and self._first_try("history")):
            return None
        self._begin("history", refused, error)
        self._record.stages, self._record.markers = "", None
        return whole

    def _begin(self, fallback: Fallback, refused: View, error: ErrorReply) -> None:
        if self._first_refused is None:
            self._first_refused, self._before = (refused, error), (self._record.fallback, self._record.stages)
        self._record.fallback = fallback

    def _limits(self) -> Limits:
        return limits_for(self._facts, self._outgoing.policy, self._record, self._lessons)

    def _first_try(self, remedy: str) -> bool:
        first = remedy not in self._tried
        self._tried.add(remedy)
        return first


def _may_be_about_our_edits(error: ErrorReply) -> bool:
    if error.status == 200:  # inside a stream
        return b"invalid_request_error" in error.body
    return 400 <= error.status < 500 and error.status not in NOT_ABOUT_THE_BODY
