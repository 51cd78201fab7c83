"""Styled output, and the words for a session's figures. Rich is slow to load, so it is imported on first use."""

import sys
from typing import TYPE_CHECKING

from proxy.cli.terminal import LIST_PRICES, Costs, count, dollars, inert, verdict

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from proxy.planner.record import Decision
    from proxy.web import shapes

PIPE_WIDTH = 200  # so that no figure is cut short in a file
WHY_CUT = {
    "client asked": "it was asked for",
    "model asked": "the model asked for it",
    "cold cache": "the cache had expired or was broken, so {size:,} tokens had to be written again anyway",
    "over cap": "the request was past the API's limit on bytes or attachments",
    "over budget": "the messages had {size:,} tokens, and the budget is {limit:,}",
    "too many messages": "there were more messages than the setting allows",
    "over ceiling": "the messages had {size:,} tokens, and there is room for {limit:,}",
    "near ceiling": "the messages had {size:,} tokens, near the {limit:,} that there is room for",
    "rent paid": "resending old messages had cost as much as {rent:,} input tokens, and a cut would cost {price:,}",
    "too long": "the API refused the prompt as too large",
    "stale thinking": "the API refused the thinking in it",
}


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup, because much of what it prints comes from conversations."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(*parts: str | tuple[str, str]) -> None:
    """Prints a line of texts, or of (text, style) pairs. The terminal wraps it, so that it can be copied whole."""
    from rich.text import Text

    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    console().print(Text.assemble(*((inert(text), style) for text, style in pairs)), soft_wrap=True)


def fact(name: str, value: str) -> None:
    say((f"{name:<13}", "dim"), value)


def table(*headings: str) -> "Table":
    """An empty table. A heading that starts with > makes a column of numbers."""
    from rich.table import Table

    made = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        numbers = heading.startswith(">")
        made.add_column(heading.lstrip(">"), justify="right" if numbers else "left", no_wrap=numbers, overflow="fold")
    return made


def why_cut(decision: "Decision | shapes.Decision") -> str:
    words = WHY_CUT.get(decision.reason, decision.reason)
    return words.format(size=decision.size, limit=decision.limit, rent=decision.rent, price=decision.price)


def outcome(savings: "shapes.Savings") -> str:
    return verdict(Costs.of(savings), shadow=savings.shadow)


def print_totals(totals: "shapes.Totals") -> None:
    tokens, savings = totals.tokens, totals.headline
    calls = f"{count(totals.hidden_rounds, 'hidden round')} and {count(totals.summary_calls, 'summary call')}"
    fact("Turns", f"{totals.turns:,}, with {calls}")
    if totals.shadow_turns:
        fact("Shadow", f"{count(totals.shadow_turns, 'turn')}, whose view and saving are what would have been")
    fact("Peak size", f"{totals.peak_history_tokens:,} tokens of history, {totals.peak_view_tokens:,} of view")
    cached = f"{tokens.cache_read:,} cache read, {tokens.cache_write + tokens.cache_write_1h:,} cache write"
    fact("Billed", f"{tokens.input:,} input, {cached}, {tokens.output:,} output")
    fact("Input cost", f"{savings.cost:,.0f} with the proxy, {savings.direct_cost:,.0f} without, in plain tokens")
    priced = savings.priced or savings
    if priced.saved_usd is None:
        by_markers, by_cuts = f"{savings.saved_by_markers:,.0f} tokens", f"{savings.saved_by_cuts:,.0f} tokens"
    else:
        fact("", f"{dollars(priced.cost_usd)} with the proxy, {dollars(priced.direct_cost_usd)} without")
        by_markers, by_cuts = dollars(priced.saved_by_markers_usd), dollars(priced.saved_by_cuts_usd)
    fact("Estimate", f"{outcome(savings)} on input, net of the proxy's own calls")
    fact("Saved by", f"cache markers and pings {by_markers}, cuts {by_cuts}")
    if totals.shadow_savings and not savings.shadow:
        fact("", f"apart from that, the shadow turns {outcome(totals.shadow_savings)}")
    if priced.saved_usd is not None:
        fact("", LIST_PRICES)
    if totals.unpriced_turns:
        fact("No price", f"{unpriced(totals)}; `stats --by model` says of which model")


def unpriced(totals: "shapes.Totals") -> str:
    return f"dollars leave out {count(totals.unpriced_turns, 'turn')} with no price"
