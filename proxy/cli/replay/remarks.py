"""What a replay says beside its figures: what it advises, and what it assumed."""

from collections import Counter
from collections.abc import Sequence

from proxy.cli.replay.client import FILLER_TOKENS, Assumptions
from proxy.cli.replay.rows import WARM_MINUTES, Row
from proxy.cli.terminal import budget, count, saving
from proxy.settings import Settings

LEAST_GAIN = 0.02  # a smaller one is within the estimate's error
CACHES = {
    "5m": "The client caches for 5 minutes",
    "1h": "The client caches for an hour",
    "warm": "The client caches, and the cache never expires",
    "off": "The client does not cache",
}


def title(settings: Settings) -> str:
    return f"{settings.preset}, {budget(settings)}"


def advice(total: Row, variants: Sequence[Settings]) -> list[str]:
    """Only a setting that was played, and that beat both the first one and having no proxy."""
    first = total.proxied[0]
    tried = [
        *zip(map(title, variants), total.proxied, strict=True),
        (f"--keep-warm {WARM_MINUTES}", total.kept_warm),
    ]
    name, best = min(tried, key=lambda each: each[1].cost)
    if best.cost >= (1 - LEAST_GAIN) * min(first.cost, total.direct.cost):
        return []
    return [
        f"Try {name}: it saved {saving(best.against(total.direct))} here, "
        f"against {saving(first.against(total.direct))}, with {best.out_of_sight:.1%} out of sight."
    ]


def assumed(rows: Sequence[Row], settings: Settings, assumptions: Assumptions) -> list[str]:
    policies = [settings.policy(row.model) for row in rows] or [settings.policy("")]

    def price(name: str) -> str:
        return " or ".join(f"{each:g}" for each in sorted({getattr(policy, name) for policy in policies}))

    writes = {"cache_write_1h_price" if row.cache == "1h" else "cache_write_price" for row in rows}
    write = " or ".join(sorted(map(price, writes or {"cache_write_price"})))
    filler = max((row.filler_tokens for row in rows), default=assumptions.filler_tokens or FILLER_TOKENS)
    return [
        f"Cost is in tokens of plain input: a cache read is {price('cache_read_price')}, and a write {write}.",
        *_caches(rows, assumptions),
        *(_stored(rows) if any(row.stored for row in rows) else _supposed(rows, assumptions)),
        f"A summary is filler of up to {filler:,} tokens. Its call is charged, with output at {price('output_price')}.",
        "The replies are the logged ones, and are not charged. No model recalls, or reads a file again.",
    ]


def _stored(rows: Sequence[Row]) -> list[str]:
    lines = ["Each stored request is played as the client sent it, with the proxy and without."]
    if any(row.subscription for row in rows):
        lines.append("Turns that came on a subscription login are played on one.")
    return lines


def _own_compactions(rows: Sequence[Row]) -> str:
    if logged := sum(row.own_compactions for row in rows):
        return f"The client compacts where its log says so ({count(logged, 'time')}), with the proxy and without."
    return "Without the proxy, nothing is compacted and no window is ever full."


def _caches(rows: Sequence[Row], assumptions: Assumptions) -> list[str]:
    if assumptions.cache:
        lines = [f"{CACHES[assumptions.cache]}."]
    else:
        lines = [
            f"{CACHES[cache]} in {count(number, 'conversation')}, "
            + ("as recorded." if shown else "where the file does not say. --cache changes that.")
            for (cache, shown), number in Counter((row.cache, row.shows_cache) for row in rows).items()
        ]
    if any(row.cache in ("5m", "1h") for row in rows):
        lines.append("The cache expires where logged times say so; with none, it stays warm.")
    return lines


def _supposed(rows: Sequence[Row], assumptions: Assumptions) -> list[str]:
    logged, lines = sum(row.has_sizes for row in rows), []
    if assumptions.system_tokens is not None:
        lines.append(f"The system prompt is padded to {assumptions.system_tokens:,} tokens.")
    else:
        if logged:
            lines.append("The system prompt and tools are as large as the first logged request shows.")
        if logged < len(rows):
            lines.append("With no logged sizes, there is no system prompt but the file's. --system-tokens adds one.")
    if logged and assumptions.calibrate:
        lines.append(f"Messages are scaled to the logged sizes in {count(logged, 'conversation')}.")
    return [*lines, _own_compactions(rows)]
