"""Bringing the simulator's token counts into line with those that a log records.

A log leaves out the prefix and some of the harness's notes, and models differ in how they count. The first logged size
gives the prefix, and the growth from there gives the scale.
"""

from dataclasses import dataclass
from itertools import accumulate

from proxy.cli.conversations.records import Conversation
from proxy.simulator.content import read_tool
from proxy.simulator.tokens import block_tokens

LEAST_GROWTH = 500  # tokens; less says nothing of the scale
LEAST_SCALE, MOST_SCALE = 0.5, 3
SHRUNK = 0.9  # a prompt under this share of the largest before it has been shortened by the client


@dataclass(frozen=True)
class Calibration:
    padding: int  # to add to the system prompt, in the simulator's tokens
    scale: float = 1  # upstream's tokens for each of the simulator's


def calibrate(conversation: Conversation, system_tokens: int | None, *, growth: bool) -> Calibration:
    system = sum(map(block_tokens, conversation.system))
    if not (sizes := _while_whole(conversation.sizes)):
        return Calibration((system_tokens or 0) - system)
    recorded = system + sum(read_tool(tool).tokens for tool in conversation.tools)
    messages = (sum(map(block_tokens, message["content"])) for message in conversation.messages)
    counted = list(accumulate(messages, initial=recorded))
    first, last, scale = min(sizes), max(sizes), 1.0
    if growth and counted[last] - counted[first] >= LEAST_GROWTH:
        scale = (sizes[last] - sizes[first]) / (counted[last] - counted[first])
        scale = bounded(min(scale, sizes[last] / counted[last]))  # what is recorded must fit, with no padding at all
    if system_tokens is not None:
        return Calibration(round(system_tokens / scale) - system, scale)
    return Calibration(round(sizes[first] / scale) - counted[first], scale)


def bounded(scale: float) -> float:
    """Some gateways report next to nothing, or a constant."""
    return min(max(scale, LEAST_SCALE), MOST_SCALE)


def _while_whole(sizes: dict[int, int]) -> dict[int, int]:
    """Once the client has compacted, the sizes are no longer those of the whole history."""
    whole, largest = {}, 0
    for depth, size in sizes.items():
        if size < SHRUNK * largest:
            break
        whole[depth], largest = size, max(largest, size)
    return whole
