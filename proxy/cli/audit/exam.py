"""The audit's calls: one writes questions, three answer them, each from what it is shown, and one marks the answers."""

import random
import re
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from proxy.cli.audit import prompts
from proxy.cli.audit.cut import Cut
from proxy.cli.audit.prompts import Mark, Question
from proxy.cli.calling.api import Api, NotTried, Refused
from proxy.compaction.draft import Limits, has_recall
from proxy.compaction.policy import Policy
from proxy.compaction.rebuild import without_thinking
from proxy.compaction.summary_call import THINKING_TOKENS, thinking_tokens
from proxy.compaction.view import View, mark_last
from proxy.messages import errors
from proxy.messages.blocks import live_calls, resendable, text_block, unmarked
from proxy.messages.codec import Json, encode
from proxy.messages.history import BadRef, ref
from proxy.messages.markers import EPHEMERAL, with_prefix_marked
from proxy.messages.message import Message
from proxy.messages.models import REGION_PREMIUM, STANDARD_WINDOW, model_named
from proxy.messages.request import Request
from proxy.messages.tokens import BYTES_PER_TOKEN, text_tokens
from proxy.messages.usage import Usage
from proxy.planner.prices import Prices
from proxy.relay.routes import route_of
from proxy.tools import recall
from proxy.tools.answer import answer
from proxy.tools.past import Past

Source = Literal["view", "recall", "history"]  # what an answerer has

REPLY_TOKENS = 8_000  # beside thinking
LEAST_THINKING = THINKING_TOKENS["high"]  # a model that we do not know by its name may think unasked
RECALL_ROUNDS = 4
ROUND_CHARS = 45_000  # of recalled text, for all of a round's calls together
HISTORY_SHARE, TRANSCRIPT_SHARE = 0.9, 0.75  # of the window; the rest is for the questions and the reply
WRITER_TRIES = 4  # each with half the transcript, while upstream says that it is too long
LIKELY_OUTPUT, LIKELY_QUESTIONS = 2_500, 1_000  # tokens: of a call, with its thinking; and of the questions
NO_CALLS: Json = {"tool_choice": {"type": "none"}}
UNFINISHED = {"refusal": "the model refused", "max_tokens": "the reply was cut off"}


class NoResult(Exception):
    """A call gave nothing to go by. `why` is in our own words, so it is safe to publish, and `said` in upstream's."""

    def __init__(self, why: str, said: str = "", *, too_long: bool = False) -> None:
        self.why, self.said, self.too_long = why, said, too_long
        self.in_full = f"{why}: {said}" if said else why


