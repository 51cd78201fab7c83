"""Recorded conversations, read from files for a replay.

A file is a JSON object with `messages` (a request, a transcript export or a trace with `times`), a message on each
line, or a Claude Code log. Any of them may be gzipped.
"""

import codecs
import gzip
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

Json = dict[str, Any]
T = TypeVar("T")

# A harness that cuts text short can leave half of a surrogate pair, which is not valid JSON text.
ESCAPES = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
# Lines of a Claude Code log that are no part of its tree.
BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation", "last-prompt", "permission-mode", "ai-title")
LOST_OPENING = "(its start is missing)"


class Unreadable(Exception):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")


class Empty(Unreadable):
    """Nothing is wrong with the file, but there is nothing to replay. Claude Code leaves many of these."""


@dataclass(frozen=True)
class Conversation:
    """A valid history, which may end with a reply. Content is always blocks, with no cache markers."""

    name: str
    model: str
    system: list[Json]
    tools: list[Json]
    messages: list[Json]
    times: list[float] | None  # Of each message, in seconds from the first.
    logged: bool  # A log has every reply that came. A request's last message is yet to get one.

    @property
    def opening(self) -> str:
        """What the user said first. A harness's own notes start with a tag."""
        blocks = (block for message in self.messages if message["role"] == "user" for block in message["content"])
        texts = (block["text"].strip() for block in blocks if block["type"] == "text")
        return next((text for text in texts if not text.startswith("<")), "")


def read(path: Path) -> list[Conversation]:
    """The file's conversation, followed by its subagents' if it is a log that holds any."""
    name = Path(path.name.removesuffix(".gz")).stem
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        # Incremental, because a log that is still being written can end within a character.
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(data)
        if not text.strip():
            raise Empty(path, "the file is empty")
        records = _records(ESCAPES.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text))
        found = [conversation for record in records if (conversation := _conversation(name, record))]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable(path, f"damaged gzip data ({error})") from error
    except OSError as error:
        raise Unreadable(path, error.strerror or str(error)) from error
    except UnicodeDecodeError as error:
        raise Unreadable(path, f"not UTF-8 text (at byte {error.start})") from error
    except RecursionError as error:
        raise Unreadable(path, "nested too deeply") from error
    except (ValueError, msgspec.DecodeError) as error:
        raise Unreadable(path, str(error)) from error
    if not found:
        raise Empty(path, "no conversation in it")
    return [replace(each, name=f"{name} (subagent {at})") if at else each for at, each in enumerate(found)]


# The forms that a file can take


class Message(msgspec.Struct, omit_defaults=True):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]
    output_config: Json | None = None
    clear_at: Any = None


class Record(msgspec.Struct):
    messages: list[Message]
    model: str | None = None
    system: str | list[Json] | None = None
    tools: list[Json] | None = None
    times: list[float | None] | None = None


class LogRecord(Record):
    pass


def _records(text: str) -> list[Record]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    try:
        whole = msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        values = _values(lines, f"not JSON or JSON Lines ({error})")
    else:
        if isinstance(whole, list):
            whole = {"messages": whole}
        if isinstance(whole, dict) and "messages" in whole:
            return [_convert(whole, Record, "not a Messages conversation")]
        values = [(lines[0][0], whole)]
    objects = [value for _, value in values if isinstance(value, dict)]
    if any("parentUuid" in value for value in objects):
        return _log_records([_convert(value, Line, f"line {number}") for number, value in values])
    if any("role" in value for value in objects):
        return [Record([_convert(value, Message, f"line {number}") for number, value in values])]
    if any(value.get("type") in BOOKKEEPING for value in objects):
        return []
    raise ValueError('not a conversation: expected "messages", a message on each line, or a Claude Code log')


def _values(lines: list[tuple[int, str]], otherwise: str) -> list[tuple[int, Any]]:
    values: list[tuple[int, Any]] = []
    for number, line in lines:
        try:
            values.append((number, msgspec.json.decode(line)))
        except msgspec.DecodeError as error:
            if not values:
                raise ValueError(otherwise) from error
            if number != lines[-1][0]:  # The last line may be cut off.
                raise ValueError(f"line {number}: {error}") from error
    return values


def _convert(value: object, form: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, form)
    except msgspec.ValidationError as error:
        raise ValueError(f"{place}: {error}") from error


# Claude Code logs: a tree of lines, with a line for each block of a reply


class Logged(msgspec.Struct):
    content: str | list[Json] = []
    id: str | None = None
    model: str | None = None


class Line(msgspec.Struct, rename="camel"):
    type: str = ""
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None  # Where a compaction cut the chain.
    is_sidechain: bool = False
    is_compact_summary: bool = False
    timestamp: datetime | None = None
    message: Logged | str | None = None
    attachment: Json | None = None

    @property
    def said(self) -> Logged | None:
        """What the line adds to the history. Error notices and the harness's own summaries add nothing."""
        match self.attachment:
            case {"type": "queued_command", "prompt": str(typed_during_a_turn)}:
                return Logged(typed_during_a_turn)
        if self.type not in ("user", "assistant") or not isinstance(self.message, Logged):
            return None
        return None if self.is_compact_summary or self.message.model == "<synthetic>" else self.message

    @property
    def time(self) -> float | None:
        return self.timestamp.timestamp() if self.timestamp else None


