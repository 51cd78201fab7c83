"""What a turn cost and would have cost, in tokens of plain input. The reply is the same in both, so neither has it."""

from proxy.compaction.policy import Policy
from proxy.messages.markers import SECONDS
from proxy.messages.usage import Usage


def cost(usage: Usage, policy: Policy) -> float:
    return (
        usage.input
        + usage.cache_read * policy.cache_read_price
        + usage.cache_write * policy.cache_write_price
        + usage.cache_write_1h * policy.cache_write_1h_price
        + usage.output * policy.output_price
    )


def supposed(size: int, cached: int, lifetime: int | None) -> Usage:
    """The usage of a prompt that was never sent, given how much of it the cache would have held."""
    if lifetime is None:
        return Usage(input=size)
    read = min(size, cached)
    if lifetime == SECONDS["1h"]:
        return Usage(cache_read=read, cache_write_1h=size - read)
    return Usage(cache_read=read, cache_write=size - read)