class Exam:
    """After `run`, each source is in one of `marks`, `skipped` and `failed`."""

    def __init__(self, api: Api, cut: Cut, policy: Policy) -> None:
        self.api, self.cut, self._policy = api, cut, policy
        self.questions: dict[str, Question] = {}  # by number
        self.dropped = 0  # questions that were not fit to ask
        self.answers: dict[Source, dict[str, str]] = {}
        self.marks: dict[Source, dict[str, Mark]] = {}
        self.skipped: dict[Source, str] = {}
        self.failed: dict[Source, NoResult] = {}
        self.usages: list[Usage] = []
        turn, fields = cut.turn, cut.envelope.fields
        regional = route_of(cut.envelope.path).regional or fields.get("inference_geo") == "us"
        self.prices = Prices(turn.model, policy, REGION_PREMIUM if regional else 1)
        self._window = policy.window_tokens or turn.window or model_named(turn.model).window or STANDARD_WINDOW
        self._room = self._window * TRANSCRIPT_SHARE / turn.scale
        self._transcript, self._shown = prompts.transcript(cut, self._room)
        self._fields = fields | {"model": turn.model} | ({"metadata": {"user_id": turn.user}} if turn.user else {})
        # The client's markers were placed for its next turn. Ours go only where a call of the audit will read.
        prefix = {name: [*map(unmarked, it)] if isinstance(it, list) else it for name, it in cut.prefix.items()}
        self._request = Request("audit", encode(self._fields | prefix | {"messages": [cut.view.sent[-1].json]}))
        self._own_tools = cut.view.tools_beside(self._request.preamble.tool_names)
        if not has_recall(self._own_tools):
            self.skipped["recall"] = "the model had no recall at this turn"
        elif self._request.preamble.server_tools:
            self.skipped["recall"] = "the model could also set off the conversation's server tools"
        if turn.history_tokens > self._window * HISTORY_SHARE:
            self.skipped["history"] = f"the whole history does not fit the window of {self._window:,} tokens"

    def likely_usages(self) -> list[Usage]:
        """Of each call, if the conversation's cache has expired and recall takes two rounds, each half full."""
        turn, pages = self.cut.turn, ROUND_CHARS // BYTES_PER_TOKEN // 2
        written = round(text_tokens(self._transcript) * turn.scale)
        sizes = [written, turn.view_tokens, 2 * LIKELY_QUESTIONS]  # the writer, the view alone, the marker
        sizes += [] if "history" in self.skipped else [turn.history_tokens]
        calls = [Usage(input=size) for size in sizes]
        if "recall" not in self.skipped:
            calls += [Usage(cache_write=turn.view_tokens)]
            calls += [Usage(input=rounds * pages, cache_read=turn.view_tokens) for rounds in (1, 2)]
        return [call + Usage(input=LIKELY_QUESTIONS, output=LIKELY_OUTPUT) for call in calls]

    def run(self) -> None:
        """Raises `NoResult` if there are no questions, or no marks."""
        self._step("Writing the questions", self._write_questions)
        answerers: dict[Source, Callable[[], Json]] = {
            "view": self._from_view,
            "recall": self._with_recall,
            "history": self._from_history,
        }
        for source in (each for each in answerers if each not in self.skipped):
            try:
                given = _read(answerers[source](), prompts.Answers)
                if given.keys() != self.questions.keys():
                    raise NoResult("the reply did not have one answer for each question")
                self.answers[source] = {n: "unknown" if it is None else str(it).strip() for n, it in given.items()}
            except NoResult as stop:
                if source == "history" and stop.too_long:
                    self.skipped[source] = "the whole history does not fit: upstream refused it as too long"
                else:
                    self.failed[source] = stop
        if self.answers:
            self._step("Marking the answers", self._mark)

    def _step(self, name: str, step: Callable[[], None]) -> None:
        try:
            step()
        except NoResult as stop:
            raise NoResult(f"{name} failed: {stop.why}", stop.said) from None

    def _write_questions(self) -> None:
        for tries_left in reversed(range(WRITER_TRIES)):
            try:
                reply = self._fresh_call("audit-questions", prompts.WRITER, prompts.to_write(self._transcript))
                break
            except NoResult as stop:
                if not (stop.too_long and tries_left):
                    raise
                self._transcript, self._shown = prompts.transcript(self.cut, text_tokens(self._transcript) / 2)
        written: list[Question] = _read(reply, prompts.Questions).questions[: prompts.MOST_QUESTIONS]
        asked = "\n".join(each.question for each in written)
        fit = [found for each in written if not _gives_away(asked, each.answer) and (found := self._located(each))]
        self.questions = {str(number): each for number, each in enumerate(fit, 1)}
        self.dropped = len(written) - len(fit)
        if not fit:
            raise NoResult("the model wrote none that can be asked about the removed messages")

    def _located(self, question: Question) -> Question | None:
        """With its ref as we write it. None unless that is a removed message which the writer was shown."""
        try:
            at, index, _ = self.cut.view.history.resolve(question.ref)
        except BadRef:
            return None
        return msgspec.structs.replace(question, ref=ref(at, index)) if at in self.cut.removed & self._shown else None

    def _from_view(self) -> Json:
        """Recall stays among the tools, since thinking is bound to them, but the model cannot call any."""
        fields = self._view_fields()
        messages = self._asking(self.cut.view, prompts.NO_TOOLS)
        return self._call("audit-view", fields | _no_calls(fields) | {"messages": messages})

    def _with_recall(self) -> Json:
        """This is the call that repeats the conversation's own, so it reads that cache while it lasts."""
        view, fields = self.cut.view, self._view_fields()
        messages = self._asking(view, prompts.WITH_RECALL.format(rounds=RECALL_ROUNDS))
        if self._policy.add_cache_markers:
            mark_last(messages, len(view.sent), EPHEMERAL)
        past = Past(view.history, self._request.shows_progress_notes)
        for _ in range(RECALL_ROUNDS):
            reply = self._call("audit-recall", fields | {"messages": messages})
            if reply.get("stop_reason") != "tool_use" or not (calls := live_calls(reply["content"])):
                return reply
            chars = min(self._policy.recall_page_chars, ROUND_CHARS // len(calls))
            results = [
                recall.recall(call, past, chars)
                if call["name"] == recall.NAME
                else answer(call, prompts.NOT_AVAILABLE, error=True)
                for call in calls
            ]
            messages += [Message.make("assistant", resendable(reply["content"])).raw, Message.make("user", results).raw]
        return self._call("audit-recall", fields | NO_CALLS | {"messages": messages})

    def _from_history(self) -> Json:
        """Its thinking is left out: what followed a cut is bound to a view, and upstream would refuse it here."""
        whole = without_thinking(View.of(self.cut.view.history), 0, Limits(self._policy))
        fields = self._request.fields | self._room_to_answer()
        messages = self._asking(whole, prompts.NO_TOOLS)
        return self._call("audit-history", fields | _no_calls(fields) | {"messages": messages})

    def _view_fields(self) -> Json:
        fields = self._request.with_tools(self._own_tools) | self._room_to_answer()
        return with_prefix_marked(fields, EPHEMERAL) if self._policy.add_cache_markers else fields

    def _room_to_answer(self) -> Json:
        return {"max_tokens": REPLY_TOKENS + max(LEAST_THINKING, thinking_tokens(self._request, self.cut.view.sent))}

    def _asking(self, view: View, means: str) -> list[msgspec.Raw]:
        pause = Message.make("assistant", [text_block(prompts.PAUSE)])
        questions = Message.make("user", [text_block(prompts.to_answer(self.questions, means))])
        return [*(Message.of(message.json).raw for message in view.sent), pause.raw, questions.raw]

    def _mark(self) -> None:
        """Answers that are the same are marked once, so they cannot get different marks."""
        lettered = {}
        for number in self.questions:
            distinct = list({answers[number] for answers in self.answers.values()})
            lettered[number] = dict(zip("ABC", random.sample(distinct, len(distinct)), strict=False))
        reply = self._fresh_call("audit-marks", prompts.MARKER, prompts.to_mark(self.questions, lettered))
        marks: prompts.Marks = _read(reply, prompts.Marks)
        if {n: set(each) for n, each in marks.items()} != {n: set(each) for n, each in lettered.items()}:
            raise NoResult("the reply did not have one mark for each answer")
        of_text = {(n, text): marks[n][letter] for n, each in lettered.items() for letter, text in each.items()}
        self.marks = {source: {n: of_text[n, it[n]] for n in self.questions} for source, it in self.answers.items()}

    def _fresh_call(self, purpose: str, system: str, text: str) -> Json:
        """It has nothing of the conversation's request but its model, region, payer and user."""
        fields = {name: it for name, it in self._fields.items() if name not in ("thinking", "output_config")}
        asked = {
            "max_tokens": REPLY_TOKENS + LEAST_THINKING,
            "system": system,
            "messages": [{"role": "user", "content": text}],
        }
        return self._call(purpose, fields | asked)

    def _call(self, purpose: str, body: Json) -> Json:
        try:
            reply = self.api.message(encode(body), purpose)
        except NotTried as stop:
            raise NoResult(stop.why, stop.said) from None
        except Refused as refusal:
            what = "key" if refusal.status in errors.CREDENTIAL_REFUSED else "request"
            why = f"upstream refused the {what} (status {refusal.status})"
            raise NoResult(why, refusal.said, too_long=bool(errors.overflow(refusal.status, refusal.body))) from None
        self.usages.append(Usage.read(reply.get("usage")))
        return reply


def _no_calls(fields: Json) -> Json:
    """A request with no tools may have no `tool_choice`."""
    return NO_CALLS if fields.get("tools") else {}


def _gives_away(questions: str, answer: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(answer.strip())}(?!\w)", questions, re.IGNORECASE))


def _read(reply: Json, form: Any) -> Any:
    """The JSON in a reply that came to its end. A model may put a fence or a few words around it."""
    if (stop := reply.get("stop_reason")) != "end_turn":
        raise NoResult(UNFINISHED.get(str(stop), "the model did not finish its reply"))
    text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
    try:
        return msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1], type=form)
    except (msgspec.DecodeError, RecursionError):
        raise NoResult("the reply was not the JSON that was asked for") from None
