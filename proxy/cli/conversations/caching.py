"""How long the client cached its prompt, as far as a recording shows."""

from collections.abc import Sequence

from proxy.cli.conversations.records import Cache, LogRecording, Recording
from proxy.messages.blocks import as_blocks
from proxy.messages.codec import Json
from proxy.messages.markers import markers
from proxy.messages.message import Message
from proxy.messages.usage import Usage
from proxy.planner.record import Turn

SURELY_CACHEABLE = 10_000  # tokens; a smaller prompt may be under a model's minimum, however it was marked


def cache_shown(record: Recording) -> Cache | None:
    if record.cache:
        return record.cache
    if isinstance(record, LogRecording) and record.billed:
        return _by_bill(record.billed)
    match record.session:
        case {"tokens": {"input": int(plain), "cache_write": int(minutes), "cache_write_1h": int(hour)}}:
            return _by_bill(Usage(input=plain, cache_write=minutes, cache_write_1h=hour))
    blocks = [block for message in record.messages for block in as_blocks(message.content)]
    marker = record.cache_control or last_marker(blocks)
    return _by_marker(marker) if marker else None


def cache_of_turn(turn: Turn, history: Sequence[Message], billed: Usage) -> Cache:
    """How the client itself cached a stored turn's messages. The bill alone would count the proxy's markers too."""
    if turn.cached and not any(entry.messages or entry.blocks for entry in turn.cached.direct):
        return "off"
    if marker := next((marker for message in reversed(history) for _, marker in markers(message)), None):
        return _by_marker(marker)
    return _by_bill(billed) or "5m"  # a marker on the whole request is not stored


def last_marker(items: list[Json]) -> Json | None:
    """Among blocks, or definitions of tools."""
    return next((marker for item in reversed(items) if isinstance(marker := item.get("cache_control"), dict)), None)


def _by_marker(marker: Json) -> Cache:
    return "1h" if marker.get("ttl") == "1h" else "5m"


def _by_bill(billed: Usage) -> Cache | None:
    if billed.cache_write or billed.cache_write_1h:
        return "1h" if billed.cache_write_1h > billed.cache_write else "5m"
    return "off" if billed.input > SURELY_CACHEABLE and not billed.cache_read else None
