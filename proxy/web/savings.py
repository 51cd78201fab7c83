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


def savings(costs: Mapping[str, Any], *, shadow: bool = False, partly_priced: bool = False) -> shapes.Savings:
    """`costs` has each of `COSTS`, in tokens and in dollars.

    Dollars for only some of the turns would pass for the whole bill, so those go into `priced`.
    """
    tokens, usd = [costs[name] for name in COSTS], [costs[f"{name}_usd"] for name in COSTS]
    amounts = _amounts(*tokens, digits=1)
    known = None if None in usd else {f"{name}_usd": amount for name, amount in _amounts(*usd, digits=6).items()}
    whole = None if partly_priced else known
    # Over models of different prices, the share of the tokens is another.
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
