"""Plays a conversation's requests with the planner and without, and adds up the simulator's bill for them."""

import math
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from statistics import mode

from proxy.cli.replay.traffic import Exchange, Traffic
from proxy.cli.terminal import Costs, Failure
from proxy.compaction.view import View
from proxy.messages.blocks import THINKING, as_blocks, text_block, text_of
from proxy.messages.codec import Json
from proxy.messages.message import Message
from proxy.messages.request import Request
from proxy.messages.usage import Usage
from proxy.planner.facts import RequestOptions, Shared
from proxy.planner.in_memory import InMemory
from proxy.planner.prices import Prices
from proxy.planner.record import Decision
from proxy.planner.rehearsal import filler
from proxy.planner.steps import Ask, Count, Send
from proxy.planner.turn import Planner
from proxy.settings import Settings, amended
from proxy.simulator import cache
from proxy.simulator.prompt import read_prompt

NAME = "replay"  # of the tenant, and of the session
WARM_MINUTES = 30  # tried unasked, so that it can be advised

LINE_CHARS, NAME_CHARS = 30, 8  # shorter ones recur by chance
LINE_NUMBER = re.compile(r"\s*\d+[\t→:|]")  # tools that read files number each line
WORD = re.compile(r"\w[\w./-]*\w", re.ASCII)
NOT_PROSE = re.compile(r"[\d_./]|[a-z][A-Z]")


@dataclass
class _Upstream:
    """The simulator's cache without its rules: the API took these turns, however oddly they were logged."""

    scale: float = 1  # upstream's tokens for each of the simulator's
    now: float = 0
    prompts: cache.PromptCache = field(default_factory=cache.PromptCache)

    def usage(self, body: bytes) -> Json:
        counted = self.prompts.charge(cache.Layout(read_prompt(body, self.now)), self.now)
        return cache.Usage(*(round(tokens * self.scale) for tokens in astuple(counted))).as_json()


@dataclass(frozen=True)
class Figures:
    """What some turns came to. Figures add up, over turns, parts and conversations."""

    turns: int = 0
    peak_tokens: int = 0
    cost: float = 0  # in tokens of plain input
    priced_usd: float = 0  # of the turns whose model has a price
    unpriced: tuple[str, ...] = ()  # the model of each other turn
    compactions: int = 0
    summaries: int = 0
    pings: int = 0
    repeated: int = 0  # lines and names that replies repeat from earlier
    missed: int = 0  # those of them that the view no longer showed
    decisions: tuple[Decision | None, ...] = ()  # one for each turn

    @classmethod
    def of_turn(cls, model: str, size: int, cost: float, usd: float | None) -> "Figures":
        return cls(1, size, cost, usd or 0, (model,) if usd is None else ())

    def __add__(self, other: "Figures") -> "Figures":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        return replace(Figures(**sums), peak_tokens=max(self.peak_tokens, other.peak_tokens))

    @property
    def out_of_sight(self) -> float:
        return self.missed / self.repeated if self.repeated else 0

    def against(self, direct: "Figures") -> Costs:
        usd = (None, None) if direct.unpriced else (self.priced_usd, direct.priced_usd)
        return Costs(self.cost, direct.cost, *usd)


@dataclass(frozen=True)
class Row:
    """A conversation's figures with no proxy, and under each of the settings that are tried."""

    direct: Figures
    proxied: list[Figures]  # for each variant of the settings
    kept_warm: Figures  # the first variant with `WARM_MINUTES`, or as it is where that was not tried
    name: str = ""
    opening: str = ""
    model: str = ""
    cache: str = ""
    assumed: Sequence[str] = ()

    @classmethod
    def total(cls, rows: Sequence["Row"], variants: int) -> "Row":
        return cls(
            direct=sum((row.direct for row in rows), Figures()),
            proxied=[sum((row.proxied[at] for row in rows), Figures()) for at in range(variants)],
            kept_warm=sum((row.kept_warm for row in rows), Figures()),
        )


def play(traffic: Traffic, variants: Sequence[Settings]) -> Row:
    def proxied(settings: Settings) -> Figures:
        return sum((_proxied(part, settings, traffic.filler_tokens) for part in traffic.parts), Figures())

    exchanges, first = [exchange for part in traffic.parts for exchange in part], variants[0]
    model, cache = mode(each.model for each in exchanges), mode(each.cache for each in exchanges)
    played = list(map(proxied, variants))
    # A one-hour cache outlasts those minutes anyway, and with no times there are no pauses to measure.
    could_gain = cache == "5m" and any(each.at for each in exchanges)
    tries_warming = could_gain and len(variants) == 1 and first.policy(model).keep_warm is None
    assumed = [
        *traffic.assumed,
        *(_prices_of(each, first) for each in sorted({each.model for each in exchanges})),
        f"A summary is filler of up to {traffic.filler_tokens:,} tokens, and its call is charged.",
        "The replies are the recorded ones, and are not charged. No model recalls, or reads a file again.",
    ]
    direct = sum((_direct(part, first) for part in traffic.parts), Figures())
    kept_warm = proxied(amended(first, keep_warm=WARM_MINUTES)) if tries_warming else played[0]
    return Row(direct, played, kept_warm, traffic.name, traffic.opening, model, cache, assumed)


