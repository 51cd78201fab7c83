"""Recorded conversations, read from files for a replay.

A file is a JSON object with `messages` (a request, a transcript export or a trace with `times`), a message on each
line, or a Claude Code log. Any of them may be gzipped.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from proxy.cli.conversations.claude_code import BOOKKEEPING, Line, log_records
from proxy.cli.conversations.finding import name_of
from proxy.cli.conversations.records import Conversation, RecordedMessage, Recording, RecordingInParts
from proxy.cli.conversations.sendable import conversation_of
from proxy.cli.terminal import count

T = TypeVar("T")

FORMS = '"messages", a message on each line, or a Claude Code log'

# A harness that cuts text short can leave half of a surrogate pair, which is not valid JSON text.
ESCAPES = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


class Unreadable(Exception):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")


class Empty(Unreadable):
    """Nothing is wrong with the file, but there is nothing to replay. Claude Code leaves many of these."""


class Foreign(Unreadable):
    """It is JSON, but of some other kind."""


def read(path: Path, note: Callable[[str], None] = lambda _: None) -> list[Conversation]:
    """The file's conversation, followed by its subagents' if it is a log that holds any. `note` hears of repairs."""
    name = name_of(path)
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        data = data.removeprefix(codecs.BOM_UTF8)
        if not data.strip():
            raise Empty(path, "the file is empty")
        values, torn = _values(ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data))
        if (records := _records(values)) is None:
            raise Foreign(path, f"not a conversation: expected {FORMS}")
        found = [conversation for record in records if (conversation := conversation_of(name, record))]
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
    for number in torn:
        note(f"{path}: skipped line {number}, which is not whole JSON")
    if as_text := sum(each.calls_as_text for each in found):
        note(f"{path}: played {count(as_text, 'call')} as text, for lack of a matching tool_result")
    if not found:
        raise Empty(path, "no conversation in it")
    return [replace(each, name=f"{name} (subagent {at})") if at else each for at, each in enumerate(found)]


def _values(data: bytes) -> tuple[dict[int, Any], list[int]]:
    """The JSON values by line number, and the numbers of the torn lines."""
    try:
        return {1: msgspec.json.decode(data)}, []
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        fault = error
    lines = {number: line for number, line in enumerate(data.split(b"\n"), 1) if line.strip()}
    values = {}
    for number, line in lines.items():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            values[number] = msgspec.json.decode(line)
    ended = data.count(b"\n")  # a log that is still being written ends in the middle of a line
    torn = [number for number in lines if number not in values and number <= ended]
    if sum(isinstance(value, dict) for value in values.values()) <= len(torn):
        data.decode()  # where the encoding is the cause, this names it
        raise ValueError(f"not JSON or JSON Lines ({fault})")
    return values, torn


def _records(values: dict[int, Any]) -> list[Recording] | None:
    match list(values.values()):
        case [{"messages": _, "parts": [{"messages": _}, _, *_]} as export]:
            return [_convert(export, RecordingInParts, "not a session's export")]
        case [{"messages": _} as whole]:
            return [_convert(whole, Recording, "not a Messages conversation")]
        case [list(messages)] if not messages or any(isinstance(each, dict) and "role" in each for each in messages):
            return [_convert({"messages": messages}, Recording, "not a Messages conversation")]
        case [list(lines)] if any(isinstance(each, dict) and "parentUuid" in each for each in lines):
            values = dict(enumerate(lines, 1))  # a log as one array, as `jq --slurp` leaves it
    objects = [value for value in values.values() if isinstance(value, dict)]
    if any("parentUuid" in value for value in objects):
        return log_records([_convert(value, Line, f"line {number}") for number, value in values.items()])
    if any("role" in value for value in objects):
        return [Recording([_convert(value, RecordedMessage, f"line {number}") for number, value in values.items()])]
    return [] if any(value.get("type") in BOOKKEEPING for value in objects) else None


def _convert(value: object, form: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, form, strict=False)  # some tools write 5 as 5.0 or "5"
    except msgspec.ValidationError as error:
        raise ValueError(f"{place}: {error}") from error