def _log_records(log: list[Line]) -> list[Record]:
    lines: dict[str, Line] = {}
    parents: dict[str, str | None] = {}
    threads: dict[str, str] = {}  # The main line is "", and a subagent's is named after its first line.
    ends: dict[str, str | None] = {"": None}
    latest = None
    for line in log:
        # A resumed session logs some lines again.
        if not line.uuid or line.uuid in lines:
            continue
        parent = line.parent_uuid or line.logical_parent_uuid
        if parent and (parent not in lines or lines[parent].is_sidechain != line.is_sidechain):
            parent = None if line.is_sidechain else latest
        lines[line.uuid], parents[line.uuid] = line, parent
        threads[line.uuid] = (threads[parent] if parent else line.uuid) if line.is_sidechain else ""
        if not line.is_sidechain:
            latest = line.uuid
        if line.said:
            ends[threads[line.uuid]] = line.uuid

    members = defaultdict(list)
    for uuid, line in lines.items():
        members[threads[uuid]].append(line)
    records = []
    for thread, end in ends.items():
        # Walking back from the newest line leaves out what was rewound.
        branch = []
        while end:
            branch.append(lines[end])
            end = parents[end]
        records.append(_log_record(branch[::-1], members[thread]))
    return records


def _log_record(branch: list[Line], thread: list[Line]) -> Record:
    # Parallel calls fork the tree, so a reply's blocks and their results are gathered from beyond the branch.
    replies: dict[str | None, list[Json]] = defaultdict(list)
    results: dict[str, tuple[Json, float | None]] = {}
    models: Counter[str | None] = Counter()
    for line in thread:
        if not (said := line.said):
            continue
        for block in _blocks(said.content):
            if line.type == "assistant":
                replies[said.id or line.uuid].append(block)
                models[said.model] += 1
            elif block["type"] == "tool_result":
                results.setdefault(block["tool_use_id"], (block, line.time))

    timed: list[tuple[Message, float | None]] = []
    for line in branch:
        if not (said := line.said):
            continue
        if line.type != "assistant":
            typed = [block for block in _blocks(said.content) if block["type"] != "tool_result"]
            timed.append((Message("user", typed), line.time))
        elif reply := replies.pop(said.id or line.uuid, None):
            timed.append((Message("assistant", reply), line.time))
            for block in reply:
                if block["type"] == "tool_use" and block["id"] in results:
                    result, time = results.pop(block["id"])
                    timed.append((Message("user", [result]), time))
    if next((message.role for message, _ in timed if message.content), None) == "assistant":
        timed.insert(0, (Message("user", LOST_OPENING), None))  # or the replies before the next prompt would be lost
    model = max(models, key=models.__getitem__, default=None)
    return LogRecord([message for message, _ in timed], model, times=[time for _, time in timed])


# From what was recorded to what the API accepts

NEEDS = {
    "text": ("text",),
    "thinking": ("thinking",),
    "tool_use": ("id", "name"),
    "tool_result": ("tool_use_id",),
    "tool_reference": ("tool_name",),
}


def _conversation(name: str, record: Record) -> Conversation | None:
    if record.times is not None and len(record.times) != len(record.messages):
        raise ValueError(f"{len(record.times)} times for {len(record.messages)} messages")
    messages: list[Json] = []
    times: list[float | None] = []
    for at, content in _sendable(record.messages):
        message, time = record.messages[at], record.times[at] if record.times else None
        if messages and messages[-1]["role"] == message.role != "system":
            messages[-1]["content"] += content
            times[-1] = times[-1] if time is None else time
        else:
            messages.append(msgspec.to_builtins(message) | {"content": content})
            times.append(time)
    if not messages:
        return None
    tools = [_unmarked(tool) for tool in record.tools] if record.tools else _tools_used(messages)
    model, system, logged = record.model or "unknown", _blocks(record.system or []), isinstance(record, LogRecord)
    return Conversation(name, model, system, tools, messages, _elapsed(times), logged)


def _sendable(messages: list[Message]) -> Iterator[tuple[int, list[Json]]]:
    """Each message's place and content, without the loose ends that an interruption leaves."""
    contents = [_blocks(message.content) for message in messages]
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


def _blocks(content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    blocks = []
    for block in content:
        if not isinstance(block, dict) or not isinstance(kind := block.get("type"), str):
            raise ValueError('a content block has no "type"')
        for field in NEEDS.get(kind, ()):
            if not isinstance(block.get(field), str):
                raise ValueError(f'a {kind} block has no "{field}"')
        block = _unmarked(block)
        if kind == "tool_result" and isinstance(block.get("content"), list):
            block["content"] = _blocks(block["content"])
        if kind != "text" or block["text"].strip():
            blocks.append(block)
    return blocks


def _unmarked(holder: Json) -> Json:
    # A marker's place was right for one request only.
    return {key: value for key, value in holder.items() if key != "cache_control"}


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
