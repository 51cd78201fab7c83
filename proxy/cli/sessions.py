"""`compact-proxy sessions` and `compact-proxy stats`."""

from typing import Annotated

import typer

from proxy.cli.options import STORE, AsJson, with_settings
from proxy.cli.terminal import LIST_PRICES, count, one_line, print_json, program, verdict
from proxy.settings import Settings

TITLE_CHARS = 76


@with_settings(STORE)
def sessions(
    settings: Settings,
    words: Annotated[list[str] | None, typer.Argument(help="Words to find in the id, title or model.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List sessions, newest first.

    Example: compact-proxy sessions --limit 5 invoices
    """
    from proxy.cli.display import console, say
    from proxy.cli.reading import opened, place
    from proxy.web import reports

    with opened(settings) as reader:
        page = reports.sessions(reader, limit, None, None, one_line(" ".join(words or [])))
    if as_json:
        print_json(page.model_dump(mode="json"))
        return
    out = console()
    for each in page.data:
        title = one_line(each.title)
        when = f"{each.created_at.astimezone():%Y-%m-%d %H:%M}"
        say(out, (one_line(each.id), "bold cyan"), (f"  {when}  {one_line(each.model)}", "dim"))
        say(out, f"  {title[:TITLE_CHARS]}{'…' * (len(title) > TITLE_CHARS)}")
        savings = each.savings
        result = verdict(savings.cost, savings.direct_cost, savings.saved_usd, shadow=bool(each.shadow_turns))
        figures = (
            f"  {count(each.turns, 'turn')}, {count(each.compactions, 'compaction')}, "
            f"peak {each.peak_history_tokens:,} → {each.peak_view_tokens:,} tokens, {result}\n"
        )
        say(out, (figures, "dim"))
    if any(each.savings.saved_usd is not None for each in page.data):
        say(out, (LIST_PRICES, "dim"))
    if page.has_more:
        say(out, "There are more. Raise --limit to list them.")
    elif not page.data:
        hint = "has those words." if words else f"yet. To make one: {program()} run -- claude"
        say(out, f"No session in {place(settings)} {hint}")


@with_settings(STORE)
def stats(settings: Settings, as_json: AsJson = False) -> None:
    """Print totals over all sessions.

    Example: compact-proxy stats --json
    """
    from proxy.cli.display import console, fact, print_totals, say
    from proxy.cli.reading import opened, place
    from proxy.web import reports

    with opened(settings) as reader:
        totals = reports.stats(reader)
    if as_json:
        print_json(totals.model_dump(mode="json"))
        return
    out, made = console(), totals.compactions
    if not totals.sessions:
        say(out, f"No session in {place(settings)} yet. To make one: {program()} run -- claude")
        return
    fact(out, "Sessions", f"{totals.sessions:,}")
    print_totals(out, totals)
    triggers = ", ".join(f"{number:,} {trigger}" for trigger, number in sorted(made.by_trigger.items()))
    fact(out, "Compactions", f"{made.total:,}: {triggers}" if made.total else "0")
    if (before := made.pre_tokens) and (ratio := made.ratio):
        fact(out, "  before", f"median {before.median:,.0f} tokens, from {before.min:,.0f} to {before.max:,.0f}")
        fact(out, "  after", f"median {ratio.median:.0%} of that, from {ratio.min:.0%} to {ratio.max:.0%}")
