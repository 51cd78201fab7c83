"""`compact-proxy show`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from proxy.cli.options import STORE, AsJson, with_settings
from proxy.cli.terminal import count, inert, one_line, print_json, why_cut
from proxy.messages.blocks import THINKING
from proxy.messages.codec import Json, decode, encode
from proxy.messages.history import in_part, ref
from proxy.messages.message import Message
from proxy.messages.prose import body, label
from proxy.settings import Settings

if TYPE_CHECKING:
    from rich.console import Console

    from proxy.web.reports import SessionReport

TOOL_LINES, TEXT_LINES = 4, 20
LINE_CHARS = 160  # on average; prose comes in long lines, and minified output in one


@with_settings(STORE)
def show(
    settings: Settings,
    id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A session's id, or the start of it.  [default: the latest]")
    ] = None,
    format: Annotated[
        Literal["text", "json", "jsonl", "markdown"], typer.Option(help="`replay` reads json and jsonl.")
    ] = "text",
    full: Annotated[bool, typer.Option("--full", help="Leave long blocks whole. The other formats always do.")] = False,
    branch: Annotated[
        str | None, typer.Option(metavar="TURN", help="Read only up to this turn, by id or number.")
    ] = None,
    part: Annotated[int | None, typer.Option(metavar="N", min=1, help="Read only this part.")] = None,
    totals: Annotated[bool, typer.Option("--totals", help="Print only the totals and compactions.")] = False,
    wanted: Annotated[
        str | None, typer.Option("--ref", metavar="REF", help="Print only these: m41, m41.2, m41-m44, p1:m41.")
    ] = None,
    view: Annotated[bool, typer.Option("--view", help="Print what the model saw at the last turn.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a session's totals, compactions and transcript.

    Example: compact-proxy show s_1f2e --format markdown > session.md
    """
    from proxy.cli.reading import find, latest, opened

    format = "json" if as_json else format
    if totals + view + (wanted is not None) > 1:
        raise typer.BadParameter("give only one of --totals, --ref and --view")
    if (totals or wanted is not None) and format not in ("text", "json"):
        raise typer.BadParameter(f"--totals and --ref print text or json, not {format}")
    with opened(settings) as reader:
        report = latest(reader, settings) if id is None else find(reader, one_line(id), settings)
        branch = report.chosen(branch, part)
        if totals:
            _show_totals(report, format)
        elif wanted is not None:
            # After a rewind the story is the newest line, and a ref that was read there must mean the same here.
            _show_originals(report, wanted, branch or report.latest(), format)
        elif view:
            _show_view(report.view(branch or report.latest()), format, full)
        else:
            _show_story(report, branch, part, format, full)


def _show_totals(report: "SessionReport", format: str) -> None:
    from proxy.cli.display import console

    if format == "json":
        print_json(_figures(report))
    else:
        _print_figures(console(), report)


def _show_originals(report: "SessionReport", wanted: str, branch: str | None, format: str) -> None:
    """One block comes bare, so that it can be piped."""
    in_range = report.originals(wanted, branch)
    originals = in_range or [report.original(wanted, branch)]
    if format == "json":
        print_json({"data": in_range} if in_range else originals[0])
    elif not in_range and len(blocks := originals[0]["content"]) == 1:
        _write(body(blocks[0]).removesuffix("\n") + "\n")
    else:
        sections = [
            f"{original['ref']}.{at} {one_line(label(block))}\n{body(block)}\n"
            for original in originals
            for at, block in enumerate(original["content"])
        ]
        _write("\n".join(sections))


def _show_view(view: Json, format: str, full: bool) -> None:
    from proxy.cli.display import console, fact

    messages = [Message.of(decode(encode(message))) for message in view["messages"]]
    if format == "json":
        print_json(view | {"messages": [message.json for message in messages]})
    elif format == "jsonl":
        for message in messages:
            print_json(message.json)
    elif format == "markdown":
        raise typer.BadParameter("--view prints text, json or jsonl, not markdown")
    else:
        out, gone = console(), view["archived"]
        fact(out, "View", f"{count(len(messages), 'message')}, as sent in {view['turn_id']}")
        if gone:
            fact(out, "Archived", f"{count(gone['count'], 'message')}, {gone['first']}–{gone['last']}")
        for message, source in zip(messages, view["sources"], strict=True):
            origin = source["origin"]
            note = {"history": "", "kept": "repeated from the archive"}.get(origin, origin)
            # The carry-over is the point of a view, so it is never cut short.
            _print_message(out, source["ref"], message, full or origin == "carry-over", note)


