"""Drives the planner with no socket, thread or store, so that a test reads as a short transcript.

agent = begin(summary_timeout=5).agent()                 # a `Relay` with these settings, and its client
agent.work(6)
agent.turn(Refusal(400, "prompt is too long"), "Done.")  # what upstream answers, in order
assert "[Reactive compact]" in flat(api.turns[-1].messages)  # what upstream saw
assert agent.triggers == ["reactive"]                        # and what was recorded
"""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import httpx

from proxy.compaction.checkpoint import Checkpoint, Hidden, dump, load
from proxy.messages.codec import decode, encode
from proxy.messages.errors import ApiError, ErrorReply
from proxy.messages.request import Request, Sent
from proxy.planner.facts import Facts, Shared
from proxy.planner.hidden import UpstreamReply
from proxy.planner.known import known_from
from proxy.planner.parent import lineage
from proxy.planner.record import Pieces, Turn
from proxy.planner.rehearsal import ShadowPlanner, counting
from proxy.planner.steps import (
    LOOK_ALIKES,
    Ask,
    Compact,
    Compute,
    Failed,
    FindSummary,
    FindTurns,
    ReadPieces,
    ReadSent,
    Rebuild,
    Send,
    Summarise,
    Wait,
    drive,
)
from proxy.planner.turn import Planner
from proxy.relay.routes import Route
from proxy.relay.wire import Incoming
from proxy.settings import Settings
from proxy.simulator import Received, Refusal, Reply, Simulator, text
from proxy.simulator.blocks import as_blocks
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


class Summaries:
    """Carries out summary jobs. Upstream sees each call at once, but after `hold` its answer waits for `release`."""

    def __init__(self, sim):
        self.failures = 0
        self.under_way = {}  # by key: the job, what is left of its work, and when it times out
        self._sim, self._made, self._held = sim, {}, False

    def hold(self):
        self._held = True

    def release(self):
        self._held = False
        self._time_out()
        for _, work, _ in list(self.under_way.values()):
            next(work, None)

    def start(self, job, headers):
        self._time_out()
        if job.key not in self._made and job.key not in self.under_way:
            work = self._make(job, headers | {"x-compact-purpose": "summary"})
            self.under_way[job.key] = job, work, self._sim.clock() + job.timeout
            next(work, None)

    def find(self, keys, timeout):
        """Waiting for one that is held moves the clock."""
        self._time_out()
        if deadlines := [deadline for key, (_, _, deadline) in self.under_way.items() if key in keys]:
            self._sim.clock.advance(min(timeout, max(deadlines) - self._sim.clock()))
            self._time_out()
        return next((self._made[key] for key in keys if key in self._made), None)

    def _make(self, job, headers):
        steps, answer = job.steps(), None
        try:
            while True:
                match steps.send(answer):
                    case Compute(work):
                        answer = work()
                    case Ask(body, pause):
                        self._sim.clock.advance(pause)
                        answer = self._sim.respond(body, headers)
                        if self._held:
                            yield
        except StopIteration as end:
            self._made[job.key] = end.value
            del self.under_way[job.key]
        except ApiError as error:
            self._fail(job, error)

    def _time_out(self):
        for job, _, deadline in list(self.under_way.values()):
            if deadline <= self._sim.clock():
                self._fail(job, ApiError(504, "none came in time"))

    def _fail(self, job, error):
        del self.under_way[job.key]
        self.failures += 1
        job.failed(error)


@dataclass
class Recorded:
    """What a store keeps of a turn."""

    turn: Turn
    compactions: list
    checkpoint: Checkpoint | None
    hidden: Hidden | None
    shadow: Checkpoint | None
    sent: Sent

    @property
    def pieces(self):
        return self.checkpoint, self.hidden, self.shadow


@dataclass
class Call:
    """One request from a client, and what the client has been shown so far."""

    headers: dict
    content: list = field(default_factory=list)
    last: dict | None = None


