"""The working set: the latest reads and edits of the files that the next step is likely to need."""

from collections import Counter
from collections.abc import Iterable

from proxy.compaction.carry_over.calls import Call, calls_in
from proxy.compaction.carry_over.kept import Kept
from proxy.compaction.draft import Draft
from proxy.compaction.view import Entry
from proxy.messages.blocks import text_of
from proxy.messages.codec import Json
from proxy.messages.history import REF
from proxy.messages.tokens import block_tokens

RECENT_CALLS = 300
AGE_MESSAGES = 30
EDIT_WEIGHT = 2
LEAST_LINE = 20
REMEMBERED_RECALLS = 10


def keep_working_set(kept: Kept, tail: list[Entry], room: float) -> None:
    """Fill the room with the rounds that show most of those files' lines for their size, newest first."""
    draft = kept.draft
    candidates = kept.ordinary[-RECENT_CALLS:]
    ranks = _ranks(draft, candidates + calls_in(draft.history, range(kept.removed.stop, len(draft.history))))
    in_view = _lines(block for entry in tail for block in entry.message.blocks)
    offers = []
    for call in candidates:
        if (rank := max((ranks.get(_file(path), 0) for path in call.files), default=0)) and not call.failed:
            blocks = [call.block, call.result or {}]
            weight = rank * _recency(draft, call) / sum(map(block_tokens, blocks))
            offers.append((call, _lines(blocks), weight))
    while offers:
        best = max(offers, key=lambda offer: len(offer[1] - in_view) * offer[2])
        call, lines, _ = best
        if not lines - in_view:
            break
        offers.remove(best)
        if taken := kept.add(call, room):
            room -= taken
            in_view |= lines


def recalled(draft: Draft) -> list[int]:
    """The messages that the model has lately asked to have back."""
    earlier = draft.view.checkpoint.recalled if draft.view.checkpoint else []
    asked = [
        int(match[1])
        for entry in draft.view.entries
        if entry.origin == "hidden"
        for block in entry.message.blocks
        if block.get("name") == "recall_history"
        and (match := REF.fullmatch(str(Call(0, 0, block).arguments.get("ref"))))
    ]
    return [*dict.fromkeys([at for at in earlier if at not in asked] + asked)][-REMEMBERED_RECALLS:]


def _ranks(draft: Draft, calls: list[Call]) -> dict[str, float]:
    """Every touch counts, so a file that was read again after a cut, or recalled, rises."""
    asked = set(recalled(draft))
    scores: Counter[str] = Counter()
    for call in calls:
        score = _recency(draft, call) * (EDIT_WEIGHT if call.edits else 1)
        score += EDIT_WEIGHT if asked & {call.at, call.result_at} else 0
        scores.update({_file(path): score / len(call.files) for path in call.files})
    return dict(scores.most_common(draft.policy.working_files))


def _recency(draft: Draft, call: Call) -> float:
    return AGE_MESSAGES / (AGE_MESSAGES + len(draft.history) - call.at)


def _file(path: str) -> str:
    """One file goes by absolute and relative paths."""
    return "/".join(path.replace("\\", "/").split("/")[-2:])


def _lines(blocks: Iterable[Json]) -> set[str]:
    """Without the numbers and diff marks that tools put before a line."""
    lines = (line.lstrip("0123456789 \t→|:+-").rstrip() for block in blocks for line in text_of(block).splitlines())
    return {line for line in lines if len(line) >= LEAST_LINE}
