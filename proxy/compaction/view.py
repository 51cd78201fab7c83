"""The messages that go upstream: a checkpoint, and the history after it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import msgspec
from propcache import cached_property

from proxy.compaction.checkpoint import Checkpoint, Hidden, Origin, Saved
from proxy.messages import rounds
from proxy.messages.codec import Json, encode
from proxy.messages.history import History
from proxy.messages.markers import mark, markers
from proxy.messages.message import Message
from proxy.messages.tokens import text_tokens


@dataclass(slots=True)
class Entry:
    at: int  # the message of the history that it shows or stands for; past the end for a reply under way
    message: Message
    origin: Origin = "history"
    exempt: int = 0  # tokens outside the budget


@dataclass(frozen=True)
class View:
    history: History
    checkpoint: Checkpoint | None
    entries: list[Entry]

    @classmethod
    def of(cls, history: History, checkpoint: Checkpoint | None = None) -> View:
        saved, depth = (checkpoint.entries, checkpoint.depth) if checkpoint else ([], 0)
        entries = [Entry(each.at, each.message or history[each.at], each.origin, each.exempt) for each in saved]
        return cls(history, checkpoint, entries + [Entry(at, history[at]) for at in range(depth, len(history))])

    @cached_property
    def messages(self) -> list[Message]:
        return [entry.message for entry in self.entries]

    @property
    def tools(self) -> list[Json]:
        """The proxy's own."""
        return self.checkpoint.tools if self.checkpoint else []

    def tools_beside(self, theirs: Collection[str]) -> list[Json]:
        """A client may bring a tool of the same name later, and then the name is the client's."""
        return [tool for tool in self.tools if tool["name"] not in theirs]

    @cached_property
    def tokens(self) -> int:
        read = self.messages[rounds.server_start(self.messages) :]
        return sum([message.tokens for message in read]) + tool_tokens(self.tools)

    @cached_property
    def under_way(self) -> list[Message]:
        """The hidden rounds of the reply that is being made."""
        end = len(self.history)
        return [entry.message for entry in self.entries if entry.at == end]

    def extended(self, messages: list[Message]) -> View:
        hidden = [Entry(len(self.history), message, "hidden") for message in messages]
        return replace(self, entries=self.entries + hidden)

    def restored(self, at: int, hidden: Hidden) -> View:
        """With the client's echo at `at` replaced by what upstream saw, as a checkpoint that changes nothing."""
        position = len(self.entries) - (len(self.history) - at)
        after = self.entries[position + len(self.history.echo(at)) :]
        if hidden.owed and after and after[0].message.role == "user":
            after[0] = replace(after[0], message=after[0].message.with_blocks(hidden.owed + after[0].message.blocks))
        elif hidden.owed:
            after.insert(0, Entry(at, Message.make("user", hidden.owed), "hidden"))
        reply = [Entry(at, message, "hidden") for message in [*hidden.rounds, hidden.last] if message]
        entries = [*self.entries[:position], *reply, *after]
        return self.checkpointed(entries, trigger=None)

    def checkpointed(self, entries: list[Entry], **changes: object) -> View:
        """These entries as a new checkpoint, which is otherwise like this view's."""
        history = self.history
        saved = [
            Saved(each.at, each.origin, None if self.untouched(each) else each.message, each.exempt)
            for each in entries
            if each.at < len(history)
        ]
        base = self.checkpoint or Checkpoint(b"", 0, [], [], None, None, 0, [])
        new = msgspec.structs.replace(base, link=history.links[-1], depth=len(history), entries=saved, **changes)
        return View(history, new, entries)

    def untouched(self, entry: Entry) -> bool:
        return entry.origin == "history" and entry.message is self.history[entry.at]

    def render(self) -> list[msgspec.Raw]:
        """The messages, with each of the client's cache markers on the nearest block that still exists."""
        raws = [message.raw for message in self.messages]
        for at in self.history.marked:
            nearest = [position for position, entry in enumerate(self.entries) if entry.at <= at]
            if self.entries[nearest[-1]].at != at or not self.untouched(self.entries[nearest[-1]]):
                for block, marker in markers(self.history[at]):
                    mark_last(raws, nearest[-1] + 1, marker, block)
        return raws


def mark_last(raws: list[msgspec.Raw], end: int, marker: Json, like: Json | None = None) -> None:
    """Mark the last message before `end` that can be marked."""
    for position in reversed(range(end)):
        if marked := mark(raws[position], marker, like):
            raws[position] = marked
            return


def tool_tokens(tools: list[Json]) -> int:
    return text_tokens(encode(tools).decode()) if tools else 0
