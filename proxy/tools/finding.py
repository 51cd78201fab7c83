"""The lines that match a query of `recall_history`, best first, each with the lines around it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import log

from proxy.messages.words import Searchable, fold

AROUND = 2  # lines on each side
LINE_CHARS = 300
LEAD_CHARS = 100  # before the match, in a line that is too long to show
MOST_WORDS = 24
MOST_HITS = 500
WHOLE_WEIGHT = 1.25  # of a word that is not just the inside of a longer one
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
    """A line that has some of a query's words."""

    where: str  # the ref of its block
    lines: list[str]  # the whole block
    number: int
    line: Searchable
    words: list[str]  # the query's words that are in the line
    nearby: list[str]  # the query's words that are in the line or around it
    start: int = 0  # the lines to show are `lines[start:stop]`
    stop: int = 0

    def shown(self) -> str:
        skipped = self.line.excerpt_start(self.line.folded.index(self.words[0]), LINE_CHARS, LEAD_CHARS)
        offset = sum(map(len, self.lines[: self.number])) + self.number + skipped
        rows = [f"  {line[:LINE_CHARS]}" for line in self.lines[self.start : self.stop]]
        rows[self.number - self.start] = f"> {self.line.original[skipped : skipped + LINE_CHARS]}"
        return "\n".join([f"{self.where} (offset {offset}):", *(row.rstrip() for row in rows)])


def find(texts: list[tuple[str, str]], query: str) -> tuple[list[Hit], bool]:
    """Search texts, each given with its ref. Returns the hits, and whether they hold all the words of the query.

    Hits with only some of the words are returned if there is no better. Rare words count for more, and so do whole
    words and the exact phrase. Among equals the newest come first.
    """
    wanted = _alternatives(query)
    words = list(dict.fromkeys(word for some in wanted for word in some))
    hits = [hit for where, text in reversed(texts) for hit in _hits(where, text, words)]
    counts = Counter(word for hit in hits for word in hit.words)
    weights = {word: log(2 + len(hits) / count) for word, count in counts.items()}
    patterns = {word: re.compile(re.escape(word)) for word in words}
    phrases = [" ".join(some) for some in wanted]

    def score(hit: Hit) -> float:
        own = sum(weights[word] * (WHOLE_WEIGHT if any(hit.line.spans(patterns[word])) else 1) for word in hit.words)
        around = NEARBY_WEIGHT * sum(weights[word] for word in hit.nearby if word not in hit.words)
        return (own + around) * (2 if any(phrase in hit.line.folded for phrase in phrases) else 1)

    complete = [hit for hit in hits if any(set(some) <= set(hit.nearby) for some in wanted)]
    return _apart(_spread([(score(hit), hit) for hit in complete or hits])), bool(complete)


def _alternatives(query: str) -> list[list[str]]:
    """The folded words of each alternative in a query. A phrase in quotes is one word."""
    found: list[list[str]] = [[]]
    query = query.strip()
    for term in islice(TERM.finditer(grouped[1] if (grouped := GROUP.fullmatch(query)) else query), MOST_WORDS):
        if term["bar"]:
            found.append([])
        elif (word := fold(term["phrase"] or term["word"].strip(PUNCTUATION) or term["word"])).strip():
            found[-1].append(word)
    return [list(dict.fromkeys(words)) for words in found if words] or [[query]]


def _hits(where: str, text: str, words: list[str]) -> Iterator[Hit]:
    all_folded = fold(text)
    if not (present := [word for word in words if word in all_folded]):
        return
    lines, folded = text.split("\n"), all_folded.split("\n")
    for number, line in enumerate(folded):
        if own := [word for word in present if word in line]:
            around = "\n".join(folded[max(0, number - AROUND) : number + AROUND + 1])
            yield Hit(
                where, lines, number, Searchable(lines[number]), own, [word for word in present if word in around]
            )


def _spread(scored: list[tuple[float, Hit]]) -> list[Hit]:
    """Rank the hits, lowering each further hit in one message, so that one long result does not fill the page."""
    seen, ranked = Counter[str](), []
    for score, hit in sorted(scored, key=lambda pair: -pair[0]):
        message = hit.where.partition(".")[0]
        ranked.append((score * SAME_MESSAGE_WEIGHT ** seen[message], hit))
        seen[message] += 1
    return [hit for _, hit in sorted(ranked, key=lambda pair: -pair[0])]


def _apart(ranked: list[Hit]) -> list[Hit]:
    """Trim the hits so that no line is shown twice, and drop repeats of a passage, as in a file read twice."""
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
