"""`compact-proxy show`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from proxy.cli.options import STORE, AsJson, with_settings
from proxy.cli.terminal import count, inert, one_line, print_json, why_cut
from proxy.messages.blocks import THINKING
from proxy.messages.codec import Json
from proxy.messages.history import ref
from proxy.messages.prose import body, label, markdown
from proxy.settings import Settings

if TYPE_CHECKING:
    from rich.console import Console

    from proxy.web.reports import SessionReport

TOOL_LINES, TEXT_LINES = 4, 20
LINE_CHARS = 160  # on average; prose comes in long lines, and minified output in one


@with_settings(STORE)
def show(
    settings: Settings,
    id: Annotated[str, typer.Argument(metavar="ID", help="A session's id, or the start of it.")],
    format: Annotated[
        Literal["text", "json", "jsonl", "markdown"], typer.Option(help="`replay` reads json and jsonl.")
    ] = "text",
    full: Annotated[bool, typer.Option("--full", help="Leave long blocks whole. The other formats always do.")] = False,
    branch: Annotated[
        str | None, typer.Option(metavar="TURN", help="Read up to this turn, by id or number, not the main line.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a session's totals, compactions and transcript.

    Example: compact-proxy show s_1f2e --format markdown > session.md
    """
    from proxy.cli.display import console
    from proxy.cli.reading import find, opened

    with opened(settings) as reader:
        report = find(reader, one_line(id), settings)
        _, history = report.history(branch)
        if as_json or format == "json":
            print_json(_export(report, branch))
        elif format == "jsonl":
            for message in history:
                print_json(message.json)
        elif format == "markdown":
            sys.stdout.buffer.write(inert(markdown(history)).encode())
        else:
            out = console()
            _print_figures(out, report)
            for at, message in enumerate(history):
                _print_message(out, at, message.role, message.blocks, full)


def _export(report: "SessionReport", branch: str | None) -> Json:
    """With the time of each turn, so that a replay knows where the cache expired."""
    tip, history = report.history(branch)
    asked_at = {turn.messages - 1: turn.at.timestamp() for turn in report.turns(tip.id).data}
    return {
        "session": report.detail().model_dump(mode="json"),
        "compactions": report.compactions().model_dump(mode="json")["data"],
        **report.transcript(branch),
        "messages": [message.json for message in history],
        "times": [asked_at.get(at) for at in range(len(history))],
    }


def _print_figures(out: "Console", report: "SessionReport") -> None:
    from proxy.cli.display import fact, print_totals, say, table

    session = report.detail()
    fact(out, "Session", one_line(f"{session.id}, {session.model}, {session.created_at.astimezone():%Y-%m-%d %H:%M}"))
    print_totals(out, session)
    if others := [branch for branch in session.branches if not branch.main]:
        fact(out, "Branches", ", ".join(f"{each.id} ({count(each.messages, 'message')})" for each in others))
    if compactions := report.compactions().data:
        turns = {turn.id: turn for turn in report.turns().data}
        # A turn records only its last decision, which is that of its last compaction.
        last = {each.turn_id: each for each in compactions}
        rows = table(">turn", "trigger", ">before", ">after", "stages", "reason")
        for each in compactions:
            turn, sizes = turns.get(each.turn_id), (f"{each.pre_tokens:,}", f"{each.post_tokens:,}")
            decision = turn.decision if turn and last[turn.id] is each else None
            reason = why_cut(decision) if decision and decision.cuts else ""
            trigger = "shadow " * each.shadow + each.trigger
            rows.add_row(str(turn.turn) if turn else "", trigger, *sizes, ", ".join(each.stages), reason)
        say(out)
        out.print(rows)


def _print_message(out: "Console", at: int, role: str, blocks: list[Json], full: bool) -> None:
    """Its text is indented, so that none of it can pass for a heading."""
    from proxy.cli.display import say

    say(out, (f"\n{ref(at)} {one_line(role)}", "bold cyan" if role == "assistant" else "bold green"))
    for index, block in enumerate(blocks):
        if block["type"] in THINKING:
            continue
        spoken, text = block["type"] == "text", inert(body(block)).rstrip()
        lines = TEXT_LINES if spoken else TOOL_LINES
        shown = text if full else "\n".join(text[: lines * LINE_CHARS].split("\n")[:lines])
        indent = "  " if spoken else "    "
        if not spoken:
            say(out, (f"  {ref(at, index)} {one_line(label(block))}", "yellow"))
        say(out, (indent + shown.replace("\n", f"\n{indent}"), "" if spoken else "dim"))
        if shown != text:
            say(out, (f"{indent}… {len(text) - len(shown):,} more characters (--full prints them)", "dim italic"))
