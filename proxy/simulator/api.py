"""The API without HTTP and without a model: it checks a request, then signs and bills the reply that it is given."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from secrets import token_hex

from proxy.simulator import binding, rules
from proxy.simulator.blocks import Json
from proxy.simulator.cache import Layout, PromptCache, Usage
from proxy.simulator.errors import Refusal, invalid
from proxy.simulator.prompt import Prompt, read_prompt
from proxy.simulator.tokens import block_tokens


@dataclass(frozen=True)
class Accepted:
    prompt: Prompt
    layout: Layout


@dataclass(frozen=True)
class Answer:
    message: Json
    usage: Usage


class Api:
    """`api.answer(api.accept(body), content)` is one request. Without `binds_thinking`, it is an older model."""

    def __init__(
        self,
        *,
        window: int = 1_000_000,
        clock: Callable[[], float] = time.monotonic,
        binds_thinking: bool = True,
    ) -> None:
        self.window = window
        self.binds_thinking = binds_thinking
        self.bill = Usage()
        self.peak = 0
        self.cache_breaks = 0
        self.rejections: Counter[str] = Counter()
        self._clock = clock
        self._cache = PromptCache()
        self._previous = b""

    def count(self, raw: bytes, betas: str = "") -> int:
        with self._counting_rejections():
            return self._read(raw, betas).prompt.tokens

    def accept(self, raw: bytes, betas: str = "") -> Accepted:
        """Raises `Refusal` where the API would. `betas` is the `anthropic-beta` header."""
        with self._counting_rejections():
            accepted = self._read(raw, betas)
            rules.check_answerable(accepted.prompt)
            if (tokens := accepted.prompt.tokens) > self.window:
                raise invalid("too_long", f"prompt is too long: {tokens} tokens > {self.window} maximum")
            return accepted

    def answer(
        self, accepted: Accepted, content: list[Json], stop_reason: str | None = None, *, aside: bool = False
    ) -> Answer:
        """A request that is `aside`, such as a summary, is billed, but is no part of the line that can break."""
        prompt, layout = accepted.prompt, accepted.layout
        content = binding.sign(prompt, content)
        usage = replace(self._cache.charge(layout, prompt.time), output=sum(map(block_tokens, content)))
        self.bill += usage
        self.peak = max(self.peak, usage.prompt)
        if not aside:
            self.cache_breaks += not layout.spelling.startswith(self._previous)
            self._previous = layout.spelling
        calls_a_tool = any(block["type"] == "tool_use" for block in content)
        message = {
            "id": f"msg_{token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": prompt.request.model,
            "content": content,
            "stop_reason": stop_reason or ("tool_use" if calls_a_tool else "end_turn"),
            "stop_sequence": None,
            "usage": usage.as_json(),
        }
        if prompt.dropped:
            message["input_transformations"] = [
                {"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"}
                for path in prompt.dropped
            ]
        return Answer(message, usage)

    def _read(self, raw: bytes, betas: str) -> Accepted:
        prompt = read_prompt(raw, self._clock())
        rules.check_history(prompt)
        binding.check_intact(prompt)
        drop = binding.drops_stale(prompt, betas)
        if self.binds_thinking:
            binding.check_bound(prompt, drop=drop)
        return Accepted(prompt, Layout(prompt))

    @contextmanager
    def _counting_rejections(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.rejections[refusal.kind] += 1
            raise
