"""A replay's results, as tables or as JSON, with what it advises and what it assumed."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from proxy.cli.display import console, say, table, why_cut
from proxy.cli.replay.playing import WARM_MINUTES, Figures, Row
from proxy.cli.terminal import LIST_PRICES, NEEDS_A_KEY, budget, count, dollars, one_line, print_json, saving, shortened
from proxy.messages.codec import Json
from proxy.planner.decision import FLOOR_TOKENS
from proxy.settings import Settings
from proxy.web import shapes

UUID = re.compile(r"([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
OPENING_CHARS = 60
LEAST_GAIN = 0.02  # a smaller one is within the estimate's error
HEADINGS = ">turns", ">peak\nwithout", ">peak\nwith", ">cuts", ">out of\nsight", ">dollars\nsaved", ">saved"
OUT_OF_SIGHT = (
    "Out of sight: of the lines and names that a logged reply repeats from earlier, "
    "the share that the view no longer showed."
)
NO_RECALL = (
    "Where the client has no tools the model has no recall, so nothing is cut just to save money. "
    "--own-tools always gives it recall."
)


def print_tables(rows: Sequence[Row], variants: Sequence[Settings], *, cuts: bool) -> None:
    total, compared = Row.total(rows, len(variants)), table("settings", *HEADINGS)
    for at, settings in enumerate(variants):
        say((_title(settings), "bold"))
        lines = table("conversation", *HEADINGS)
        for row in rows:
            lines.add_row(_label(row), *_cells(row, at))
        if len(rows) > 1:
            lines.add_row("all", *_cells(total, at), style="bold")
        console().print(lines, "")
        if cuts and total.proxied[at].compactions:
            _print_cuts(rows, at)
        for line in _remarks(total.proxied[at], total.direct, settings):
            say(line, "\n")
        compared.add_row(_title(settings), *_cells(total, at))
    if len(variants) > 1 and len(rows) > 1:
        say(("Compared", "bold"))
        console().print(compared, "")
    for line in _advice(total, variants):
        say((f"{line}\n", "bold"))
    say(OUT_OF_SIGHT)
    say("Savings are an estimate, from a simulated API. It assumes:")
    for line in _assumed(rows):
        say((f"- {one_line(line)}", "bold" if line.startswith(NEEDS_A_KEY) else "dim"))


def print_as_json(rows: Sequence[Row], variants: Sequence[Settings]) -> None:
    total = Row.total(rows, len(variants))
    results = [
        {
            "preset": settings.preset,
            "budget_tokens": None if settings.policy("").budget_chars else settings.policy("").budget_tokens,
            "total": _figures(total.proxied[at], total.direct),
            "conversations": [_conversation(row, at) for row in rows],
        }
        for at, settings in enumerate(variants)
    ]
    remarks = {"assumptions": _assumed(rows), "advice": _advice(total, variants)}
    print_json({"estimate": True, **remarks, "results": results})


def _title(settings: Settings) -> str:
    return f"{settings.preset}, {budget(settings)}"


def _remarks(ours: Figures, direct: Figures, settings: Settings) -> list[str]:
    """Why there were no cuts, and the dollars of the turns that have a price."""
    lines = []
    if any(each and each.reason == "no recall" and each.size >= FLOOR_TOKENS for each in ours.decisions):
        lines.append(NO_RECALL)
    elif not ours.compactions:
        why = "no conversation reached the budget" if settings.policy("").states_budget else "no cut was due"
        lines.append(f"Nothing was compacted: {why}.")
    if len(direct.unpriced) < direct.turns:
        costs = f"{dollars(ours.priced_usd)} with the proxy, and {dollars(direct.priced_usd)} without"
        lines.append(f"Input costs {costs}. {LIST_PRICES}")
    for model, turns in Counter(direct.unpriced).items():
        lacks = f"Dollars leave out {count(turns, 'turn')} whose model, {one_line(model)}, has no known price"
        lines.append(f"{lacks}. Give --model or --input-usd.")
    return lines


def _advice(total: Row, variants: Sequence[Settings]) -> list[str]:
    """Advises only a setting that was played, and that beat both the first one and having no proxy."""
    first = total.proxied[0]
    tried = [*zip(map(_title, variants), total.proxied, strict=True), (f"--keep-warm {WARM_MINUTES}", total.kept_warm)]
    name, best = min(tried, key=lambda each: each[1].cost)
    if best.cost >= (1 - LEAST_GAIN) * min(first.cost, total.direct.cost):
        return []
    savings = f"{saving(best.against(total.direct))} here, against {saving(first.against(total.direct))}"
    return [f"Try {name}: it saved {savings}, with {best.out_of_sight:.1%} out of sight."]


def _assumed(rows: Sequence[Row]) -> list[str]:
    counts = Counter(line for row in rows for line in row.assumed)
    return [line if times == len(rows) else f"{line} ({times} of {len(rows)})" for line, times in counts.items()]


def _print_cuts(rows: Sequence[Row], at: int) -> None:
    lines = table("conversation", ">turn", "why it was cut")
    for row in rows:
        for number, decision in enumerate(row.proxied[at].decisions, 1):
            if decision and decision.cuts:
                lines.add_row(_name(row), str(number), why_cut(decision))
    console().print(lines, "")


def _name(row: Row) -> str:
    return UUID.sub(r"\1", one_line(row.name))


def _label(row: Row) -> Text:
    """The conversation's name, over its first words. Each is cut short rather than wrapped."""
    label = Text(_name(row), no_wrap=True, overflow="ellipsis")
    return label.append(f"\n{shortened(row.opening, OPENING_CHARS)}", "dim") if row.opening else label


def _cells(row: Row, at: int) -> list[str]:
    ours, direct = row.proxied[at], row.direct
    sizes = f"{direct.turns:,}", _short(direct.peak_tokens), _short(ours.peak_tokens), f"{ours.compactions:,}"
    saved = direct.priced_usd - ours.priced_usd if len(direct.unpriced) < direct.turns else None
    return [*sizes, f"{ours.out_of_sight:.1%}", dollars(saved), saving(ours.against(direct))]


def _short(tokens: int) -> str:
    if tokens >= 999_500:
        return f"{tokens / 1e6:,.1f}M"
    return f"{tokens / 1e3:.0f}k" if tokens >= 10_000 else f"{tokens:,}"


def _conversation(row: Row, at: int) -> Json:
    decisions = [
        {"turn": number, **shapes.Decision.model_validate(decision).model_dump()}
        for number, decision in enumerate(row.proxied[at].decisions, 1)
        if decision
    ]
    figures = _figures(row.proxied[at], row.direct)
    return {"name": row.name, "model": row.model, "cache": row.cache, **figures, "decisions": decisions}


def _figures(ours: Figures, direct: Figures) -> Json:
    costs = ours.against(direct)
    usd = {"cost_usd": costs.cost_usd, "direct_cost_usd": costs.direct_cost_usd, "saved_usd": costs.saved_usd}
    return {
        "turns": direct.turns,
        "peak_tokens": ours.peak_tokens,
        "cost": round(ours.cost),
        "compactions": ours.compactions,
        "summaries": ours.summaries,
        "pings": ours.pings,
        "direct_peak_tokens": direct.peak_tokens,
        "direct_cost": round(direct.cost),
        "saved": round(direct.cost) - round(ours.cost),
        "ratio": costs.ratio and round(costs.ratio, 3),
        **{name: None if amount is None else round(amount, 6) for name, amount in usd.items()},
        "out_of_sight": round(ours.out_of_sight, 4),
    }
