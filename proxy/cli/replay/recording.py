"""A conversation as it was recorded, and the valid history that is made of it with no turn and no call lost."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Literal

import msgspec

from proxy.messages.blocks import THINKING, as_blocks, inner_blocks, text_block, unmarked
from proxy.messages.codec import Json, encode
from proxy.messages.markers import markers
from proxy.messages.message import Message
from proxy.messages.usage import Usage
from proxy.planner.record import Turn

Cache = Literal["5m", "1h", "off"]

SURELY_CACHEABLE = 10_000  # tokens; a smaller prompt may be under a model's minimum, however it was marked
LOST_OPENING, NO_CONTENT = "(its start is missing)", "(no content)"
NEEDS = {
    "text": ("text",),
    "thinking": ("thinking",),
    "tool_use": ("id", "name"),
    "tool_result": ("tool_use_id",),
    "tool_reference": ("tool_name",),
}


class RecordedMessage(msgspec.Struct, omit_defaults=True):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]
    output_config: Json | None = None
    clear_at: Any = None
    tool_calls: list[Any] | None = None  # another API's, which is read only to be refused


class Recording(msgspec.Struct):
    """A request, an export or a log. `times`, `usage` and `models` have an item for each message."""

    messages: list[RecordedMessage]
    model: str | None = None
    system: str | list[Json] | None = None
    tools: list[Json] | None = None
    times: list[float | None] | None = None
    usage: list[int | None] | Json | None = None  # as a list: the size of the prompt that each reply answered
    models: list[str | None] | None = None  # the model that wrote each reply
    cache_control: Json | None = None
    cache: Cache | None = None  # how the client itself cached its messages
    parts: list["Recording"] = []  # where the client compacted: the histories that it really sent
    is_log: bool = False  # a log has every reply that came, while a request's last message is yet to get one


@dataclass
class Said:
    """A message that the API accepts: adjacent ones of one role are joined, and content is blocks with no markers."""

    message: Json
    time: float | None = None
    size: int | None = None  # of the prompt that a reply answers, as upstream counted it
    model: str | None = None

    @property
    def role(self) -> str:
        return str(self.message["role"])

    def ids(self, kind: str, field: str) -> set[str]:
        return {block[field] for block in self.message["content"] if block["type"] == kind}


@dataclass(frozen=True)
class Conversation:
    """A valid history, which may end with a reply."""

    name: str
    model: str  # of the replies that name none
    system: list[Json]
    tools: list[Json]
    said: list[Said]
    is_log: bool
    cache: Cache | None  # None where the file does not show it
    prefix_marker: Json | None  # the last on the system prompt or the tools
    calls_as_text: int  # the calls that had no result of their own
    parts: list["Conversation"] = field(default_factory=list)

    @property
    def messages(self) -> list[Json]:
        return [each.message for each in self.said]

    @property
    def sizes(self) -> dict[int, int]:
        """The prompts' recorded sizes, by the length of their history."""
        return {at: each.size for at, each in enumerate(self.said) if each.role == "assistant" and each.size}

    @property
    def times(self) -> list[float] | None:
        """Each message's time, in seconds from the first."""
        start = next((each.time for each in self.said if each.time is not None), None)
        if start is None:
            return None
        # A message with no time, or with one from a clock that was set back, takes that of the one before.
        return list(accumulate((0.0 if each.time is None else each.time - start for each in self.said), max))

    @property
    def opening(self) -> str:
        """What the user said first. A harness's own notes start with a tag."""
        messages = (self.parts[0] if self.parts else self).messages
        blocks = (block for message in messages if message["role"] == "user" for block in message["content"])
        texts = (block["text"].strip() for block in blocks if block["type"] == "text")
        return next((text for text in texts if not text.startswith("<")), "")


