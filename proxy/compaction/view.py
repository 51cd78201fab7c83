"""The messages that go upstream: a checkpoint, and the history after it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import msgspec
from propcache import cached_property

from proxy.compaction.checkpoint import Checkpoint, Hidden, Origin, Saved
from proxy.messages import rounds
from proxy.messages.attachments import Numbering, attached, cites, mended
from proxy.messages.blocks import as_blocks
from proxy.messages.codec import Json, decode, encode
from proxy.messages.history import History
from proxy.messages.markers import mark, markers
from proxy.messages.message import Message, Traits
from proxy.messages.tokens import text_tokens

CARRIED = ("carry-over", "kept")
OWN_PLACE = ("history", "hidden")  # the origins of entries that stand for a message that no cut has removed


@dataclass(slots=True)
class Entry:
    """One message of a view, and what it stands for."""

    at: int  # the message of the history that it shows or stands for; past the end for a reply under way
    message: Message
    origin: Origin = "history"
    exempt: int = 0  # tokens outside the budget


def as_the_model_reads(entries: list[Entry]) -> list[Entry]:
    """The same entries, sized without the results that go to a script. The preceding reply says which those are."""
    sized = list(entries)
    for start in [position for position, entry in enumerate(entries) if entry.message.traits.script_calls]:
        calls, position = entries[start].message.traits.script_calls, start + 1
        while position < len(sized) and sized[position].message.role == "assistant":
            calls += sized[position].message.traits.script_calls
            position += 1
        while position < len(sized) and (entry := sized[position]).message.role == "user":
            sized[position] = replace(entry, message=entry.message.answering_script(calls))
            position += 1
    return sized


def _without_gone(history: History, entries: list[Entry]) -> list[Entry]:
    """Remove the entries that the client has dropped. The carry-over stays, after what is now the opening."""
    first, shown = history.opening, {entry.at: entry for entry in entries if entry.origin == "history"}
    # An opening system message with no entry of its own is in the carry-over already.
    staying = [shown.get(at) or Entry(at, history[at]) for at in first if at in shown or history[at].role == "user"]
    after = first[-1] + 1 if first else 0
    for entry in entries:
        if entry.origin in CARRIED:
            staying.append(replace(entry, at=max(entry.at, after)))
        elif entry.at >= after and entry.at not in history.gone:
            staying.append(entry)
    return _system_last(staying)


def _system_last(entries: list[Entry]) -> list[Entry]:
    """Move system messages after an adjacent carry-over, since a user message may not follow a system message."""
    ordered: list[Entry] = []
    for _, group in groupby(entries, lambda entry: entry.message.role == "assistant"):
        run = list(group)
        if any(entry.origin == "carry-over" for entry in run):
            run.sort(key=lambda entry: entry.message.role == "system")
        ordered += run
    return ordered


@dataclass(frozen=True)
class View:
    history: History
    checkpoint: Checkpoint | None
    entries: list[Entry]

    @classmethod
    def of(cls, history: History, checkpoint: Checkpoint | None = None) -> View:
        saved, depth = (checkpoint.entries, checkpoint.depth) if checkpoint else ([], 0)
        entries = [Entry(each.at, each.message or history[each.at], each.origin, each.exempt) for each in saved]
        entries += [Entry(at, history[at]) for at in range(depth, len(history)) if at not in history.gone]
        return cls(
            history, checkpoint, as_the_model_reads(_without_gone(history, entries) if history.gone else entries)
        )

    @cached_property
    def messages(self) -> list[Message]:
        return [entry.message for entry in self.entries]

    @cached_property
    def sent(self) -> list[Message]:
        """The messages as they go upstream, with each citation naming its source's place in this view."""
        if any(message.traits.cites for message in self.messages):
            return _renumbered(self.history, self.entries)
        return self.messages

    def for_client(self, citation: Json) -> Json | None:
        """Renumber a citation in a reply to the client's sources. None if the client lacks that source."""
        ours, theirs = self._numberings
        return ours.translate(citation, theirs)

    def echo_would_differ(self, reply: list[Json]) -> bool:
        """Whether the reply's citations could not be restored from the client's copy, so that it must be stored."""
        if not any(map(cites, reply)):
            return False
        ours, theirs = self._number_sources()
        ours.add(fetched := attached(reply).sources)
        theirs.add(fetched)
        echo = [mended(block, self.for_client) for block in reply]
        return [mended(block, partial(theirs.translate, to=ours)) for block in echo] != reply

    @cached_property
    def _numberings(self) -> tuple[Numbering, Numbering]:
        return self._number_sources()

    def _number_sources(self) -> tuple[Numbering, Numbering]:
        """The view's numbering and the client's. The client sees what a hidden round fetches, but not a recall."""
        shown = [message.traits for message in self.under_way if message.role == "assistant"]
        ours = _numbering(message.traits for message in self.messages)
        return ours, _numbering([*self.history.traits, *shown])

    @property
    def tools(self) -> list[Json]:
        """The definitions of the proxy's tools that this view goes with."""
        return self.checkpoint.tools if self.checkpoint else []

    def tools_beside(self, theirs: Collection[str]) -> list[Json]:
        """The proxy's tools, without any whose name the client has since taken for a tool of its own."""
        return [tool for tool in self.tools if tool["name"] not in theirs]

    @cached_property
    def tokens(self) -> int:
        read = self.messages[rounds.server_start(self.messages) :]
        return sum([message.tokens for message in read]) + tool_tokens(self.tools)

    @cached_property
    def history_tokens(self) -> int:
        """The whole history's size, as the model would read it."""
        if any(traits.script_calls for traits in self.history.traits):
            return sum(message.tokens for message in View.of(self.history).messages)
        return self.history.tokens

    @cached_property
    def under_way(self) -> list[Message]:
        """The hidden rounds of the reply that is being made."""
        end = len(self.history)
        return [entry.message for entry in self.entries if entry.at == end]

    def extended(self, messages: list[Message]) -> View:
        hidden = [Entry(len(self.history), message, "hidden") for message in messages]
        return replace(self, entries=self.entries + hidden)

    def restored(self, at: int, hidden: Hidden) -> View:
        """Replace the client's echo at `at` by the reply with its hidden rounds, in a new checkpoint."""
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
        """A view of these entries, with a new checkpoint that differs from this view's by `changes`."""
        history, entries = self.history, as_the_model_reads(_renumbered_hidden(self.entries, entries))
        saved = [
            Saved(each.at, each.origin, None if self.untouched(each) else each.message, each.exempt)
            for each in entries
            if each.at < len(history)
        ]
        base = self.checkpoint or Checkpoint.uncut(history.links[-1], [])
        new = msgspec.structs.replace(base, link=history.links[-1], depth=len(history), entries=saved, **changes)
        return View(history, new, entries)

    def untouched(self, entry: Entry) -> bool:
        return entry.origin == "history" and entry.message.raw is self.history[entry.at].raw

    @property
    def is_shortened(self) -> bool:
        return any(entry.origin not in ("hidden", "pin") and not self.untouched(entry) for entry in self.entries)

    def render(self) -> list[msgspec.Raw]:
        """The messages, with each of the client's cache markers on the nearest block that still exists."""
        raws = [message.raw for message in self.sent]
        for at in self.history.marked:
            nearest = [n for n, entry in enumerate(self.entries) if entry.at <= at and entry.origin != "pin"]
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


