"""A conversation's requests, through the planner or not, and the simulator's bill for them."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from functools import partial

from proxy.cli.replay.client import Exchange
from proxy.cli.replay.figures import Figures
from proxy.cli.replay.sight import Sight
from proxy.cli.terminal import known_sum
from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.request import Request
from proxy.messages.usage import Usage
from proxy.planner.facts import RequestOptions, Shared
from proxy.planner.in_memory import InMemory
from proxy.planner.prices import Prices
from proxy.planner.rehearsal import filler
from proxy.planner.steps import Ask, Count, Send
from proxy.planner.turn import Planner
from proxy.settings import Settings
from proxy.simulator import cache
from proxy.simulator.prompt import read_prompt

NAME = "replay"  # of the tenant, and of the session


class StageFailed(Exception):
    """A live turn goes on without the stage, but an estimate would be wrong."""


@dataclass
class _Upstream:
    """The simulator's cache without its rules: the API took these turns, however oddly they were logged."""

    scale: float = 1  # upstream's tokens for each of the simulator's
    now: float = 0
    prompts: cache.PromptCache = field(default_factory=cache.PromptCache)

    def usage(self, body: bytes) -> Json:
        counted = self.prompts.charge(cache.Layout(read_prompt(body, self.now)), self.now)
        return cache.Usage(*(round(tokens * self.scale) for tokens in astuple(counted))).as_json()


def direct(exchanges: Iterable[Exchange], settings: Settings) -> Figures:
    upstream, turns = _Upstream(), []
    for exchange in exchanges:
        upstream.now, upstream.scale = exchange.at, exchange.scale
        if exchange.shares_prefix:
            upstream.usage(exchange.of_a_stranger())
        usage = Usage.read(upstream.usage(exchange.body()))
        prices = Prices(exchange.model, settings.policy(exchange.model))
        turns.append(Figures(usage.prompt, prices.tokens(usage), prices.usd(usage)))
    return Figures.together(turns)


def proxied(exchanges: Iterable[Exchange], settings: Settings, filler_tokens: int) -> Figures:
    player, sight, turns = Player(settings, filler_tokens), Sight(), []
    for exchange in exchanges:
        player.proxy.pause(exchange.at)
        player.upstream.scale = exchange.scale
        for number in range(2 if exchange.shares_prefix else 0):  # two, since the proxy marks only what recurs
            player.turn(exchange.of_a_stranger(), exchange.options, [], session=f"stranger {number}")
        planner = player.turn(exchange.body(), exchange.options, exchange.reply)
        sight.judge(planner.view, exchange.prefix.get("system"), exchange.reply)
        turns.append(planner.record)
    player.proxy.pause(math.inf)  # the proxy cannot know that the last turn was the last
    return Figures(
        peak_tokens=max(turn.view_tokens for turn in turns),
        cost=sum(turn.cost for turn in turns),
        cost_usd=known_sum(turn.cost_usd for turn in turns),
        compactions=sum(bool(turn.stages) for turn in turns),
        summaries=sum(turn.summary_calls for turn in turns),
        pings=sum(turn.pings for turn in turns),
        repeated=sight.repeated,
        missed=sight.missed,
        decisions=[turn.decision for turn in turns],
    )


class Player:
    """The proxy in memory, in front of an upstream that gives the recorded replies, and filler for a summary."""

    def __init__(self, settings: Settings, filler_tokens: int) -> None:
        self.upstream, self._filler_tokens = _Upstream(), filler_tokens
        shared = Shared(settings.policy, lambda: self.upstream.now)
        self.proxy = InMemory(shared, partial(setattr, self.upstream, "now"), settings.pinned())

    def turn(self, body: bytes, options: RequestOptions, reply: list[Json], session: str = NAME) -> Planner:
        planner = self.proxy.turn(Request(NAME, body), options, session, partial(self._answer, reply)).planner
        if planner.cutter.faults:
            raise StageFailed(type(planner.cutter.faults[0]).__name__)
        return planner

    def _answer(self, reply: list[Json], step: Send | Ask | Count) -> Json:
        usage = self.upstream.usage(step.body)
        if not (isinstance(step, Ask) and step.summary_tokens):
            return {"content": reply, "usage": usage}
        tokens = min(step.summary_tokens, self._filler_tokens)
        summary = text_block(filler(math.ceil(tokens / self.upstream.scale)))
        return {"content": [summary], "stop_reason": "end_turn", "usage": usage | {"output_tokens": tokens}}
