"""`compact-proxy replay`: what the proxy would have done to recorded conversations."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import typer

from proxy.cli.options import STORE, AsJson, with_settings
from proxy.cli.terminal import Failure, count, tell
from proxy.compaction.policy import Policy
from proxy.settings import Settings, amended

SETTINGS = [name for name in Policy.model_fields if name != "budget_tokens"] + ["pinned_text", "pinned_file"]


@with_settings([*STORE, *SETTINGS])
def replay(
    settings: Settings,
    context: typer.Context,
    files: Annotated[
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
        typer.Option(
            min=0,
            max=1_000_000,
            metavar="TOKENS",
            help="Pad a file's system prompt to this size.",
        ),
    ] = None,
    filler_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="TOKENS", help="The size of a summary's stand-in.")
    ] = None,
    calibrate: Annotated[bool, typer.Option(help="Scale sizes to those that were recorded.")] = True,
    cuts: Annotated[bool, typer.Option("--cuts", help="List each cut, with its reason and numbers.")] = False,
    as_json: AsJson = False,
) -> None:
    """Estimate what the proxy would have saved on your own conversations, with no key and no network.

    Example: compact-proxy replay --cuts session.jsonl
    """
    from proxy.cli import conversations
    from proxy.cli.replay import report, stored
    from proxy.cli.replay.client import Assumptions, supposed
    from proxy.cli.replay.playing import StageFailed
    from proxy.cli.replay.rows import row_of
    from proxy.messages.errors import ApiError
    from proxy.simulator import Refusal

    if session is not None and files:
        raise typer.BadParameter("give files or --session, not both")
    if session is not None and system_tokens is not None:
        raise typer.BadParameter("--system-tokens is for files: a stored session has its own system prompt")
    if session is None and any(context.params[name] for name in STORE):
        raise typer.BadParameter("--data-dir and --database-url need --session ID")
    presets = [{"preset": each} for each in dict.fromkeys(preset or [])] or [{}]
    budgets = [{"budget_tokens": each} for each in dict.fromkeys(budget_tokens or [])] or [{}]
    variants = [amended(settings, **one, **other) for one, other in product(presets, budgets)]
    assumptions = Assumptions(cache, system_tokens, filler_tokens, model, calibrate)
    sources: Sequence[Path | str] = _paths(files) if session is None else [session]
    rows, passed_over = [], 0
    notes: list[str] = []
    problems = []
    for number, source in enumerate(sources, 1):
        try:
            if isinstance(source, Path):
                found = [supposed(each, assumptions) for each in conversations.read(source, notes.append)]
            else:
                found = stored.read(settings, source, assumptions, notes.append)
            for traffic in found:
                if traffic.parts:
                    with report.progress(f"{number}/{len(sources)} {traffic.name}") as start:
                        rows.append(row_of(traffic, variants, start))
                else:
                    notes.append(f"skipped {traffic.name}: the model never answered")
        except (conversations.Empty, conversations.Foreign) as why:
            if source not in (files or []):  # Claude Code keeps many such files beside its logs
                passed_over += 1
            elif isinstance(why, conversations.Empty):
                notes.append(f"skipped {why}")
            else:
                problems.append(str(why))
        except conversations.Unreadable as error:
            problems.append(str(error))
        except StageFailed as error:
            problems.append(f"{source}: a stage failed with {error}, which is a fault in compact-proxy")
        except (Refusal, ApiError) as error:
            problems.append(f"{source}: the API would not take it: {error.message}")
    if passed_over:
        notes.append(f"skipped {count(passed_over, 'file')} with no conversation")
    if as_json and (rows or not problems):
        report.print_as_json(rows, variants, assumptions)
    elif rows:
        report.print_table(rows, variants, assumptions, cuts=cuts)
    for line in notes + problems:  # one bad log among hundreds should not cost the rest
        tell(line)
    raise typer.Exit(1 if problems else 0)


def _paths(files: list[Path] | None) -> list[Path]:
    from proxy.cli.conversations import finding

    places = files or [finding.claude_code_folder()]
    if not (paths := finding.files_in(places if files else list(filter(Path.is_dir, places)))):
        raise Failure(f"there are no logs in {' or '.join(map(str, places))}; name a file or a folder that has some")
    return paths
