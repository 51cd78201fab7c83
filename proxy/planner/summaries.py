"""Getting a summary: which calls to make, what counts as an answer, and when to stop asking."""

from collections.abc import Callable
from functools import partial

from proxy.compaction.checkpoint import Summary
from proxy.compaction.draft import Draft
from proxy.compaction.summary_call import SummaryCall, summary_text
from proxy.messages.codec import Json, encode
from proxy.messages.errors import CREDENTIAL_REFUSED, NOT_A_MESSAGE, ApiError, ErrorReply
from proxy.messages.usage import Usage
from proxy.planner.cost import Bill
from proxy.planner.facts import Shared
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Prepared
from proxy.planner.steps import Ask, Compute, Steps
from proxy.planner.summary_key import summary_key

INSTRUCTION_TOKENS = 400
NEVER_SENT = 1.5  # a view this many times the budget has not gone upstream, so no cache holds it


class SummaryJob:
    """It has steps of its own, since it goes on after a client that leaves, and may run in the background."""

    def __init__(self, call: SummaryCall, outgoing: Outgoing, shared: Shared, bill: Bill, *, cold: bool) -> None:
        self.call, self.bill, self.cold, self.policy = call, bill, cold, call.limits.policy
        self.key = summary_key(call.view.history, call.depth, call.limits)
        self._outgoing, self._shared = outgoing, shared
        self._model = self.policy.summary_model or outgoing.request.options.model
        self._breaker = outgoing.request.tenant, self._model

    @property
    def prepared(self) -> Prepared:
        return Prepared(self.key, self.call.depth, self.call.tokens)

    @property
    def paused(self) -> bool:
        """Summaries keep failing for this tenant and model, so none is tried for a while."""
        return self._shared.clock() < self._shared.summary_failures.get(self._breaker, (0, 0))[1]

    def steps(self) -> Steps[Summary]:
        """Raises the last call's ApiError if no call gave a summary."""
        *earlier, last = self._bodies()
        for body in earlier:
            try:
                return (yield from self._ask(body))
            except ApiError:
                continue
        return (yield from self._ask(last))

    def failed(self, error: ApiError) -> None:
        if error.status in CREDENTIAL_REFUSED:  # a tenant can have many, and a bad one must not pause the others
            return
        failures = self._shared.summary_failures.get(self._breaker, (0, 0))[0] + 1
        pause = self.policy.summary_pause if failures >= self.policy.summary_failures else 0
        self._shared.summary_failures[self._breaker] = failures, self._shared.clock() + pause

    def _ask(self, body: Callable[[], Json]) -> Steps[Summary]:
        reply = yield Ask((yield Compute(lambda: encode(body()))))
        if isinstance(reply, ErrorReply):
            raise ApiError(reply.status, f"upstream answered {reply.status}")
        try:
            text, usage = summary_text(reply), Usage.read(reply.get("usage"))
        except NOT_A_MESSAGE:
            raise ApiError(502, "upstream's answer was not a message") from None
        self.bill.summarised(usage)
        if text is None:
            raise ApiError(502, f"the reply had no usable text, and stopped for {reply.get('stop_reason')!r:.40}")
        self._shared.summary_failures.pop(self._breaker, None)
        return Summary(self.call.depth, text, self.call.limits.focus)

    def _bodies(self) -> list[Callable[[], Json]]:
        """The requests that could get this summary, cheapest first."""
        call, outgoing = self.call, self._outgoing
        request, scale, draft = outgoing.request, call.limits.scale, Draft(call.view, call.limits)
        same_model = self._model == request.options.model
        room = draft.ceiling + request.preamble.tokens if same_model else float("inf")
        if window := self._shared.policy(self._model).window_tokens:
            room = min(room, window / scale)
        flat = partial(call.flat, request, room - call.max_tokens / scale)
        cached = draft.size - draft.newest_round <= NEVER_SENT * draft.budget
        fits = draft.total - draft.newest_round + INSTRUCTION_TOKENS <= draft.ceiling
        if same_model and request.allows_plain_answer and cached and fits:
            lifetime = None if self.cold else outgoing.lifetime
            return [partial(call.appended, request, outgoing.fields(call.view), lifetime), flat]
        return [flat]
