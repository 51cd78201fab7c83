"""Driving the planner on the event loop, and the steps that need no client."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, TypeVar

from proxy.compaction.pipeline import Outcome
from proxy.messages.history import History
from proxy.planner.steps import Compact, Compute, FindSummary, ReadEarlier, Step, Steps
from proxy.relay.steering import pinned_text
from proxy.settings import BadSettings, Settings
from proxy.store.reading import Reader
from proxy.store.steering import Pin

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


async def carry_out(services: "Services", pins: Collection[Pin], step: Step) -> object:
    if isinstance(step, FindSummary):
        return await services.summariser.find(step.keys, step.timeout)
    if isinstance(step, ReadEarlier):
        return await services.store.read(partial(_earlier, Reader(services.database, step.tenant), step)) or {}
    assert isinstance(step, Compact)
    try:
        async with asyncio.timeout(STAGES_SECONDS):
            return await asyncio.to_thread(lambda: step.run(_pinned(services.settings, pins)))
    except Exception as fault:
        return Outcome(step.view, [], None, [fault])


def _earlier(reader: Reader, step: ReadEarlier) -> dict[int, History]:
    parts = takewhile(lambda part: step.continued not in part.turn_ids, reader.parts(step.session_key))
    # This very request may be in the store already, as a part of its own.
    kept = [part for part in parts if part.tip.archived and part.tip.link != step.link]
    return {part.number: reader.transcript(step.tenant, part.tip) for part in kept}


def _pinned(settings: Settings, pins: Collection[Pin]) -> str:
    return f"{_standing_rules(settings)}\n\n{pinned_text(pins)}".strip()


def _standing_rules(settings: Settings) -> str:
    try:
        return settings.pinned()
    except BadSettings as error:
        log.warning("This carry-over lacks the pinned file: %s", error)
        return settings.pinned_text
