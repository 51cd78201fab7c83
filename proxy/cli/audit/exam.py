"""The audit's calls: one writes questions, three answer them, each from what it is shown, and one marks the answers."""

import random
import re
from collections.abc import Callable
from typing import Any

import msgspec

from proxy.cli.audit import prompts
from proxy.cli.audit.cut import Cut
from proxy.cli.audit.prompts import Mark, Question
from proxy.cli.calling import Api, NoResult, Refused
from proxy.compaction.draft import Limits, has_recall
from proxy.compaction.rebuild import without_thinking
from proxy.compaction.summary import THINKING_TOKENS, thinking_tokens
from proxy.compaction.view import View, mark_last
from proxy.messages.blocks import live_calls, resendable, result_block, text_block, unmarked
from proxy.messages.codec import Json, encode
from proxy.messages.history import BadRef, ref
from proxy.messages.markers import EPHEMERAL, with_prefix_marked
from proxy.messages.message import Message
from proxy.messages.models import STANDARD_WINDOW, model_named
from proxy.messages.request import Request
from proxy.messages.tokens import BYTES_PER_TOKEN, text_tokens
from proxy.messages.usage import Usage
from proxy.tools import recall
from proxy.tools.recall import Past

REPLY_TOKENS = 8_000  # beside thinking
LEAST_MAX_TOKENS = REPLY_TOKENS + THINKING_TOKENS["high"]  # a model that we do not know may think unasked
RECALL_ROUNDS = 4
ROUND_CHARS = 45_000  # of recalled text, for all of a round's calls together
HISTORY_SHARE, TRANSCRIPT_SHARE = 0.9, 0.75  # of the window; the rest is for the questions and the reply
WRITER_TRIES = 4  # each with half the transcript, while upstream says that it is too long
LIKELY_OUTPUT, LIKELY_QUESTIONS = 2_500, 1_000  # tokens: of a call, with its thinking; and of the questions
UNFINISHED = {"refusal": "the model refused", "max_tokens": "the reply was cut off"}


