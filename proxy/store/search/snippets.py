"""Whether a message has a query's words, where they are, and the few lines that show them."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, islice

from propcache import cached_property

from proxy.messages.words import UNSPACED, fold
from proxy.store.search.words import HUMP, Query

LINE_CHARS = 200
LEAD_CHARS = 60  # before the match, in a line that is too long to show
MOST_LINES = 3
CHUNK_CHARS = 250
CONTEXT_CHARS = 40
MOST_MATCHES = 200  # of one word in one block


@dataclass(frozen=True)
class Snippet:
    block: int
    text: str
    marks: list[tuple[int, int]]  # where the words are in it


@dataclass(frozen=True)
class Quote:
    """A match as it is spelled, with the text around it that tells it from others."""

    block: int
    before: str
    text: str
    after: str


@dataclass(frozen=True, order=True)
class _Match:
    block: int
    start: int  # in the folded block, as is the end
    end: int
    word: int


class _Text:
    def __init__(self, original: str) -> None:
        self.original, self.folded = original, fold(original)

    def spans(self, pattern: re.Pattern[str]) -> Iterator[tuple[int, int]]:
        """Of whole words only, in the folded text."""
        spans = (found.span() for found in pattern.finditer(self.folded))
        return islice((span for span in spans if all(map(self._is_edge, span))), MOST_MATCHES)

    def unfolded(self, at: int) -> int:
        """Folding can change a text's length, so a place in the folded text is searched for in the original."""
        number = bisect_right(self._chunk_starts, at) - 1
        skipped, at = number * CHUNK_CHARS, at - self._chunk_starts[number]
        chunk = self.original[skipped : skipped + CHUNK_CHARS]
        return skipped + bisect_right(range(len(chunk) + 1), at, key=lambda end: len(fold(chunk[:end]))) - 1

    def _is_edge(self, at: int) -> bool:
        pair = self.folded[at - 1 : at + 1] if at else ""
        return len(pair) < 2 or not pair.isalnum() or bool(UNSPACED.search(pair)) or at in self._humps

    @cached_property
    def _humps(self) -> set[int]:
        """Where a name in camel case is divided, which the folded text no longer shows."""
        return set(accumulate(len(fold(part)) for part in HUMP.split(self.original)))

    @cached_property
    def _chunk_starts(self) -> list[int]:
        chunks = (self.original[at : at + CHUNK_CHARS] for at in range(0, len(self.original), CHUNK_CHARS))
        return list(accumulate((len(fold(chunk)) for chunk in chunks), initial=0))[:-1]


def snippet(blocks: list[str], query: Query, mask: Callable[[str], str]) -> Snippet | None:
    """None unless all the words are there."""
    texts = list(map(_Text, blocks))
    matches = _matches(texts, query)
    if not (matches and len({match.word for match in matches}) == len(query.patterns)):
        return None
    chosen = _best(matches, texts)
    shown = " … ".join(_excerpt(texts[match.block], match.start, mask) for match in sorted(chosen))
    return Snippet(chosen[0].block, shown, _marks(_Text(shown), query))


def quotes(blocks: list[str], query: Query) -> list[Quote]:
    """The match that the snippet is built around, then the others in order."""
    texts = list(map(_Text, blocks))
    matches = _matches(texts, query)

    def quote(match: _Match) -> Quote:
        text, start, end = blocks[match.block], *map(texts[match.block].unfolded, (match.start, match.end))
        before, after = text[max(0, start - CONTEXT_CHARS) : start], text[end : end + CONTEXT_CHARS]
        return Quote(match.block, before, text[start:end], after)

    return list(map(quote, islice(dict.fromkeys([*_best(matches, texts)[:1], *matches]), MOST_MATCHES)))


def _matches(texts: list[_Text], query: Query) -> list[_Match]:
    return sorted(
        _Match(block, *span, word)
        for block, text in enumerate(texts)
        for word, pattern in enumerate(query.patterns)
        for span in text.spans(pattern)
    )


def _best(left: list[_Match], texts: list[_Text]) -> list[_Match]:
    """The place that has most of the words, then a place for those that it lacks."""
    chosen: list[_Match] = []
    while left and len(chosen) < MOST_LINES:
        group = max(_neighbours(left, texts), key=lambda group: len({match.word for match in group}))
        chosen.append(group[0])
        shown = {match.word for match in group}
        left = [match for match in left if match.word not in shown]
    return chosen


def _neighbours(matches: list[_Match], texts: list[_Text]) -> list[list[_Match]]:
    """In groups that one excerpt can show."""
    groups: list[list[_Match]] = []
    for match in matches:
        first = groups[-1][0] if groups else None
        near = first and first.block == match.block and match.start - first.start < LINE_CHARS // 2
        if first and near and "\n" not in texts[match.block].folded[first.start : match.start]:
            groups[-1].append(match)
        else:
            groups.append([match])
    return groups


def _excerpt(text: _Text, at: int, mask: Callable[[str], str]) -> str:
    number = text.folded.count("\n", 0, at)
    line, column = text.original.split("\n", number + 1)[number], at - text.folded.rfind("\n", 0, at) - 1
    start = 0 if len(line) <= LINE_CHARS else max(0, _Text(line).unfolded(column) - LEAD_CHARS)
    # Masked before it is cut, since a key is known by its start.
    shown = " ".join(mask(text.original).split("\n", number + 1)[number][start : start + LINE_CHARS].split())
    return f"{'…' if start else ''}{shown}{'…' if start + LINE_CHARS < len(line) else ''}"


def _marks(text: _Text, query: Query) -> list[tuple[int, int]]:
    marks: list[tuple[int, int]] = []
    for match in _matches([text], query):
        start, end = text.unfolded(match.start), text.unfolded(match.end)
        if marks and start <= marks[-1][1]:
            start, end = marks[-1][0], max(marks.pop()[1], end)
        marks.append((start, end))
    return marks
