"""Styled output. Commands import this when they run, since Rich is slow to load."""

import sys
from typing import Literal

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from proxy.cli.terminal import LIST_PRICES, Costs, count, dollars, inert, verdict
from proxy.web import shapes

PIPE_WIDTH = 200  # so that no figure is cut short in a file


def console(*, stderr: bool = False) -> Console:
    """It reads no markup, because much of what it prints comes from conversations."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(out: Console, *parts: str | tuple[str, str]) -> None:
    """A line of texts, each with a style if it is a pair. The terminal wraps it, so that it can be copied whole."""
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    out.print(Text.assemble(*((inert(text), style) for text, style in pairs)), soft_wrap=True)


def table(*headings: str) -> Table:
    """A heading that starts with > is that of a column of numbers."""

    def column(heading: str) -> Column:
        justify: Literal["left", "right"] = "right" if heading.startswith(">") else "left"
        return Column(heading.removeprefix(">"), justify=justify, no_wrap=justify == "right", overflow="fold")

    return Table(*map(column, headings), box=None, pad_edge=False, header_style="dim")


def fact(out: Console, name: str, value: str) -> None:
    say(out, (f"{name:<13}", "dim"), value)


def outcome(savings: shapes.Savings) -> str:
    return verdict(Costs.of(savings), shadow=savings.shadow)


def print_totals(out: Console, totals: shapes.Totals) -> None:
    tokens, savings = totals.tokens, totals.savings
    calls = count(totals.hidden_rounds, "hidden round"), count(totals.summary_calls, "summary call")
    fact(out, "Turns", f"{totals.turns:,}, with {calls[0]} and {calls[1]}")
    if totals.shadow_turns:
        fact(out, "Shadow", f"{count(totals.shadow_turns, 'turn')}, whose view and saving are what would have been")
    fact(out, "Peak size", f"{totals.peak_history_tokens:,} tokens of history, {totals.peak_view_tokens:,} of view")
    fact(
        out,
        "Billed",
        f"{tokens.input:,} input, {tokens.cache_read:,} cache read, "
        f"{tokens.cache_write + tokens.cache_write_1h:,} cache write, {tokens.output:,} output",
    )
    fact(out, "Input cost", f"{savings.cost:,.0f} with the proxy, {savings.direct_cost:,.0f} without, in plain tokens")
    if savings.saved_usd is not None:
        fact(out, "", f"{dollars(savings.cost_usd)} with the proxy, {dollars(savings.direct_cost_usd)} without")
    fact(out, "Estimate", f"{outcome(savings)} on input, net of the proxy's own calls")
    if savings.saved_usd is None:
        by_markers, by_cuts = f"{savings.saved_by_markers:,.0f}", f"{savings.saved_by_cuts:,.0f}"
    else:
        by_markers, by_cuts = dollars(savings.saved_by_markers_usd), dollars(savings.saved_by_cuts_usd)
    fact(out, "Saved by", f"cache markers and pings {by_markers}, cuts {by_cuts}")
    if totals.shadow_savings and not savings.shadow:
        fact(out, "", f"apart from that, the shadow turns {outcome(totals.shadow_savings)}")
    if savings.saved_usd is not None:
        fact(out, "", LIST_PRICES)
