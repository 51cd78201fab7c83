"""Thinking counts toward `max_tokens`, and the higher the effort, the less room it leaves for the answer."""

from proxy.simulator.blocks import Json, text
from proxy.simulator.prompt import Prompt
from proxy.simulator.tokens import BYTES_PER_TOKEN, block_tokens

# Assumed, not measured: the API only advises 64,000 tokens or more for the last two.
THINKING_TOKENS = {"low": 1_000, "medium": 3_000, "high": 8_000, "xhigh": 40_000, "max": 40_000}
DEFAULT_EFFORT = "high"


def thinking_tokens(prompt: Prompt) -> int:
    """What the model spends before it answers."""
    match prompt.request.thinking:
        case {"type": "enabled", "budget_tokens": int(budget)}:
            return budget
        case {"type": "disabled"}:
            return 0
        case None if prompt.request.is_before(5, 0):
            return 0
        case _:
            return THINKING_TOKENS.get(_effort(prompt), THINKING_TOKENS[DEFAULT_EFFORT])


def cut_off(content: list[Json], room: int) -> list[Json]:
    """What the model had written when it had used so many tokens."""
    written = []
    for block in content:
        if (tokens := block_tokens(block)) > room:
            if block["type"] == "text" and room > 1:
                written.append(text(block["text"].encode()[: (room - 1) * BYTES_PER_TOKEN].decode(errors="ignore")))
            break
        written.append(block)
        room -= tokens
    return written


def _effort(prompt: Prompt) -> str:
    """A system message can change the request's effort from its place on."""
    changes = [block.effort for block in prompt.content if block.effort]
    return changes[-1] if changes else str((prompt.request.output_config or {}).get("effort") or DEFAULT_EFFORT)