# Citations. An entry keeps the history's numbering, and is renumbered each time that it is sent. Only the sources up
# to that entry matter, so its bytes stay the same until something before it is cut. A hidden entry is the exception:
# the history may lack its sources, so it keeps the view's numbering, and is renumbered at a cut.


def _numbering(traits: Iterable[Traits]) -> Numbering:
    return Numbering(source for each in traits for source in each.attached.sources)


def _renumbered(history: History, entries: Sequence[Entry]) -> list[Message]:
    """The entries' messages, with each citation renumbered from the history's sources to the view's."""
    theirs, ours, counted, sent = Numbering(), Numbering(), 0, []
    for entry in entries:
        message = entry.message
        ours.add(message.traits.attached.sources)
        if message.traits.cites and entry.origin != "hidden":
            theirs.add(source for each in history.traits[counted : entry.at + 1] for source in each.attached.sources)
            counted = max(counted, entry.at + 1)
            message = _translated(message, theirs, ours)
        sent.append(message)
    return sent


def _renumbered_hidden(before: Sequence[Entry], after: Sequence[Entry]) -> list[Entry]:
    """Renumber the citations in hidden entries, from the view `before` a cut to the view `after` it."""
    entries = list(after)
    for at in {entry.at for entry in after if entry.origin == "hidden" and entry.message.traits.cites}:
        # A cut takes a message's hidden entries from the start, so those that remain are paired from the end.
        for old, new in zip(_hidden_newest_first(before, at), _hidden_newest_first(after, at), strict=False):
            if after[new].message.traits.cites:
                was = _numbering(entry.message.traits for entry in before[: old + 1])
                now = _numbering(entry.message.traits for entry in after[: new + 1])
                entries[new] = replace(after[new], message=_translated(after[new].message, was, now))
    return entries


def _hidden_newest_first(entries: Sequence[Entry], at: int) -> list[int]:
    return [position for position, entry in enumerate(entries) if (entry.at, entry.origin) == (at, "hidden")][::-1]


def _translated(message: Message, was: Numbering, now: Numbering) -> Message:
    json = decode(message.raw)  # with its cache markers
    blocks = as_blocks(json["content"])
    content = [mended(block, partial(was.translate, to=now)) for block in blocks]
    return message if content == blocks else Message(msgspec.Raw(encode(json | {"content": content})), message.traits)
