"""Stage 4: shorten what is still too large.

`fit` turns the largest results into previews. Two last resorts run after the summary: `fit_round` cuts into the newest
round, and `fit_window` into the user's own text.
"""

from collections.abc import Callable
from dataclasses import replace

from proxy.compaction.carry_over import carry_over
from proxy.compaction.draft import Draft
from proxy.compaction.results import Result, results
from proxy.compaction.stub import spare_results
from proxy.compaction.view import Entry
from proxy.messages import rounds
from proxy.messages.blocks import THINKING, is_binary, text_block, text_of
from proxy.messages.codec import Json
from proxy.messages.message import Message
from proxy.messages.prose import both_ends
from proxy.messages.tokens import block_tokens

HEADROOM = 0.8  # of the window, so that the next turn does not have to cut again
LEAST_CHARS = 400  # of a text that is cut
CALL_SHARE = 0.5  # of the window. If the calls are smaller, shortening the results and the user's text is enough


def fit(draft: Draft) -> None:
    """Preview spare results to reach the goal. Unseen results and the latest ones go only to get under the budget."""
    for result in _largest_first(spare_results(draft)) if draft.size > draft.goal else []:
        if draft.size > draft.goal:
            result.preview("fit", draft.policy.fit_preview_chars)
    for result in _largest_first(results(draft)) if draft.size > draft.budget else []:
        if draft.size > draft.budget:
            result.preview("fit", draft.policy.fit_preview_chars)


def _largest_first(found: list[Result]) -> list[Result]:
    return sorted(found, key=lambda result: -result.tokens)


def fit_window(draft: Draft) -> None:
    """Cut the user's own texts and attachments, largest first, where the turn would otherwise not fit the window."""
    if draft.total <= draft.ceiling:
        return
    messages = draft.messages
    found = [
        (block_tokens(block), position, index)
        for position in range(rounds.server_start(messages), len(messages))
        if messages[position].role == "user"
        for index, block in enumerate(messages[position].blocks)
        if block["type"] in ("text", "image", "document")
    ]
    level = _level([tokens for tokens, _, _ in found], draft.total - HEADROOM * draft.ceiling)
    for tokens, position, index in sorted(found, reverse=True):
        if tokens <= level or draft.total <= HEADROOM * draft.ceiling:
            break
        _cut(draft, position, index, level / tokens)


def _cut(draft: Draft, position: int, index: int, share: float) -> None:
    """Shorten a text block to about `share` of its length. An image or a PDF is removed whole."""
    entry = draft.entries[position]
    block, why = entry.message.blocks[index], " to fit the window"
    why += draft.way_back(entry.at) if entry.origin == "history" else ""
    text = text_of(block)
    if is_binary(block):
        short = f"[This {block['type']} was removed{why}]"
    else:
        short = both_ends(text, max(LEAST_CHARS, int(len(text) * share)), why)
    if short != text:
        draft.put("fit", position, entry.message.with_block(index, text_block(short)))


def _level(sizes: list[int], excess: float) -> float:
    """The size to cut all larger blocks down to, so as to shed `excess`."""
    ordered, above = sorted(sizes, reverse=True), 0
    for count, (size, next_size) in enumerate(zip(ordered, [*ordered[1:], 0], strict=False), 1):
        above += size
        if (level := (above - excess) / count) >= next_size:
            return level
    return 0


def fit_round(draft: Draft) -> None:
    """Cut into the newest round, where that round is itself what is too large."""
    if draft.size > draft.budget or draft.total > draft.ceiling:
        entries = without_early_calls(draft, _tokens, draft.target, forced=False)
        if entries and draft.would_shrink(entries):
            draft.rebuild("snip", entries)
    # Remove the round only for huge calls. Otherwise `fit_window`, which runs next, loses less.
    if draft.total > draft.ceiling and _size_of_calls(draft) > CALL_SHARE * draft.ceiling:
        entries = without_newest_round(draft) or without_early_calls(draft, _tokens, draft.target, forced=True)
        if entries and draft.would_shrink(entries):
            draft.rebuild("snip", entries)


