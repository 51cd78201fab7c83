"""A conversation's figures with no proxy, and under each of the settings that are tried."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import mode

from proxy.cli.replay.client import Exchange, Traffic
from proxy.cli.replay.figures import Figures
from proxy.cli.replay.playing import direct, proxied
from proxy.settings import Settings, amended

WARM_MINUTES = 30  # tried unasked, so that it can be advised
Progress = Callable[[int], Callable[[], None]]  # is told the number of steps, and gives what to call after each


@dataclass(frozen=True)
class Row:
    turns: int
    direct: Figures
    proxied: list[Figures]  # for each variant of the settings
    kept_warm: Figures  # the first variant with `WARM_MINUTES`, or as it is where that was not tried
    name: str = ""
    opening: str = ""
    model: str = ""
    cache: str = ""
    shows_cache: bool = False
    has_sizes: bool = False
    stored: bool = False
    subscription: bool = False
    filler_tokens: int = 0
    own_compactions: int = 0  # the client's


def row_of(traffic: Traffic, variants: Sequence[Settings], start: Progress) -> Row:
    exchanges, tried = traffic.exchanges, list(variants)
    model, cache = mode(each.model for each in exchanges), mode(each.cache for each in exchanges)
    # A one-hour cache outlasts those minutes anyway, and with no times there are no pauses to measure.
    untold = len(variants) == 1 and variants[0].policy(model).keep_warm is None
    if tries_warming := untold and cache == "5m" and any(each.at for each in exchanges):
        tried.append(amended(variants[0], keep_warm=WARM_MINUTES))
    after_turn = start(len(exchanges) * (1 + len(tried)))

    def counted(part: list[Exchange]) -> Iterator[Exchange]:
        for exchange in part:
            yield exchange
            after_turn()

    played = [
        Figures.together([proxied(counted(part), settings, traffic.filler_tokens) for part in traffic.parts])
        for settings in tried
    ]
    return Row(
        turns=len(exchanges),
        direct=Figures.together([direct(counted(part), variants[0]) for part in traffic.parts]),
        proxied=played[: len(variants)],
        kept_warm=played[-1 if tries_warming else 0],
        name=traffic.name,
        opening=traffic.opening,
        model=model,
        cache=cache,
        shows_cache=traffic.shows_cache,
        has_sizes=traffic.has_sizes,
        stored=traffic.stored,
        subscription=any(each.wishes.subscription for each in exchanges),
        filler_tokens=traffic.filler_tokens,
        own_compactions=len(traffic.parts) - 1,
    )


def total_of(rows: Sequence[Row], variants: int) -> Row:
    return Row(
        turns=sum(row.turns for row in rows),
        direct=Figures.together([row.direct for row in rows]),
        proxied=[Figures.together([row.proxied[at] for row in rows]) for at in range(variants)],
        kept_warm=Figures.together([row.kept_warm for row in rows]),
    )
