"""The working set: the latest reads and edits of the files that the next step is likely to need."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt

from proxy.compaction.carry_over.calls import Call, calls_in
from proxy.compaction.carry_over.kept import Kept
from proxy.compaction.draft import RECALL, Draft
from proxy.compaction.view import Entry
from proxy.messages.blocks import text_of
from proxy.messages.codec import Json
from proxy.messages.history import REF
from proxy.messages.tokens import block_tokens

RECENT_CALLS = 300
AGE_MESSAGES = 30  # a touch this long ago counts half
EDIT_WEIGHT = 2
LEAST_LINE = 20  # shorter lines are braces and keywords, which any file has
LEAST_PART = 1_500  # tokens; less of a file than this is not worth its call
REMEMBERED_RECALLS = 10


@dataclass
class _Offer:
    call: Call
    lines: set[str]
    worth: float  # of each line, for the tokens that the round takes


def keep_working_set(kept: Kept, tail: list[Entry], room: float) -> None:
    """Fill the room with the rounds that bring most lines of those files back into view, for their size."""
    in_view = _lines(block for entry in tail for block in entry.message.blocks)
    offers = _offers(kept)
    while offers:
        best = max(offers, key=lambda offer: len(offer.lines - in_view) * offer.worth)
        if best.lines <= in_view:
            break
        offers.remove(best)
        # Part of a read can stay, but not part of an edit: a call's input is never shortened.
        most = room - LEAST_PART / 3 if best.call.reads and room > LEAST_PART else float("inf")
        if taken := kept.add(best.call, room, most):
            room -= taken
            in_view |= best.lines


def recalled(draft: Draft) -> list[int]:
    """The messages that the model has lately asked to have back."""
    earlier = draft.view.checkpoint.recalled if draft.view.checkpoint else []
    hidden = [block for entry in draft.view.entries if entry.origin == "hidden" for block in entry.message.blocks]
    refs = [Call(block).arguments.get("ref") for block in hidden if block.get("name") == RECALL]
    asked = [int(match[1]) for ref in refs if (match := REF.fullmatch(str(ref)))]
    return [*dict.fromkeys([at for at in earlier if at not in asked] + asked)][-REMEMBERED_RECALLS:]


def _offers(kept: Kept) -> list[_Offer]:
    draft, candidates = kept.draft, kept.ordinary[-RECENT_CALLS:]
    ranks = _ranks(draft, candidates + calls_in(draft.history, range(kept.removed.stop, len(draft.history))))
    offers = []
    for call in candidates:
        if (rank := max((ranks.get(_file(path), 0) for path in call.files), default=0)) and not call.failed:
            blocks = [call.block, call.result]
            # Age counts for more than the file's rank: an old round may show what has since been changed.
            worth = sqrt(rank) * _recency(draft, call) ** 2 / sum(map(block_tokens, blocks))
            offers.append(_Offer(call, _lines(blocks), worth))
    return offers


def _ranks(draft: Draft, calls: list[Call]) -> dict[str, float]:
    """Every touch counts, so a file that was read again after a cut, or recalled, rises."""
    asked = set(recalled(draft))
    scores: dict[str, float] = defaultdict(float)
    for call in calls:
        score = _recency(draft, call) * (EDIT_WEIGHT if call.edits else 1)
        score += EDIT_WEIGHT if asked & {call.at, call.result_at} else 0
        for path in call.files:
            scores[_file(path)] += score / len(call.files)
    return dict(sorted(scores.items(), key=lambda item: -item[1])[: draft.policy.working_files])


def _recency(draft: Draft, call: Call) -> float:
    return AGE_MESSAGES / (AGE_MESSAGES + len(draft.history) - call.at)


def _file(path: str) -> str:
    """One file goes by absolute and relative paths."""
    return "/".join(path.replace("\\", "/").split("/")[-2:])


def _lines(blocks: Iterable[Json]) -> set[str]:
    """Without the numbers and diff marks that tools put before a line."""
    lines = (line.lstrip("0123456789 \t→|:+-").rstrip() for block in blocks for line in text_of(block).splitlines())
    return {line for line in lines if len(line) >= LEAST_LINE}
