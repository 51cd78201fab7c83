"""From the store's sums to totals and savings: of a session, or of many for `GET /stats` and the `stats` command."""

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from proxy.messages.codec import Json
from proxy.messages.errors import ApiError
from proxy.store.records import usage_in
from proxy.store.totals import COSTS, DAY, By, Period
from proxy.web import shapes

UNITS = {"m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
SPAN = re.compile(rf"([0-9]{{1,9}})([{''.join(UNITS)}])")


class Spread(shapes.Shape):
    min: float
    median: float
    max: float


class CompactionStats(shapes.Shape):
    total: int
    by_trigger: dict[str, int]
    ratio: Spread | None
    """Size after, over size before."""
    pre_tokens: Spread | None


class Stats(shapes.Totals):
    sessions: int
    compactions: CompactionStats


class Group(shapes.Totals):
    """Of `user`, `day`, `model` and `tenant`, it has the one that `by` names. `savings` is always real."""

    user: str | None = None
    """Null for requests that name nobody."""
    tenants: list[str] | None = None
    """With `user`: those that have a user of this id. The row adds them up."""
    day: str | None = None
    model: str | None = None
    tenant: str | None = None
    sessions: int
    """Those with a turn in this group."""


class Groups(shapes.Shape):
    data: list[Group]


def totals(row: Mapping[Any, Any]) -> Json:
    """The fields of `shapes.Totals`, from a row of `TOTALS`."""
    summary, real = usage_in(row, "summary_usage"), _summed(row, "real")
    shadow = _summed(row, "shadow") if row["shadow_turns"] else None
    return {
        **row,
        "tokens": usage_in(row, "usage") + summary,
        "summary_tokens": summary,
        "savings": real,
        "shadow_savings": shadow,
        "unpriced_turns": row["real_unpriced"] + row["shadow_unpriced"],
    }


def savings(costs: Mapping[str, Any], *, shadow: bool = False, partly_priced: bool = False) -> shapes.Savings:
    """`costs` has each of `COSTS`, in tokens and in dollars.

    If only some turns have a price, their dollars go into `priced`, so that nobody takes them for the whole bill.
    """
    tokens, usd = [costs[name] for name in COSTS], [costs[f"{name}_usd"] for name in COSTS]
    amounts = _amounts(*tokens, digits=1)
    known = None if None in usd else {f"{name}_usd": amount for name, amount in _amounts(*usd, digits=6).items()}
    whole = None if partly_priced else known
    # The ratio is in dollars where it can be, since models differ in price.
    cost, direct, _ = usd if whole and whole["direct_cost_usd"] else tokens
    return shapes.Savings(
        estimate=True,  # named, so that it stays where unset fields are left out
        shadow=shadow,
        ratio=round(cost / direct, 3) if direct else None,
        **amounts,
        **(whole or dict.fromkeys(shapes.Priced.model_fields)),
        priced=shapes.Priced(**known) if partly_priced and known and any(usd) else None,
    )


def _amounts(cost: float, direct: float, by_cache: float, /, *, digits: int) -> Json:
    amounts = {"cost": cost, "direct_cost": direct, "saved": direct - cost, "saved_by_markers": by_cache}
    amounts["saved_by_cuts"] = direct - cost - by_cache
    return {name: round(amount, digits) or 0.0 for name, amount in amounts.items()}  # never -0.0


def _summed(row: Mapping[Any, Any], kind: str) -> shapes.Savings:
    costs = {name + unit: row[f"{kind}_{name}{unit}"] for name in COSTS for unit in ("", "_usd")}
    return savings(costs, shadow=kind == "shadow", partly_priced=bool(row[f"{kind}_unpriced"]))


def stats(period: Period, by: By | None) -> Stats | Groups:
    if by:
        groups = [Group(**totals(row)) for row in period.totals_by(by)]
        if by == "user":
            tenants = period.tenants_by_user()
            for group in groups:
                group.tenants = tenants.get(group.user, [])
        return Groups(data=groups)
    rows = period.compactions()
    compactions = CompactionStats(
        total=len(rows),
        by_trigger=Counter(row["trigger"] for row in rows),
        ratio=_spread([round(row["post_tokens"] / max(row["pre_tokens"], 1), 3) for row in rows]),
        pre_tokens=_spread([row["pre_tokens"] for row in rows]),
    )
    return Stats(**totals(period.totals()), compactions=compactions)


def start(since: str | None, now: float) -> float:
    """A time with no zone is in UTC, as the days of `by=day` are."""
    if since is None:
        return 0
    if span := SPAN.fullmatch(since):
        return now - int(span[1]) * UNITS[span[2]]
    try:
        moment = datetime.fromisoformat(since)
    except ValueError:
        forms = "a date such as 2026-03-01, a time such as 2026-03-01T09:00Z, or a span such as 30m, 12h, 7d or 2w"
        raise ApiError(400, f"since: {since!r:.60} is not {forms}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _spread(values: Sequence[float]) -> Spread | None:
    return Spread(min=min(values), median=statistics.median(values), max=max(values)) if values else None
