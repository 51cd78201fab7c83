"""The driver for `replay`, `check` and the tests. It does what the relay does, with no store, thread or event loop.

An exception from upstream passes the planner by, so that none of the planner's remedies can hide it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import TypeVar

from proxy.compaction.checkpoint import Summary
from proxy.messages.blocks import is_own, text_block
from proxy.messages.codec import Json
from proxy.messages.errors import ApiError, ErrorReply
from proxy.messages.request import Request
from proxy.planner.facts import Facts, RequestOptions, Shared
from proxy.planner.known import known_from
from proxy.planner.memory import Memory, Owner
from proxy.planner.parent import lineage
from proxy.planner.record import Pieces
from proxy.planner.rehearsal import ShadowPlanner, counting
from proxy.planner.steps import (
    Ask,
    Compute,
    Count,
    Failed,
    FindSummary,
    FindTurns,
    ReadPieces,
    ReadSent,
    Send,
    Step,
    Steps,
    Wait,
    answered,
)
from proxy.planner.summaries import Summarise, SummaryJob
from proxy.planner.turn import Planner, Reply
from proxy.planner.warming import Warming

T = TypeVar("T")
Upstream = Callable[[Send | Ask | Count], Json | ErrorReply]

_numbers = count()  # for ids


@dataclass
class Played:
    planner: Planner
    ending: Reply | ErrorReply = field(default_factory=Reply)
    content: list[Json] = field(default_factory=list)  # what the client gets


@dataclass
class _Pings:
    warming: Warming
    steps: Steps[None]
    due: float


@dataclass
class InMemory:
    shared: Shared
    wait_until: Callable[[float], None]  # returns once `shared.clock` shows that time
    pinned: str = ""
    shadow: bool = False
    pins: tuple[str, ...] = ()
    memory: Memory = field(default_factory=Memory)
    _pings: dict[str, _Pings] = field(default_factory=dict)  # by session

    def turn(self, request: Request, options: RequestOptions, session: str | None, upstream: Upstream) -> Played:
        """The pings that follow a turn are added to its record later, by `pause`."""

        def send(step: Step) -> object:
            answer = self._answer(upstream, step)
            if isinstance(step, Send) and isinstance(answer, dict):
                played.content += [block for block in answer["content"] if not is_own(block, step.own_tools)]
            return answer

        facts, session = self._facts(request, options, session, upstream)
        played = Played(ShadowPlanner(facts) if self.shadow else Planner(facts))
        played.planner.record.id, played.planner.record.session = f"turn_{next(_numbers)}", session
        played.ending = ending = _finished(played.planner.steps(), send)
        self._remember(played)
        if isinstance(ending, Reply) and ending.prepare:
            self.summarise(ending.prepare, upstream)
        if isinstance(ending, Reply) and (warming := ending.warming):
            earlier = self._pings.get(session)
            if not earlier or warming.replaces(earlier.warming):
                self._keep_warm(session, warming, answered(warming.steps(), partial(self._answer, upstream)), None)
        return played

    def count(self, request: Request, options: RequestOptions, upstream: Upstream) -> object:
        facts, _ = self._facts(request, options, None, upstream)
        return _finished(counting(facts, shadow=self.shadow), partial(self._answer, upstream))

    def pause(self, until: float) -> None:
        """No turn comes before this time. Sends the pings that fall due meanwhile."""
        while due := [(pings.due, session) for session, pings in self._pings.items() if pings.due < until]:
            pings = self._pings.pop(session := min(due)[1])
            self.wait_until(max(pings.due, self.shared.clock()))
            self._keep_warm(session, pings.warming, pings.steps, True)
        self.wait_until(until)

    def summarise(self, job: SummaryJob, upstream: Upstream) -> None:
        if self.memory.get("summary", job.key):
            return
        try:
            summary = _finished(job.steps(), partial(self._answer, upstream))
            self.memory.put("summary", job.key, summary, Owner.of(job.turn))
        except ApiError as error:
            job.failed(error)

    def find_summary(self, keys: Sequence[bytes], timeout: float) -> Summary | None:
        """No summary is ever under way here, so there is nothing to wait for."""
        return self.memory.summary(keys)

    def _facts(
        self, request: Request, options: RequestOptions, session: str | None, upstream: Upstream
    ) -> tuple[Facts, str]:
        answer, policy = partial(self._answer, upstream), self.shared.policy(request.parameters.model)
        found = _finished(lineage(request, session), answer)
        session = found.session or f"session_{next(_numbers)}"
        known = _finished(known_from(request, replace(found, session=session), policy, self.pins, self.pinned), answer)
        return Facts(request, known, self.shared, options, self.pins, self.pinned), session

    def _answer(self, upstream: Upstream, step: Step) -> object:
        match step:
            case Send(pause=pause) | Ask(pause=pause):
                self.wait_until(self.shared.clock() + pause)
                reply = upstream(step)
                return Failed(reply) if isinstance(step, Send) and isinstance(reply, ErrorReply) else reply
            case Count():
                return Failed(reply) if isinstance(reply := upstream(step), ErrorReply) else reply
            case Compute(work):
                return work()
            case Summarise(job, timeout):
                self.summarise(job, upstream)
                return self.find_summary([job.key], timeout)
            case FindSummary(keys, timeout):
                return self.find_summary(keys, timeout)
            case FindTurns():
                return self.memory.turns(step)
            case ReadSent(turn_id=id):
                return self.memory.sent(id)
            case ReadPieces(turn):
                ids = turn.checkpoint, turn.hidden, turn.shadow_checkpoint
                return Pieces(*(self.memory.get("piece", id) for id in ids))
        return step  # a `Wait`, which holds up its steps until `pause` goes on with them

    def _remember(self, played: Played) -> None:
        planner, turn, request = played.planner, played.planner.record, played.planner.facts.request
        pieces = planner.view.checkpoint, planner.hidden, planner.shadow_checkpoint
        ids = [self.memory.add_piece(turn, piece)[0] if piece else None for piece in pieces]
        turn.checkpoint, turn.hidden, turn.shadow_checkpoint = ids
        if isinstance(played.ending, Reply):
            played.content += [text_block(played.ending.note)] if played.ending.note else []
            turn.replied(request.history, played.content)
        turn.status = 200 if isinstance(played.ending, Reply) else played.ending.status
        self.memory.add_turn(turn, request.history, request.prefix_json)

    def _keep_warm(self, session: str, warming: Warming, steps: Steps[None], answer: bool | None) -> None:
        """Goes on with the pings, as far as their next wait."""
        self._pings.pop(session, None)
        with suppress(StopIteration):
            wait = steps.send(answer)
            assert isinstance(wait, Wait)
            self._pings[session] = _Pings(warming, steps, wait.until)


def _finished(steps: Steps[T], answer: Callable[[Step], object]) -> T:
    try:
        step = next(answered(steps, answer))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError(f"nothing here carries out {type(step).__name__}")