def without_newest_round(draft: Draft) -> list[Entry] | None:
    """Move the newest round into the carry-over, since a huge call cannot be shortened. None if it is unfinished."""
    end = min(len(draft.entries) - len(draft.view.under_way), rounds.prefill_start(draft.messages))
    if end <= draft.opening or not rounds.is_finished(draft.messages[:end]):
        return None
    return carried(draft, end)


def without_early_calls(
    draft: Draft, size: Callable[[list[Message]], int], most: float, *, forced: bool
) -> list[Entry] | None:
    """The entries with a run of server calls cut down to `most`, or to its last call. The cut may split a message.

    If each pause has a message of its own, the API wants the last message back unchanged, so only `forced` splits it.
    """
    messages, start = draft.messages, _newest_start(draft)
    places = [(at, index) for at, index in rounds.cuts_before_server_calls(messages) if at >= start]
    if not forced and len(messages) > 1 and messages[-1].role == messages[-2].role == "assistant":
        places = [place for place in places if place < (len(messages) - 1, 1)]
    chosen = None
    for at, index in reversed(places):
        if draft.entries[at].at == len(draft.history):  # a reply under way is not archived yet
            continue
        if chosen and size([messages[at].with_blocks(messages[at].blocks[index:]), *messages[at + 1 :]]) > most:
            break
        chosen = at, index
    # Before the round's first call there is nothing to gain.
    if chosen is None or chosen == places[0]:
        return None
    return _from_block(draft, *chosen)


def carried(draft: Draft, tail_start: int) -> list[Entry]:
    """The entries with everything between the opening and `tail_start` replaced by a carry-over."""
    heading = "[Reactive compact]" if draft.limits.trigger == "reactive" else ""
    return carry_over(draft, draft.opening, tail_start, heading, draft.summary)[0]


def _from_block(draft: Draft, position: int, index: int) -> list[Entry]:
    """Cut before block `index` of a message. The carry-over covers that whole message, and its later blocks follow."""
    split = draft.entries[position]
    tail = draft.entries[position + 1 :]
    later = [entry for entry in tail if entry.at > split.at]
    entries = carried(draft, len(draft.entries) - len(later))
    rest = split.message.blocks[index:]
    staying = _call_ids(rest + [block for entry in tail for block in entry.message.blocks])
    head = [kept for entry in entries[: len(entries) - len(later)] for kept in _without(entry, staying)]
    rest = _opening_thinking(draft, head, position, index) + rest
    return [*head, replace(split, message=split.message.with_blocks(rest)), *tail]


def _opening_thinking(draft: Draft, head: list[Entry], position: int, index: int) -> list[Json]:
    """The thinking to put before the rest of a split message. With manual thinking, a turn must start with some."""
    if draft.open_turn is None:
        return []
    own = _thinking(draft.messages[position].blocks[:index])
    if own or any(entry.origin == "kept" and entry.message.traits.thinking_tokens for entry in head):
        return own
    turn = [entry.message for entry in draft.entries[:position] if entry.at >= draft.open_turn]
    return next(filter(None, (_thinking(message.blocks) for message in turn)), [])


def _thinking(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block["type"] in THINKING]


def _without(entry: Entry, calls: set[str]) -> list[Entry]:
    """A kept entry without the blocks of these calls, which stay in the tail and must not appear twice."""
    if entry.origin != "kept" or not calls & _call_ids(entry.message.blocks):
        return [entry]
    blocks = [block for block in entry.message.blocks if not calls & _call_ids([block])]
    return [replace(entry, message=entry.message.with_blocks(blocks))] if blocks else []


def _call_ids(blocks: list[Json]) -> set[str]:
    return {id for block in blocks if (id := block.get("tool_use_id") or block.get("id"))}


def _newest_start(draft: Draft) -> int:
    """The last place in the history at which the other stages can cut."""
    cuts = [at for at in rounds.cuts(draft.messages) if draft.entries[at].at < len(draft.history)]
    return max([draft.opening, *cuts])


def _size_of_calls(draft: Draft) -> int:
    return _tokens([message for message in draft.messages[_newest_start(draft) :] if message.role == "assistant"])


def _tokens(messages: list[Message]) -> int:
    return sum(message.tokens for message in messages)
