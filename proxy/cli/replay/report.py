"""A replay's progress and results."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from proxy.cli.display import console, say, table
from proxy.cli.replay.client import SYSTEM_TOKENS, Assumptions
from proxy.cli.replay.playing import Figures
from proxy.cli.terminal import budget, one_line, print_json, saving
from proxy.messages.codec import Json
from proxy.settings import Settings

UUID = re.compile(r"([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
OPENING_CHARS = 60
CACHES = {
    "5m": "The client caches for 5 minutes. The cache expires where logged times say so; with none, it stays warm.",
    "1h": "The client caches for an hour. The cache expires where logged times say so; with none, it stays warm.",
    "warm": "The client caches, and the cache never expires.",
    "off": "The client does not cache.",
}


@dataclass(frozen=True)
class Row:
    name: str
    opening: str
    model: str
    turns: int
    direct: Figures
    proxied: list[Figures]  # for each variant of the settings


@contextmanager
def progress() -> Iterator[Callable[[str, int], Callable[[], None]]]:
    """Gives a function that starts a named piece of so many steps, and returns what to call after each."""
    out = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal) as bar:
        task = bar.add_task("")

        def start(name: str, steps: int) -> Callable[[], None]:
            bar.reset(task, description=one_line(name)[:50], total=steps)
            return lambda: bar.advance(task)

        yield start


def print_table(rows: Sequence[Row], variants: Sequence[Settings], assumptions: Assumptions) -> None:
    out, total = console(), _total(rows, len(variants))
    for at, settings in enumerate(variants):
        say(out, (_title(settings), "bold"))
        lines = _table("conversation")
        for row in rows:
            lines.add_row(_label(row), *_cells(row, at))
        if len(rows) > 1:
            lines.add_row("all", *_cells(total, at), style="bold")
        out.print(lines, "")
        if not total.proxied[at].compactions:
            say(out, "Nothing was compacted: no conversation reached the budget. Try a lower --budget-tokens.\n")
    if len(variants) > 1 and len(rows) > 1:
        say(out, ("Compared", "bold"))
        lines = _table("settings")
        for at, settings in enumerate(variants):
            lines.add_row(_title(settings), *_cells(total, at))
        out.print(lines, "")
    say(out, "Savings are an estimate, from a simulated API. It assumes:")
    for line in _assumed(rows, variants[0], assumptions):
        say(out, (f"- {line}", "dim"))


def print_as_json(rows: Sequence[Row], variants: Sequence[Settings], assumptions: Assumptions) -> None:
    results = [
        {
            "preset": settings.preset,
            "budget_tokens": None if settings.policy("").budget_chars else settings.policy("").budget_tokens,
            "total": _figures(_total(rows, len(variants)), at),
            "conversations": [{"name": row.name, "model": row.model, **_figures(row, at)} for row in rows],
        }
        for at, settings in enumerate(variants)
    ]
    print_json({"estimate": True, "assumptions": _assumed(rows, variants[0], assumptions), "results": results})


def _table(subject: str) -> Table:
    return table(
        subject, ">turns", ">peak\nwithout", ">peak\nwith", ">compactions", ">cost\nwithout", ">cost\nwith", ">saved"
    )


def _label(row: Row) -> Text:
    """Its name, over its first words. Each is cut short rather than wrapped."""
    label = Text(UUID.sub(r"\1", one_line(row.name)), no_wrap=True, overflow="ellipsis")
    if opening := one_line(row.opening):
        label.append(f"\n{opening[:OPENING_CHARS]}{'…' * (len(opening) > OPENING_CHARS)}", "dim")
    return label


def _cells(row: Row, at: int) -> list[str]:
    ours, direct = row.proxied[at], row.direct
    peaks, costs = map(_short, (direct.peak_tokens, ours.peak_tokens)), map(_short, (direct.cost, ours.cost))
    return [f"{row.turns:,}", *peaks, f"{ours.compactions:,}", *costs, saving(ours.cost, direct.cost)]


def _short(tokens: float) -> str:
    return (
        f"{tokens / 1e6:,.1f}M" if tokens >= 999_500 else f"{tokens / 1e3:.0f}k" if tokens >= 1e4 else f"{tokens:,.0f}"
    )


def _figures(row: Row, at: int) -> Json:
    ours, direct = row.proxied[at], row.direct
    return {
        "turns": row.turns,
        **asdict(ours),
        "cost": round(ours.cost),
        "direct_peak_tokens": direct.peak_tokens,
        "direct_cost": round(direct.cost),
        "saved": round(direct.cost) - round(ours.cost),
        "ratio": round(ours.cost / direct.cost, 3) if direct.cost else None,
    }


def _total(rows: Sequence[Row], variants: int) -> Row:
    def together(parts: Sequence[Figures]) -> Figures:
        return Figures(
            peak_tokens=max((part.peak_tokens for part in parts), default=0),
            cost=sum(part.cost for part in parts),
            compactions=sum(part.compactions for part in parts),
            summaries=sum(part.summaries for part in parts),
        )

    proxied = [together([row.proxied[at] for row in rows]) for at in range(variants)]
    return Row("all", "", "", sum(row.turns for row in rows), together([row.direct for row in rows]), proxied)


def _title(settings: Settings) -> str:
    return f"{settings.preset}, {budget(settings)}"


def _assumed(rows: Sequence[Row], settings: Settings, assumptions: Assumptions) -> list[str]:
    policies = [settings.policy(row.model) for row in rows] or [settings.policy("")]

    def price(name: str) -> str:
        return " or ".join(f"{each:g}" for each in sorted({getattr(policy, name) for policy in policies}))

    write = price("cache_write_1h_price" if assumptions.cache == "1h" else "cache_write_price")
    system = f"as recorded, or {SYSTEM_TOKENS:,} tokens where the file has none"
    if assumptions.system_tokens is not None:
        system = f"padded to {assumptions.system_tokens:,} tokens"
    return [
        f"Cost is in tokens of plain input: a cache read is {price('cache_read_price')}, and a write {write}.",
        CACHES[assumptions.cache],
        f"The system prompt is {system}.",
        f"A summary is filler of up to {assumptions.filler_tokens:,} tokens. "
        f"Its call is charged, with output at {price('output_price')}.",
        "The replies are the logged ones, and are not charged. No model recalls, or reads a file again.",
        "Without the proxy, nothing is compacted and no window is ever full.",
    ]
