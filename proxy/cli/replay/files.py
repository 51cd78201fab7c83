"""Finds and reads the files to replay.

A file is a JSON object with `messages` (a request, an export or a trace with `times`), a message on each line, or a
Claude Code log. Any of them may be gzipped.
"""

import codecs
import gzip
import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from proxy.cli.replay.claude_code import BOOKKEEPING, Line, log_records
from proxy.cli.replay.recording import Conversation, RecordedMessage, Recording, conversation_of
from proxy.cli.terminal import Failure, count

T = TypeVar("T")

# A harness that cuts text short can leave half of a surrogate pair, which is not valid JSON text.
ESCAPES = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)

ENDINGS = (".jsonl", ".json", ".jsonl.gz", ".json.gz")
SUBAGENTS = "subagents"  # the subagents of ID.jsonl are logged under ID/subagents
SAVED_OUTPUT = "tool-results"  # Claude Code's folder for large outputs, which can be any JSON at all


class Empty(Failure):
    """Nothing is wrong with the file, but there is nothing to replay. Claude Code leaves many of these."""


class Foreign(Failure):
    """The file is JSON, but of some other kind."""


def read(path: Path, note: Callable[[str], None] = lambda _: None) -> list[Conversation]:
    """The file's conversation, followed by its subagents' if it is a log that holds any. `note` is told of repairs."""
    name = _name_of(path)
    try:
        data = path.read_bytes()
        data = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).removeprefix(codecs.BOM_UTF8)
        if not data.strip():
            raise Empty("the file is empty")
        values, torn = _values(ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data))
        found = [conversation for record in _records(values) if (conversation := conversation_of(name, record))]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Failure(f"damaged gzip data ({error})") from error
    except OSError as error:
        raise Failure(error.strerror or error) from error
    except RecursionError as error:
        raise Failure("nested too deeply") from error
    except (ValueError, msgspec.DecodeError) as error:
        raise Failure(error) from error
    for number in torn:
        note(f"{path}: skipped line {number}, which is not whole JSON")
    if as_text := sum(each.calls_as_text for each in found):
        note(f"{path}: played {count(as_text, 'call')} as text, for lack of a matching tool_result")
    if not found:
        raise Empty("no conversation in it")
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
        raise Failure(f"not JSON or JSON Lines in UTF-8 ({fault})")
    return values, torn


def _records(values: dict[int, Any]) -> list[Recording]:
    match list(values.values()):
        case [{"messages": _} as whole]:
            return [_convert(whole, Recording, "not a Messages conversation")]
        case [list(messages)] if not messages or any(isinstance(each, dict) and "role" in each for each in messages):
            return [_convert({"messages": messages}, Recording, "not a Messages conversation")]
    objects = [value for value in values.values() if isinstance(value, dict)]
    if any("parentUuid" in value for value in objects):
        return log_records([_convert(value, Line, f"line {number}") for number, value in values.items()])
    if any("role" in value for value in objects):
        return [Recording([_convert(value, RecordedMessage, f"line {number}") for number, value in values.items()])]
    if any(value.get("type") in BOOKKEEPING for value in objects):
        return []
    raise Foreign('not a conversation: expected "messages", a message on each line, or a Claude Code log')


def _convert(value: object, form: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, form, strict=False)  # some tools write 5 as 5.0 or "5"
    except msgspec.ValidationError as error:
        raise ValueError(f"{place}: {error}") from error


def find(named: list[Path]) -> list[Path]:
    """The named files with their subagents' logs, and all that the named folders hold. By default, Claude Code's."""
    logs = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser() / "projects"
    found: dict[str, Path] = {}
    for place in named or filter(Path.is_dir, [logs]):
        paths = _within(place) if place.is_dir() else [place, *_within(place.parent / _stem(place) / SUBAGENTS)]
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    if not found:
        places = " or ".join(map(str, named or [logs]))
        raise Failure(f"there are no logs in {places}; name a file or a folder that has some")
    return list(found.values())


def _name_of(path: Path) -> str:
    session = next((folder.parent.name for folder in path.parents if folder.name == SUBAGENTS), None)
    return f"{session} (subagent {_stem(path).removeprefix('agent-')})" if session else _stem(path)


def _within(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != SAVED_OUTPUT]
        found += [Path(parent, name) for name in names if name.endswith(ENDINGS)]
    return sorted(found, key=str)


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem
