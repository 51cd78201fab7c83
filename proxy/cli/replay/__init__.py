"""`compact-proxy replay`: what the proxy would have done to recorded conversations."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import typer

from proxy.cli.options import AsJson, with_settings
from proxy.cli.terminal import Failure, count, tell
from proxy.compaction.policy import Policy
from proxy.settings import Settings, amended

SETTINGS = [name for name in Policy.model_fields if name != "budget_tokens"] + ["pinned_text", "pinned_file"]


@with_settings(SETTINGS)
def replay(
    settings: Settings,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH...]",
            help="Claude Code logs, requests or exports, or folders of them. With none, all your Claude Code logs.",
            readable=False,
        ),
    ] = None,
    preset: Annotated[
        list[str] | None,
        typer.Option(metavar="balanced|classic", help="The defaults for compaction. Repeat it to compare."),
    ] = None,
    budget_tokens: Annotated[
        list[str] | None, typer.Option(metavar="TOKENS", help="The size at which to compact. Repeat it to compare.")
    ] = None,
    cache: Annotated[
        Literal["5m", "1h", "warm", "off"] | None,
        typer.Option(help="How long the client caches its prompt. `warm` never expires. Unset, as the log shows."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this model's prices and window, not the logged one's.")
    ] = None,
    system_tokens: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=1_000_000,
            metavar="TOKENS",
            help="Pad the system prompt to this size. Unset, it is what the logged sizes imply.",
        ),
    ] = None,
    filler_tokens: Annotated[
        int, typer.Option(min=1, metavar="TOKENS", help="The size of the filler that stands in for a summary.")
    ] = 2_700,
    calibrate: Annotated[bool, typer.Option(help="Scale the messages' sizes to those that the log records.")] = True,
    cuts: Annotated[bool, typer.Option("--cuts", help="List each cut, with its reason and numbers.")] = False,
    as_json: AsJson = False,
) -> None:
    """Estimate what the proxy would have saved on your own conversations, with no key and no network.

    Example: compact-proxy replay --cuts session.jsonl
    """
    from proxy.cli import conversations
    from proxy.cli.conversations import finding
    from proxy.cli.replay import report
    from proxy.cli.replay.client import Assumptions
    from proxy.cli.replay.playing import StageFailed
    from proxy.cli.replay.rows import row_of
    from proxy.messages.errors import ApiError
    from proxy.simulator import Refusal

    presets = [{"preset": each} for each in dict.fromkeys(preset or [])] or [{}]
    budgets = [{"budget_tokens": each} for each in dict.fromkeys(budget_tokens or [])] or [{}]
    variants = [amended(settings, **one, **other) for one, other in product(presets, budgets)]
    assumptions = Assumptions(cache, system_tokens, filler_tokens, model, calibrate)
    places = files or [finding.claude_code_folder()]
    if not (paths := finding.files_in(places if files else list(filter(Path.is_dir, places)))):
        raise Failure(f"there are no logs in {' or '.join(map(str, places))}; name a file or a folder that has some")
    rows, passed_over = [], 0
    notes: list[str] = []
    problems = []
    with report.progress() as start:
        for number, path in enumerate(paths, 1):
            try:
                for conversation in conversations.read(path, notes.append):
                    name = conversation.name
                    if row := row_of(
                        conversation, variants, assumptions, partial(start, f"{number}/{len(paths)} {name}")
                    ):
                        rows.append(row)
                    else:
                        notes.append(f"skipped {name}: the model never answered")
            except (conversations.Empty, conversations.Foreign) as why:
                if path not in places:  # Claude Code keeps many such files beside its logs
                    passed_over += 1
                elif isinstance(why, conversations.Empty):
                    notes.append(f"skipped {why}")
                else:
                    problems.append(str(why))
            except conversations.Unreadable as error:
                problems.append(str(error))
            except StageFailed as error:
                problems.append(f"{path}: a stage failed with {error}, which is a fault in compact-proxy")
            except (Refusal, ApiError) as error:
                problems.append(f"{path}: the API would not take it: {error.message}")
    if passed_over:
        notes.append(f"skipped {count(passed_over, 'file')} with no conversation")
    if as_json and (rows or not problems):
        report.print_as_json(rows, variants, assumptions)
    elif rows:
        report.print_table(rows, variants, assumptions, cuts=cuts)
    for line in notes + problems:  # one bad log among hundreds should not cost the rest
        tell(line)
    raise typer.Exit(1 if problems else 0)