def conversation_of(name: str, record: Recording) -> Conversation | None:
    said, system = _joined(record), clean_blocks(record.system or [])
    while said and said[0].role == "system":  # where other APIs have the system prompt
        system += said.pop(0).message["content"]
    if not any(each.message["content"] for each in said):
        return None
    if said[0].role == "assistant" and not said[0].ids("compaction", "type"):
        said.insert(0, Said({"role": "user", "content": [text_block(LOST_OPENING)]}))
    as_text = _mend(said)
    marker = record.cache_control or _last_marker([b for each in record.messages for b in as_blocks(each.content)])
    cache = record.cache or (_cache_by_marker(marker) if marker else None)
    # An export has a single part after a rewind, and its `messages` are then the line to play.
    in_parts = record.is_log or len(record.parts) > 1
    parts = [conversation_of(name, part) for part in record.parts] if in_parts else []
    return Conversation(
        name=name,
        model=record.model or "unknown",
        system=system,
        tools=[unmarked(tool) for tool in record.tools] if record.tools else _tools_used(said),
        said=said,
        is_log=record.is_log,
        cache=cache,
        prefix_marker=_last_marker([*(record.tools or []), *as_blocks(record.system)]),
        calls_as_text=as_text,
        parts=[replace(part, cache=cache) for part in parts if part],
    )


def _joined(record: Recording) -> list[Said]:
    def column(name: str, values: object) -> list[Any]:
        found = values if isinstance(values, list) and values else [None] * len(record.messages)
        if len(found) != len(record.messages):
            raise ValueError(f"{len(found)} {name} for {len(record.messages)} messages")
        return found

    said: list[Said] = []
    columns = column("times", record.times), column("sizes in usage", record.usage), column("models", record.models)
    for message, time, size, model in zip(record.messages, *columns, strict=True):
        if message.tool_calls:
            raise ValueError('its calls are in "tool_calls", where the Messages API has tool_use blocks')
        content = clean_blocks(message.content)
        if said and said[-1].role == message.role != "system":
            said[-1].message["content"] += content
            said[-1].time = time if content and time is not None else said[-1].time
        elif content or message.role != "system" or message.output_config:
            sendable = msgspec.structs.replace(message, content=content, tool_calls=None)
            said.append(Said(msgspec.to_builtins(sendable), time, max(size or 0, 0), model))
    return said


def _mend(said: list[Said]) -> int:
    """Turns each call or result that lacks its other half into text, and returns the number of such calls.

    The API takes a call only with its result in the next message. An interruption breaks that, and some clients log
    calls as blocks but answer them in text.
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
                    rest += clean_blocks([part for part in inner_blocks(block) if part["type"] != "tool_reference"])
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
        for name in NEEDS.get(kind, ()):
            if not isinstance(block.get(name), str):
                raise ValueError(f'a {kind} block has no "{name}"')
        block = unmarked(block)  # a marker's place was right for one request only
        if kind == "tool_result" and isinstance(block.get("content"), list):
            block["content"] = clean_blocks(block["content"])
        if kind != "text" or block["text"].strip():
            blocks.append(block)
    return blocks


def _tools_used(said: list[Said]) -> list[Json]:
    """Logs hold no definitions, so each tool that is named gets one that takes any input."""
    names = []
    for block in (block for each in said for block in each.message["content"]):
        if block["type"] == "tool_use":
            names.append(block["name"])
        elif block["type"] == "tool_result":
            names += [part["tool_name"] for part in inner_blocks(block) if part["type"] == "tool_reference"]
    return [{"name": name, "input_schema": {"type": "object"}} for name in dict.fromkeys(names)]


def cache_of_turn(turn: Turn, history: Sequence[Message], billed: Usage) -> Cache:
    """How the client itself cached a stored turn's messages. The bill alone would count the proxy's markers too."""
    if turn.cached and not any(entry.messages or entry.blocks for entry in turn.cached.direct):
        return "off"
    if marker := next((marker for message in reversed(history) for _, marker in markers(message)), None):
        return _cache_by_marker(marker)
    return cache_by_bill(billed) or "5m"  # a marker on the whole request is not stored


def cache_by_bill(billed: Usage) -> Cache | None:
    if billed.cache_write or billed.cache_write_1h:
        return "1h" if billed.cache_write_1h > billed.cache_write else "5m"
    return "off" if billed.input > SURELY_CACHEABLE and not billed.cache_read else None


def _cache_by_marker(marker: Json) -> Cache:
    return "1h" if marker.get("ttl") == "1h" else "5m"


def _last_marker(items: list[Json]) -> Json | None:
    return next((marker for item in reversed(items) if isinstance(marker := item.get("cache_control"), dict)), None)
