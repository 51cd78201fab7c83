"""From what was recorded to what the API accepts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import msgspec

from proxy.cli.conversations.caching import cache_shown
from proxy.cli.conversations.records import Conversation, LogRecording, RecordedMessage, Recording, RecordingInParts
from proxy.messages.blocks import as_blocks, unmarked
from proxy.messages.codec import Json

NEEDS = {
    "text": ("text",),
    "thinking": ("thinking",),
    "tool_use": ("id", "name"),
    "tool_result": ("tool_use_id",),
    "tool_reference": ("tool_name",),
}


def conversation_of(name: str, record: Recording) -> Conversation | None:
    if record.times is not None and len(record.times) != len(record.messages):
        raise ValueError(f"{len(record.times)} times for {len(record.messages)} messages")
    usage = record.usage if isinstance(record.usage, list) else None
    if usage and len(usage) != len(record.messages):
        raise ValueError(f"{len(usage)} sizes in usage for {len(record.messages)} messages")
    sizes: dict[int, int] = {}
    messages: list[Json] = []
    times: list[float | None] = []
    for at, content in _sendable(record.messages):
        message, time = record.messages[at], record.times[at] if record.times else None
        if messages and messages[-1]["role"] == message.role != "system":
            messages[-1]["content"] += content
            times[-1] = times[-1] if time is None else time
        else:
            if usage and message.role == "assistant" and (size := usage[at] or 0) > 0:
                sizes[len(messages)] = size
            messages.append(msgspec.to_builtins(message) | {"content": content})
            times.append(time)
    if not messages:
        return None
    tools = [unmarked(tool) for tool in record.tools] if record.tools else _tools_used(messages)
    model, system = record.model or "unknown", clean_blocks(record.system or [])
    logged = isinstance(record, LogRecording)
    whole = Conversation(name, model, system, tools, messages, _elapsed(times), logged, sizes, cache_shown(record))
    parts = (conversation_of(name, part) for part in (record.parts if isinstance(record, RecordingInParts) else []))
    return replace(whole, parts=[replace(part, model=model, cache=whole.cache) for part in parts if part])


def _sendable(messages: list[RecordedMessage]) -> Iterator[tuple[int, list[Json]]]:
    """Each message's place and content, without the loose ends that an interruption leaves."""
    contents = [clean_blocks(message.content) for message in messages]
    answered_at = {
        block["tool_use_id"]: at
        for at, content in enumerate(contents)
        for block in content
        if block["type"] == "tool_result"
    }
    called: set[str] = set()
    started = False
    for at, (message, content) in enumerate(zip(messages, contents, strict=True)):
        if not started and message.role != "user" and not (content and content[0]["type"] == "compaction"):
            continue
        kept = []
        for block in content:
            if block["type"] == "tool_use":
                # The last reply's calls may still await their results.
                if block["id"] in called or answered_at.get(block["id"], -1) < at < len(messages) - 1:
                    continue
                called.add(block["id"])
            if block["type"] != "tool_result" or block["tool_use_id"] in called:
                kept.append(block)
        while kept and kept[-1]["type"] == "thinking":
            kept.pop()
        if kept or message.output_config:
            started = True
            yield at, kept


def clean_blocks(content: str | list[Json]) -> list[Json]:
    blocks = []
    for block in as_blocks(content):
        if not isinstance(block, dict) or not isinstance(kind := block.get("type"), str):
            raise ValueError('a content block has no "type"')
        for field in NEEDS.get(kind, ()):
            if not isinstance(block.get(field), str):
                raise ValueError(f'a {kind} block has no "{field}"')
        block = unmarked(block)  # a marker's place was right for one request only
        if kind == "tool_result" and isinstance(block.get("content"), list):
            block["content"] = clean_blocks(block["content"])
        if kind != "text" or block["text"].strip():
            blocks.append(block)
    return blocks


def _tools_used(messages: list[Json]) -> list[Json]:
    """Logs and exports hold no definitions, so each tool that is named gets an open one."""
    names = []
    for message in messages:
        for block in message["content"]:
            match block:
                case {"type": "tool_use", "name": name}:
                    names.append(name)
                case {"type": "tool_result", "content": list(parts)}:
                    names += [part["tool_name"] for part in parts if part["type"] == "tool_reference"]
    return [{"name": name, "input_schema": {"type": "object"}} for name in dict.fromkeys(names)]


def _elapsed(times: list[float | None]) -> list[float] | None:
    start = next((time for time in times if time is not None), None)
    if start is None:
        return None
    # A message with no time, or with one from a clock that was set back, takes that of the one before.
    return list(accumulate((0.0 if time is None else time - start for time in times), max))
