"""Driving the planner on the event loop, and the steps that need no client."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from proxy.compaction.pipeline import Outcome
from proxy.planner.steps import Compact, Compute, FindSummary, FindTurns, ReadPieces, ReadSent, Rebuild, Step, Steps
from proxy.settings import BadSettings, Settings

if TYPE_CHECKING:
    from proxy.relay.services import Services

T = TypeVar("T")

log = logging.getLogger(__name__)

STAGES_SECONDS = 60  # many times what the largest body takes


async def drive(steps: Steps[T], carry_out: Callable[[Step], Awaitable[object]]) -> T:
    """A step that raises does so inside the planner, which knows whether the turn can do without it."""
    resume: Callable[[], Step] = partial(steps.send, None)
    while True:
        try:
            step = resume()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            answer = await (asyncio.to_thread(step.work) if isinstance(step, Compute) else carry_out(step))
            resume = partial(steps.send, answer)
        except Exception as fault:
            resume = partial(steps.throw, fault)


async def carry_out(services: "Services", step: Step) -> object:
    match step:
        case FindSummary(keys, timeout):
            return await services.summariser.find(keys, timeout)
        case FindTurns():
            return await services.store.turns(step)
        case ReadSent(tenant, turn_id):
            return await services.store.sent(tenant, turn_id)
        case ReadPieces(turn):
            return await services.store.pieces(turn)
        case Rebuild():
            return await _with_pinned(step.run, services.settings)
    assert isinstance(step, Compact)
    try:
        return await _with_pinned(step.run, services.settings)
    except Exception as fault:
        return Outcome(step.view, [], None, [fault])


async def _with_pinned(work: Callable[[str], T], settings: Settings) -> T:
    async with asyncio.timeout(STAGES_SECONDS):
        return await asyncio.to_thread(lambda: work(_standing_rules(settings)))


def _standing_rules(settings: Settings) -> str:
    try:
        return settings.pinned()
    except BadSettings as error:
        log.warning("This carry-over lacks the pinned file: %s", error)
        return settings.pinned_text
