"""A conversation's figures with no proxy, and under each of the settings that are tried."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.cli.replay.client import SupposedClient
from proxy.cli.replay.figures import Figures
from proxy.cli.replay.playing import direct, proxied
from proxy.settings import Settings, amended

WARM_MINUTES = 30  # tried unasked, so that it can be advised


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


def plays(client: SupposedClient, variants: Sequence[Settings]) -> int:
    """How many times `row_of` goes through the conversation."""
    return 1 + len(variants) + _tries_warming(client, variants)


def row_of(client: SupposedClient, variants: Sequence[Settings]) -> Row:
    conversation, played = client.conversation, [proxied(client, each) for each in variants]
    tried = _tries_warming(client, variants)
    return Row(
        turns=len(client.depths),
        direct=direct(client, variants[0]),
        proxied=played,
        kept_warm=proxied(client, amended(variants[0], keep_warm=WARM_MINUTES)) if tried else played[0],
        name=conversation.name,
        opening=conversation.opening,
        model=client.model,
        cache=client.cache,
        shows_cache=conversation.cache is not None,
        has_sizes=bool(conversation.sizes),
    )


def total_of(rows: Sequence[Row], variants: int) -> Row:
    return Row(
        turns=sum(row.turns for row in rows),
        direct=Figures.together([row.direct for row in rows]),
        proxied=[Figures.together([row.proxied[at] for row in rows]) for at in range(variants)],
        kept_warm=Figures.together([row.kept_warm for row in rows]),
    )


def _tries_warming(client: SupposedClient, variants: Sequence[Settings]) -> bool:
    """A one-hour cache outlasts those minutes anyway, and with no times there are no pauses to measure."""
    untold = len(variants) == 1 and not variants[0].policy(client.model).keep_warm
    return untold and client.cache == "5m" and bool(client.times)
