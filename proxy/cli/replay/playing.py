"""A conversation's requests, through the pipeline or not, and the simulator's bill for them."""

from dataclasses import dataclass, field, replace

from proxy.cli.replay.client import SupposedClient, filler
from proxy.compaction import pipeline
from proxy.compaction.checkpoint import Checkpoint, Summary
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.policy import Policy
from proxy.compaction.summary_call import Plan
from proxy.compaction.view import View
from proxy.messages.codec import encode
from proxy.messages.request import Request
from proxy.messages.usage import Usage
from proxy.relay.choices import summary_calls, with_trigger
from proxy.relay.outgoing import Outgoing
from proxy.relay.savings import cost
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
class _Meter:
    """The simulator's cache without its rules: the API took these turns, however oddly they were logged."""

    figures: Figures = field(default_factory=Figures)
    cache: PromptCache = field(default_factory=PromptCache)

    def charge(self, body: bytes, now: float, prices: Policy, output: int = 0) -> int:
        """Returns the prompt's size."""
        billed = self.cache.charge(Layout(read_prompt(body, now)), now)
        self.figures.cost += cost(Usage.read(billed.as_json()) + Usage(output=output), prices)
        return billed.prompt

    def turn(self, body: bytes, now: float, prices: Policy) -> int:
        size = self.charge(body, now, prices)
        self.figures.peak_tokens = max(self.figures.peak_tokens, size)
        return size


def direct(client: SupposedClient, settings: Settings) -> Figures:
    meter, prices = _Meter(), settings.policy(client.conversation.model)
    for now, body in client.requests():
        meter.turn(body, now, prices)
    return meter.figures


def proxied(client: SupposedClient, settings: Settings) -> Figures:
    proxy = _Proxy(client, settings)
    for now, body in client.requests():
        proxy.turn(now, body)
    return proxy.meter.figures


class _Proxy:
    """The relay's decisions for one unbranched conversation, which needs no store."""

    def __init__(self, client: SupposedClient, settings: Settings) -> None:
        self.settings, self.policy = settings, settings.policy(client.conversation.model)
        self.pinned, self.filler_tokens = settings.pinned(), client.assumptions.filler_tokens
        self.meter = _Meter()
        self.checkpoint: Checkpoint | None = None
        self.prepared: Summary | None = None
        self.scale, self.now, self.cold = 1.0, 0.0, False

    def turn(self, now: float, body: bytes) -> None:
        outgoing = Outgoing(Request("replay", body), self.policy)
        self.cold, self.now = bool(outgoing.lifetime and now - self.now > outgoing.lifetime), now
        view = self._compacted(outgoing, View.of(outgoing.request.history, self.checkpoint))
        self.checkpoint = view.checkpoint
        self.scale = outgoing.rescaled(view, self.meter.turn(outgoing.body(view), now, self.policy), self.scale)
        self.cold = False
        self._look_ahead(outgoing, view)

    def _compacted(self, outgoing: Outgoing, view: View) -> View:
        limits = with_trigger(view, replace(outgoing.limits(self.scale, None), pinned=self.pinned), cold=self.cold)
        if not pipeline.due(Draft(view, limits)):
            return view
        outcome = pipeline.compact(view, limits)
        if outcome.summary_tokens:
            prepared = self.prepared if limits.trigger != "tool" else None
            summary = prepared or self._summary(outgoing, view, limits, outcome.summary_tokens)
            outcome = pipeline.compact(view, replace(limits, summary=summary))
        if outcome.faults:
            raise StageFailed(type(outcome.faults[0]).__name__)
        if outcome.stages:
            self.meter.figures.compactions += 1
            self.prepared = None
        return outcome.view

    def _look_ahead(self, outgoing: Outgoing, view: View) -> None:
        """A summary that is prepared is paid for, whether or not it is used."""
        limits = outgoing.limits(self.scale, None)
        near = self.policy.summary and pipeline.nears_budget(Draft(view, limits))
        if near and (tokens := pipeline.foresee(view, limits)):
            self.prepared = self._summary(outgoing, view, limits, tokens)

    def _summary(self, outgoing: Outgoing, view: View, limits: Limits, asked_tokens: int) -> Summary:
        plan, tokens = Plan(view, limits, asked_tokens), min(asked_tokens, self.filler_tokens)
        writer = self.settings.policy(self.policy.summary_model or outgoing.request.options.model)
        call = summary_calls(plan, outgoing, writer, cold=self.cold)[0]()
        self.meter.charge(encode(call), self.now, writer, output=tokens)
        self.meter.figures.summaries += 1
        return Summary(plan.depth, filler(tokens), limits.focus)
