"""Getting a summary: which calls to make, what counts as an answer, and when to stop asking."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from proxy.compaction.checkpoint import Summary
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.summary import SummaryCall, summary_text
from proxy.messages.codec import Json, digest, encode
from proxy.messages.errors import CREDENTIAL_REFUSED, NOT_A_MESSAGE, ApiError, ErrorReply
from proxy.messages.request import Request
from proxy.messages.usage import Usage
from proxy.planner.cost import Bill
from proxy.planner.facts import Shared
from proxy.planner.lessons import Lessons, retry_after
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Prepared, Turn
from proxy.planner.steps import Ask, Compute, Step, Steps

INSTRUCTION_TOKENS = 500
NEVER_SENT = 1.5  # a view this many times the budget has not gone upstream, so no cache holds it
WRITTEN_SHARE = 0.68  # of the length that is asked for; real summaries run to about 2,700 tokens of 4,000
# With no cache to read, the writer gets a transcript of this share of the view, its long results cut short.
UNCACHED_SHARE = 0.5
UNCACHED_LEAST_TOKENS = 25_000
UNCACHED_MOST_TOKENS = 120_000  # under every model's published window
BACKGROUND_TIMES = 5  # a summary that no turn waits for may take this many times `summary_timeout`


class SummaryJob:
    """The making of one summary. It has steps of its own, since it can outlast its turn."""

    def __init__(
        self,
        call: SummaryCall,
        outgoing: Outgoing,
        shared: Shared,
        bill: Bill,
        lessons: Lessons,
        *,
        warm: bool,
        background: bool,
    ) -> None:
        self.call, self.bill, self.warm, self._policy = call, bill, warm, call.limits.policy
        self.turn, self._outgoing, self._shared, self._lessons = outgoing.record, outgoing, shared, lessons
        self.timeout = self._policy.summary_timeout * (BACKGROUND_TIMES if background else 1)
        self.key = summary_key(call, outgoing.record, call.limits)
        self.prepared = Prepared(self.key, call.depth, call.tokens, shared.clock() + self.timeout)
        self._background = background
        self._not_before = 0.0  # as upstream asked

    def steps(self) -> Steps[Summary]:
        """Raises an ApiError that says why, if no call gave a summary."""
        bodies = self._bodies()
        while True:
            reply = yield from self._ask((yield Compute(lambda: encode(bodies.pop(0)()))))
            try:
                return self._summary_in(reply)
            except ApiError:
                # A call of another form would not help with the credential, or with an upstream that is busy.
                hopeless = isinstance(reply, ErrorReply) and (reply.transient or reply.status == 401)
                if hopeless or not bodies:
                    raise

    def failed(self, error: ApiError) -> None:
        # A tenant can have many credentials, and a bad one must not pause the others. But a job in the background
        # follows a turn that upstream took with the same one.
        counts = error.status not in CREDENTIAL_REFUSED or self._background
        self._lessons.summary_failed(self.key, counts=counts, asked_pause=self._not_before - self._shared.clock())

    def _ask(self, body: bytes) -> Steps[Json | ErrorReply]:
        """Makes the call, with one retry if upstream allows one in time."""
        reply: Json | ErrorReply = yield Ask(body, "summary", 0, self.call.tokens)
        if (pause := self._pause_after(reply)) is not None and self._not_before < self.prepared.deadline:
            reply = yield Ask(body, "summary", pause, self.call.tokens)
            self._pause_after(reply)
        return reply

    def _pause_after(self, reply: Json | ErrorReply) -> float | None:
        pause = retry_after(reply) if isinstance(reply, ErrorReply) else None
        self._not_before = self._shared.clock() + pause if pause else 0
        return pause

    def _summary_in(self, reply: Json | ErrorReply) -> Summary:
        if isinstance(reply, ErrorReply):
            raise ApiError(reply.status, f"upstream answered {reply.status}")
        try:
            text = summary_text(reply)
        except NOT_A_MESSAGE:
            raise ApiError(502, "upstream's answer was not a message") from None
        self.bill.summarised(reply)
        if text is None:
            raise ApiError(502, f"the reply had no usable text, and stopped for {reply.get('stop_reason')!r:.40}")
        self._lessons.summary_made()
        return Summary(self.call.depth, text, self.call.limits.focus)

    def _bodies(self) -> list[Callable[[], Json]]:
        """The requests that could get this summary, cheapest first."""
        call, outgoing, model = self.call, self._outgoing, self._policy.summary_model or self.turn.model
        request, draft = outgoing.request, Draft(call.view, call.limits)
        room = draft.ceiling + request.prefix.tokens if model == request.parameters.model else float("inf")
        if window := self._shared.policy(model).window_tokens:
            room = min(room, window / call.limits.scale)
        flat = partial(call.flat, request, room, _transcript_tokens(draft))
        if not _can_append(draft, request):
            return [flat]
        appended = partial(call.appended, request, outgoing.fields(call.view), outgoing.lifetime if self.warm else None)
        return [appended, flat] if self.warm else [flat, appended]


@dataclass(frozen=True)
class Summarise(Step):
    """Carry out the job's own steps, and answer with its summary, or with None if there is none in time."""

    job: SummaryJob
    timeout: float


def summary_usage(draft: Draft, request: Request, tokens: int, *, warm: bool) -> Usage:
    """What a summary of this length is expected to be billed, in the form that its call will take."""
    scale, output = draft.limits.scale, round(WRITTEN_SHARE * tokens)
    if warm and _can_append(draft, request):
        shown = request.prefix.tokens + draft.total
        return Usage(input=INSTRUCTION_TOKENS, cache_read=round(shown * scale), output=output)
    return Usage(input=round(min(_transcript_tokens(draft), draft.total + INSTRUCTION_TOKENS) * scale), output=output)


def _can_append(draft: Draft, request: Request) -> bool:
    """Can the instruction follow the view as it was sent, in a call that is otherwise the client's?"""
    same_model = draft.policy.summary_model in (None, request.parameters.model)
    was_sent = draft.size - draft.newest_round <= NEVER_SENT * draft.budget
    fits = draft.total - draft.newest_round + INSTRUCTION_TOKENS <= draft.ceiling
    return same_model and request.allows_plain_answer and was_sent and fits


def _transcript_tokens(draft: Draft) -> float:
    return min(max(UNCACHED_SHARE * draft.size, UNCACHED_LEAST_TOKENS), UNCACHED_MOST_TOKENS)


def summary_key(call: SummaryCall, turn: Turn, limits: Limits) -> bytes:
    """What a summary is remembered by, so that a retry need not pay for it again, and no other conversation gets it."""
    kind = b"terse summary" if limits.trigger == "reactive" else b"summary"
    covered = call.view.history.links[call.depth - 1]
    return digest(kind, limits.focus.encode(), covered, encode([turn.prefix, turn.parent, turn.user]))
