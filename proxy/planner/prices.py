"""What usage costs, in tokens of plain input and in dollars."""

from dataclasses import dataclass, replace

from proxy.compaction.policy import Policy
from proxy.messages.codec import Json
from proxy.messages.markers import HOUR
from proxy.messages.models import FAST_PREMIUM, REGION_PREMIUM, model_named
from proxy.messages.usage import Usage
from proxy.planner.facts import Facts


@dataclass(frozen=True)
class Prices:
    model: str
    policy: Policy
    premium: float = 1

    def of_reply(self, reply: Json, facts: Facts) -> "Prices":
        """The prices that this reply was billed at. It names its speed, its region, and the model behind an ARN."""
        usage, served = reply["usage"] if isinstance(reply.get("usage"), dict) else {}, self
        if self.policy.input_usd is None and isinstance(model := reply.get("model"), str):
            served = Prices(model, facts.shared.policy(model))
        premium = FAST_PREMIUM if usage.get("speed") == "fast" else 1.0
        if facts.options.regional or usage.get("inference_geo") == "us":
            premium *= REGION_PREMIUM
        return replace(served, premium=premium)

    def write(self, lifetime: int | None) -> float:
        """The price of a token that is not in the cache yet, under a marker of this lifetime or under none."""
        return self.tokens(estimated_usage(1, 0, lifetime))

    def tokens(self, usage: Usage) -> float:
        """The usage's cost, in tokens of plain input."""
        return (
            usage.input
            + usage.cache_read * self.policy.cache_read_price
            + usage.cache_write * self.policy.cache_write_price
            + usage.cache_write_1h * self.policy.cache_write_1h_price
            + usage.output * self.policy.output_price
        )

    def usd(self, usage: Usage) -> float | None:
        if self.policy.input_usd is None:
            return None
        above, times = model_named(self.model).long_prompt or (0, 1)
        return self.tokens(usage) * self.policy.input_usd / 1e6 * self.premium * (times if usage.prompt > above else 1)


def estimated_usage(size: int, cached: int, lifetime: int | None, marked: int | None = None) -> Usage:
    """The usage of a prompt that was never sent. Its last marker has this lifetime, and follows `marked` tokens."""
    read = min(size, cached)
    written = max(0, min(size, size if marked is None else marked) - read) if lifetime else 0
    if lifetime == HOUR:
        return Usage(input=size - read - written, cache_read=read, cache_write_1h=written)
    return Usage(input=size - read - written, cache_read=read, cache_write=written)
