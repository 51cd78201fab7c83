"""Citations between the history's numbering and a view's.

An entry keeps the history's numbering, and is mended each time that it is sent. Only the sources up to that entry
decide how, so it goes upstream the same way until something before it is cut. A hidden entry is the exception: the
history may not have its sources, so it keeps the view's numbering, and is mended at a cut.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from proxy.compaction.entry import Entry
from proxy.messages.blocks import as_blocks
from proxy.messages.citations import Numbering, mended
from proxy.messages.codec import decode, encode
from proxy.messages.history import History
from proxy.messages.message import Message, Traits


def numbering(traits: Iterable[Traits]) -> Numbering:
    return Numbering(source for each in traits for source in each.attached.sources)


def as_sent(history: History, entries: Sequence[Entry]) -> list[Message]:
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


def after_cut(before: Sequence[Entry], after: Sequence[Entry]) -> list[Entry]:
    """The entries after a cut, with the hidden ones renumbered."""
    entries = list(after)
    for at in {entry.at for entry in after if entry.origin == "hidden" and entry.message.traits.cites}:
        # Of the hidden entries that stand for one message, a cut can take only the first ones.
        for old, new in zip(_hidden_newest_first(before, at), _hidden_newest_first(after, at), strict=False):
            if after[new].message.traits.cites:
                was, now = (numbering(e.message.traits for e in each) for each in (before[: old + 1], after[: new + 1]))
                entries[new] = replace(after[new], message=_translated(after[new].message, was, now))
    return entries


def _hidden_newest_first(entries: Sequence[Entry], at: int) -> list[int]:
    return [position for position, entry in enumerate(entries) if (entry.at, entry.origin) == (at, "hidden")][::-1]


def _translated(message: Message, was: Numbering, now: Numbering) -> Message:
    json = decode(message.raw)  # with its cache markers
    blocks = as_blocks(json["content"])
    content = [mended(block, partial(was.translate, to=now)) for block in blocks]
    return message if content == blocks else Message(msgspec.Raw(encode(json | {"content": content})), message.traits)
