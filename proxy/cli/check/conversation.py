"""A client's conversation through the real planner, with no store.

A refusal is raised past the planner, which never hears of it. So none of its retries can hide one.
"""

import time
from dataclasses import dataclass

from proxy.cli.calling.api import Api, NotTried
from proxy.cli.check import script
from proxy.compaction.view import View
from proxy.messages.blocks import THINKING, resendable, text_block
from proxy.messages.codec import Json, encode
from proxy.messages.markers import EPHEMERAL
from proxy.messages.request import Request
from proxy.planner.facts import RequestOptions, Shared
from proxy.planner.in_memory import InMemory
from proxy.planner.steps import Ask, Count, Send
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
        chosen = amended(Settings(), summary_tokens=SUMMARY_TOKENS, hidden_rounds=HIDDEN_ROUNDS, **settings)
        self._proxy = InMemory(Shared(chosen.policy, time.time), lambda until: time.sleep(max(0, until - time.time())))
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
        options = RequestOptions(focus="" if summarise else None, budget=SMALL_BUDGET if cut else LARGE_BUDGET)
        self.sent, self._written = [], first_reply
        played = self._proxy.turn(Request("check", self._body()), options, "check", self._upstream)
        self._last, self.shown = played.planner, played.content
        if faults := self._last.cutter.faults:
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

    def _upstream(self, step: Send | Ask | Count) -> Json:
        if not isinstance(step, Send):
            self.summary_replies.append(self._api.message(step.body, "summary"))
            return self.summary_replies[-1]
        written, self._written = self._written, None
        reply: Json = {"content": [written], "stop_reason": "tool_use"} if written else self._api.message(step.body)
        self.sent.append(Sent(step.view, reply))
        # A conversation cannot go on from an empty reply, such as a refusal.
        return reply if resendable(reply["content"]) else reply | {"content": [text_block("OK.")]}
