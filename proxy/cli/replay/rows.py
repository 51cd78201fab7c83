"""A conversation's figures with no proxy, and under each of the settings that are tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from proxy.cli.conversations.records import Conversation
from proxy.cli.replay.client import Assumptions, SupposedClient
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
    own_compactions: int = 0  # the client's


def row_of(
    conversation: Conversation, variants: Sequence[Settings], assumptions: Assumptions, start: Progress
) -> Row | None:
    """None if the model never answered."""
    # Played whole, a session that the client compacted would credit the proxy with what the client saved.
    supposed = (SupposedClient(part, assumptions) for part in conversation.parts or [conversation])
    if not (clients := [client for client in supposed if client.depths]):
        return None
    first, turns = clients[0], sum(len(client.depths) for client in clients)
    tried = list(variants)
    if tries_warming := _tries_warming(first, variants):
        tried.append(amended(variants[0], keep_warm=WARM_MINUTES))
    after_turn = start(turns * (1 + len(tried)))
    for client in clients:
        client.after_turn = after_turn
    played = [Figures.together([proxied(client, settings) for client in clients]) for settings in tried]
    return Row(
        turns=turns,
        direct=Figures.together([direct(client, variants[0]) for client in clients]),
        proxied=played[: len(variants)],
        kept_warm=played[-1 if tries_warming else 0],
        name=conversation.name,
        opening=conversation.opening,
        model=first.model,
        cache=first.cache,
        shows_cache=conversation.cache is not None,
        has_sizes=bool(conversation.sizes),
        own_compactions=len(clients) - 1,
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
    untold = len(variants) == 1 and variants[0].policy(client.model).keep_warm is None
    return untold and client.cache == "5m" and bool(client.times)
