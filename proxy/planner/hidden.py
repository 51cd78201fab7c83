"""Hidden rounds: what a reply asks of the proxy's own tools, and the answers."""

from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from proxy.compaction.checkpoint import Hidden
from proxy.compaction.draft import Draft
from proxy.compaction.view import View
from proxy.messages.blocks import is_own, live_calls, resendable, text_block
from proxy.messages.codec import Json
from proxy.messages.message import Message
from proxy.planner.steps import Compute, Steps
from proxy.tools import compact, recall
from proxy.tools.answer import answer, with_note
from proxy.tools.past import Past

LEAST_PAGE_CHARS = 500
LAST_ROUND = "That was the last use of these tools that this reply allows. Go on with what you have."
STOPPED = "[compact-proxy stopped this reply after {} rounds of recalling history. Send any message to go on.]"


@dataclass(frozen=True)
class UpstreamReply:
    """One message from upstream, taken apart."""

    content: list[Json]
    visible: list[Json]  # what the client gets of it
    own_calls: list[Json]  # those to answer; none if the reply was cut off

    @classmethod
    def read(cls, reply: Json, own_tools: set[str]) -> "UpstreamReply":
        content, whole = reply["content"], reply.get("stop_reason") in ("tool_use", "end_turn")
        visible = [block for block in content if not is_own(block, own_tools)]
        return cls(content, visible, [block for block in live_calls(content) if whole and is_own(block, own_tools)])

    @property
    def calls_client(self) -> bool:
        return len(live_calls(self.content)) > len(self.own_calls)

    def answered(self, view: View, results: list[Json]) -> View:
        """The view for the next round."""
        made = [Message.make("assistant", resendable(self.content)), Message.make("user", results)]
        return view.extended([*made, *_turn_scoped(view)])

    def owing(self, view: View, results: list[Json]) -> Hidden:
        """The model also called the client, so our results go upstream with the client's, in its next request."""
        return Hidden(view.under_way, Message.make("assistant", resendable(self.content)), results)

    def unanswered(self, view: View, note: str | None, *, after_rounds: bool) -> Hidden | None:
        """The reply ends here. None if the client's echo of it will be all that upstream saw."""
        if self.visible == self.content and not (after_rounds or view.echo_would_differ(self.content)):
            return None
        last = resendable([*self.visible, text_block(note)] if note else self.visible)
        return Hidden(view.under_way, Message.make("assistant", last) if last else None, [])


def _turn_scoped(view: View) -> list[Message]:
    """The system messages that last until the next user message. Our results would end them in mid-turn."""
    since_user = takewhile(lambda message: message.role != "user", reversed(view.messages))
    scoped = [message for message in since_user if message.json.get("clear_at") == "next_user_message"]
    return [Message.of(message.json) for message in reversed(scoped)]  # with no cache marker


def answers(calls: list[Json], draft: Draft, *, may_compact: bool, last: bool) -> Steps[list[Json]]:
    # The model has to see the pages before they can be cut, so they must fit even at a token a character.
    page_chars = int(min(draft.policy.recall_page_chars, max(draft.target / len(calls), LEAST_PAGE_CHARS)))
    past, results = Past(draft.history, draft.limits.progress_notes), []
    for call in calls:
        if call["name"] == recall.NAME:
            work = partial(recall.recall, call, past, page_chars)
        else:
            work = partial(compact.acknowledge, call, draft, allowed=may_compact)
        results.append((yield Compute(work)))
    return [*results[:-1], with_note(results[-1], LAST_ROUND)] if last else results


def failures(calls: list[Json]) -> list[Json]:
    return [answer(call, "This tool failed. Go on without it.", error=True) for call in calls]