class Relay:
    """Does for the planner what `proxy.relay` does. A fault that a live turn would go on without is raised."""

    def __init__(self, sim, **settings):
        self.sim, self.clock, self.settings = sim, sim.clock, Settings(**settings)
        self.shared, self.summaries = Shared(self.settings.policy, self.clock), Summaries(sim)
        self.recorded, self.pins = [], ()
        self._warming = {}  # by session: when its next ping is due, its steps, and its headers

    def pause(self, seconds):
        """No turn comes for this long."""
        until = self.clock() + seconds
        while due := [(at, session) for session, (at, _, _) in self._warming.items() if at < until]:
            at, session = min(due)
            self.clock.advance(max(0, at - self.clock()))
            self._keep_warm(session, *self._warming.pop(session)[1:])
        self.clock.advance(until - self.clock())

    def _keep_warm(self, session, steps, headers):
        """Up to its next wait."""
        with suppress(StopIteration):
            step = steps.send(None)
            while not isinstance(step, Wait):
                if isinstance(step, Ask):
                    step = steps.send(self.sim.respond(step.body, headers | {"x-compact-purpose": "keep-warm"}))
                else:
                    step = steps.send(self._carry_out(step, None))
            self._warming[session] = step.until, steps, headers

    def agent(self, opening="Fix the build.", **fields):
        return Agent(self, opening, **fields)

    def restart(self):
        """Forgets all but the records and the summaries that were made, and reads the pieces back from their bytes."""
        self.shared = Shared(self.settings.policy, self.clock)
        self.summaries.under_way.clear()
        self._warming.clear()
        for each in self.recorded:
            each.checkpoint, each.hidden, each.shadow = (p and load(dump(p), type(p)) for p in each.pieces)

    def count_tokens(self, body, headers):
        steps = counting(self._facts(body, headers)[0], shadow=self.settings.shadow)
        count = self.sim.api.count
        return drive(steps, lambda step: count(step.body) if isinstance(step, Send) else self._carry_out(step, None))

    def create_message(self, body, headers):
        """The client's response, and what was recorded."""
        (facts, session), call = self._facts(body, headers), Call(headers)
        planner = ShadowPlanner(facts) if self.settings.shadow else Planner(facts)
        planner.record.id, planner.record.session = f"turn_{len(self.recorded)}", session
        ending = drive(planner.steps(), lambda step: self._carry_out(step, call))
        for fault in planner.cutter.faults:
            raise fault
        if isinstance(ending, ErrorReply):
            response = httpx.Response(ending.status, headers=ending.headers, content=ending.body)
            return response, self._record(planner, ending.status)
        message = call.last | {"content": call.content}
        if ending.note:
            message |= {"content": [*call.content, text(ending.note)], "stop_reason": "end_turn"}
        recorded = self._record(planner, 200, message["content"])
        if ending.prepare:
            self.summaries.start(ending.prepare, headers)
        if ending.warming:
            self._keep_warm(session, ending.warming.steps(), headers)
        return httpx.Response(200, headers={"x-compact-session": session}, content=encode(message)), recorded

    def _facts(self, body, headers):
        key = headers["x-api-key"]
        tenant = key if self.settings.tenant_by == "auto" else "everyone"
        request = Request(tenant, body)
        wishes = Incoming(tenant, key, Route(PATH), _raw(headers), body, body).wishes(request.history)
        carry_out, policy = partial(self._carry_out, call=None), self.settings.policy(request.options.model)
        found = drive(lineage(request, headers.get("x-compact-session")), carry_out)
        found = replace(found, session=found.session or f"session_{len(self.recorded)}")
        known = drive(known_from(request, found, policy, self.pins), carry_out)
        return Facts(request, known, self.shared, wishes, self.pins), found.session

    def _carry_out(self, step, call):
        match step:
            case Send():
                self.clock.advance(step.pause)
                reply = self.sim.respond(step.body, call.headers)
                if isinstance(reply, ErrorReply):
                    return Failed(reply)
                call.content += UpstreamReply.read(reply, step.own_tools).visible
                call.last = reply
                return reply
            case FindTurns(field, values, user):
                turns = [each.turn for each in self.recorded]
                first = next((value for value in values if any(getattr(t, field) == value for t in turns)), b"none")
                alike = [turn for turn in turns if getattr(turn, field) == first]
                return [turn for turn in alike if turn.user == user][-LOOK_ALIKES:] + alike[:LOOK_ALIKES]
            case ReadSent(_, turn_id):
                return next(each.sent for each in self.recorded if each.turn.id == turn_id)
            case ReadPieces(turn):
                return next(Pieces(*each.pieces) for each in self.recorded if each.turn is turn)
            case Compact() | Rebuild():
                return step.run(self.settings.pinned())
            case FindSummary(keys, timeout):
                return self.summaries.find(keys, timeout)
            case Summarise(job, timeout):
                self.summaries.start(job, call.headers)
                return self.summaries.find([job.key], timeout)
        raise AssertionError(f"no way to carry out {step}")

    def _record(self, planner, status, reply=None):
        turn, shadow = planner.record, planner.shadow_checkpoint if self.settings.shadow else None
        turn.status, turn.shadow_checkpoint = status, shadow and shadow.id
        request = planner.facts.request
        if reply is not None:
            turn.replied(request.history, reply)
        sent = Sent(request.history.with_gaps(turn.gaps), request.preamble_json)
        self.recorded.append(
            Recorded(turn, planner.cutter.compactions, planner.view.checkpoint, planner.hidden, shadow, sent)
        )
        return self.recorded[-1]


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
        response, recorded = self.proxy.create_message(self.sent, {"x-api-key": self.key, **dict(headers)})
        self.responses.append(response)
        self.records.append(recorded.turn)
        self.compactions += recorded.compactions
        return response

    def count_tokens(self, headers=()):
        """Of its next request. A count has no `max_tokens`."""
        body = {name: value for name, value in self.body().items() if name != "max_tokens"}
        return self.proxy.count_tokens(encode(body), {"x-api-key": self.key, **dict(headers)})


def _raw(headers):
    return [(name.lower().encode(), value.encode()) for name, value in headers.items()]
