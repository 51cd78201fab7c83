"""Building a checkpoint's view again, at the same cut, for a request whose history has changed.

Text that the client has taken out must not reach the model, so nothing that the checkpoint copied from the earlier
history is trusted. Where the change does not show, the result is the same view, and the checkpoint stays.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

import msgspec

from proxy.compaction.carry_over import carry_over, making_of
from proxy.compaction.checkpoint import Checkpoint, Hidden, Recipe, Saved, Summary
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.pins import is_stale, pins_in
from proxy.compaction.results import shortened_like
from proxy.compaction.view import CARRIED, OWN_PLACE, Entry, View
from proxy.messages.alignment import Alignment
from proxy.messages.blocks import THINKING, is_binary, text_block, text_of
from proxy.messages.codec import Json
from proxy.messages.fingerprint import unspaced_text
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.messages.request import Sent
from proxy.messages.words import words_in

STEM_CHARS = 4
SEALED = ("signature", "encrypted_content", "encrypted_index")
GROUPED_NUMBER = re.compile(r"(?<!\d)\d++(?:[ .,/-]\d++)++")
JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[nrt]")
LEFT_OUT = "[Some of this summary is left out, since the client has removed what it repeated.]"


def rebuilt(checkpoint: Checkpoint, summary: Summary | None, aligned: Alignment, intact: int, limits: Limits) -> View:
    """The checkpoint's view of the new history, with `summary` in place of the checkpoint's own summary.

    Only the hidden rounds of the first `intact` messages stay.
    """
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
            # Only the carry-over's own pins go back in. A newer pin would change it and break the cache.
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
    """The view without the thinking from `position` on, which a change there has made invalid."""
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
    """Move `at` back to the start of the reply that it is in, if any. A reply in several messages goes whole."""
    return next(history.reply_starts(at + 1)) if history.echo(at) else at


def _copied(ours: Message, aligned: Alignment, at: int, limits: Limits, *, owed: bool) -> Message:
    """Apply to the new message at `at` the edits that turned its earlier form into `ours`.

    `ours` may open with the proxy's results for a hidden round. They stay if `owed` is set.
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
    """Make the carry-over again from the history up to the cut. Later messages would change its choices."""
    history = around.history.up_to(recipe.depth)
    head = [entry for entry in around.entries if entry.at < removed.start]
    middle = [Entry(at, history[at]) for at in removed if at not in history.gone]
    tail = [entry for entry in around.entries if removed.stop <= entry.at < recipe.depth]
    draft = Draft(replace(around, history=history, entries=head + middle + tail), limits)
    entries, _ = carry_over(draft, len(head), len(head) + len(middle), recipe.heading, summary, recipe)
    return entries + [entry for entry in around.entries if entry.at >= recipe.depth]


def _likely_recipe(checkpoint: Checkpoint, carried: list[Saved]) -> Recipe:
    """Guess the recipe of a checkpoint from store format 0001 or 0002, which recorded none."""
    room = sum(saved.message.tokens - saved.exempt for saved in carried if saved.message)
    return Recipe(checkpoint.depth, "[Compacted]" if checkpoint.summary else "", max(checkpoint.settled, room), room)


# A model's words cannot be built again from the request, so they are compared with it, term by term. A term is a word,
# two adjacent words, a number however its digits are grouped, or the start or end of a word, which outlasts
# inflection. A paraphrase is not found.


def without_removed(summary: Summary, earlier: Sent, now: Sent) -> Summary:
    """The summary without each line that repeats something which `earlier` held and `now` does not."""
    changed = earlier.history.missing_from(now.history)
    lines = [line for line in summary.text.split("\n") if line != LEFT_OUT]
    if _lost_attachment(earlier, [at for at in changed if at < summary.depth], now):
        kept = []  # the attachment cannot be read, so any line might repeat it
    else:
        prefix = now.prefix
        old_texts = chain(_strings([each for each in earlier.prefix if each not in prefix]), _texts(earlier, changed))
        suspects = set[str]().union(*map(_terms, lines)) & set[str]().union(*map(_terms, old_texts))
        removed = _absent(suspects, chain(_texts(now, reversed(range(len(now.history)))), _strings(prefix)))
        kept = [line for line in lines if not (removed and removed & _terms(line))]
    return summary if kept == lines else msgspec.structs.replace(summary, text="\n".join([*kept, LEFT_OUT]))


def echo_is_whole(hidden: Hidden, now: Sent, at: int) -> bool:
    """Whether the client's copy of the reply at `at` still says everything that the proxy's copy does."""
    echo, ours = now.history.reply(at), [*hidden.rounds, *filter(None, [hidden.last])]
    client_calls = {block.get("id") for block in echo}
    made = [block for message in ours if message.role == "assistant" for block in message.blocks]
    others = [
        block
        for block in made
        if block["type"] not in ("text", *THINKING) and (block["type"] != "tool_use" or block["id"] in client_calls)
    ]
    # Claude Code removes a `cd` to the folder that it is in.
    words = {word for block in others for word in _words(text_of(block))} - {"cd"}
    held = chain(_texts(now, reversed(range(now.history.echo(at).stop))), _strings(now.prefix))
    return unspaced_text(made) == unspaced_text(echo) and not _absent(words, held)


def _absent(terms: set[str], texts: Iterator[str]) -> set[str]:
    """The terms that none of the texts has. It stops reading texts once all are found."""
    while terms and (text := next(texts, None)) is not None:
        terms = terms - _terms(text)
    return terms


def _terms(text: str) -> set[str]:
    words, numbers = _words(text), (re.sub(r"\D", "", number) for number in GROUPED_NUMBER.findall(text))
    terms = {*words, *map(" ".join, pairwise(words)), *numbers}
    for word in set(words):
        if len(word) >= STEM_CHARS:
            terms.update((f"{word[:STEM_CHARS]}-", f"-{word[-STEM_CHARS:]}"))
        if len(word) == STEM_CHARS:  # in so short a word, inflection changes the last letter
            terms.add(f"{word[:-1]}-")
    return terms


def _words(text: str) -> list[str]:
    r"""A text's words, with JSON escapes both decoded and not: a tool may answer in JSON, but `C:\nina` is a path."""
    unescaped = JSON_ESCAPES.sub(lambda escapes: escapes[0].encode().decode("unicode_escape"), text)
    return words_in(text if unescaped == text else f"{text} {unescaped}")


def _texts(sent: Sent, places: Iterable[int]) -> Iterator[str]:
    return (text for at in places for text in _strings(sent.history[at].blocks))


def _strings(value: object) -> Iterator[str]:
    """All that a model can read in a piece of JSON, its keys included."""
    if isinstance(value, dict):
        if value.get("type") != "base64":
            yield from _strings([[key, each] for key, each in value.items() if key not in SEALED])
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each)
    elif value is not None:
        yield str(value)


def _lost_attachment(earlier: Sent, places: list[int], now: Sent) -> bool:
    """Whether the client has removed an image or a PDF that a person sent. A tool's screenshots do not count."""
    sent_before = _attachments(earlier, places)
    sent_now = _attachments(now, range(len(now.history))) if sent_before else []
    return any(block not in sent_now for block in sent_before)


def _attachments(sent: Sent, places: Iterable[int]) -> list[Json]:
    return [block for at in places for block in sent.history[at].blocks if is_binary(block)]
