"""Knowing a conversation by the model's replies, which are what a drifting client leaves alone."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from proxy.messages.codec import Json, canonical, digest
from proxy.messages.history import History

RANDOM = re.compile(r"[A-Za-z0-9-]{16,}")
RANDOM_CHARACTERS = 8  # different ones; a counter that is padded with zeros has fewer
LATEST = 3  # a client may add a reply of its own, or get one that did not pass through here


class Trail(NamedTuple):
    at: int  # where the reply starts
    key: bytes
    unique: bool


def trail(history: History, at: int, reply: list[Json]) -> bytes:
    """What finds the turn that made this reply. Many conversations say "Done.", so the reply before counts too."""
    before = None if is_unique(reply) else next(reply_starts(history, at), None)
    earlier = b"" if before is None else essence(reply_at(history, before))
    return digest(history.tenant.encode(), earlier, essence(reply))


def latest_trails(history: History, known: int) -> Iterator[Trail]:
    """Of the latest replies after the first `known` messages, newest first."""
    for at in islice(reply_starts(history, len(history)), LATEST):
        if at >= known:
            reply = reply_at(history, at)
            yield Trail(at, trail(history, at, reply), is_unique(reply))


def reply_starts(history: History, end: int) -> Iterator[int]:
    """Newest first."""
    for at in reversed(range(end)):
        if history.traits[at].role == "assistant" and not (at and history.traits[at - 1].role == "assistant"):
            yield at


def reply_at(history: History, at: int) -> list[Json]:
    return [block for each in history.echo(at) for block in history[each].blocks]


def is_unique(reply: list[Json]) -> bool:
    """It has a call id that no other conversation can have. Some gateways only count: `call_0`."""
    runs = [run for call in _calls(reply) for run in RANDOM.findall(str(call.get("id")))]
    return any(len(set(run)) >= RANDOM_CHARACTERS and re.search("[0-9A-Z]", run) for run in runs)


def essence(reply: list[Json]) -> bytes:
    """What a client's echo keeps of a reply: its call ids if they are unique, and else its text and its calls."""
    if is_unique(reply):
        return canonical(sorted(str(call.get("id")) for call in _calls(reply)))
    text = "".join(word for block in reply if block["type"] == "text" for word in str(block["text"]).split())
    return text.encode() + b"".join(canonical([c.get("id"), c.get("name"), c.get("input")]) for c in _calls(reply))


def _calls(reply: list[Json]) -> list[Json]:
    return [block for block in reply if block["type"] == "tool_use"]
