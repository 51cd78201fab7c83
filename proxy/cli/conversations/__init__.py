"""Recorded conversations, read from files for a replay.

A file is a JSON object with `messages` (a request, a transcript export or a trace with `times`), a message on each
line, or a Claude Code log. Any of them may be gzipped.
"""

import codecs
import gzip
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from proxy.cli.conversations.claude_code import BOOKKEEPING, Line, log_records
from proxy.cli.conversations.records import Conversation, RecordedMessage, Recording
from proxy.cli.conversations.sendable import conversation_of

T = TypeVar("T")

# A harness that cuts text short can leave half of a surrogate pair, which is not valid JSON text.
ESCAPES = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


class Unreadable(Exception):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")


class Empty(Unreadable):
    """Nothing is wrong with the file, but there is nothing to replay. Claude Code leaves many of these."""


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
    if not found:
        raise Empty(path, "no conversation in it")
    return [replace(each, name=f"{name} (subagent {at})") if at else each for at, each in enumerate(found)]


def _records(text: str) -> list[Recording]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    try:
        whole = msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        values = _values(lines, f"not JSON or JSON Lines ({error})")
    else:
        if isinstance(whole, list):
            whole = {"messages": whole}
        if isinstance(whole, dict) and "messages" in whole:
            return [_convert(whole, Recording, "not a Messages conversation")]
        values = [(lines[0][0], whole)]
    objects = [value for _, value in values if isinstance(value, dict)]
    if any("parentUuid" in value for value in objects):
        return log_records([_convert(value, Line, f"line {number}") for number, value in values])
    if any("role" in value for value in objects):
        return [Recording([_convert(value, RecordedMessage, f"line {number}") for number, value in values])]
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
