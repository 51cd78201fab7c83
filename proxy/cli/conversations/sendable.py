"""From what was recorded to what the API accepts, with no turn and no call lost on the way."""

from dataclasses import dataclass, replace
from itertools import accumulate

import msgspec

from proxy.cli.conversations.caching import cache_shown, last_marker
from proxy.cli.conversations.records import Conversation, LogRecording, Recording, RecordingInParts
from proxy.messages.blocks import THINKING, as_blocks, parts, text_block, unmarked
from proxy.messages.codec import Json, encode

LOST_OPENING, NO_CONTENT = "(its start is missing)", "(no content)"
NEEDS = {
    "text": ("text",),
    "thinking": ("thinking",),
    "tool_use": ("id", "name"),
    "tool_result": ("tool_use_id",),
    "tool_reference": ("tool_name",),
}


@dataclass
class _Said:
    """Adjacent messages of one role, which are one to the API."""

    message: Json
    time: float | None = None
    size: int | None = None  # Of the prompt that a reply answers.

    @property
    def role(self) -> str:
        return str(self.message["role"])

    def ids(self, kind: str, field: str) -> set[str]:
        return {block[field] for block in self.message["content"] if block["type"] == kind}


def conversation_of(name: str, record: Recording) -> Conversation | None:
    said, system = _merged(record), clean_blocks(record.system or [])
    while said and said[0].role == "system":  # where other APIs have the system prompt
        system += said.pop(0).message["content"]
    if not any(each.message["content"] for each in said):
        return None
    if said[0].role == "assistant" and not said[0].ids("compaction", "type"):
        said.insert(0, _Said({"role": "user", "content": [text_block(LOST_OPENING)]}))
    as_text = _mend(said)
    messages = [each.message for each in said]
    whole = Conversation(
        name=name,
        model=record.model or "unknown",
        system=system,
        tools=[unmarked(tool) for tool in record.tools] if record.tools else _tools_used(messages),
        messages=messages,
        times=_elapsed([each.time for each in said]),
        logged=isinstance(record, LogRecording),
        sizes={at: each.size for at, each in enumerate(said) if each.role == "assistant" and each.size},
        cache=cache_shown(record),
        prefix_marker=last_marker([*(record.tools or []), *as_blocks(record.system)]),
        calls_as_text=as_text,
    )
    found = (conversation_of(name, part) for part in (record.parts if isinstance(record, RecordingInParts) else []))
    return replace(whole, parts=[replace(part, model=whole.model, cache=whole.cache) for part in found if part])


def _merged(record: Recording) -> list[_Said]:
    count = len(record.messages)
    times = [None] * count if record.times is None else record.times
    sizes = record.usage if isinstance(record.usage, list) and record.usage else [None] * count
    if len(times) != count:
        raise ValueError(f"{len(times)} times for {count} messages")
    if len(sizes) != count:
        raise ValueError(f"{len(sizes)} sizes in usage for {count} messages")
    said: list[_Said] = []
    for message, time, size in zip(record.messages, times, sizes, strict=True):
        if message.tool_calls:
            raise ValueError('its calls are in "tool_calls", where the Messages API has tool_use blocks')
        content = clean_blocks(message.content)
        if said and said[-1].role == message.role != "system":
            said[-1].message["content"] += content
            said[-1].time = time if content and time is not None else said[-1].time
        elif content or message.role != "system" or message.output_config:
            sendable = msgspec.structs.replace(message, content=content, tool_calls=None)
            said.append(_Said(msgspec.to_builtins(sendable), time, max(size or 0, 0)))
    return said


def _mend(said: list[_Said]) -> int:
    """The API takes a call only with its result in the next message. Returns how many calls had to become text.

    Some clients log calls as blocks, but send them and their results as text. An interruption leaves loose ends too.
    """
    paired: dict[int, set[str]] = {}  # by the number of the message with the calls
    used: set[str] = set()
    for at, reply in enumerate(said):
        if reply.role == "assistant":
            paired[at] = reply.ids("tool_use", "id") - used
            if at + 1 < len(said):  # the last reply's calls still await their results
                paired[at] &= said[at + 1].ids("tool_result", "tool_use_id")
            used |= paired[at]
    as_text = 0
    for at, each in enumerate(said):
        calls, awaited = set(paired.get(at, ())), set(paired.get(at - 1, ()))
        results, rest = [], []
        for block in each.message["content"]:
            match block:
                case {"type": "tool_use", "id": id} if id in calls:
                    calls.remove(id)
                    rest.append(block)
                case {"type": "tool_use"}:
                    as_text += 1
                    rest.append(text_block(f"{block['name']} {encode(block.get('input')).decode()}"))
                case {"type": "tool_result", "tool_use_id": id} if id in awaited:
                    awaited.remove(id)
                    results.append(block)
                case {"type": "tool_result"}:
                    rest += clean_blocks([part for part in parts(block) if part["type"] != "tool_reference"])
                case _:
                    rest.append(block)
        content = results + rest
        if each.role != "system" and (not content or content[-1]["type"] in THINKING):
            content.append(text_block(NO_CONTENT))
        each.message["content"] = content
    return as_text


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
                case {"type": "tool_result"}:
                    names += [part["tool_name"] for part in parts(block) if part["type"] == "tool_reference"]
    return [{"name": name, "input_schema": {"type": "object"}} for name in dict.fromkeys(names)]


def _elapsed(times: list[float | None]) -> list[float] | None:
    start = next((time for time in times if time is not None), None)
    if start is None:
        return None
    # A message with no time, or with one from a clock that was set back, takes that of the one before.
    return list(accumulate((0.0 if time is None else time - start for time in times), max))