def _prices_of(model: str, settings: Settings) -> str:
    policy = settings.policy(model)
    write = f"{policy.cache_write_price:g}, or {policy.cache_write_1h_price:g} for an hour"
    prices = f"output costs {policy.output_price:g}, a cache read {policy.cache_read_price:g}, and a write {write}"
    return f"The model is {model}. Where plain input costs 1, {prices}."


def _direct(exchanges: list[Exchange], settings: Settings) -> Figures:
    upstream, figures = _Upstream(), Figures()
    for exchange in exchanges:
        upstream.now, upstream.scale = exchange.at, exchange.scale
        if exchange.shares_prefix:
            upstream.usage(exchange.of_a_stranger())
        usage = Usage.read(upstream.usage(exchange.body()))
        prices = Prices(exchange.model, settings.policy(exchange.model))
        figures += Figures.of_turn(exchange.model, usage.prompt, prices.tokens(usage), prices.usd(usage))
    return figures


def _proxied(exchanges: list[Exchange], settings: Settings, filler_tokens: int) -> Figures:
    player, sight, turns = Player(settings, filler_tokens), Sight(), []
    for exchange in exchanges:
        player.proxy.pause(exchange.at)
        player.upstream.scale = exchange.scale
        for number in range(2 if exchange.shares_prefix else 0):  # two, since the proxy marks only what recurs
            player.turn(exchange.of_a_stranger(), exchange.options, [], session=f"stranger {number}")
        planner = player.turn(exchange.body(), exchange.options, exchange.reply)
        sight.judge(planner.view, exchange.prefix.get("system"), exchange.reply)
        turns.append(planner.record)
    player.proxy.pause(math.inf)  # the proxy cannot know that the last turn was the last, so its pings go on
    counts = Figures(
        compactions=sum(bool(turn.stages) for turn in turns),
        summaries=sum(turn.summary_calls for turn in turns),
        pings=sum(turn.pings for turn in turns),
        repeated=sight.repeated,
        missed=sight.missed,
        decisions=tuple(turn.decision for turn in turns),
    )
    return sum((Figures.of_turn(turn.model, turn.view_tokens, turn.cost, turn.cost_usd) for turn in turns), counts)


class Player:
    """The proxy in memory, in front of an upstream that gives the recorded replies, and filler for a summary."""

    def __init__(self, settings: Settings, filler_tokens: int) -> None:
        self.upstream, self._filler_tokens = _Upstream(), filler_tokens
        shared = Shared(settings.policy, lambda: self.upstream.now)
        self.proxy = InMemory(shared, partial(setattr, self.upstream, "now"), settings.pinned())

    def turn(self, body: bytes, options: RequestOptions, reply: list[Json], session: str = NAME) -> Planner:
        planner = self.proxy.turn(Request(NAME, body), options, session, partial(self._answer, reply)).planner
        if faults := planner.cutter.faults:  # a live turn goes on without the stage, but an estimate would be wrong
            raise Failure(f"a stage failed with {type(faults[0]).__name__}, which is a fault in compact-proxy")
        return planner

    def _answer(self, reply: list[Json], step: Send | Ask | Count) -> Json:
        usage = self.upstream.usage(step.body)
        if not (isinstance(step, Ask) and step.summary_tokens):
            return {"content": reply, "usage": usage}
        tokens = min(step.summary_tokens, self._filler_tokens)
        summary = text_block(filler(math.ceil(tokens / self.upstream.scale)))
        return {"content": [summary], "stop_reason": "end_turn", "usage": usage | {"output_tokens": tokens}}


class Sight:
    """Counts the lines and names that replies repeat from earlier, and those of them that the view no longer showed.

    The model that wrote a reply saw the whole history, so what it repeats is a sign of what it needed.
    """

    def __init__(self) -> None:
        self.repeated = self.missed = 0
        self._system: object = None
        self._in_system: set[str] = set()
        self._in_message: dict[bytes, set[str]] = {}

    def judge(self, view: View, system: object, reply: list[Json]) -> None:
        if system != self._system:
            self._system, self._in_system = system, lines_and_names(as_blocks(system))
        said = lines_and_names(reply) - self._in_system
        needed = {each for message in view.history for each in said & self._held_by(message)}
        self.repeated += len(needed)
        for message in reversed(view.messages):
            needed = needed - self._held_by(message)
        self.missed += len(needed)

    def _held_by(self, message: Message) -> set[str]:
        if message.traits.id not in self._in_message:
            self._in_message[message.traits.id] = lines_and_names(message.blocks)
        return self._in_message[message.traits.id]


def lines_and_names(blocks: list[Json]) -> set[str]:
    """What a model cannot guess: whole lines, such as an edit quotes, and paths, identifiers and numbers."""
    text = "\n".join(text_of(block) for block in blocks if block["type"] not in THINKING)
    lines = {line[found.end() if (found := LINE_NUMBER.match(line)) else 0 :].strip() for line in text.splitlines()}
    names = {word for word in set(WORD.findall(text)) if len(word) >= NAME_CHARS and NOT_PROSE.search(word)}
    return names | {line for line in lines if len(line) >= LINE_CHARS}
