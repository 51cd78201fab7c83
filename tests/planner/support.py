"""Drives the planner with no socket, thread or store, so that a test reads as a short transcript.

agent = begin(summary_timeout=5).agent()                 # a `Relay` with these settings, and its client
agent.work(6)
agent.turn(Refusal(400, "prompt is too long"), "Done.")  # what upstream answers, in order
assert "[Reactive compact]" in flat(api.turns[-1].messages)  # what upstream saw
assert agent.triggers == ["reactive"]                        # and what was recorded
"""

from collections import deque
from functools import partial

import httpx

from proxy.messages.codec import decode, encode
from proxy.messages.errors import ErrorReply
from proxy.messages.request import Request
from proxy.planner.facts import Shared
from proxy.planner.in_memory import InMemory
from proxy.planner.steps import Ask, Count
from proxy.relay.routes import Route
from proxy.relay.wire import Incoming
from proxy.settings import Settings
from proxy.simulator import Received, Refusal, Reply, Simulator
from proxy.simulator.shapes import as_blocks
from tests import support
from tests.planner.drifts import drifted

NOW = {"x-compact": "now"}
OFF = {"x-compact": "off"}
PATH = "/v1/messages"


class StillClock:
    """It moves only when a test, a pause or a wait moves it."""

    now = 1_800_000_000.0

    def __call__(self):
        return self.now

    def set(self, now):
        self.now = now

    def advance(self, seconds):
        self.now += seconds


class Upstream(Simulator):
    """The simulator's `Api`, called as a function. Its script, models, rule and records work as they do over HTTP."""

    def __init__(self, **settings):
        self.clock, self._replies = StillClock(), deque()
        super().__init__(clock=self.clock, **settings)

    def script(self, *replies):
        self._replies.extend(replies)

    def respond(self, body, headers):
        """A message, or an `ErrorReply`."""
        request = Received("POST", PATH, "", headers, body, f"req_{len(self.requests)}")
        self.requests.append(request)
        try:
            self._answer(request)
        except Refusal as refusal:
            request.status, request.error = refusal.status, refusal.message
            return ErrorReply(refusal.status, _raw(refusal.headers), encode(refusal.body(request.request_id)))
        return decode(encode(request.reply))

    def _answer(self, request):
        if request.headers.get("x-api-key") in self.refused_keys:
            raise Refusal(401, "invalid x-api-key")
        if self.rule and (refusal := self.rule(request)):
            self.rejections[refusal.kind] += 1
            raise refusal
        accepted = self.api.accept(request.raw, request.headers.get("anthropic-beta", ""))
        reply = Reply([]) if accepted.only_warms else self._said(request)
        content = as_blocks(reply.content) if isinstance(reply.content, str) else as_blocks(*reply.content)
        answer = self.api.answer(accepted, content, reply.stop_reason, aside=request.is_summary)
        request.reply = answer.message | reply.fields | {"usage": answer.message["usage"] | reply.usage}
        request.status, request.usage = 200, answer.usage

    def _said(self, request):
        source = self.summariser if request.is_summary else self._replies.popleft() if self._replies else self.model
        said = source(request) if callable(source) else source
        if isinstance(said, Refusal):
            raise said
        return said if isinstance(said, Reply) else Reply([said] if isinstance(said, dict) else said)


class Relay(InMemory):
    """The product's driver, with a client's headers and settings. A fault that a live turn would survive is raised."""

    def __init__(self, sim, **settings):
        self.sim, self.clock, self.settings = sim, sim.clock, Settings(**settings)
        super().__init__(
            Shared(self.settings.policy, self.clock), self.clock.set, self.settings.pinned(), self.settings.shadow
        )
        self.records, self._held = [], None

    def agent(self, opening="Fix the build.", **fields):
        return Agent(self, opening, **fields)

    def wait(self, seconds):
        self.pause(self.clock() + seconds)

    def restart(self):
        """Forgets what is not stored."""
        self.shared = Shared(self.settings.policy, self.clock)

    def hold_summaries(self):
        """Upstream sees each call at once, but its answer comes only with `release_summaries`."""
        self._held = {}

    def release_summaries(self):
        self._held = None

    def summarise(self, job, upstream):
        if self._held is not None:
            self._held.setdefault(job.key, job)
        super().summarise(job, upstream)

    def find_summary(self, keys, timeout):
        """Waiting for one that is held moves the clock."""
        if held := [self._held[key] for key in keys if key in (self._held or {})]:
            self.clock.advance(max(0, min(timeout, held[0].prepared.deadline - self.clock())))
            return None
        return super().find_summary(keys, timeout)

    def create_message(self, body, headers):
        """The client's response, and the turn's planner."""
        session = headers.get("x-compact-session")
        played = self.turn(*self._read(body, headers), session, partial(self._upstream, headers))
        planner, ending = played.planner, played.ending
        self.records.append(planner.record)
        for fault in planner.cutter.faults:
            raise fault
        if isinstance(ending, ErrorReply):
            return httpx.Response(ending.status, headers=ending.headers, content=ending.body), planner
        message = (
            planner.last_reply | {"content": played.content} | ({"stop_reason": "end_turn"} if ending.note else {})
        )
        return httpx.Response(
            200, headers={"x-compact-session": planner.record.session}, content=encode(message)
        ), planner

    def count_tokens(self, body, headers):
        return self.count(*self._read(body, headers), partial(self._upstream, headers))

    def _read(self, body, headers):
        key = headers["x-api-key"]
        request = Request(key if self.settings.tenant_by == "auto" else "everyone", body)
        return request, Incoming(request.tenant, key, Route(PATH), _raw(headers), body, body).options(request.history)

    def _upstream(self, headers, step):
        if isinstance(step, Count):
            return self.sim.api.count(step.body)
        return self.sim.respond(
            step.body, headers | ({"x-compact-purpose": step.purpose} if isinstance(step, Ask) else {})
        )


class Agent(support.Agent):
    """The same client, with its turns' records at hand."""

    def __init__(self, relay, opening, *, drifts=(), **fields):
        super().__init__(relay, opening, **fields)
        self.drifts = drifts
        self.records, self.compactions = [], []
        self.sent = b""  # its last request

    @property
    def record(self):
        """Of the last turn."""
        return self.records[-1]

    @property
    def stages(self):
        return self.record.stages

    @property
    def triggers(self):
        return [each.trigger for each in self.compactions]

    @property
    def went_unchanged(self):
        return self.sim.turns[-1].raw == self.sent

    def messages(self):
        return drifted(self.history, self.drifts, len(self.history) // 2)

    def send(self, headers=()):
        self.sent = encode(self.body())
        response, planner = self.proxy.create_message(self.sent, {"x-api-key": self.key, **dict(headers)})
        self.responses.append(response)
        self.records.append(planner.record)
        self.compactions += planner.cutter.compactions
        return response

    def count_tokens(self, headers=()):
        """Of its next request. A count has no `max_tokens`."""
        body = {name: value for name, value in self.body().items() if name != "max_tokens"}
        return self.proxy.count_tokens(encode(body), {"x-api-key": self.key, **dict(headers)})


def _raw(headers):
    return [(name.lower().encode(), value.encode()) for name, value in headers.items()]
