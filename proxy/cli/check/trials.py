"""Each thing that the proxy assumes of upstream, and the short conversation that tries it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from proxy.cli.calling import Api, NoResult, Refused
from proxy.cli.check.conversation import (
    ASK_FOR_CALL,
    ASK_FOR_RECALL,
    GO_ON,
    RECALL_CALL,
    Conversation,
    asking,
    longer_than,
    open_loop,
)
from proxy.cli.terminal import Failure
from proxy.messages import errors
from proxy.messages.codec import Json, encode
from proxy.messages.models import LONG_WINDOW, model_named
from proxy.messages.usage import Usage
from proxy.simulator import user

ADAPTIVE: Json = {"type": "adaptive"}
MANUAL: Json = {"type": "enabled", "budget_tokens": 1_024}
CACHE_SLACK = 300  # tokens; upstream adds a few after the last marker, and some caches work in whole pages
MOST_WINDOW = 2 * LONG_WINDOW  # exceeding a larger window would take too large a request

NO_TOOLS, NO_EDITS, NO_SUMMARY = "--own-tools never", "--shadow", "--no-summary"
NO_MARKERS, NO_PINGS = "--no-add-cache-markers", "--keep-warm 0"
NO_CACHE = "--cache-read-price 1 --cache-write-price 1 --cache-write-1h-price 1"


@dataclass(frozen=True)
class Line:
    name: str
    assumption: str
    result: Literal["holds", "fails", "could not be tried"]
    detail: str  # our own words and numbers, so it is safe to publish
    setting: str | None = None  # the flag that avoids the failure
    said: str = ""  # upstream's words, for the terminal alone


class Fails(Exception):
    def __init__(self, why: str, setting: str, said: str = "") -> None:
        self.why, self.setting, self.said = why, setting, said


class Trials:
    """A trial returns what it saw if its assumption holds, and else raises `Fails` or `NoResult`.

    Each trial does without the features that an earlier one found to fail, so that one cause fails only one line.
    """

    def __init__(self, api: Api) -> None:
        self._api, self._model, self._policy = api, api.to.model, api.policy
        self._failed: set[str] = set()
        self._thinking: Json | None = None
        self._takes_markers = False  # the first contact goes without any
        self._plain = self._first_contact()
        self._takes_markers = self._accepts_markers()

    def run(self) -> Iterator[Line]:
        yield self._line("markers", "The proxy's cache markers are accepted and read", self._markers, NO_MARKERS)
        yield self._line("ping", "A ping reads the cache", self._ping, NO_PINGS)
        yield self._line("tools", "The proxy's tools are accepted", self._tools, NO_TOOLS)
        yield self._line("hidden_round", "A hidden round can be put back", self._hidden_round, NO_TOOLS)
        yield self._line("cut", "A cut in an open tool loop with thinking is accepted", self._cut, NO_EDITS)
        yield self._line("cache", "The cache holds between checkpoints", self._cache, NO_EDITS)
        yield self._line("summary", "A summary call reads the cache", self._summary, NO_SUMMARY)
        yield self._line("stale_thinking", "A refusal of stale thinking is understood", self._stale_thinking, NO_EDITS)
        yield self._line("too_long", "A refusal of a long prompt is understood", self._too_long, NO_EDITS)

    def _line(self, name: str, assumption: str, trial: Callable[[], str], if_refused: str) -> Line:
        try:
            return Line(name, assumption, "holds", trial())
        except Refused as refusal:
            failure = Fails(f"upstream refused it with status {refusal.status}", if_refused, refusal.said)
        except Fails as found:
            failure = found
        except NoResult as stop:
            return Line(name, assumption, "could not be tried", stop.why, said=stop.said)
        self._failed.add(name)
        return Line(name, assumption, "fails", failure.why, failure.setting, failure.said)

    def _first_contact(self) -> Conversation:
        """Plays a turn with no proxy, to find the kind of thinking that the model takes. A refusal costs nothing."""
        self._api.refuse_compact_proxy()
        for self._thinking in (ADAPTIVE, MANUAL, None):
            plain = self._conversation(asking(ASK_FOR_CALL))
            try:
                plain.direct_turn()
                break
            except Refused as refusal:
                if refusal.status == 404:
                    lacks = f"{self._api.origin} has no model {self._model}, or no Messages API"
                    raise Failure(f"{lacks} (status 404): see --model, --route and --upstream") from None
                if refusal.status not in (400, 422) or not self._thinking:
                    raise Failure(f"at a plain request to {self._api.origin} for {self._model}, {refusal}") from None
        return plain

    def _accepts_markers(self) -> bool:
        """If upstream refuses a client's own markers, the trials go without them."""
        try:
            Conversation(self._api, None, asking(GO_ON), marks=True).direct_turn()
        except NoResult as stop:
            return not isinstance(stop, Refused)
        return True

    def _conversation(
        self, history: list[Json], *, may_think: bool = True, marks: bool = True, **settings: object
    ) -> Conversation:
        without_tools = self._policy.own_tools == "never" or self._failed & {"tools", "hidden_round"}
        usual = {"own_tools": "never" if without_tools else "auto", "summary": False, "add_cache_markers": False}
        thinking, marks = self._thinking if may_think else None, marks and self._takes_markers
        return Conversation(self._api, thinking, history, marks=marks, **usual | settings)

    def _markers(self) -> str:
        """For an application that sets no markers, the second turn writes the cache, and the third reads it."""
        if not self._policy.add_cache_markers:
            raise NoResult("the proxy's markers are switched off")
        talk = self._conversation(asking(GO_ON), may_think=False, marks=False, add_cache_markers=True)
        talk.turn()
        talk.turn()
        written = talk.sent[0].reply
        self._needs_cache()
        talk.turn()
        return self._read_cache(written, talk.sent[0].reply, NO_MARKERS)

    def _ping(self) -> str:
        if self._policy.keep_warm == 0:
            raise NoResult("pings are switched off")
        self._needs_cache()
        talk = self._conversation(asking(GO_ON), may_think=False)
        try:
            talk.turn()
        except Refused as refusal:
            raise NoResult("upstream refused the turn before it", refusal.said) from None
        return self._read_cache(talk.sent[0].reply, talk.ping(), NO_PINGS)

    def _tools(self) -> str:
        self._needs_tools()
        talk = self._conversation(asking(GO_ON), own_tools="always", summary=self._policy.summary)
        try:
            talk.turn()
        except Refused:
            if not talk.sent:  # a later request is a hidden round, which has a line of its own
                raise
        return " and ".join(tool["name"] for tool in talk.sent[0].view.tools)

    def _hidden_round(self) -> str:
        self._needs_tools()
        talk, caller = self._conversation(asking(ASK_FOR_RECALL), own_tools="always"), "the model's call"
        talk.turn()
        if not talk.hidden_rounds:
            # Manual thinking wants a signed block before the call, and only the model can write one.
            history, caller = asking(ASK_FOR_RECALL), "a call written for the model, which made none"
            talk = self._conversation(history, may_think=self._thinking != MANUAL, own_tools="always")
            talk.turn(first_reply=RECALL_CALL)
        detail = f"{caller}, {'with' if talk.thought else 'without'} thinking"
        talk.turn()
        if all(entry.origin != "hidden" for entry in talk.sent[0].view.entries):
            raise NoResult("the proxy did not put the round back, which is a fault in compact-proxy")
        return detail

    def _cut(self) -> str:
        talk = self._conversation(list(self._plain.history))
        lacking = self._why_no_thinking() or (None if self._plain.calls else "the model called no tool")
        if lacking:
            talk = self._conversation(open_loop(), may_think=self._thinking != MANUAL)
        talk.turn(cut=True)
        if lacking:
            raise NoResult(f"{lacking}; a cut in a loop without thinking was accepted")
        return f"with {'manual' if self._thinking == MANUAL else 'adaptive'} thinking"

    def _cache(self) -> str:
        self._needs_cache()
        talk = self._conversation(asking(ASK_FOR_CALL))
        try:
            talk.turn(cut=True)
        except Refused as refusal:
            if "cut" in self._failed:
                raise NoResult("upstream refuses cuts", refusal.said) from None
            raise
        # A hidden round can bring on a second cut, and the next turn extends only the last.
        cached = next(sent for sent in talk.sent if sent.view.checkpoint is talk.sent[-1].view.checkpoint)
        talk.turn()
        return self._read_cache(cached.reply, talk.sent[0].reply, NO_EDITS if self._any_cache_read() else NO_CACHE)

    def _summary(self) -> str:
        if not self._policy.summary:
            raise NoResult("summaries are switched off")
        if self._policy.summary_model not in (None, self._model):
            raise NoResult("summary_model is another model, which shares no cache with this one")
        talk = self._conversation(asking(ASK_FOR_CALL), summary=True)
        talk.turn()
        cached = talk.sent[0].reply
        try:
            talk.turn(summarise=True)
        except Refused:
            if not (talk.summary_replies and "cut" in self._failed):
                raise
        if not talk.summary_replies:
            raise NoResult("the proxy asked for no summary")
        self._needs_cache()  # not earlier, since even an upstream with no cache must accept the call
        return self._read_cache(cached, talk.summary_replies[0], NO_SUMMARY)

    def _stale_thinking(self) -> str:
        """Sends thinking after a changed message, as the proxy does when it has lost a checkpoint."""
        if lacking := self._why_no_thinking():
            raise NoResult(lacking)
        talk = self._conversation([user("Read the first aisles."), *self._plain.history[1:]])
        try:
            talk.direct_turn()
        except Refused as refusal:
            if errors.stale_thinking(refusal.body):
                return f"status {refusal.status}"
            raise Fails(_unknown_words(refusal), NO_EDITS, refusal.said) from None
        raise NoResult("upstream accepts thinking after an edit, so there is no refusal to read")

    def _too_long(self) -> str:
        if self._policy.window_tokens:
            raise NoResult("window_tokens is set, so the proxy cuts before upstream would refuse")
        window = self._api.window()
        if not window:
            raise NoResult("upstream does not state the model's window, and a prompt that fitted would be billed")
        # A gateway can list less than the model takes. Only a prompt over every figure is sure to be refused.
        long_context = "context-1m" in self._api.to.headers.get("anthropic-beta", "")
        widest = max(window, model_named(self._model).window or 0, LONG_WINDOW if long_context else 0)
        if widest > MOST_WINDOW:
            raise NoResult(f"a prompt of over {widest:,} tokens is too large to send")
        messages, setting = [user(longer_than(widest))], f"--window-tokens {window}"
        try:
            self._api.message(encode({"model": self._model, "max_tokens": 16, "messages": messages}))
        except Refused as refusal:
            if not (overflow := refusal.overflow):
                raise Fails(_unknown_words(refusal), setting, refusal.said) from None
            if overflow.window:
                return f"it names a window of {overflow.window:,} tokens"
            if overflow.cause:
                raise NoResult("upstream refused the body's size, perhaps before it counted tokens") from None
            return "it names no window"
        raise Fails("upstream accepted a prompt over its window, so it may drop part of one unseen", setting)

    def _needs_tools(self) -> None:
        if self._policy.own_tools == "never":
            raise NoResult("the proxy's tools are switched off")
        if "tools" in self._failed:
            raise NoResult("upstream refuses the proxy's tools")

    def _needs_cache(self) -> None:
        if not self._takes_markers:
            raise NoResult("upstream refuses cache markers")
        if self._policy.cache_read_price >= 1:
            raise NoResult("cache_read_price says that a cache saves nothing here")

    def _any_cache_read(self) -> bool:
        return any(usage.cache_read for usage in self._api.usages)

    def _why_no_thinking(self) -> str | None:
        if not self._thinking:
            return "upstream refuses to think, even with no proxy"
        return None if self._plain.thought else "the model did not think"

    def _read_cache(self, earlier: Json, later: Json, setting: str) -> str:
        """Checks that the later request read all of the earlier one, which it starts with, from the cache."""
        usage, cached = later.get("usage"), Usage.read(earlier.get("usage")).prompt
        if not (cached and isinstance(usage, dict) and usage.get("cache_read_input_tokens") is not None):
            raise NoResult("upstream accepted the request, but does not report its use of a cache")
        read = Usage.read(usage).cache_read
        detail = f"{read:,} of {cached:,} tokens were read"
        if not read or read < cached - CACHE_SLACK:
            raise Fails(detail if self._any_cache_read() else f"{detail}, as on every request so far", setting)
        return detail


def _unknown_words(refusal: Refused) -> str:
    return f"upstream refused it with status {refusal.status}, in words that the proxy does not know"
