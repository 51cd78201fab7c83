"""Whether a message has a query's words, and the few lines that show it."""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from proxy.messages.words import fold
from proxy.store.search.words import Query

LINE_CHARS = 200
LEAD_CHARS = 60  # before the match, in a line that is too long to show
MOST_LINES = 3
EXACT_CHARS = 1_000
MOST_MATCHES = 200  # of one word in one block, that are weighed


@dataclass(frozen=True)
class Snippet:
    block: int
    text: str
    marks: list[tuple[int, int]]  # where the words are in it


@dataclass(frozen=True)
class _Match:
    word: int
    block: int
    start: int  # in the folded block
    whole: bool  # and not the inside of a longer word


def snippet(blocks: list[str], query: Query, mask: Callable[[str], str]) -> Snippet | None:
    """The place that has most of the words, then a place for those that it lacks. None unless all are there."""
    folded = [fold(text) for text in blocks]
    if not all(any(pattern.search(text) for text in folded) for pattern in query.patterns):
        return None
    left = [match for word, pattern in enumerate(query.patterns) for match in _matches(word, pattern, folded)]
    chosen: list[_Match] = []
    while left and len(chosen) < MOST_LINES:
        best = max(_neighbours(left, folded), key=_worth)
        chosen.append(next((match for match in best if match.whole), best[0]))
        shown = {match.word for match in best if match.start >= chosen[-1].start - LEAD_CHARS}
        left = [match for match in left if match.word not in shown]
    in_order = sorted(chosen, key=lambda match: (match.block, match.start))
    text = " … ".join(_excerpt(blocks[match.block], folded[match.block], match.start, mask) for match in in_order)
    return Snippet(chosen[0].block, text, _marks(text, query))


def _matches(word: int, pattern: re.Pattern[str], folded: list[str]) -> list[_Match]:
    def is_whole(found: re.Match[str]) -> bool:
        start, end = found.span()
        return not (found.string[start - 1 : start].isalnum() or found.string[end : end + 1].isalnum())

    return [
        _Match(word, block, found.start(), is_whole(found))
        for block, text in enumerate(folded)
        for found, _ in zip(pattern.finditer(text), range(MOST_MATCHES), strict=False)
    ]


def _neighbours(matches: list[_Match], folded: list[str]) -> list[list[_Match]]:
    """In groups that one excerpt can show."""
    groups: list[list[_Match]] = []
    for match in sorted(matches, key=lambda match: (match.block, match.start)):
        first = groups[-1][0] if groups else None
        near = first and first.block == match.block and match.start - first.start < LINE_CHARS // 2
        if first and near and "\n" not in folded[match.block][first.start : match.start]:
            groups[-1].append(match)
        else:
            groups.append([match])
    return groups


def _worth(group: list[_Match]) -> tuple[int, int]:
    return len({match.word for match in group if match.whole}), len({match.word for match in group})


def _excerpt(text: str, folded: str, at: int, mask: Callable[[str], str]) -> str:
    number = folded.count("\n", 0, at)
    line = text.split("\n", number + 1)[number]
    start = 0 if len(line) <= LINE_CHARS else max(0, _unfolded(line, at - folded.rfind("\n", 0, at) - 1) - LEAD_CHARS)
    # Masked before it is cut, since a key is known by its start.
    shown = " ".join(mask(text).split("\n", number + 1)[number][start : start + LINE_CHARS].split())
    return f"{'…' * bool(start)}{shown}{'…' * (start + LINE_CHARS < len(line))}"


def _marks(text: str, query: Query) -> list[tuple[int, int]]:
    marks: list[tuple[int, int]] = []
    for start, end in sorted(found.span() for pattern in query.patterns for found in pattern.finditer(fold(text))):
        start, end = _unfolded(text, start), _unfolded(text, end)
        if marks and start <= marks[-1][1]:
            start, end = marks[-1][0], max(marks.pop()[1], end)
        marks.append((start, end))
    return marks


def _unfolded(text: str, at: int) -> int:
    """Folding can change a text's length, so a place in the folded text is searched for in the original."""
    skipped = 0
    while len(text) > EXACT_CHARS:  # halved first, since each step of the search folds all that comes before
        half = len(text) // 2
        if (size := len(fold(text[:half]))) <= at:
            text, at, skipped = text[half:], at - size, skipped + half
        else:
            text = text[:half]
    return skipped + bisect_right(range(len(text) + 1), at, key=lambda end: len(fold(text[:end]))) - 1
