"""`compact-proxy stats`."""

import time
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from proxy.cli.display import console, fact, print_totals, say, table, unpriced
from proxy.cli.options import STORE, AsJson, Tenant, User, with_settings
from proxy.cli.terminal import LIST_PRICES, Costs, dollars, one_line, print_json, program, saving
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.web.shapes import Savings
    from proxy.web.totals import Group, Stats


@with_settings(STORE)
def stats(
    settings: Settings,
    by: Annotated[
        Literal["user", "day", "model", "tenant"] | None, typer.Option(help="A row for each. Days are in UTC.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="A date or time in UTC, or a span such as 12h or 7d.")
    ] = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Print totals over all sessions.

    Example: compact-proxy stats --by day --since 7d
    """
    from proxy.cli.reading import narrowed, opened, place
    from proxy.messages.errors import ApiError
    from proxy.store.totals import Period
    from proxy.web import totals

    try:
        start = totals.start(since, time.time())
    except ApiError as error:
        raise typer.BadParameter(error.message) from None
    with opened(settings) as reader:
        reader = narrowed(reader, tenant, user)
        found = totals.stats(Period(reader.database, reader.tenant, start, reader.user), by)
    if as_json:
        print_json(found.model_dump(mode="json", exclude_unset=True))
    elif isinstance(found, totals.Stats) and found.sessions:
        _print_whole(found)
    elif isinstance(found, totals.Groups) and found.data:
        _print_groups(found.data, str(by))
    elif since or tenant or user is not None:
        say(f"No turn in {place(settings)} matches.")
    else:
        say(f"No session in {place(settings)} yet. To make one: {program()} run -- claude")


def _print_whole(totals: "Stats") -> None:
    made = totals.compactions
    fact("Sessions", f"{totals.sessions:,}")
    print_totals(totals)
    triggers = ", ".join(f"{number:,} {trigger}" for trigger, number in sorted(made.by_trigger.items()))
    fact("Compactions", f"{made.total:,}: {triggers}" if made.total else "0")
    if (before := made.pre_tokens) and (ratio := made.ratio):
        fact("  before", f"median {before.median:,.0f} tokens, from {before.min:,.0f} to {before.max:,.0f}")
        fact("  after", f"median {ratio.median:.0%} of that, from {ratio.min:.0%} to {ratio.max:.0%}")


def _print_groups(groups: list["Group"], by: str) -> None:
    """Shadow turns saved nothing in fact, so they get a table of their own."""
    real = table(by, ">turns", ">input cost", ">without", ">saved", ">share")
    shadow = table(by, ">shadow turns", ">would cost", ">without", ">would save", ">share")
    for group in groups:
        name = one_line(getattr(group, by) or "(not named)")
        if group.unpriced_turns:
            name += f" ({unpriced(group)})"
        if turns := group.turns - group.shadow_turns:
            real.add_row(name, f"{turns:,}", *_cells(group.savings))
        if group.shadow_savings:
            shadow.add_row(name, f"{group.shadow_turns:,}", *_cells(group.shadow_savings))
    for each in (real, shadow):
        if each.rows:
            console().print(each, "")
    say((f"Estimates, net of the proxy's own calls. {LIST_PRICES}", "dim"))


def _cells(savings: "Savings") -> list[str]:
    priced = savings.priced or savings
    amounts = priced.cost_usd, priced.direct_cost_usd, priced.saved_usd
    return [*map(dollars, amounts), saving(Costs.of(savings))]
