"""How long the client cached its prompt, as far as a recording shows."""

from proxy.cli.conversations.records import Cache, LogRecording, Recording
from proxy.messages.blocks import as_blocks
from proxy.messages.usage import Usage

SURELY_CACHEABLE = 10_000  # tokens; a smaller prompt may be under a model's minimum, however it was marked


def cache_shown(record: Recording) -> Cache | None:
    if isinstance(record, LogRecording) and record.billed:
        return _by_bill(record.billed)
    match record.session:
        case {"tokens": {"input": int(plain), "cache_write": int(minutes), "cache_write_1h": int(hour)}}:
            return _by_bill(Usage(input=plain, cache_write=minutes, cache_write_1h=hour))
    blocks = [block for message in record.messages for block in as_blocks(message.content)]
    for marker in record.cache_control, *(block.get("cache_control") for block in reversed(blocks)):
        if isinstance(marker, dict):
            return "1h" if marker.get("ttl") == "1h" else "5m"
    return None


def _by_bill(billed: Usage) -> Cache | None:
    if billed.cache_write or billed.cache_write_1h:
        return "1h" if billed.cache_write_1h > billed.cache_write else "5m"
    return "off" if billed.input > SURELY_CACHEABLE and not billed.cache_read else None
