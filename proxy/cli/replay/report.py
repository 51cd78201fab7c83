"""A replay's progress and results."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from proxy.cli.display import console, say, table
from proxy.cli.replay.client import Assumptions
from proxy.cli.replay.figures import Figures
from proxy.cli.replay.remarks import advice, assumed, title
from proxy.cli.replay.rows import Row, total_of
from proxy.cli.terminal import LIST_PRICES, NEEDS_A_KEY, count, dollars, one_line, print_json, saving, why_cut
from proxy.messages.codec import Json
from proxy.settings import Settings
from proxy.web import shapes

UUID = re.compile(r"([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
OPENING_CHARS = 60
OUT_OF_SIGHT = (
    "Out of sight: of the lines and names that a logged reply repeats from earlier, "
    "the share that the view no longer showed."
)


@contextmanager
def progress(name: str) -> Iterator[Callable[[int], Callable[[], None]]]:
    """Gives a function that is told the number of steps, and returns what to call after each."""
    out = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal) as bar:
        yield lambda steps: partial(bar.advance, bar.add_task(one_line(name)[:50], total=steps))


def print_table(rows: Sequence[Row], variants: Sequence[Settings], assumptions: Assumptions, *, cuts: bool) -> None:
    out, total = console(), total_of(rows, len(variants))
    for at, settings in enumerate(variants):
        say(out, (title(settings), "bold"))
        lines = _table("conversation")
        for row in rows:
            lines.add_row(_label(row), *_cells(row, at))
        if len(rows) > 1:
            lines.add_row("all", *_cells(total, at), style="bold")
        out.print(lines, "")
        if not total.proxied[at].compactions:
            why = "no conversation reached the budget" if settings.policy("").states_budget else "no cut was due"
            say(out, f"Nothing was compacted: {why}.\n")
        elif cuts:
            _print_cuts(out, rows, at)
        _print_dollars(out, rows, at)
    if len(variants) > 1 and len(rows) > 1:
        say(out, ("Compared", "bold"))
        lines = _table("settings")
        for at, settings in enumerate(variants):
            lines.add_row(title(settings), *_cells(total, at))
        out.print(lines, "")
    for line in advice(total, variants):
        say(out, (f"{line}\n", "bold"))
    say(out, OUT_OF_SIGHT)
    if any(row.direct.cost_usd is not None for row in rows):
        say(out, LIST_PRICES)
    say(out, (NEEDS_A_KEY, "bold"))
    say(out, "Savings are an estimate, from a simulated API. It assumes:")
    for line in assumed(rows, variants[0], assumptions):
        say(out, (f"- {line}", "dim"))


def print_as_json(rows: Sequence[Row], variants: Sequence[Settings], assumptions: Assumptions) -> None:
    total = total_of(rows, len(variants))
    results = [
        {
            "preset": settings.preset,
            "budget_tokens": None if settings.policy("").budget_chars else settings.policy("").budget_tokens,
            "total": _figures(total, at),
            "conversations": [_conversation(row, at) for row in rows],
        }
        for at, settings in enumerate(variants)
    ]
    remarks = {"assumptions": assumed(rows, variants[0], assumptions), "advice": advice(total, variants)}
    print_json({"estimate": True, **remarks, "results": results})


def _print_cuts(out: Console, rows: Sequence[Row], at: int) -> None:
    lines = table("conversation", ">turn", "why it was cut")
    for row in rows:
        for number, decision in enumerate(row.proxied[at].decisions, 1):
            if decision and decision.cuts:
                lines.add_row(_name(row), str(number), why_cut(shapes.Decision.model_validate(decision)))
    out.print(lines, "")


def _print_dollars(out: Console, rows: Sequence[Row], at: int) -> None:
    """Of the conversations that have a price, since one model that has none should not hide the rest."""
    priced = [row for row in rows if _saved_usd(row.direct, row.proxied[at]) is not None]
    if priced:
        without, with_proxy = (
            Figures.together(parts).cost_usd for parts in ([r.direct for r in priced], [r.proxied[at] for r in priced])
        )
        unpriced = len(rows) - len(priced)
        rest = f" That leaves out {count(unpriced, 'conversation')} whose price is unknown." if unpriced else ""
        say(out, f"Input costs {dollars(with_proxy)} with the proxy, and {dollars(without)} without.{rest}\n")


def _table(subject: str) -> Table:
    sizes = ">turns", ">peak\nwithout", ">peak\nwith", ">cuts"
    return table(subject, *sizes, ">out of\nsight", ">dollars\nsaved", ">saved")


def _name(row: Row) -> str:
    return UUID.sub(r"\1", one_line(row.name))


def _label(row: Row) -> Text:
    """Its name, over its first words. Each is cut short rather than wrapped."""
    label = Text(_name(row), no_wrap=True, overflow="ellipsis")
    if opening := one_line(row.opening):
        label.append(f"\n{opening[:OPENING_CHARS]}{'…' * (len(opening) > OPENING_CHARS)}", "dim")
    return label


def _cells(row: Row, at: int) -> list[str]:
    ours, direct = row.proxied[at], row.direct
    sizes = f"{row.turns:,}", _short(direct.peak_tokens), _short(ours.peak_tokens), f"{ours.compactions:,}"
    return [*sizes, f"{ours.out_of_sight:.1%}", dollars(_saved_usd(direct, ours)), saving(ours.against(direct))]


def _saved_usd(direct: Figures, ours: Figures) -> float | None:
    return None if direct.cost_usd is None or ours.cost_usd is None else direct.cost_usd - ours.cost_usd


def _short(tokens: float) -> str:
    return (
        f"{tokens / 1e6:,.1f}M" if tokens >= 999_500 else f"{tokens / 1e3:.0f}k" if tokens >= 1e4 else f"{tokens:,.0f}"
    )


def _conversation(row: Row, at: int) -> Json:
    decisions = [
        {"turn": number, **shapes.Decision.model_validate(decision).model_dump()}
        for number, decision in enumerate(row.proxied[at].decisions, 1)
        if decision
    ]
    return {"name": row.name, "model": row.model, "cache": row.cache, **_figures(row, at), "decisions": decisions}


def _figures(row: Row, at: int) -> Json:
    ours, direct = row.proxied[at], row.direct
    ratio = ours.against(direct).ratio
    usd = {"cost_usd": ours.cost_usd, "direct_cost_usd": direct.cost_usd, "saved_usd": _saved_usd(direct, ours)}
    return {
        "turns": row.turns,
        "peak_tokens": ours.peak_tokens,
        "cost": round(ours.cost),
        "compactions": ours.compactions,
        "summaries": ours.summaries,
        "pings": ours.pings,
        "direct_peak_tokens": direct.peak_tokens,
        "direct_cost": round(direct.cost),
        "saved": round(direct.cost) - round(ours.cost),
        "ratio": ratio and round(ratio, 3),
        **{name: None if amount is None else round(amount, 6) for name, amount in usd.items()},
        "out_of_sight": round(ours.out_of_sight, 4),
    }
