"""`compact-proxy show`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from proxy.cli.display import WHY_CUT, console, fact, print_totals, say, table, why_cut
from proxy.cli.options import STORE, AsJson, with_settings
from proxy.cli.terminal import count, inert, one_line, print_json
from proxy.messages.blocks import THINKING
from proxy.messages.codec import Json, decode, encode
from proxy.messages.history import in_part, ref
from proxy.messages.message import Message
from proxy.messages.prose import body, label
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.web.reports import SessionReport
    from proxy.web.shapes import Compaction, Decision

TOOL_LINES, TEXT_LINES = 4, 20
LINE_CHARS = 160  # on average; prose comes in long lines, and minified output in one
# A turn keeps only its last decision. These triggers tell the reason of any compaction by themselves.
REASONS = {"manual": "client asked", "tool": "model asked", "reactive": "too long", "thinking": "stale thinking"}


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
            print_json(_figures(report)) if format == "json" else _print_figures(report)
        elif wanted is not None:
            # After a rewind, a ref must name the message that the transcript shows, which is on the newest branch.
            _show_originals(report, wanted, branch or report.latest(), format)
        elif view:
            _show_view(report.view(branch or report.latest()), format, full)
        else:
            _show_story(report, branch, part, format, full)


def _show_originals(report: "SessionReport", wanted: str, branch: str | None, format: str) -> None:
    """A single block is printed with no heading, so that it can be piped."""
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
    messages = [Message.of(decode(encode(message))) for message in view["messages"]]
    if format == "json":
        print_json(view | {"messages": [message.json for message in messages]})
    elif format == "jsonl":
        for message in messages:
            print_json(message.json)
    elif format == "markdown":
        raise typer.BadParameter("--view prints text, json or jsonl, not markdown")
    else:
        fact("View", f"{count(len(messages), 'message')}, as sent in {view['turn_id']}")
        if gone := view["archived"]:
            fact("Archived", f"{count(gone['count'], 'message')}, {gone['first']}–{gone['last']}")
        for message, source in zip(messages, view["sources"], strict=True):
            origin = source["origin"]
            note = {"history": "", "kept": "repeated from the archive"}.get(origin, origin)
            # The carry-over is the point of a view, so it is never cut short.
            _print_message(source["ref"], message, full or origin == "carry-over", note)


def _show_story(report: "SessionReport", branch: str | None, part: int | None, format: str, full: bool) -> None:
    from proxy.web.reports import NOT_ARCHIVED
    from proxy.web.story import as_markdown, messages_in

    if format == "json":
        print_json(_figures(report) | (_export(report, branch) if report.archived else {}))
    elif format == "jsonl":
        for message in messages_in(report.story(branch)):
            print_json(message.json)
    elif format == "markdown":
        _write(as_markdown(report.story(branch)))
    else:
        parts = report.story(branch) if report.archived else []
        _print_figures(report)
        if not parts:
            say(f"\nThis session {NOT_ARCHIVED}.")
        for chapter in parts:
            if chapter.part:
                say(
                    (f"\nPart {chapter.part} of {len(report.parts)}", "bold"),
                    (f"  {chapter.note()}".rstrip(), "dim"),
                )
            for at, message in chapter.messages():
                _print_message(in_part(chapter.part or part, ref(at)), message, full)


def _write(text: str) -> None:
    sys.stdout.buffer.write(inert(text).encode())


def _figures(report: "SessionReport") -> Json:
    return {
        "session": report.detail().model_dump(mode="json"),
        "compactions": report.compactions().model_dump(mode="json")["data"],
    }


def _export(report: "SessionReport", branch: str | None) -> Json:
    """The transcript with each turn's time, size and model, and the client's caching, which `replay` goes by."""
    from proxy.cli.replay.recording import cache_of_turn

    def timed(transcript: Json, branch: str | None) -> Json:
        tip, history = report.history(branch)
        turns = report.turns(tip.id).data
        asked_at = {turn.messages - 1: turn.at.timestamp() for turn in turns}
        answered = {turn.messages: turn for turn in turns if turn.status == 200}
        replies = [answered.get(at) for at in range(len(history))]
        return transcript | {
            "messages": [message.json for message in history],
            "times": [asked_at.get(at) for at in range(len(history))],
            "usage": [turn.history_tokens if turn else None for turn in replies],
            "models": [turn.model if turn else None for turn in replies],
            "cache": cache_of_turn(tip, list(history), tip.usage),
        }

    export = timed(report.transcript(branch), branch)
    return export | ({"parts": [timed(each, each["branch"]) for each in export["parts"]]} if "parts" in export else {})


def _print_figures(report: "SessionReport") -> None:
    session = report.detail()
    fact("Session", one_line(f"{session.id}, {session.model}, {session.created_at.astimezone():%Y-%m-%d %H:%M}"))
    fact("Owner", one_line(session.owner))
    print_totals(session)
    if len(session.parts) > 1:
        spans = [f"{each.part} (turns {each.first_turn}–{each.last_turn})" for each in session.parts]
        fact("Parts", ", ".join(spans))
    shown = {part.branch for part in session.parts}
    if others := [branch for branch in session.branches if branch.id not in shown]:
        named = [f"{each.id} ({count(each.messages, 'message')})" for each in others if not each.side]
        if sides := len(others) - len(named):
            named.append(count(sides, "side request"))
        fact("Branches", ", ".join(named))
    if compactions := report.compactions().data:
        turns = {turn.id: turn for turn in report.turns().data}
        last = {each.turn_id: each for each in compactions}
        rows = table(">turn", ">tokens before", ">after", "stages", "why")
        for each in compactions:
            turn, stages = turns.get(each.turn_id), ", ".join(each.stages)
            cells = f"{each.pre_tokens:,}", f"{each.post_tokens:,}", f"shadow {stages}" if each.shadow else stages
            decision = turn.decision if turn and last[turn.id] is each else None
            rows.add_row(str(turn.turn) if turn else "", *cells, _why(each, decision))
        console().print("", rows)


def _why(compaction: "Compaction", decision: "Decision | None") -> str:
    if compaction.stages == ["spill"]:
        return "new results were very large, and went as previews"
    if reason := REASONS.get(compaction.trigger):
        return WHY_CUT[reason]
    return why_cut(decision) if decision and decision.cuts else ""


def _print_message(name: str, message: Message, full: bool, note: str = "") -> None:
    """The message's text is indented, so that none of it can pass for a heading."""
    style = "bold cyan" if message.role == "assistant" else "bold green"
    say((f"\n{name} {one_line(message.role)}", style), (f" ({note})" if note else "", "dim"))
    for index, block in enumerate(message.blocks):
        if block["type"] in THINKING:
            continue
        spoken, text = block["type"] == "text", inert(body(block)).rstrip()
        lines = TEXT_LINES if spoken else TOOL_LINES
        shown = text if full else "\n".join(text[: lines * LINE_CHARS].split("\n")[:lines])
        indent = "  " if spoken else "    "
        if not spoken:
            say((f"  {name}.{index} {one_line(label(block))}", "yellow"))
        say((indent + shown.replace("\n", f"\n{indent}"), "" if spoken else "dim"))
        if shown != text:
            say((f"{indent}… {len(text) - len(shown):,} more characters (--full prints them)", "dim italic"))
