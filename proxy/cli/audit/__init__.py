"""`compact-proxy audit`: what the model still knew after a cut, measured with the user's own key."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.display import say
from proxy.cli.options import STORE, AsJson, with_settings
from proxy.cli.terminal import Failure, count, one_line, print_json, shortened, tell
from proxy.messages.codec import Json
from proxy.messages.masking import masked
from proxy.messages.models import SPELLINGS
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.cli.audit.exam import Exam

SOURCES = {"view": "View alone", "recall": "View with recall", "history": "Whole history"}
QUOTED_CHARS = 300


@with_settings([*STORE, "window_tokens"])
def audit(
    settings: Settings,
    session: Annotated[
        str | None,
        typer.Argument(metavar="[SESSION]", help="An id, or the start of it.  [default: the only tenant's latest cut]"),
    ] = None,
    turn: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Audit this turn's view.  [default: the latest cut]")
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Send the calls here, even if the conversation ran elsewhere.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure what the model still knew after a cut, with your own key. It stores nothing.

    A model writes questions about the removed messages. They are answered from the view, from the view with recall, and
    from the whole history, and a model marks the answers. The key is found as for `check`.

    Example: compact-proxy audit s_1f2e
    """
    from proxy.cli.audit.cut import destination_of, read_cut
    from proxy.cli.audit.exam import Exam
    from proxy.cli.calling import Api, NoResult, confirm

    cut = read_cut(settings, session, turn)
    with Api(destination_of(cut, settings, upstream), cut.premium) as api:
        exam = Exam(api, cut)
        if not yes:
            confirm(_plan(exam))
        api.refuse_compact_proxy()
        if yes:
            tell(_plan(exam))
        try:
            exam.run()
        except NoResult as stop:
            raise Failure(f"there is no score. {stop}. {api.spent()}") from None
        except KeyboardInterrupt:
            raise Failure(f"interrupted. {api.spent()} A call under way may be billed too.") from None
    print_json(_report(exam)) if as_json else _print_scores(exam)
    raise typer.Exit(1 if exam.failed else 0)


def _plan(exam: "Exam") -> str:
    cut, api = exam.cut, exam.api
    words = (
        f"The audit of turn {cut.number} of session {cut.session} sends the conversation of {cut.owner} to "
        f"{api.origin}. With {cut.turn.model}, expect a few minutes and about {api.cost(exam.likely_usages())}."
    )
    match cut.envelope.fields:
        case {"billing_policy": {"bill_to": "user_profile"}}:
            words += " Like the conversation, it is billed to the customer behind its user profile."
    return words


def _print_scores(exam: "Exam") -> None:
    cut, asked = exam.cut, len(exam.questions)
    say((one_line(f"Session {cut.session}, turn {cut.number}, {cut.turn.model}"), "bold"))
    sizes = f"{cut.turn.history_tokens:,} tokens of history went as a view of {cut.turn.view_tokens:,}"
    say(f"{sizes}, with {count(len(cut.removed), 'message')} removed or shortened.\n")
    for source, name in SOURCES.items():
        if source in exam.marks:
            line = "{right} of {of} right, {wrong} wrong, {unknown} not known".format(**_score(exam, source))
        else:
            line = f"not marked: {exam.failed[source]}" if source in exam.failed else f"skipped: {exam.skipped[source]}"
        say((f"{name:<18}", "bold"), line)
    if missed := [number for number, mark in exam.marks.get("view", {}).items() if mark != "right"]:
        say(("\nThe view alone missed:", "bold"))
    for number in missed:
        question = exam.questions[number]
        say((f"\n{question.ref}", "cyan"), "  ", _quoted(question.question))
        say(("  expected  ", "dim"), _quoted(question.answer))
        say(("  answered  ", "dim"), _quoted(exam.answers["view"][number]))
        for source in (each for each in exam.marks if each != "view"):
            say((f"  {SOURCES[source].lower()}: {exam.marks[source][number]}", "dim"))
    few = f"With only {count(asked, 'question')}, each is {100 / asked:.0f}% of a score, and another run will differ."
    say(f"\nThe questions and the marks are a model's. {few}")
    if exam.dropped:
        say(f"Not asked: {exam.dropped} that were malformed, about no removed message, or given away by another.")
    say(exam.api.spent())


def _quoted(text: str) -> str:
    return shortened(masked(text), QUOTED_CHARS)


def _report(exam: "Exam") -> Json:
    """The JSON is meant to be published, so it holds no text of the conversation or of upstream."""
    turn = exam.cut.turn
    questions = [
        {"kind": each.kind, "ref": each.ref, "marks": {source: marks[number] for source, marks in exam.marks.items()}}
        for number, each in exam.questions.items()
    ]
    return exam.api.figures() | {
        # An ARN or a deployment's name can identify an account.
        "model": next((found[0] for each in SPELLINGS if (found := each.search(turn.model.lower()))), "other"),
        "turn": exam.cut.number,
        "history_tokens": turn.history_tokens,
        "view_tokens": turn.view_tokens,
        "removed_messages": len(exam.cut.removed),
        "marked_by": "model",
        "scores": {source: _score(exam, source) for source in SOURCES},
        "questions": questions,
        "dropped_questions": exam.dropped,
    }


def _score(exam: "Exam", source: str) -> Json:
    if source in exam.skipped:
        return {"result": "skipped", "why": exam.skipped[source]}
    if source in exam.failed:
        return {"result": "not marked", "why": exam.failed[source].why}
    marks = Counter(exam.marks[source].values())
    return {"result": "marked", "of": marks.total(), **{mark: marks[mark] for mark in ("right", "wrong", "unknown")}}
