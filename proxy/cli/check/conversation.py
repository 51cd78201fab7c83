"""A client's conversation through the real planner, with no store.

A refusal is raised past the planner, which never hears of it. So none of its retries can hide one.
"""

import time
from dataclasses import dataclass

from proxy.cli.calling.api import Api, NotTried
from proxy.cli.check import script
from proxy.compaction.checkpoint import Summary
from proxy.compaction.view import View
from proxy.messages.blocks import THINKING, is_own, resendable, text_block
from proxy.messages.codec import Json, encode
from proxy.messages.errors import ApiError
from proxy.messages.markers import EPHEMERAL
from proxy.messages.request import Request
from proxy.planner.facts import Facts, Shared, Wishes
from proxy.planner.known import Known
from proxy.planner.steps import Ask, Compact, FindSummary, Send, Step, Summarise, drive
from proxy.planner.turn import Planner
from proxy.settings import Settings, amended

MAX_TOKENS = 4_000
SMALL_BUDGET, LARGE_BUDGET = 2_000, 50_000  # the conversation's messages come to about 4,500 tokens
SUMMARY_TOKENS = 600
HIDDEN_ROUNDS = 2


@dataclass(frozen=True)
class Sent:
    view: View
    reply: Json

    @property
    def was_cut(self) -> bool:
        return bool(self.view.checkpoint and self.view.checkpoint.trigger)


class Conversation:
    def __init__(
        self, api: Api, model: str, thinking: Json | None, history: list[Json], *, marks: bool, **settings: object
    ) -> None:
        """With `marks`, the client sets cache markers of its own."""
        self.history, self._marks = history, marks
        self.sent: list[Sent] = []  # in the latest turn
        self.summary_replies: list[Json] = []
        self.shown: list[Json] = []  # the latest reply, as the client got it
        self._api, self._model, self._thinking = api, model, thinking
        self._settings = amended(Settings(), summary_tokens=SUMMARY_TOKENS, hidden_rounds=HIDDEN_ROUNDS, **settings)
        self._last: Planner | None = None
        self._written: Json | None = None

    @property
    def thought(self) -> bool:
        return any(block["type"] in THINKING for block in self.shown)

    @property
    def calls(self) -> list[Json]:
        return [block for block in self.shown if block["type"] == "tool_use"]

    @property
    def hidden_rounds(self) -> int:
        return self._last.record.hidden_rounds if self._last else 0

    def direct_turn(self) -> None:
        """As it would go with no proxy."""
        self.shown = self._api.message(self._body())["content"]
        self._go_on()

    def turn(self, *, cut: bool = False, summarise: bool = False, first_reply: Json | None = None) -> None:
        """`first_reply` is a call that stands in for the model's first answer, and saves that request."""
        request, last = Request("check", self._body()), self._last
        known = Known.after(request.history)
        if last:
            known = Known.after(request.history, last.record, last.view.checkpoint, last.hidden)
        settings = amended(self._settings, budget_tokens=SMALL_BUDGET if cut else LARGE_BUDGET)
        wishes = Wishes(focus="" if summarise else None)
        self._last = planner = Planner(Facts(request, known, Shared(settings.policy, time.time), wishes))
        self.sent, self.shown, self._written = [], [], first_reply
        drive(planner.steps(), self._carry_out)
        if faults := planner.cutter.faults:
            raise NotTried(f"a stage failed with {type(faults[0]).__name__}, which is a fault in compact-proxy")
        if cut and not self.sent[0].was_cut:
            raise NotTried("the proxy found nothing to cut")
        self._go_on()

    def ping(self) -> Json:
        """The one that would keep the latest turn's cache warm."""
        assert self._last
        return self._api.message(self._last.outgoing.ping(self._last.view), "keep-warm")

    def _go_on(self) -> None:
        """Adds the reply to the history, and the client's answer to whatever the model chose to do."""
        reply = resendable(self.shown) or [text_block("OK.")]
        answer = [script.result(call) for call in self.calls] or [text_block(script.GO_ON)]
        self.history += [script.assistant(*reply), script.user(*answer)]

    def _body(self) -> bytes:
        """Its cache markers go where an agent puts them: after the system prompt, and on the last block."""
        *earlier, last = self.history
        marker = {"cache_control": EPHEMERAL} if self._marks else {}
        marked = script.user(*last["content"][:-1], last["content"][-1] | marker)
        body = {
            "model": self._model,
            "max_tokens": MAX_TOKENS,
            "tools": [script.TOOL],
            "system": [text_block(script.SYSTEM) | marker],
            "messages": [*earlier, marked],
        }
        return encode(body | ({"thinking": self._thinking} if self._thinking else {}))

    def _carry_out(self, step: Step) -> object:
        match step:
            case Send():
                return self._send(step)
            case Compact():
                return step.run("")
            case FindSummary():
                return None
            case Summarise():
                return self._summarise(step)
        assert isinstance(step, Ask)
        self.summary_replies.append(self._api.message(step.body, "summary"))
        return self.summary_replies[-1]

    def _send(self, step: Send) -> Json:
        written, self._written = self._written, None
        reply: Json = {"content": [written], "stop_reason": "tool_use"} if written else self._api.message(step.body)
        self.sent.append(Sent(step.view, reply))
        self.shown += [block for block in reply["content"] if not is_own(block, step.own_tools)]
        return reply

    def _summarise(self, step: Summarise) -> Summary | None:
        try:
            return drive(step.job.steps(), self._carry_out)
        except ApiError:  # the model wrote no usable summary
            return None