class Exam:
    """The sources of answers are `view`, `recall` and `history`. `run` puts each in `marks`, `skipped` or `failed`."""

    def __init__(self, api: Api, cut: Cut) -> None:
        self.api, self.cut, self._policy = api, cut, api.policy
        self.questions: dict[str, Question] = {}  # by number
        self.dropped = 0  # questions that were not fit to ask
        self.answers: dict[str, dict[str, str]] = {}  # by source, and then by question
        self.marks: dict[str, dict[str, Mark]] = {}
        self.skipped: dict[str, str] = {}
        self.failed: dict[str, NoResult] = {}
        turn = cut.turn
        window = api.policy.window_tokens or turn.window or model_named(turn.model).window or STANDARD_WINDOW
        self._transcript, self._shown = prompts.transcript(cut, window * TRANSCRIPT_SHARE / turn.scale)
        user = {"metadata": {"user_id": turn.user}} if turn.user else {}
        self._fields = cut.envelope.fields | user | {"model": turn.model}
        # The client's markers were placed for its next turn. Ours go only where a call of the audit will read.
        prefix = {name: [*map(unmarked, it)] if isinstance(it, list) else it for name, it in cut.prefix.items()}
        self._request = Request("audit", encode(self._fields | prefix | {"messages": [cut.view.sent[-1].json]}))
        self._own_tools = cut.view.tools_beside(self._request.prefix.tool_names)
        # The model's limit on output is not known, but upstream has taken the client's `max_tokens`.
        wanted = REPLY_TOKENS + thinking_tokens(self._request, cut.view.sent)
        self._room = {"max_tokens": max(LEAST_MAX_TOKENS, min(wanted, cut.envelope.fields.get("max_tokens", wanted)))}
        if not has_recall(self._own_tools):
            self.skipped["recall"] = "the model had no recall at this turn"
        elif self._request.prefix.server_tools:
            self.skipped["recall"] = "the model could also set off the conversation's server tools"
        if turn.history_tokens > window * HISTORY_SHARE:
            self.skipped["history"] = f"the whole history does not fit the window of {window:,} tokens"

    def likely_usages(self) -> list[Usage]:
        """Each call's usage, if the conversation's cache has expired and recall takes two rounds, each half full."""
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
        answerers = {"view": self._from_view, "recall": self._with_recall, "history": self._from_history}
        for source in (each for each in answerers if each not in self.skipped):
            try:
                given = _read(answerers[source](), prompts.Answers)
                if given.keys() != self.questions.keys():
                    raise NoResult("the reply did not have one answer for each question")
                self.answers[source] = {n: "unknown" if it is None else str(it).strip() for n, it in given.items()}
            except NoResult as stop:
                if source == "history" and isinstance(stop, Refused) and stop.overflow:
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
                reply = self._fresh_call("questions", prompts.WRITER, prompts.to_write(self._transcript))
                break
            except Refused as refusal:
                if not (refusal.overflow and tries_left):
                    raise
                self._transcript, self._shown = prompts.transcript(self.cut, text_tokens(self._transcript) / 2)
        written = _read(reply, prompts.Written).questions[: prompts.MOST_QUESTIONS]
        sound = list(filter(None, map(self._question, written)))
        asked = "\n".join(each.question for each in sound)
        fit = [each for each in sound if not _gives_away(asked, each.answer)]
        self.questions = {str(number): each for number, each in enumerate(fit, 1)}
        self.dropped = len(written) - len(fit)
        if not fit:
            raise NoResult("the model wrote none that can be asked about the removed messages")

    def _question(self, written: object) -> Question | None:
        """None if it is malformed, or if its ref is not to a removed message that the writer was shown."""
        try:
            question = msgspec.convert(written, Question)
            at, index, _ = self.cut.view.history.resolve(question.ref)
        except (msgspec.ValidationError, BadRef):
            return None
        return msgspec.structs.replace(question, ref=ref(at, index)) if at in self.cut.removed & self._shown else None

    def _from_view(self) -> Json:
        """Recall stays among the tools, since thinking is bound to them, but the model cannot call any."""
        return self._call("view", self._view_fields() | {"messages": self._asking(self.cut.view, prompts.NO_TOOLS)})

    def _with_recall(self) -> Json:
        """This call starts as the conversation's own request did, so it reads that cache while it lasts."""
        view, fields = self.cut.view, self._view_fields()
        messages = self._asking(view, prompts.WITH_RECALL.format(rounds=RECALL_ROUNDS))
        if self._policy.add_cache_markers:
            mark_last(messages, len(view.sent), EPHEMERAL)
        past = Past(view.history, self._request.shows_progress_notes)
        for _ in range(RECALL_ROUNDS):
            reply = self._call("recall", fields | {"messages": messages}, may_call=True)
            if reply.get("stop_reason") != "tool_use" or not (calls := live_calls(reply["content"])):
                return reply
            chars = min(self._policy.recall_page_chars, ROUND_CHARS // len(calls))
            results = [
                recall.recall(call, past, chars)
                if call["name"] == recall.NAME
                else result_block(call, prompts.NOT_AVAILABLE, error=True)
                for call in calls
            ]
            messages += [Message.make("assistant", resendable(reply["content"])).raw, Message.make("user", results).raw]
        return self._call("recall", fields | {"messages": messages})

    def _from_history(self) -> Json:
        """The control. The API must not edit this history, and would refuse thinking that is bound to a cut view."""
        whole = without_thinking(View.of(self.cut.view.history), 0, Limits(self._policy))
        fields = _without(self._request.fields, "context_management") | self._room
        return self._call("history", fields | {"messages": self._asking(whole, prompts.NO_TOOLS)})

    def _view_fields(self) -> Json:
        fields = self._request.with_tools(self._own_tools) | self._room
        return with_prefix_marked(fields, EPHEMERAL) if self._policy.add_cache_markers else fields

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
        reply = self._fresh_call("marks", prompts.MARKER, prompts.to_mark(self.questions, lettered))
        marks: prompts.Marks = _read(reply, prompts.Marks)
        if {n: set(each) for n, each in marks.items()} != {n: set(each) for n, each in lettered.items()}:
            raise NoResult("the reply did not have one mark for each answer")
        of_text = {(n, text): marks[n][letter] for n, each in lettered.items() for letter, text in each.items()}
        self.marks = {source: {n: of_text[n, it[n]] for n in self.questions} for source, it in self.answers.items()}

    def _fresh_call(self, purpose: str, system: str, text: str) -> Json:
        """A call with nothing of the conversation's request but its model, region, payer and user."""
        asked = {"max_tokens": LEAST_MAX_TOKENS, "system": system, "messages": [{"role": "user", "content": text}]}
        return self._call(purpose, _without(self._fields, "thinking", "output_config", "context_management") | asked)

    def _call(self, purpose: str, body: Json, *, may_call: bool = False) -> Json:
        no_calls = {"tool_choice": {"type": "none"}} if body.get("tools") and not may_call else {}
        return self.api.message(encode(body | no_calls), f"audit-{purpose}")


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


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
