"""The API without HTTP and without a model: it checks a request, then signs and bills the reply that it is given."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from secrets import token_hex

from proxy.simulator import binding, effort, rules
from proxy.simulator.blocks import Json
from proxy.simulator.cache import Layout, PromptCache, Usage
from proxy.simulator.content import voided_in_reply
from proxy.simulator.errors import Refusal, invalid
from proxy.simulator.limits import Limits, check_limits
from proxy.simulator.prompt import Prompt, read_prompt
from proxy.simulator.tokens import block_tokens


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


class Api:
    """`api.answer(api.accept(body), content)` is one request.

    Without `binds_thinking`, it is an older model. Without `caches`, it is an upstream that bills every token as plain
    input, whatever the markers. With `counts_thinking`, a reply must fit in `max_tokens` after the model has thought.
    """

    def __init__(
        self,
        *,
        window: int = 1_000_000,
        clock: Callable[[], float] = time.monotonic,
        binds_thinking: bool = True,
        caches: bool = True,
        counts_thinking: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self.window = window
        self.binds_thinking = binds_thinking
        self.caches = caches
        self.counts_thinking = counts_thinking
        self.limits = limits or Limits()
        self.bill = Usage()
        self.peak = 0
        self.cache_breaks = 0
        self.rejections: Counter[str] = Counter()
        self._clock = clock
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
        """A request that is `aside`, or only warms the cache, is billed, but is no part of the line that can break."""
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
        thought = effort.thinking_tokens(prompt) if self.counts_thinking else 0
        output = thought + sum(map(block_tokens, content))
        if self.counts_thinking and output > room:
            return binding.sign(prompt, effort.cut_off(content, room - thought)), room, "max_tokens"
        void = voided_in_reply(content)
        calls_a_tool = any(block["type"] == "tool_use" and index not in void for index, block in enumerate(content))
        return content, output, stop_reason or ("tool_use" if calls_a_tool else "end_turn")

    def _read(self, raw: bytes, betas: str) -> Accepted:
        prompt = read_prompt(raw, self._clock())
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
