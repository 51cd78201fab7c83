"""Whether a message has a query's words, where they are, and the few lines that show them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from proxy.messages.words import Searchable
from proxy.store.search.words import Query

LINE_CHARS = 200
LEAD_CHARS = 60  # before the match, in a line that is too long to show
MOST_LINES = 3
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


def snippet(blocks: list[str], query: Query, mask: Callable[[str], str]) -> Snippet | None:
    """The few lines that best show a query's words in a message. None unless the message has them all."""
    texts = list(map(Searchable, blocks))
    matches = _matches(texts, query)
    if not (matches and len({match.word for match in matches}) == len(query.patterns)):
        return None
    chosen = _best(matches, texts)
    shown = " … ".join(_excerpt(texts[match.block], match.start, mask) for match in sorted(chosen))
    return Snippet(chosen[0].block, shown, _marks(Searchable(shown), query))


def quotes(blocks: list[str], query: Query) -> list[Quote]:
    """The match that the snippet is built around, then the others in order."""
    texts = list(map(Searchable, blocks))
    matches = _matches(texts, query)

    def quote(match: _Match) -> Quote:
        text, start, end = blocks[match.block], *map(texts[match.block].unfolded, (match.start, match.end))
        before, after = text[max(0, start - CONTEXT_CHARS) : start], text[end : end + CONTEXT_CHARS]
        return Quote(match.block, before, text[start:end], after)

    return list(map(quote, islice(dict.fromkeys([*_best(matches, texts)[:1], *matches]), MOST_MATCHES)))


def _matches(texts: list[Searchable], query: Query) -> list[_Match]:
    return sorted(
        _Match(block, *span, word)
        for block, text in enumerate(texts)
        for word, pattern in enumerate(query.patterns)
        for span in islice(text.spans(pattern), MOST_MATCHES)
    )


def _best(left: list[_Match], texts: list[Searchable]) -> list[_Match]:
    """Choose where to quote: the place that has most of the words, then places for the words that it lacks."""
    chosen: list[_Match] = []
    while left and len(chosen) < MOST_LINES:
        group = max(_neighbours(left, texts), key=lambda group: len({match.word for match in group}))
        chosen.append(group[0])
        shown = {match.word for match in group}
        left = [match for match in left if match.word not in shown]
    return chosen


def _neighbours(matches: list[_Match], texts: list[Searchable]) -> list[list[_Match]]:
    """Group the matches that are near enough for one excerpt to show."""
    groups: list[list[_Match]] = []
    for match in matches:
        first = groups[-1][0] if groups else None
        near = first and first.block == match.block and match.start - first.start < LINE_CHARS // 2
        if first and near and "\n" not in texts[match.block].folded[first.start : match.start]:
            groups[-1].append(match)
        else:
            groups.append([match])
    return groups


def _excerpt(text: Searchable, at: int, mask: Callable[[str], str]) -> str:
    number = text.folded.count("\n", 0, at)
    line, column = text.original.split("\n", number + 1)[number], at - text.folded.rfind("\n", 0, at) - 1
    start = Searchable(line).excerpt_start(column, LINE_CHARS, LEAD_CHARS)
    # Masked before it is cut, since a key is known by its start.
    shown = " ".join(mask(text.original).split("\n", number + 1)[number][start : start + LINE_CHARS].split())
    return f"{'…' if start else ''}{shown}{'…' if start + LINE_CHARS < len(line) else ''}"


def _marks(text: Searchable, query: Query) -> list[tuple[int, int]]:
    marks: list[tuple[int, int]] = []
    for match in _matches([text], query):
        start, end = text.unfolded(match.start), text.unfolded(match.end)
        if marks and start <= marks[-1][1]:
            start, end = marks[-1][0], max(marks.pop()[1], end)
        marks.append((start, end))
    return marks
