"""The body that goes upstream for a view, and how large it is."""

import msgspec

from proxy.compaction.policy import Policy
from proxy.compaction.view import View, mark_last
from proxy.messages import rounds
from proxy.messages.codec import Json, encode
from proxy.messages.markers import MOST_MARKERS, cache_lifetime, marker_for, take_last, with_prefix_marked
from proxy.messages.message import Message
from proxy.messages.replies import with_container
from proxy.messages.request import Request
from proxy.planner.record import Markers, Turn

SMOOTHING = 1_000  # tokens; upstream adds a few hundred of its own, which would swamp a small prompt
LEAST_SCALE, MOST_SCALE = 0.25, 4


class Outgoing:
    def __init__(self, request: Request, policy: Policy, record: Turn) -> None:
        self.request, self.policy, self.record = request, policy, record
        self.client_lifetime = cache_lifetime(request)
        self._with_container: Json = {}  # the latest hidden round that named one

    @property
    def markers(self) -> Markers:
        return self.record.markers or Markers()

    @property
    def lifetime(self) -> int | None:
        """For how many seconds the messages are cached."""
        return self.markers.messages or self.client_lifetime

    def edits(self, view: View) -> bool:
        """Does the body differ from the client's?"""
        return view.checkpoint is not None or self.record.markers is not None

    def own_tools(self, view: View) -> list[Json]:
        return view.tools_beside(self.request.prefix.tool_names)

    def own_tool_names(self, view: View) -> set[str]:
        return {tool["name"] for tool in self.own_tools(view)}

    def follows(self, reply: Json) -> None:
        """The next request is a hidden round after this reply."""
        if reply.get("container"):
            self._with_container = reply

    def fields(self, view: View) -> Json:
        """The body's fields, but for the messages."""
        fields = with_container(self.request.with_tools(self.own_tools(view)), self._with_container)
        if self.markers.prefix:
            fields = with_prefix_marked(fields, marker_for(self.markers.prefix))
        if view.checkpoint and view.checkpoint.cut_tokens and (budget := self._task_budget()):
            # Upstream counts the budget down over the messages that it gets, and has to be told of the others.
            remaining = max(0, budget["remaining"] - view.checkpoint.cut_tokens)
            fields["output_config"] = fields["output_config"] | {"task_budget": budget | {"remaining": remaining}}
        return fields

    def body(self, view: View) -> bytes:
        """The request's own bytes, where nothing changes."""
        return encode(self.fields(view) | {"messages": self._messages(view)}) if self.edits(view) else self.request.body

    def ping(self, view: View) -> bytes:
        """A body with the same prompt, which asks for no output."""
        fields = {name: value for name, value in self.fields(view).items() if name != "stream"}
        return encode(fields | {"max_tokens": 0, "messages": self._messages(view)})

    def estimate(self, view: View) -> int:
        return self.request.prefix.tokens + view.tokens

    def rescaled(self, view: View, reported: int | None, scale: float) -> float:
        """Upstream's tokens for each of ours. Where a gateway reports a size that cannot be true, it is 1."""
        estimate = self.estimate(view)
        if reported is None:
            return scale
        if not estimate * LEAST_SCALE <= reported <= (estimate + SMOOTHING) * 2 * MOST_SCALE:
            return 1
        return min((reported + SMOOTHING) / (estimate + SMOOTHING), MOST_SCALE)

    def _messages(self, view: View) -> list[msgspec.Raw]:
        messages = view.render()
        if self.markers.messages:
            for end in self._marked_ends(view):
                mark_last(messages, end, marker_for(self.markers.messages))
        elif view.under_way and self.client_lifetime and not self.request.parameters.cache_control:
            _advance_marker(messages)
        return messages

    def _marked_ends(self, view: View) -> list[int]:
        """Where the messages are marked. A marker looks back only 20 blocks, so the turn before gets one too."""
        ends = [lasting_end(view.messages, stop_at_reply=self.markers.stop_at_reply)]
        has_room = len(self.request.prefix.lifetimes) + bool(self.markers.prefix) + 2 <= MOST_MARKERS
        return [*ends, min(ends[0], rounds.last_round(view.messages))] if has_room else ends

    def _task_budget(self) -> Json | None:
        """The request's task budget, if we can lower it. Where upstream compacts too, it refuses `remaining`."""
        parameters = self.request.parameters
        budget = (parameters.output_config or {}).get("task_budget")
        if (
            not isinstance(budget, dict)
            or parameters.compaction
            or any(t.compacted for t in self.request.history.traits)
        ):
            return None
        remaining = budget.get("total") if budget.get("remaining") is None else budget["remaining"]
        return budget | {"remaining": remaining} if isinstance(remaining, int) else None


def lasting_end(messages: list[Message], *, stop_at_reply: bool) -> int:
    """How many of these the next request should repeat. A prefill comes back with the rest of the reply in it."""
    end = rounds.prefill_start(messages)
    if not stop_at_reply:
        return end
    return next((at + 1 for at in reversed(range(end)) if messages[at].role == "assistant"), 0)


def _advance_marker(messages: list[msgspec.Raw]) -> None:
    """The client's last marker moves past each hidden round, as the client would have moved it.

    A marker looks back only 20 blocks, so after many unmarked rounds the next turn would find nothing cached.
    """
    for position in reversed(range(len(messages))):
        messages[position], marker = take_last(messages[position])
        if marker:
            mark_last(messages, len(messages), marker)
            return
