"""What is remembered between turns. These structs are stored, so fields may be added but never changed."""

from __future__ import annotations

from decimal import Decimal
from typing import Literal, TypeVar

import msgspec
from propcache import cached_property

from proxy.messages.codec import Json, digest
from proxy.messages.message import Message

Trigger = Literal["auto", "idle", "manual", "tool", "reactive", "thinking"]
Origin = Literal["history", "hidden", "carry-over", "kept", "pin"]
Outcome = Literal["kept", "shortened", "no room", "over its share"]
T = TypeVar("T")


class Summary(msgspec.Struct, frozen=True):
    depth: int  # it covers this many messages of the history
    text: str
    focus: str = ""


class Saved(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """A stored entry of a view. If `message` is None, the entry shows the history's message unchanged."""

    at: int
    origin: Origin = "history"
    message: Message | None = None
    exempt: int = 0


class Choice(msgspec.Struct, frozen=True):
    """What became of the candidates that one section of a carry-over offered for one reason."""

    part: str  # the section
    reason: str
    outcome: Outcome
    count: int
    tokens: int
    refs: list[str]  # of the newest few candidates


class Recipe(msgspec.Struct, frozen=True):
    """The limits that a carry-over was made with, so that it can be made the same again. Sizes are in tokens."""

    depth: int  # the history's length at the cut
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
    trigger: Trigger | None  # None if the checkpoint only records hidden rounds or adds the tools
    settled: int  # the size that the last compaction left
    recalled: list[int]  # messages that the model asked to have back
    cut_tokens: int = 0  # what the cuts up to here removed, in upstream's tokens
    choices: list[Choice] = []  # of the carry-over, if this compaction made one
    recipe: Recipe | None = None

    @classmethod
    def uncut(cls, link: bytes, tools: list[Json], summary: Summary | None = None) -> Checkpoint:
        """A checkpoint that shows the whole history unchanged."""
        return cls(link, 0, [], tools, summary, None, 0, [])

    @cached_property
    def body(self) -> bytes:
        return dump(self)

    @cached_property
    def id(self) -> bytes:
        """A hash of the content, so that replicas that compact the same history agree without talking."""
        return digest(self.body)


class Hidden(msgspec.Struct, frozen=True):
    """A reply as upstream made it, where the client was shown less: one with calls to the proxy's tools."""

    rounds: list[Message]  # the calls to the proxy's tools, and their results
    last: Message | None  # the reply that followed them; None if it was empty
    owed: list[Json]  # the proxy's results for its calls in `last`, which join the client's next message


dump = msgspec.json.Encoder(enc_hook=lambda message: message.raw, decimal_format="number").encode


def load(body: bytes, kind: type[T]) -> T:
    return msgspec.json.Decoder(kind, dec_hook=lambda _, json: Message.of(json), float_hook=Decimal).decode(body)


class _Chosen(msgspec.Struct):
    choices: list[Choice] = []


def choices_of(body: bytes) -> list[Choice]:
    """Read a stored checkpoint's choices, without the cost of building its messages."""
    return msgspec.json.decode(body, type=_Chosen).choices
