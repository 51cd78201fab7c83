"""The API without HTTP and without a model: it checks a request, then signs and bills the reply that it is given."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from secrets import token_hex

from proxy.simulator import binding, rules
from proxy.simulator.cache import Layout, PromptCache, Usage
from proxy.simulator.content import BYTES_PER_TOKEN, block_tokens, voided_in_reply
from proxy.simulator.prompt import Prompt, read_prompt
from proxy.simulator.rules import Limits, check_limits
from proxy.simulator.shapes import Json, Refusal, invalid, text

# Assumed, not measured: the API only advises 64,000 tokens or more for the last two.
THINKING_TOKENS = {"low": 1_000, "medium": 3_000, "high": 8_000, "xhigh": 40_000, "max": 40_000}
DEFAULT_EFFORT = "high"


@dataclass(frozen=True)
class Accepted:
    prompt: Prompt
    layout: Layout

    @property
    def only_warms(self) -> bool:
        return self.prompt.request.max_tokens == 0


@dataclass(frozen=True)
class Answer:
    message: Json
    usage: Usage


@dataclass(kw_only=True)
class Api:
    """`api.answer(api.accept(body), content)` is one request."""

    window: int = 1_000_000
    clock: Callable[[], float] = time.monotonic
    binds_thinking: bool = True  # older models do not
    caches: bool = True  # some upstreams bill every token as plain input, whatever the markers
    counts_thinking: bool = False  # whether a reply must fit in `max_tokens` after the model has thought
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        self.bill = Usage()
        self.peak = self.cache_breaks = 0
        self.rejections: Counter[str] = Counter()
        self._cache = PromptCache()
        self._previous = b""

    def count(self, raw: bytes, betas: str = "") -> int:
        with self.counting_rejections():
            return self._read(raw, betas).prompt.tokens

    def accept(self, raw: bytes, betas: str = "") -> Accepted:
        """Raises `Refusal` where the API would. `betas` is the `anthropic-beta` header."""
        with self.counting_rejections():
            accepted = self._read(raw, betas)
            rules.check_answerable(accepted.prompt)
            check_limits(raw, accepted.prompt, self.limits)
            if (tokens := accepted.prompt.tokens) > self.window:
                raise invalid("too_long", f"prompt is too long: {tokens} tokens > {self.window} maximum")
            return accepted

    def answer(
        self, accepted: Accepted, content: list[Json], stop_reason: str | None = None, *, aside: bool = False
    ) -> Answer:
        """Signs and bills a reply. A request that is `aside`, or only warms the cache, is never a cache break."""
        prompt, layout = accepted.prompt, accepted.layout
        content, output, stop_reason = self._write(prompt, content, stop_reason)
        charged = self._cache.charge(layout, prompt.time) if self.caches else Usage(uncached=prompt.tokens)
        usage = replace(charged, output=output)
        self.bill += usage
        self.peak = max(self.peak, usage.prompt)
        if not aside and not accepted.only_warms:
            self.cache_breaks += not layout.spelling.startswith(self._previous)
            self._previous = layout.spelling
        message = {
            "id": f"msg_{token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": prompt.request.model,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": usage.as_json(),
        }
        if prompt.dropped:
            message["input_transformations"] = [
                {"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"}
                for path in prompt.dropped
            ]
        return Answer(message, usage)

    def _write(self, prompt: Prompt, content: list[Json], stop_reason: str | None) -> tuple[list[Json], int, str]:
        """The content that the model gets to write, its output tokens, and why it stops."""
        room = prompt.request.max_tokens
        if not room:
            return [], 0, "max_tokens"
        content = binding.sign(prompt, content)
        thought = _thinking_tokens(prompt) if self.counts_thinking else 0
        output = thought + sum(map(block_tokens, content))
        if self.counts_thinking and output > room:
            return binding.sign(prompt, _cut_off(content, room - thought)), room, "max_tokens"
        void = voided_in_reply(content)
        calls_a_tool = any(block["type"] == "tool_use" and index not in void for index, block in enumerate(content))
        return content, output, stop_reason or ("tool_use" if calls_a_tool else "end_turn")

    def _read(self, raw: bytes, betas: str) -> Accepted:
        prompt = read_prompt(raw, self.clock())
        rules.check_history(prompt)
        binding.check_intact(prompt)
        drop = binding.drops_stale(prompt, betas)
        if self.binds_thinking:
            binding.check_bound(prompt, drop=drop)
        return Accepted(prompt, Layout(prompt))

    @contextmanager
    def counting_rejections(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.rejections[refusal.kind] += 1
            raise


def _thinking_tokens(prompt: Prompt) -> int:
    """What the model spends of `max_tokens` on thinking. The higher the effort, the less is left for the answer."""
    match prompt.request.thinking:
        case {"type": "enabled", "budget_tokens": int(budget)}:
            return budget
        case {"type": "disabled"}:
            return 0
        case None if prompt.request.is_before(5, 0):
            return 0
        case _:
            return THINKING_TOKENS.get(_effort(prompt), THINKING_TOKENS[DEFAULT_EFFORT])


def _cut_off(content: list[Json], room: int) -> list[Json]:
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
