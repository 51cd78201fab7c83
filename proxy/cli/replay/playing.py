"""A conversation's requests, through the planner or not, and the simulator's bill for them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from functools import partial

from proxy.cli.replay.client import SupposedClient
from proxy.cli.replay.figures import Figures
from proxy.cli.replay.sight import Sight
from proxy.cli.terminal import known_sum
from proxy.compaction.checkpoint import Summary
from proxy.compaction.view import View
from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.request import Request
from proxy.messages.usage import Usage
from proxy.planner.facts import Facts, Shared, Wishes
from proxy.planner.known import Known
from proxy.planner.prices import Prices
from proxy.planner.record import Turn
from proxy.planner.rehearsal import filler
from proxy.planner.steps import Ask, Compact, FindSummary, FindTurns, Reply, Send, Step, Summarise, Wait, drive
from proxy.planner.summaries import SummaryJob
from proxy.planner.turn import Planner
from proxy.planner.warming import Warming
from proxy.settings import Settings
from proxy.simulator import cache
from proxy.simulator.prompt import read_prompt


class StageFailed(Exception):
    """A live turn goes on without the stage, but an estimate would be wrong."""


class _NextTurn(Exception):
    """The pause ended before a ping was due."""


@dataclass
class _Upstream:
    """The simulator's cache without its rules: the API took these turns, however oddly they were logged."""

    scale: float = 1  # upstream's tokens for each of the simulator's
    now: float = 0
    prompts: cache.PromptCache = field(default_factory=cache.PromptCache)

    def usage(self, body: bytes) -> Json:
        counted = self.prompts.charge(cache.Layout(read_prompt(body, self.now)), self.now)
        return cache.Usage(*(round(tokens * self.scale) for tokens in astuple(counted))).as_json()


def direct(client: SupposedClient, settings: Settings) -> Figures:
    upstream, prices = _Upstream(client.calibration.scale), Prices(client.model, settings.policy(client.model))
    usages = []
    for upstream.now, body in client.requests():
        usages.append(Usage.read(upstream.usage(body)))
    return Figures(
        peak_tokens=max(usage.prompt for usage in usages),
        cost=sum(map(prices.tokens, usages)),
        cost_usd=known_sum(map(prices.usd, usages)),
    )


def proxied(client: SupposedClient, settings: Settings) -> Figures:
    player = Player(settings, client.assumptions.filler_tokens, scale=client.calibration.scale, wishes=client.wishes)
    sight, turns = Sight(client.conversation), []
    for (now, body), depth in zip(client.requests(), client.depths, strict=True):
        turns.append(player.turn(now, body, client.calls_at(depth)))
        sight.judge(player.view)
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
    """Carries out the planner's steps for one unbranched conversation, which needs no store."""

    view: View  # of the latest turn

    def __init__(
        self, settings: Settings, filler_tokens: int, *, scale: float = 1, wishes: Wishes | None = None
    ) -> None:
        self._upstream, self._pinned, self._filler_tokens = _Upstream(scale), settings.pinned(), filler_tokens
        self._shared, self._wishes = Shared(settings.policy, lambda: self._upstream.now), wishes or Wishes()
        self._summaries: dict[bytes, Summary] = {}
        self._last: Turn | None = None
        self._warming: Warming | None = None

    def turn(self, now: float, body: bytes, calls: Sequence[Json] = ()) -> Turn:
        """`calls` are those of the logged reply. The pings that follow are added to the record later, by `wait`."""
        self.wait(now)
        self._upstream.now, request, last = now, Request("replay", body), self._last
        known = Known.after(request.history, last, self.view.checkpoint if last else None)
        planner = Planner(Facts(request, known, self._shared, self._wishes))
        ending = drive(planner.steps(), partial(self._carry_out, calls))
        self._last, self.view = planner.record, planner.view
        if planner.cutter.faults:
            raise StageFailed(type(planner.cutter.faults[0]).__name__)
        if isinstance(ending, Reply):
            self._warming = ending.warming
            if ending.prepare:
                self._summarise(ending.prepare)
        return planner.record

    def wait(self, until: float) -> None:
        """Sends the pings that are due before the next turn."""
        warming, self._warming = self._warming, None
        if warming:
            with suppress(_NextTurn):
                drive(warming.steps(), partial(self._ping, until))

    def _ping(self, next_turn: float, step: Step) -> object:
        match step:
            case Wait(until):
                if until >= next_turn:
                    raise _NextTurn
                self._upstream.now = until
                return None
            case FindTurns():
                return []
        assert isinstance(step, Ask)
        return {"content": [], "usage": self._upstream.usage(step.body)}

    def _carry_out(self, calls: Sequence[Json], step: Step) -> object:
        match step:
            case Send(body):
                return {"content": list(calls), "usage": self._upstream.usage(body)}
            case Compact():
                return step.run(self._pinned)
            case FindSummary(keys):
                return next((self._summaries[key] for key in keys if key in self._summaries), None)
        assert isinstance(step, Summarise)
        return self._summarise(step.job)

    def _summarise(self, job: SummaryJob) -> Summary:
        tokens = min(job.call.tokens, self._filler_tokens)
        self._summaries[job.key] = drive(job.steps(), partial(self._write_filler, tokens))
        return self._summaries[job.key]

    def _write_filler(self, tokens: int, step: Step) -> Json:
        assert isinstance(step, Ask)
        usage = self._upstream.usage(step.body) | {"output_tokens": tokens}
        summary = text_block(filler(math.ceil(tokens / self._upstream.scale)))
        return {"content": [summary], "stop_reason": "end_turn", "usage": usage}
