"""What is remembered between turns. These are stored as they stand: fields may be added, but not changed."""

from __future__ import annotations

from decimal import Decimal
from typing import Any, Literal, TypeVar

import msgspec
from propcache import cached_property

from proxy.messages.codec import Json, digest
from proxy.messages.message import Message

Trigger = Literal["auto", "idle", "manual", "tool", "reactive", "thinking"]
Origin = Literal["history", "hidden", "carry-over", "kept", "pin"]
Outcome = Literal["kept", "shortened", "no room", "over its share"]
T = TypeVar("T")


class Summary(msgspec.Struct, frozen=True):
    depth: int  # it covers the history up to here
    text: str
    focus: str = ""


class Saved(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """An entry of a view. With no message of its own, it is the history's, untouched."""

    at: int
    origin: Origin = "history"
    message: Message | None = None
    exempt: int = 0


class Choice(msgspec.Struct, frozen=True):
    """What became of the candidates that one part of a carry-over offered for one reason."""

    part: str
    reason: str
    outcome: Outcome
    count: int
    tokens: int
    refs: list[str]  # of the newest few


class Recipe(msgspec.Struct, frozen=True):
    """The limits that a carry-over was made with, so that it can be made the same again. Sizes are in tokens."""

    depth: int  # of the history at the cut
    heading: str
    target: float
    room: float
    transcript: str | None = None  # the path of a file that holds the removed messages


class Checkpoint(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """The history up to `link` is shown as these entries.

    A field at its default is not written, so that a checkpoint stored before the field existed keeps its id.
    """

    link: bytes
    depth: int
    entries: list[Saved]
    tools: list[Json]
    summary: Summary | None
    trigger: Trigger | None  # None where it only records hidden rounds or adds the tools
    settled: int  # the size that the last compaction left
    recalled: list[int]  # messages that the model asked to have back
    cut_tokens: int = 0  # what the cuts up to here removed, in upstream's tokens
    choices: list[Choice] = []  # of the carry-over, if this compaction made one
    recipe: Recipe | None = None

    @classmethod
    def uncut(cls, link: bytes, tools: list[Json], summary: Summary | None = None) -> Checkpoint:
        """It shows the whole history as it is."""
        return cls(link, 0, [], tools, summary, None, 0, [])

    @cached_property
    def body(self) -> bytes:
        return dump(self)

    @cached_property
    def id(self) -> bytes:
        """Named by its content, so that replicas that compact the same history agree without talking."""
        return digest(self.body)


class Hidden(msgspec.Struct, frozen=True):
    """A reply as upstream saw it, where that is more than the client did."""

    rounds: list[Message]  # our calls and their results
    last: Message | None  # what followed them, unless that was nothing
    owed: list[Json]  # our results, for calls made beside the client's in `last`


dump = msgspec.json.Encoder(enc_hook=lambda message: message.raw, decimal_format="number").encode


def load(body: bytes, kind: type[T]) -> T:
    def message(_: type, json: Any) -> Message:
        return Message.of(json)

    return msgspec.json.Decoder(kind, dec_hook=message, float_hook=Decimal).decode(body)


class _Chosen(msgspec.Struct):
    choices: list[Choice] = []


def choices_of(body: bytes) -> list[Choice]:
    """Of a stored checkpoint, without building its messages."""
    return msgspec.json.decode(body, type=_Chosen).choices
