"""`compact-proxy replay`: what the proxy would have done to recorded conversations."""

from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import typer

from proxy.cli.options import AsJson, with_settings
from proxy.cli.terminal import tell
from proxy.compaction.policy import Policy
from proxy.settings import Settings, amended

SETTINGS = [name for name in Policy.model_fields if name != "budget_tokens"] + ["pinned_text", "pinned_file"]


@with_settings(SETTINGS)
def replay(
    settings: Settings,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Claude Code logs, requests or exports.", readable=False),
    ],
    preset: Annotated[
        list[str] | None,
        typer.Option(metavar="balanced|classic", help="The defaults for compaction. Repeat it to compare."),
    ] = None,
    budget_tokens: Annotated[
        list[str] | None, typer.Option(metavar="TOKENS", help="The size at which to compact. Repeat it to compare.")
    ] = None,
    cache: Annotated[
        Literal["5m", "1h", "warm", "off"],
        typer.Option(help="How long the client caches its prompt. `warm` never expires."),
    ] = "5m",
    system_tokens: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=1_000_000,
            metavar="TOKENS",
            help="Pad the system prompt to this size. Unset, it is 15000 where the file has none.",
        ),
    ] = None,
    filler_tokens: Annotated[
        int, typer.Option(min=1, metavar="TOKENS", help="The size of the filler that stands in for a summary.")
    ] = 1_500,
    as_json: AsJson = False,
) -> None:
    """Estimate what the proxy would have saved on your own conversations, with no key and no network.

    Example: compact-proxy replay --budget-tokens 50000 --budget-tokens 80000 session.jsonl
    """
    from proxy.cli import conversations
    from proxy.cli.replay import report
    from proxy.cli.replay.client import Assumptions, SupposedClient
    from proxy.cli.replay.playing import StageFailed, direct, proxied
    from proxy.messages.errors import ApiError
    from proxy.simulator import Refusal

    presets = [{"preset": each} for each in dict.fromkeys(preset or [])] or [{}]
    budgets = [{"budget_tokens": each} for each in dict.fromkeys(budget_tokens or [])] or [{}]
    variants = [amended(settings, **one, **other) for one, other in product(presets, budgets)]
    assumptions = Assumptions(cache, system_tokens, filler_tokens)
    rows, notes, problems = [], [], []
    with report.progress() as start:
        for number, path in enumerate(files, 1):
            try:
                for conversation in conversations.read(path):
                    client = SupposedClient(conversation, assumptions)
                    name, turns = conversation.name, len(client.depths)
                    if not turns:
                        notes.append(f"skipped {name}: the model never answered")
                        continue
                    client.after_turn = start(f"{number}/{len(files)} {name}", turns * (1 + len(variants)))
                    without, played = direct(client, settings), [proxied(client, each) for each in variants]
                    rows.append(report.Row(name, conversation.opening, conversation.model, turns, without, played))
            except conversations.Empty as why:
                notes.append(f"skipped {why}")
            except conversations.Unreadable as error:
                problems.append(str(error))
            except StageFailed as error:
                problems.append(f"{path}: a stage failed with {error}, which is a fault in compact-proxy")
            except (Refusal, ApiError) as error:
                problems.append(f"{path}: the API would not take it: {error.message}")
    if rows or (as_json and not problems):
        (report.print_as_json if as_json else report.print_table)(rows, variants, assumptions)
    for line in notes + problems:  # one bad log among hundreds should not cost the rest
        tell(line)
    raise typer.Exit(1 if problems else 0)
