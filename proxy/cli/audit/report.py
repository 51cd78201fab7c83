"""What `audit` prints: the likely cost, the scores with what the view missed, and the JSON."""

from collections import Counter
from importlib.metadata import version

import msgspec

from proxy.cli.audit.exam import Exam, Source
from proxy.cli.display import console, say
from proxy.cli.terminal import count, known_sum, one_line, print_json
from proxy.messages.codec import Json
from proxy.messages.masking import masked
from proxy.messages.models import SPELLINGS
from proxy.messages.usage import Usage

NAMES: dict[Source, str] = {"view": "View alone", "recall": "View with recall", "history": "Whole history"}
QUOTED_CHARS = 300


def plan(exam: Exam) -> str:
    cut, usages = exam.cut, exam.likely_usages()
    words = f"The audit of turn {cut.number} of session {cut.session} sends its conversation to {exam.api.origin}."
    words += f" With {cut.turn.model}, expect a few minutes and about {_cost(exam, usages)}."
    match cut.envelope.fields:
        case {"billing_policy": {"bill_to": "user_profile"}}:
            words += " Like the conversation, it is billed to the customer behind its user profile."
    return words


def spent(exam: Exam) -> str:
    return f"It used {_cost(exam, exam.usages)}." if exam.usages else "No call was answered."


def print_scores(exam: Exam) -> None:
    out, cut, asked = console(), exam.cut, len(exam.questions)
    say(out, (one_line(f"Session {cut.session}, turn {cut.number}, {cut.turn.model}"), "bold"))
    sizes = f"{cut.turn.history_tokens:,} tokens of history went as a view of {cut.turn.view_tokens:,}"
    say(out, f"{sizes}, with {count(len(cut.removed), 'message')} removed or shortened.\n")
    for source, name in NAMES.items():
        say(out, (f"{name:<18}", "bold"), _score_line(exam, source))
    missed = [number for number, mark in exam.marks.get("view", {}).items() if mark != "right"]
    if missed:
        say(out, ("\nThe view alone missed:", "bold"))
    for number in missed:
        question = exam.questions[number]
        others = [f"{NAMES[each].lower()}: {marks[number]}" for each, marks in exam.marks.items() if each != "view"]
        say(out, (f"\n{question.ref}", "cyan"), f"  {_quoted(question.question)}")
        say(out, ("  expected  ", "dim"), _quoted(question.answer))
        say(out, ("  answered  ", "dim"), _quoted(exam.answers["view"][number]))
        if others:
            say(out, (f"  {'; '.join(others)}", "dim"))
    few = f"With only {count(asked, 'question')}, each is {100 / asked:.0f}% of a score, and another run will differ."
    say(out, f"\nThe questions and the marks are a model's. {few}")
    if exam.dropped:
        say(out, f"Not asked: {exam.dropped} whose ref was not to a removed message, or whose answer was given away.")
    say(out, spent(exam))


def print_as_json(exam: Exam) -> None:
    """For a public report, so it holds no text of the conversation's or upstream's, and no name but the model's."""
    turn, dollars = exam.cut.turn, _dollars(exam, exam.usages)
    # An ARN or a deployment's name can identify an account.
    model = next((found[0] for each in SPELLINGS if (found := each.search(turn.model.lower()))), "other")
    questions = [
        {"kind": each.kind, "ref": each.ref, "marks": {source: marks[number] for source, marks in exam.marks.items()}}
        for number, each in exam.questions.items()
    ]
    print_json(
        {
            "version": version("compact-proxy"),
            "upstream": "default" if exam.api.is_default else "other",
            "route": exam.api.route_name.value,
            "model": model,
            "turn": exam.cut.number,
            "history_tokens": turn.history_tokens,
            "view_tokens": turn.view_tokens,
            "removed_messages": len(exam.cut.removed),
            "marked_by": "model",
            "scores": {source: _score(exam, source) for source in NAMES},
            "questions": questions,
            "dropped_questions": exam.dropped,
            "requests": len(exam.usages),
            "tokens": msgspec.structs.asdict(sum(exam.usages, Usage())),
            "cost_usd": None if dollars is None else round(dollars, 4),
        }
    )


def _score(exam: Exam, source: Source) -> Json:
    if source in exam.skipped:
        return {"result": "skipped", "why": exam.skipped[source]}
    if source in exam.failed:
        return {"result": "not marked", "why": exam.failed[source].why}
    marks = Counter(exam.marks[source].values())
    return {"result": "marked", "of": marks.total(), **{mark: marks[mark] for mark in ("right", "wrong", "unknown")}}


def _score_line(exam: Exam, source: Source) -> str:
    score = _score(exam, source)
    if score["result"] == "marked":
        return "{right} of {of} right, {wrong} wrong, {unknown} not known".format(**score)
    return f"{score['result']}: {exam.failed[source].in_full if source in exam.failed else score['why']}"


def _quoted(text: str) -> str:
    line = one_line(masked(text))
    return line if len(line) <= QUOTED_CHARS else f"{line[:QUOTED_CHARS]}…"


def _cost(exam: Exam, usages: list[Usage]) -> str:
    total, dollars = sum(usages, Usage()), _dollars(exam, usages)
    price = "the model's price is not known" if dollars is None else f"${dollars:,.{2 if dollars >= 0.1 else 3}f}"
    return f"{total.prompt:,} input and {total.output:,} output tokens in {count(len(usages), 'request')}: {price}"


def _dollars(exam: Exam, usages: list[Usage]) -> float | None:
    """Call by call, since some models charge more for a long prompt."""
    return known_sum(map(exam.prices.usd, usages))
