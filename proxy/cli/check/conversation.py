"""The made-up conversation of a clerk who counts crates, played through the real planner with no store.

A refusal is raised past the planner, so that none of the planner's retries can hide one.
"""

import time
from dataclasses import dataclass

from proxy.cli.calling import Api, NoResult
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
from proxy.simulator import assistant, result, user
from proxy.tools import recall

SHELVES = 560  # at eight tokens or more each, the system prompt is over every model's least cacheable size of 4,096
AISLES_READ = 6
BAYS = 50
COLOURS = ("blue", "green", "white", "amber", "black")

TOOL: Json = {
    "name": "read_aisle",
    "description": "Read the stock list of one aisle.",
    "input_schema": {"type": "object", "properties": {"aisle": {"type": "integer"}}, "required": ["aisle"]},
}
SYSTEM = "You are a warehouse's stock clerk. Keep your answers to one sentence. The back room holds:\n" + "\n".join(
    f"Shelf {shelf} holds {shelf * 37 % 90 + 10} {COLOURS[shelf % 5]} crates." for shelf in range(SHELVES)
)

# A model with adaptive thinking skips it where a task is easy, so each request holds a sum.
ASK_FOR_CALL = (
    "The next aisle's number is the sum of the crates on shelves 17, 123, 240 and 391, times 13, modulo 47. "
    "Think it through carefully, then call read_aisle once with that number."
)
ASK_FOR_RECALL = (
    "Add up the crates on shelves 17, 123, 240 and 391, times 13, modulo 47, thinking it through carefully. "
    f"Then call {recall.NAME} once, with the query 'Bay N of aisle 2', where N is that number. "
    "I want to see that tool work, so call it even if you can see the line. Then tell me what it found."
)
GO_ON = "Thank you. Just answer OK."
RECALL_CALL: Json = {"type": "tool_use", "id": "toolu_check_recall", "name": recall.NAME, "input": {"query": "Bay 7"}}

MAX_TOKENS = 4_000
SMALL_BUDGET, LARGE_BUDGET = 2_000, 50_000  # the conversation's messages come to about 4,500 tokens
SUMMARY_TOKENS = 600
HIDDEN_ROUNDS = 2


def open_loop() -> list[Json]:
    """Enough rounds to cut, ending in a result. They have no thinking, so they need no signature."""
    messages = [user(f"Read aisles 1 to {AISLES_READ}.")]
    for aisle in range(1, AISLES_READ + 1):
        call = {"type": "tool_use", "id": f"toolu_check_{aisle}", "name": TOOL["name"], "input": {"aisle": aisle}}
        messages += [assistant(call), user(stock_list(call))]
    return messages


def asking(question: str) -> list[Json]:
    return [*open_loop(), assistant("I have read them all."), user(question)]


def stock_list(call: Json) -> Json:
    aisle = call["input"].get("aisle") if isinstance(call.get("input"), dict) else None
    lines = (f"Bay {bay} of aisle {aisle} has {bay * 11 % 40} crates." for bay in range(BAYS))
    return result(call, "\n".join(lines))


def longer_than(tokens: int) -> str:
    """A text of over so many tokens. Each word is at least one token, and there are a tenth more words than that."""
    return "crate shelf aisle stock clerk count truck store label " * (tokens // 8 + 1)


@dataclass(frozen=True)
class Sent:
    view: View
    reply: Json

    @property
    def was_cut(self) -> bool:
        return bool(self.view.checkpoint and self.view.checkpoint.trigger)


class Conversation:
    def __init__(
        self, api: Api, thinking: Json | None, history: list[Json], *, marks: bool, **settings: object
    ) -> None:
        """With `marks`, the client sets cache markers of its own."""
        self.history, self._marks = history, marks
        self.sent: list[Sent] = []  # in the latest turn
        self.summary_replies: list[Json] = []
        self.shown: list[Json] = []  # the latest reply, as the client got it
        self._api, self._thinking = api, thinking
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
        """Plays a turn with no proxy."""
        self.shown = self._api.message(self._body())["content"]
        self._go_on()

    def turn(self, *, cut: bool = False, summarise: bool = False, first_reply: Json | None = None) -> None:
        """`first_reply` is a call that stands in for the model's first answer, and saves that request."""
        options = RequestOptions(focus="" if summarise else None, budget=SMALL_BUDGET if cut else LARGE_BUDGET)
        self.sent, self._written = [], first_reply
        played = self._proxy.turn(Request("check", self._body()), options, "check", self._upstream)
        self._last, self.shown = played.planner, played.content
        if faults := self._last.cutter.faults:
            raise NoResult(f"a stage failed with {type(faults[0]).__name__}, which is a fault in compact-proxy")
        if cut and not self.sent[0].was_cut:
            raise NoResult("the proxy found nothing to cut")
        self._go_on()

    def ping(self) -> Json:
        """Sends the ping that would keep the latest turn's cache warm."""
        assert self._last
        return self._api.message(self._last.outgoing.ping(self._last.view), "keep-warm")

    def _go_on(self) -> None:
        """Adds the reply to the history, and the client's answer to whatever the model chose to do."""
        reply = resendable(self.shown) or [text_block("OK.")]
        answer = [stock_list(call) for call in self.calls] or [text_block(GO_ON)]
        self.history += [assistant(*reply), user(*answer)]

    def _body(self) -> bytes:
        """The cache markers go where an agent puts them: after the system prompt, and on the last block."""
        *earlier, last = self.history
        marker = {"cache_control": EPHEMERAL} if self._marks else {}
        marked = user(*last["content"][:-1], last["content"][-1] | marker)
        body = {
            "model": self._api.to.model,
            "max_tokens": MAX_TOKENS,
            "tools": [TOOL],
            "system": [text_block(SYSTEM) | marker],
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
