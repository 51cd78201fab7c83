"""`compact-proxy replay`: what the proxy would have done to recorded conversations."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import typer

from proxy.cli.display import console
from proxy.cli.options import STORE, AsJson, with_settings
from proxy.cli.terminal import Failure, count, tell
from proxy.compaction.policy import Policy
from proxy.settings import Settings, amended

SETTINGS = [name for name in Policy.model_fields if name != "budget_tokens"] + ["pinned_text", "pinned_file"]


@with_settings([*STORE, *SETTINGS])
def replay(
    settings: Settings,
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH...]",
            help="Claude Code logs, requests or exports, or folders of them. With none, all your Claude Code logs.",
            readable=False,
        ),
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Replay this stored session, and no files.")] = None,
    preset: Annotated[
        list[str] | None,
        typer.Option(metavar="balanced|classic", help="The defaults to use. Repeat it to compare."),
    ] = None,
    budget_tokens: Annotated[
        list[str] | None, typer.Option(metavar="TOKENS", help="The size to cut at. Repeat it to compare.")
    ] = None,
    cache: Annotated[
        Literal["5m", "1h", "warm", "off"] | None,
        typer.Option(help="How long the client caches its prompt. `warm` never expires. Unset, as the log shows."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Use this model's prices and window.")] = None,
    system_tokens: Annotated[
        int | None,
        typer.Option(min=0, max=1_000_000, metavar="TOKENS", help="Pad a file's system prompt to this size."),
    ] = None,
    filler_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="TOKENS", help="The size of a summary's stand-in.")
    ] = None,
    calibrate: Annotated[bool, typer.Option(help="Scale sizes to those that were recorded.")] = True,
    cuts: Annotated[bool, typer.Option("--cuts", help="List each cut, with its reason.")] = False,
    as_json: AsJson = False,
) -> None:
    """Estimate what the proxy would have saved on your own conversations, with no key and no network.

    Example: compact-proxy replay --cuts session.jsonl
    """
    from proxy.cli.replay import files, report, stored
    from proxy.cli.replay.playing import play
    from proxy.cli.replay.traffic import Assumptions, supposed
    from proxy.messages.errors import ApiError
    from proxy.simulator import Refusal

    if session is not None and paths:
        raise typer.BadParameter("give files or --session, not both")
    if session is not None and system_tokens is not None:
        raise typer.BadParameter("--system-tokens is for files: a stored session has its own system prompt")
    if session is None and any(context.params[name] for name in STORE):
        raise typer.BadParameter("--data-dir and --database-url need --session ID")
    presets = [{"preset": each} for each in dict.fromkeys(preset or [])] or [{}]
    budgets = [{"budget_tokens": each} for each in dict.fromkeys(budget_tokens or [])] or [{}]
    variants = [amended(settings, **one, **other) for one, other in product(presets, budgets)]
    assumptions = Assumptions(cache, system_tokens, filler_tokens, model, calibrate)
    sources: Sequence[Path | str] = files.find(paths or []) if session is None else [session]
    rows, problems, passed_over = [], [], 0
    notes: list[str] = []
    for number, source in enumerate(sources, 1):
        try:
            if isinstance(source, Path):
                found = [supposed(each, assumptions) for each in files.read(source, notes.append)]
            else:
                found = stored.read(settings, source, assumptions, notes.append)
            notes += [f"skipped {traffic.name}: the model never answered" for traffic in found if not traffic.parts]
            with console(stderr=True).status(f"Replaying {number} of {len(sources)}"):
                rows += [play(traffic, variants) for traffic in found if traffic.parts]
        except (Failure, Refusal, ApiError) as error:  # one bad log among hundreds should not cost the rest
            if isinstance(error, files.Empty | files.Foreign) and source not in (paths or []):
                passed_over += 1  # Claude Code keeps many such files beside its logs
            elif isinstance(error, files.Empty):
                notes.append(f"skipped {source}: {error}")
            elif isinstance(error, Failure):
                problems.append(f"{source}: {error}")
            else:
                problems.append(f"{source}: the API would not take it: {error.message}")
    if passed_over:
        notes.append(f"skipped {count(passed_over, 'file')} with no conversation")
    if as_json and (rows or not problems):
        report.print_as_json(rows, variants)
    elif rows:
        report.print_tables(rows, variants, cuts=cuts)
    for line in notes + problems:
        tell(line)
    raise typer.Exit(1 if problems else 0)
