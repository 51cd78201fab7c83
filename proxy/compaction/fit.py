"""Stage 4: the largest results become a preview. As a last resort, so does the user's own text."""

from proxy.compaction.draft import Draft
from proxy.compaction.results import Result, results
from proxy.compaction.stub import spare_results
from proxy.messages import rounds
from proxy.messages.blocks import is_binary, text_block, text_of
from proxy.messages.prose import both_ends
from proxy.messages.tokens import block_tokens

HEADROOM = 0.8  # of the window, so that the next turn does not have to cut again
LEAST_CHARS = 400


def fit(draft: Draft) -> None:
    """Unseen results and the latest are cut only to get under the budget, not to reach the target."""
    for result in _largest_first(spare_results(draft)) if draft.size > draft.goal else []:
        if draft.size > draft.goal:
            result.preview("fit", draft.policy.fit_preview_chars)
    for result in _largest_first(results(draft)) if draft.size > draft.budget else []:
        if draft.size > draft.budget:
            result.preview("fit", draft.policy.fit_preview_chars)


def _largest_first(found: list[Result]) -> list[Result]:
    return sorted(found, key=lambda result: -result.tokens)


def fit_window(draft: Draft) -> None:
    """What no other stage may touch is cut only here, largest first, because the turn would fail otherwise."""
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
    """Text keeps about this share of itself; an image or a PDF goes whole."""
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
