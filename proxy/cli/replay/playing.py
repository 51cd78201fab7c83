"""A conversation's requests, through the planner or not, and the simulator's bill for them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from functools import partial

from proxy.cli.replay.client import Exchange
from proxy.cli.replay.figures import Figures
from proxy.cli.replay.sight import Sight
from proxy.cli.terminal import known_sum
from proxy.compaction.checkpoint import Summary
from proxy.compaction.view import View
from proxy.messages.blocks import live_calls, text_block
from proxy.messages.codec import Json
from proxy.messages.request import Request
from proxy.messages.usage import Usage
from proxy.planner import steps
from proxy.planner.facts import Facts, Shared, Wishes
from proxy.planner.known import Known, known_from
from proxy.planner.parent import lineage
from proxy.planner.prices import Prices
from proxy.planner.record import Pieces, Turn
from proxy.planner.rehearsal import filler
from proxy.planner.steps import Step, Steps, drive
from proxy.planner.summaries import SummaryJob
from proxy.planner.turn import Planner
from proxy.relay.recent import Recent
from proxy.settings import Settings
from proxy.simulator import cache
from proxy.simulator.prompt import read_prompt

NAME = "replay"  # of the tenant, and of the session


class StageFailed(Exception):
    """A live turn goes on without the stage, but an estimate would be wrong."""


@dataclass
class _Pings:
    """Those that follow a turn. As in the relay, a session has only one such series at a time."""

    after: str  # the turn's id
    has_tools: bool
    steps: Steps[None]
    due: float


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
        player.wait(exchange.at)
        player.upstream.scale, player.wishes = exchange.scale, exchange.wishes
        if exchange.shares_prefix:
            player.meet_strangers(exchange.of_a_stranger())
        turns.append(player.turn(exchange.at, exchange.body(), exchange.reply))
        sight.judge(player.view, exchange.prefix.get("system"), exchange.reply)
    player.wait(math.inf)  # the proxy cannot know that the last turn was the last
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
    """Carries out the planner's steps for one session, in memory. Its requests may branch and drift."""

    view: View  # of the latest turn

    def __init__(self, settings: Settings, filler_tokens: int) -> None:
        self.upstream, self.wishes = _Upstream(), Wishes()
        self._pinned, self._filler_tokens = settings.pinned(), filler_tokens
        self._shared, self._recent = Shared(settings.policy, lambda: self.upstream.now), Recent()
        self._pieces: dict[str, Pieces] = {}  # by turn
        self._summaries: dict[bytes, Summary] = {}
        self._pings: _Pings | None = None

    def turn(self, now: float, body: bytes, reply: Sequence[Json] = ()) -> Turn:
        """`reply` is the recorded one. The pings that follow are added to the record later, by `wait`."""
        self.wait(now)
        request, carry_out = Request(NAME, body), partial(self._carry_out, live_calls(list(reply)))
        found = drive(lineage(request, NAME), carry_out)
        known = drive(known_from(request, found, self._shared.policy(request.options.model), ()), carry_out)
        if self._pings and known.turn and known.turn.id == self._pings.after and not self.wishes.side:
            self._pings = None
        planner = Planner(Facts(request, known, self._shared, self.wishes))
        record = planner.record
        record.id, record.session, record.status = str(len(self._pieces)), NAME, 200
        ending = drive(planner.steps(), carry_out)
        if planner.cutter.faults:
            raise StageFailed(type(planner.cutter.faults[0]).__name__)
        self.view, self._pieces[record.id] = planner.view, Pieces(planner.view.checkpoint)
        if reply:
            record.replied(request.history, list(reply))
        self._recent.add_turn(record)
        self._recent.add_request(record, request.history, request.preamble_json)
        if isinstance(ending, steps.Reply):
            if ending.prepare:
                self._summarise(ending.prepare)
            has_tools = bool(request.preamble.tool_names)
            # A request for a title, or the like, does not end the pings of the agent's conversation.
            if ending.warming and (has_tools or not (self._pings and self._pings.has_tools)):
                self._pings = _Pings(record.id, has_tools, ending.warming.steps(), now)
        return record

    def meet_strangers(self, body: bytes) -> None:
        """Leaves a prefix as other conversations would have. There are two, since the proxy marks only what recurs."""
        request = Request(NAME, body)
        for _ in range(2):
            planner = Planner(Facts(request, Known.after(request.history), self._shared, self.wishes))
            drive(planner.steps(), partial(self._carry_out, []))

    def wait(self, until: float) -> None:
        """Moves the clock on, and sends the pings that fall due meanwhile."""
        while (pings := self._pings) and pings.due < until:
            self.upstream.now, self._pings, answer = pings.due, None, None
            with suppress(StopIteration):
                while not isinstance(step := pings.steps.send(answer), steps.Wait):
                    answer = self._carry_out([], step)
                pings.due, self._pings = step.until, pings
        self.upstream.now = until

    def _carry_out(self, calls: list[Json], step: Step) -> object:
        match step:
            case steps.Send(body) | steps.Ask(body):
                return {"content": calls, "usage": self.upstream.usage(body)}
            case steps.Compact() | steps.Rebuild():
                return step.run(self._pinned)
            case steps.FindTurns():
                return self._recent.turns(step)
            case steps.ReadSent(turn_id=id):
                return self._recent.sent(id)
            case steps.ReadPieces(turn):
                return self._pieces[turn.id]
            case steps.FindSummary(keys):
                return next((self._summaries[key] for key in keys if key in self._summaries), None)
        assert isinstance(step, steps.Summarise)
        return self._summarise(step.job)

    def _summarise(self, job: SummaryJob) -> Summary:
        tokens = min(job.call.tokens, self._filler_tokens)
        self._summaries[job.key] = drive(job.steps(), partial(self._write_filler, tokens))
        return self._summaries[job.key]

    def _write_filler(self, tokens: int, step: Step) -> Json:
        assert isinstance(step, steps.Ask)
        usage = self.upstream.usage(step.body) | {"output_tokens": tokens}
        summary = text_block(filler(math.ceil(tokens / self.upstream.scale)))
        return {"content": [summary], "stop_reason": "end_turn", "usage": usage}
