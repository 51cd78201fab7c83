"""From the store's sums to the totals and savings that routes and commands report."""

from collections.abc import Mapping
from typing import Any

from proxy.messages.codec import Json
from proxy.store.records import usage_in
from proxy.web import shapes


def totals(row: Mapping[Any, Any], *, real_only: bool = False) -> Json:
    """The fields of `shapes.Totals`, from a row of `TOTALS`.

    Where no real turn cost anything, `savings` is that of the shadow turns, unless `real_only` is set.
    """
    summary, real = usage_in(row, "summary_usage"), _summed(row, "real")
    shadow = _summed(row, "shadow") if row["shadow_turns"] else None
    return {
        **row,
        "tokens": usage_in(row, "usage") + summary,
        "summary_tokens": summary,
        "savings": real if real_only or real.cost or real.direct_cost else shadow or real,
        "shadow_savings": shadow,
        "unpriced_turns": row["real_unpriced"] + row["shadow_unpriced"],
    }


def savings(
    cost: float, direct: float, cost_usd: float | None, direct_usd: float | None, *, shadow: bool = False
) -> shapes.Savings:
    usd = None if cost_usd is None or direct_usd is None else (cost_usd, direct_usd, direct_usd - cost_usd)
    cost_usd, direct_usd, saved_usd = [round(dollars, 6) for dollars in usd] if usd else [None] * 3
    return shapes.Savings(
        estimate=True,  # named, so that it stays where unset fields are left out
        shadow=shadow,
        cost=round(cost, 1),
        direct_cost=round(direct, 1),
        saved=round(direct - cost, 1),
        ratio=round(cost / direct, 3) if direct else None,
        cost_usd=cost_usd,
        direct_cost_usd=direct_usd,
        saved_usd=saved_usd,
    )


def _summed(row: Mapping[Any, Any], kind: str) -> shapes.Savings:
    """Dollars for only some of the turns would pass for the whole bill, so one unknown price leaves none."""
    usd = (None, None) if row[f"{kind}_unpriced"] else (row[f"{kind}_cost_usd"], row[f"{kind}_direct_cost_usd"])
    return savings(row[f"{kind}_cost"], row[f"{kind}_direct_cost"], *usd, shadow=kind == "shadow")
