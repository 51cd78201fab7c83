"""Lines that match a query, best first, each with the lines around it. Case, accents and width are ignored."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import log

from proxy.messages.words import fold

AROUND = 2  # lines on each side
LINE_CHARS = 300
MOST_WORDS = 24
MOST_HITS = 500
NEARBY_WEIGHT = 0.5  # of a word that is only in the lines around
SAME_MESSAGE_WEIGHT = 0.7  # of each further hit in one message
PUNCTUATION = "\"'`,;:?!.«»“”"
# Alternatives are written as for grep or a search engine. Two bars together are code.
TERM = re.compile(
    r"""["“](?P<phrase>[^"“”\n]+)["”](?![^\s|\\])|(?P<bar>\\?\|(?!\|)|\bOR\b)|(?P<word>(?:\|\||(?!\\?\|)\S)+)"""
)
GROUP = re.compile(r"\(([^()|]*\|[^()]*)\)")


@dataclass
class Hit:
    where: str
    lines: list[str]  # all of its block's
    number: int
    words: list[str]  # those in the line itself
    nearby: list[str]  # those in it or around it
    folded: str
    start: int = 0  # these two bound the lines to show
    stop: int = 0

    def shown(self) -> str:
        line = self.lines[self.number]
        skipped = _excerpt_start(line, self.folded.index(self.words[0]))
        offset = sum(map(len, self.lines[: self.number])) + self.number + skipped
        rows = [
            f"> {line[skipped : skipped + LINE_CHARS]}" if at == self.number else f"  {self.lines[at][:LINE_CHARS]}"
            for at in range(self.start, self.stop)
        ]
        return "\n".join([f"{self.where} (offset {offset}):", *(row.rstrip() for row in rows)])


def find(texts: list[tuple[str, str]], query: str) -> tuple[list[Hit], bool]:
    """The hits in these refs and texts, and whether they have all the words of the query, or of one of its
    alternatives. Only if none has, those that have some.

    Rare words count for more, and so do whole words and the very phrase. Among equals the newest come first.
    """
    wanted = alternatives(query)
    words = list(dict.fromkeys(word for some in wanted for word in some))
    hits = [hit for where, text in reversed(texts) for hit in _hits(where, text, words)]
    counts = Counter(word for hit in hits for word in hit.words)
    weights = {word: log(2 + len(hits) / count) for word, count in counts.items()}
    whole = {word: re.compile(rf"(?<!\w){re.escape(word)}(?!\w)") for word in words}
    phrases = [" ".join(some) for some in wanted]

    def score(hit: Hit) -> float:
        own = sum(weights[word] * (1.25 if whole[word].search(hit.folded) else 1) for word in hit.words)
        around = NEARBY_WEIGHT * sum(weights[word] for word in hit.nearby if word not in hit.words)
        return (own + around) * (2 if any(phrase in hit.folded for phrase in phrases) else 1)

    complete = [hit for hit in hits if any(set(some) <= set(hit.nearby) for some in wanted)]
    return _apart(_spread([(score(hit), hit) for hit in complete or hits])), bool(complete)


def alternatives(query: str) -> list[list[str]]:
    """The words of each, folded. A phrase in quotes is one word."""
    found: list[list[str]] = [[]]
    query = query.strip()
    for term in islice(TERM.finditer(grouped[1] if (grouped := GROUP.fullmatch(query)) else query), MOST_WORDS):
        if term["bar"]:
            found.append([])
        else:
            word = fold(term["phrase"] or term["word"].strip(PUNCTUATION) or term["word"])
            found[-1] += [word] * bool(word.strip() and word not in found[-1])
    return [words for words in found if words] or [[query]]


def _hits(where: str, text: str, words: list[str]) -> Iterator[Hit]:
    all_folded = fold(text)
    if not (present := [word for word in words if word in all_folded]):
        return
    lines, folded = text.split("\n"), all_folded.split("\n")
    for number, line in enumerate(folded):
        if own := [word for word in present if word in line]:
            around = "\n".join(folded[max(0, number - AROUND) : number + AROUND + 1])
            yield Hit(where, lines, number, own, [word for word in present if word in around], line)


def _spread(scored: list[tuple[float, Hit]]) -> list[Hit]:
    """Best first, but so that one long result does not fill the first page."""
    seen, ranked = Counter[str](), []
    for score, hit in sorted(scored, key=lambda pair: -pair[0]):
        message = hit.where.partition(".")[0]
        ranked.append((score * SAME_MESSAGE_WEIGHT ** seen[message], hit))
        seen[message] += 1
    return [hit for _, hit in sorted(ranked, key=lambda pair: -pair[0])]


def _apart(ranked: list[Hit]) -> list[Hit]:
    """No line is shown twice, and nor is a passage that the history has several times, as a file read again is."""
    hits: list[Hit] = []
    shown: set[tuple[str, int]] = set()
    passages: set[tuple[str, ...]] = set()
    for hit in ranked:
        first, last = max(0, hit.number - AROUND), min(len(hit.lines), hit.number + AROUND + 1)
        passage = tuple(hit.lines[first:last])
        if (hit.where, hit.number) in shown or (len(passage) > AROUND and passage in passages):
            continue
        passages.add(passage)
        taken = [at for at in range(first, last) if (hit.where, at) in shown]
        hit.start = max([first, *(at + 1 for at in taken if at < hit.number)])
        hit.stop = min([last, *(at for at in taken if at > hit.number)])
        shown.update((hit.where, at) for at in range(hit.start, hit.stop))
        hits.append(hit)
        if len(hits) == MOST_HITS:
            break
    return hits


def _excerpt_start(line: str, folded_at: int) -> int:
    """A little before the match. Folding can change a text's length, so its place in the line is searched for."""
    if len(line) <= LINE_CHARS:
        return 0
    at = bisect_left(range(len(line)), folded_at, key=lambda end: len(fold(line[:end])))
    return max(0, at - LINE_CHARS // 3)
