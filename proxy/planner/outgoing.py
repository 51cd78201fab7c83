"""The body that goes upstream for a view, and how large it is."""

import msgspec

from proxy.compaction.draft import Limits
from proxy.compaction.policy import Policy
from proxy.compaction.view import View, mark_last
from proxy.messages.codec import Json, encode
from proxy.messages.markers import EPHEMERAL, SECONDS, cache_lifetime, take_last
from proxy.messages.request import Request
from proxy.tools import offered

SMOOTHING = 1_000  # tokens; upstream adds a few hundred of its own, which would swamp a small prompt
LEAST_SCALE, MOST_SCALE = 0.25, 4
WINDOW_MARGIN = 0.97


class Outgoing:
    def __init__(self, request: Request, policy: Policy, *, edits: bool = True) -> None:
        self.request, self.policy = request, policy
        self.client_lifetime = cache_lifetime(request)
        unmarked = not (self.client_lifetime or request.preamble.lifetimes)
        self.adds_markers = policy.add_cache_markers and unmarked and edits
        self.lifetime = SECONDS["5m"] if self.adds_markers else self.client_lifetime

    def own_tools(self, view: View) -> list[Json]:
        return view.tools_beside(self.request.preamble.tool_names)

    def own_tool_names(self, view: View) -> set[str]:
        return {tool["name"] for tool in self.own_tools(view)}

    def fields(self, view: View) -> Json:
        """All but the messages."""
        fields = self.request.with_tools(self.own_tools(view))
        # The marker after the system prompt is the one that outlives a compaction.
        if self.adds_markers and (system := self.request.system) and system[-1].get("text"):
            fields["system"] = [*system[:-1], system[-1] | {"cache_control": EPHEMERAL}]
        return fields

    def body(self, view: View) -> bytes:
        """The request's own bytes, where nothing changes."""
        if view.checkpoint is None and not self.adds_markers:
            return self.request.body
        messages = view.render()
        if self.adds_markers:
            mark_last(messages, len(messages), EPHEMERAL)
        elif view.under_way and self.client_lifetime and not self.request.options.cache_control:
            _advance_marker(messages)
        return encode(self.fields(view) | {"messages": messages})

    def estimate(self, view: View) -> int:
        return self.request.preamble.tokens + view.tokens

    def rescaled(self, view: View, reported: int | None, scale: float) -> float:
        """Some gateways report next to nothing, or a constant, and then our own estimate stands."""
        estimate = self.estimate(view)
        if reported is None:
            return scale
        if not estimate * LEAST_SCALE <= reported <= (estimate + SMOOTHING) * 2 * MOST_SCALE:
            return 1
        return min((reported + SMOOTHING) / (estimate + SMOOTHING), MOST_SCALE)

    def limits(self, scale: float, window: int | None, output: int | None = None) -> Limits:
        """`output` is the room that upstream demands for the reply. Most models demand none."""
        request, room = self.request, None
        if window := min(filter(None, (window, self.policy.window_tokens)), default=None):
            # A count of tokens has no max_tokens, and must leave the room that its request will.
            reply = output or min(request.options.max_tokens or window, window / 8)
            # Where the system prompt alone is too long, no cut would help.
            room = max((window - reply) * WINDOW_MARGIN - request.preamble.tokens * scale, 0) or None
        tools = offered(request, self.policy)
        return Limits(self.policy, scale=scale, room=room, tools=tools, manual_thinking=request.manual_thinking)


def _advance_marker(messages: list[msgspec.Raw]) -> None:
    """The client's last marker moves past each hidden round, as the client would have moved it.

    A marker looks back only 20 blocks, so after many unmarked rounds the next turn would find nothing cached.
    """
    for position in reversed(range(len(messages))):
        messages[position], marker = take_last(messages[position])
        if marker:
            mark_last(messages, len(messages), marker)
            return
