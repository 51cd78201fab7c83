"""A conversation's requests, through the planner or not, and the simulator's bill for them."""

from dataclasses import dataclass, field
from functools import partial

from proxy.cli.replay.client import SupposedClient
from proxy.compaction.checkpoint import Summary
from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.request import Request
from proxy.messages.usage import Usage
from proxy.planner.cost import Prices
from proxy.planner.facts import Facts, Shared
from proxy.planner.known import Known
from proxy.planner.record import Turn
from proxy.planner.rehearsal import filler
from proxy.planner.steps import Ask, Compact, FindSummary, Reply, Send, Step, Summarise, drive
from proxy.planner.summaries import SummaryJob
from proxy.planner.turn import Planner
from proxy.settings import Settings
from proxy.simulator.cache import Layout, PromptCache
from proxy.simulator.prompt import read_prompt


class StageFailed(Exception):
    """A live turn goes on without the stage, but an estimate would be wrong."""


@dataclass
class Figures:
    peak_tokens: int = 0
    cost: float = 0  # in tokens of plain input
    compactions: int = 0
    summaries: int = 0


@dataclass
class _Upstream:
    """The simulator's cache without its rules: the API took these turns, however oddly they were logged."""

    now: float = 0
    cache: PromptCache = field(default_factory=PromptCache)

    def usage(self, body: bytes) -> Json:
        return self.cache.charge(Layout(read_prompt(body, self.now)), self.now).as_json()


def direct(client: SupposedClient, settings: Settings) -> Figures:
    upstream, figures, prices = (
        _Upstream(),
        Figures(),
        Prices(model := client.conversation.model, settings.policy(model)),
    )
    for upstream.now, body in client.requests():
        usage = Usage.read(upstream.usage(body))
        figures.cost += prices.tokens(usage)
        figures.peak_tokens = max(figures.peak_tokens, usage.prompt)
    return figures


def proxied(client: SupposedClient, settings: Settings) -> Figures:
    player = Player(settings, client.assumptions.filler_tokens)
    turns = [player.turn(now, body) for now, body in client.requests()]
    return Figures(
        peak_tokens=max(turn.view_tokens for turn in turns),
        cost=sum(turn.cost for turn in turns),
        compactions=sum(bool(turn.stages) for turn in turns),
        summaries=sum(turn.summary_calls for turn in turns),
    )


class Player:
    """Carries out the planner's steps for one unbranched conversation, which needs no store."""

    def __init__(self, settings: Settings, filler_tokens: int) -> None:
        self._upstream, self._pinned, self._filler_tokens = _Upstream(), settings.pinned(), filler_tokens
        self._shared = Shared(settings.policy, lambda: self._upstream.now)
        self._summaries: dict[bytes, Summary] = {}
        self._last: Planner | None = None

    def turn(self, now: float, body: bytes) -> Turn:
        self._upstream.now, request, last = now, Request("replay", body), self._last
        known = (
            Known.after(request.history, last.record, last.view.checkpoint) if last else Known.after(request.history)
        )
        self._last = planner = Planner(Facts(request, known, self._shared))
        ending = drive(planner.steps(), self._carry_out)
        if planner.cutter.faults:
            raise StageFailed(type(planner.cutter.faults[0]).__name__)
        if isinstance(ending, Reply) and ending.prepare:
            self._summarise(ending.prepare)
        return planner.record

    def _carry_out(self, step: Step) -> object:
        match step:
            case Send(body):
                return {"content": [], "usage": self._upstream.usage(body)}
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
        return {"content": [text_block(filler(tokens))], "stop_reason": "end_turn", "usage": usage}