def _show_story(report: "SessionReport", branch: str | None, part: int | None, format: str, full: bool) -> None:
    from proxy.cli.display import console, say
    from proxy.web.reports import NOT_ARCHIVED, as_markdown, messages_in

    if format == "json":
        print_json(_figures(report) | (_export(report, branch) if report.archived else {}))
    elif format == "jsonl":
        for message in messages_in(report.story(branch)):
            print_json(message.json)
    elif format == "markdown":
        _write(as_markdown(report.story(branch)))
    else:
        out, parts = console(), report.story(branch) if report.archived else []
        _print_figures(out, report)
        if not parts:
            say(out, f"\nThis session {NOT_ARCHIVED}.")
        for chapter in parts:
            if chapter.part:
                say(
                    out,
                    (f"\nPart {chapter.part} of {len(report.parts)}", "bold"),
                    (f"  {chapter.note()}".rstrip(), "dim"),
                )
            for at, message in chapter.messages():
                _print_message(out, in_part(chapter.part or part, ref(at)), message, full)


def _write(text: str) -> None:
    sys.stdout.buffer.write(inert(text).encode())


def _figures(report: "SessionReport") -> Json:
    return {
        "session": report.detail().model_dump(mode="json"),
        "compactions": report.compactions().model_dump(mode="json")["data"],
    }


def _export(report: "SessionReport", branch: str | None) -> Json:
    """With each turn's time and size, and the client's own caching, so that a replay need not guess them."""
    from proxy.cli.conversations.caching import cache_of_turn

    def timed(transcript: Json, branch: str | None) -> Json:
        tip, history = report.history(branch)
        turns = report.turns(tip.id).data
        asked_at = {turn.messages - 1: turn.at.timestamp() for turn in turns}
        sizes = {turn.messages: turn.history_tokens for turn in turns if turn.status == 200}
        return transcript | {
            "messages": [message.json for message in history],
            "times": [asked_at.get(at) for at in range(len(history))],
            "usage": [sizes.get(at) for at in range(len(history))],
            "cache": cache_of_turn(tip, list(history), tip.usage),
        }

    export = timed(report.transcript(branch), branch)
    return export | ({"parts": [timed(each, each["branch"]) for each in export["parts"]]} if "parts" in export else {})


def _print_figures(out: "Console", report: "SessionReport") -> None:
    from proxy.cli.display import fact, print_totals, say, table

    session = report.detail()
    fact(out, "Session", one_line(f"{session.id}, {session.model}, {session.created_at.astimezone():%Y-%m-%d %H:%M}"))
    fact(out, "Owner", one_line(session.owner))
    print_totals(out, session)
    if len(session.parts) > 1:
        spans = [f"{each.part} (turns {each.first_turn}–{each.last_turn})" for each in session.parts]
        fact(out, "Parts", ", ".join(spans))
    shown = {part.branch for part in session.parts}
    if others := [branch for branch in session.branches if branch.id not in shown]:
        named = [f"{each.id} ({count(each.messages, 'message')})" for each in others if not each.side]
        sides = len(others) - len(named)
        fact(out, "Branches", ", ".join(named + [count(sides, "side request")] * bool(sides)))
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


def _print_message(out: "Console", name: str, message: Message, full: bool, note: str = "") -> None:
    """Its text is indented, so that none of it can pass for a heading."""
    from proxy.cli.display import say

    style = "bold cyan" if message.role == "assistant" else "bold green"
    say(out, (f"\n{name} {one_line(message.role)}", style), (f" ({note})" * bool(note), "dim"))
    for index, block in enumerate(message.blocks):
        if block["type"] in THINKING:
            continue
        spoken, text = block["type"] == "text", inert(body(block)).rstrip()
        lines = TEXT_LINES if spoken else TOOL_LINES
        shown = text if full else "\n".join(text[: lines * LINE_CHARS].split("\n")[:lines])
        indent = "  " if spoken else "    "
        if not spoken:
            say(out, (f"  {name}.{index} {one_line(label(block))}", "yellow"))
        say(out, (indent + shown.replace("\n", f"\n{indent}"), "" if spoken else "dim"))
        if shown != text:
            say(out, (f"{indent}… {len(text) - len(shown):,} more characters (--full prints them)", "dim italic"))
