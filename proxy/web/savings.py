"""From the store's sums to the totals and savings that routes and commands report."""

from collections.abc import Mapping
from typing import Any

from proxy.messages.codec import Json
from proxy.store.records import usage_in
from proxy.store.totals import COSTS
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


def savings(costs: Mapping[str, Any], *, shadow: bool = False) -> shapes.Savings:
    """`costs` has a value for each of `COSTS`."""
    cost, direct, by_cache = costs["cost"], costs["direct_cost"], costs["cache_saving"]
    fields = _amounts(cost, direct, by_cache, digits=1)
    in_dollars = dict.fromkeys(fields)
    if costs["cost_usd"] is not None and costs["direct_cost_usd"] is not None:
        in_dollars = _amounts(costs["cost_usd"], costs["direct_cost_usd"], costs["cache_saving_usd"], digits=6)
        if costs["direct_cost_usd"]:  # over models of different prices, the share of the tokens is another
            cost, direct = costs["cost_usd"], costs["direct_cost_usd"]
    return shapes.Savings(
        estimate=True,  # named, so that it stays where unset fields are left out
        shadow=shadow,
        ratio=round(cost / direct, 3) if direct else None,
        **fields,
        **{f"{name}_usd": dollars for name, dollars in in_dollars.items()},
    )


def _amounts(cost: float, direct: float, by_cache: float, digits: int) -> Json:
    amounts = {"cost": cost, "direct_cost": direct, "saved": direct - cost, "saved_by_markers": by_cache}
    amounts["saved_by_cuts"] = direct - cost - by_cache
    return {name: round(amount, digits) or 0.0 for name, amount in amounts.items()}  # never -0.0


def _summed(row: Mapping[Any, Any], kind: str) -> shapes.Savings:
    """Dollars for only some of the turns would pass for the whole bill, so one unknown price leaves none."""
    costs = {name: row[f"{kind}_{name}"] for name in COSTS}
    return savings(costs | {"cost_usd": None} if row[f"{kind}_unpriced"] else costs, shadow=kind == "shadow")
