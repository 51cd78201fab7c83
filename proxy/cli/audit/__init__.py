"""`compact-proxy audit`: what the model still knew after a cut, measured with the user's own key.

cut          finds the turn, with its view and its history
destination  keeps the calls where the conversation ran
exam         makes the calls: questions, three sets of answers, marks
prompts      what the calls say, and the forms of their replies
report       what is printed
"""

from typing import Annotated

import typer

from proxy.cli.calling.consent import Yes, confirm
from proxy.cli.options import STORE, AsJson, with_settings
from proxy.cli.terminal import Failure, tell
from proxy.settings import Settings


@with_settings([*STORE, "window_tokens"])
def audit(
    settings: Settings,
    session: Annotated[
        str | None,
        typer.Argument(
            metavar="[SESSION]", help="A session's id, or the start of it.  [default: the latest with a cut]"
        ),
    ] = None,
    turn: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Audit this turn's view.  [default: the latest cut]")
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Send the calls here, even if the conversation ran elsewhere.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Measure what the model still knew after a cut, with your own key. It stores nothing.

    A model writes questions about the removed messages. They are answered from the view, from the view with recall, and
    from the whole history, and a model marks the answers. The key is found as for `check`.

    Example: compact-proxy audit s_1f2e
    """
    from proxy.cli.audit import report
    from proxy.cli.audit.cut import read_cut
    from proxy.cli.audit.destination import destination_of
    from proxy.cli.audit.exam import Exam, NoResult
    from proxy.cli.calling.api import Api, NotTried

    cut = read_cut(settings, session, turn)
    with Api(destination_of(cut, settings, upstream)) as api:
        exam = Exam(api, cut, settings.policy(cut.turn.model))
        if not yes:
            confirm(report.plan(exam))
        try:
            api.refuse_compact_proxy()
        except NotTried as stop:
            raise Failure(f"{stop.why}: {stop.said}") from None
        if yes:
            tell(report.plan(exam))
        try:
            exam.run()
        except NoResult as stop:
            raise Failure(f"there is no score. {stop.in_full}. {report.spent(exam)}") from None
        except KeyboardInterrupt:
            raise Failure(f"interrupted. {report.spent(exam)} A call under way may be billed too.") from None
    (report.print_as_json if as_json else report.print_scores)(exam)
    raise typer.Exit(1 if exam.failed else 0)
