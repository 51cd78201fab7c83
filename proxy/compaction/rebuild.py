"""Building a checkpoint's view again from a request whose history has changed, at the same cut.

Nothing that the checkpoint copied from the earlier history is trusted. Where the change does not show, the result is
the same view, and the checkpoint stays.
"""

from dataclasses import replace

import msgspec

from proxy.compaction.carry_over import carry_over, making_of
from proxy.compaction.checkpoint import Checkpoint, Recipe, Saved, Summary
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.entry import CARRIED, OWN_PLACE, Entry
from proxy.compaction.pins import is_stale, pins_in
from proxy.compaction.results import shortened_like
from proxy.compaction.view import View
from proxy.messages.alignment import Alignment
from proxy.messages.blocks import THINKING, text_block
from proxy.messages.codec import Json
from proxy.messages.history import History
from proxy.messages.message import Message


def rebuilt(checkpoint: Checkpoint, summary: Summary | None, aligned: Alignment, intact: int, limits: Limits) -> View:
    """`summary` is what is left of the checkpoint's. Only the hidden rounds of the first `intact` messages stay."""
    history, carried = aligned.history, [saved for saved in checkpoint.entries if saved.origin in CARRIED]
    entries, changes = _shown(checkpoint, aligned, intact, limits), dict[str, object](summary=summary)
    if carried:
        start = min(saved.at for saved in carried)
        later = [saved.at for saved in checkpoint.entries if saved.origin in OWN_PLACE and saved.at >= start]
        recipe = checkpoint.recipe or _likely_recipe(checkpoint, carried)
        head = max(aligned.moved(start), history.opening[-1] + 1 if history.opening else 0)
        removed = range(head, aligned.moved(min(later, default=checkpoint.depth)))
        first, last = [e for e in entries if e.at < head], [e for e in entries if e.at >= max(head, removed.stop)]
        if history.gone.issuperset(removed):  # the summary has nothing left to stand for
            pinned = [Entry(head, Message.make("user", [text_block(limits.pinned)]), "carry-over")]
            entries, changes = [*first, *(pinned if limits.pinned else []), *last], {"summary": None}
        else:
            recipe = msgspec.structs.replace(recipe, depth=aligned.moved(recipe.depth))
            # A newer pin stays where it is, or the carry-over would change and break the cache.
            its_pins = pins_in(filter(None, (saved.message for saved in carried)), limits.pins)
            around = View(history, checkpoint, first + last)
            entries = _with_carry_over(around, removed, recipe, summary, replace(limits, pins=its_pins))
            changes |= making_of(entries)
    made = View(history, checkpoint, entries).checkpointed(entries, trigger=None, **changes).checkpoint
    new = View.of(history, made)  # as later turns will read it
    old = View.of(history, checkpoint) if checkpoint.depth <= len(history) else View(history, None, [])
    was, now = ([(entry.at, entry.message.traits.id) for entry in view.entries] for view in (old, new))
    if was == now and summary is checkpoint.summary:
        return old
    differs = (position for position, (a, b) in enumerate(zip(was, now, strict=False)) if a != b)
    return without_thinking(new, next(differs, len(was)), limits)


def without_thinking(view: View, position: int, limits: Limits) -> View:
    """After a change at this entry, which all later thinking was bound to."""
    draft = Draft(view, limits)
    draft.changed(None, position)
    return view if draft.entries == view.entries else view.checkpointed(draft.entries, trigger=None)


def _shown(checkpoint: Checkpoint, aligned: Alignment, intact: int, limits: Limits) -> list[Entry]:
    """An entry for each message of the history, shortened as the checkpoint had it."""
    history = aligned.history
    intact = min(_start_of_reply(each, intact) for each in (aligned.earlier, history))
    shown = [saved for saved in checkpoint.entries if saved.origin not in CARRIED]
    entries = [
        Entry(saved.at, saved.message or history[saved.at], saved.origin)
        for saved in shown
        if saved.at < intact and saved.at not in history.gone
        if not (saved.origin == "pin" and saved.message and is_stale(saved.message, limits.pins))
    ]
    copies = {saved.at: saved.message for saved in shown if saved.origin == "history" and saved.message}
    for at in range(min(intact, checkpoint.depth), len(history)):
        if (old := aligned.was.get(at, -1)) in copies:
            after_hidden = bool(entries) and entries[-1].origin == "hidden"
            entries.append(Entry(at, _copied(copies[old], aligned, at, limits, owed=after_hidden)))
        elif at not in history.gone:
            entries.append(Entry(at, history[at]))
    return entries


def _start_of_reply(history: History, at: int) -> int:
    """`at`, unless that is inside a reply that came back as several messages. Such a reply stays or goes whole."""
    return next(history.reply_starts(at + 1)) if history.echo(at) else at


def _copied(ours: Message, aligned: Alignment, at: int, limits: Limits, *, owed: bool) -> Message:
    """The message at `at`, with the edits that made `ours` of it as it was before.

    Our copy may open with the results that we owed for a hidden round. They stay if `owed` is set.
    """
    old, new = aligned.earlier[aligned.was[at]], aligned.history[at]
    theirs, shown = _results(old), _results(ours)
    our_own = [block for id, block in shown.items() if id not in theirs]
    if aligned.was[at] == at and old.traits.id == new.traits.id:
        blocks = [block for block in ours.blocks if block not in our_own]
    else:
        blocks = []
        for index, block in enumerate(new.blocks):
            if (id := block.get("tool_use_id")) in shown and shown[id] != theirs.get(id):
                blocks.append(shortened_like(shown[id], aligned.history, at, index, limits))
            elif block["type"] not in THINKING or block in ours.blocks:
                blocks.append(block)
    blocks = our_own + blocks if owed else blocks
    return new.with_blocks(blocks) if blocks and blocks != new.blocks else new


def _results(message: Message) -> dict[object, Json]:
    return {block["tool_use_id"]: block for block in message.blocks if block["type"] == "tool_result"}


def _with_carry_over(
    around: View, removed: range, recipe: Recipe, summary: Summary | None, limits: Limits
) -> list[Entry]:
    """It is made from the history as far as it went at the cut, since later messages would change its choices."""
    history = around.history.up_to(recipe.depth)
    head = [entry for entry in around.entries if entry.at < removed.start]
    middle = [Entry(at, history[at]) for at in removed if at not in history.gone]
    tail = [entry for entry in around.entries if removed.stop <= entry.at < recipe.depth]
    draft = Draft(replace(around, history=history, entries=head + middle + tail), limits)
    entries, _ = carry_over(draft, len(head), len(head) + len(middle), recipe.heading, summary, recipe)
    return entries + [entry for entry in around.entries if entry.at >= recipe.depth]


def _likely_recipe(checkpoint: Checkpoint, carried: list[Saved]) -> Recipe:
    """Store formats 0001 and 0002 recorded none."""
    room = sum(saved.message.tokens - saved.exempt for saved in carried if saved.message)
    return Recipe(checkpoint.depth, "[Compacted]" if checkpoint.summary else "", max(checkpoint.settled, room), room)
