"""A conversation as it was recorded, and as it is replayed."""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from proxy.messages.codec import Json
from proxy.messages.usage import Usage

Cache = Literal["5m", "1h", "off"]


class RecordedMessage(msgspec.Struct, omit_defaults=True):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]
    output_config: Json | None = None
    clear_at: Any = None
    tool_calls: list[Any] | None = None  # Another API's. It is read only to be refused.


class Recording(msgspec.Struct):
    messages: list[RecordedMessage]
    model: str | None = None
    system: str | list[Json] | None = None
    tools: list[Json] | None = None
    times: list[float | None] | None = None
    usage: list[int | None] | Json | None = None  # As a list: for each reply, the size of its prompt.
    cache_control: Json | None = None
    cache: Cache | None = None  # In an export: how the client itself cached its messages.
    session: Any = None  # An export's totals.


class RecordingInParts(Recording):
    parts: list[Recording] = []


class LogRecording(RecordingInParts):
    billed: Usage | None = None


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
    sizes: dict[int, int] = field(default_factory=dict)  # Of the prompts that upstream counted, by length of history.
    cache: Cache | None = None  # None where the file does not show it.
    prefix_marker: Json | None = None  # The last on the system prompt or the tools.
    calls_as_text: int = 0  # Those that had no result of their own.
    # Where the client compacted for itself: the histories that it really sent, each later one opening with a summary.
    parts: list["Conversation"] = field(default_factory=list)

    @property
    def opening(self) -> str:
        """What the user said first. A harness's own notes start with a tag."""
        messages = (self.parts[0] if self.parts else self).messages
        blocks = (block for message in messages if message["role"] == "user" for block in message["content"])
        texts = (block["text"].strip() for block in blocks if block["type"] == "text")
        return next((text for text in texts if not text.startswith("<")), "")
