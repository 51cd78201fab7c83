"""What a word is in any script, and the one matcher that finds words for both recall and search.

Search indexes store hashes of these words, so a change to the patterns or to `fold` needs a new index.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from propcache import cached_property

# Accents, and the vowel marks of Hebrew and Arabic. The marks of other scripts make a different letter.
MARKS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u0640\u064b-\u065f]")
PLAIN = {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "œ": "oe", "æ": "ae", "\u2019": "'"}
UNCOMPOSED = re.compile(f"[{''.join(PLAIN)}]")
# Colours and other terminal codes, soft hyphens and zero-width spaces.
UNSEEN = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]+[0-~])|[\xad\u200b]")
# No space marks where a word ends in these: Thai and Lao, Tibetan, Burmese, Khmer, Japanese, Chinese, and emoji.
# Korean has spaces, but joins its particles to the word.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30fa\u30fc-\u312f\u3400-\u9fff"
    "\U00020000-\U0003ffff\u2600-\u27bf\U0001f300-\U0001faff\uac00-\ud7a3]+"
)
# `\w` leaves out the vowel signs of Indic scripts. The range ends before the selectors that follow emoji.
SIGNS = "".join(sign for sign in map(chr, range(0x300, 0xFE00)) if unicodedata.category(sign) in ("Mn", "Mc"))
LETTER = rf"[\w{SIGNS}]"
WORD = re.compile(f"{LETTER}+")
HUMP = re.compile("(?<=[a-z]{2})(?=[A-Z][A-Za-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")  # between words in camel case
CHUNK_CHARS = 250  # bounds the text that is folded again to find one offset


def fold(text: str) -> str:
    """A text without differences of case, accent and character width."""
    if text.isascii():
        return text.lower()
    bare = MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", UNCOMPOSED.sub(lambda letter: PLAIN[letter[0]], bare))


def words_in(text: str) -> list[str]:
    """A text's words, folded and in order. In a script with no spaces, each character counts as a word."""
    folded = fold(UNSEEN.sub("", text)).replace("_", " ")
    return WORD.findall(folded if folded.isascii() else UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", folded))


class Searchable:
    """A text in which to find folded words. Offsets count in the folded text, which can differ in length."""

    def __init__(self, original: str) -> None:
        self.original, self.folded = original, fold(original)

    def spans(self, pattern: re.Pattern[str]) -> Iterator[tuple[int, int]]:
        """Where the pattern matches whole words. Underscores and the humps of camel case also divide words."""
        spans = (found.span() for found in pattern.finditer(self.folded))
        return (span for span in spans if all(map(self._is_edge, span)))

    def unfolded(self, at: int) -> int:
        """The offset in the original text for an offset in the folded one."""
        number = bisect_right(self._chunk_starts, at) - 1
        skipped, at = number * CHUNK_CHARS, at - self._chunk_starts[number]
        chunk = self.original[skipped : skipped + CHUNK_CHARS]
        return skipped + bisect_right(range(len(chunk) + 1), at, key=lambda end: len(fold(chunk[:end]))) - 1

    def excerpt_start(self, at: int, width: int, lead: int) -> int:
        """Where `width` characters of the original start, so as to show the match at `at` with `lead` before it."""
        return 0 if len(self.original) <= width else max(0, self.unfolded(at) - lead)

    def _is_edge(self, at: int) -> bool:
        pair = self.folded[at - 1 : at + 1] if at else ""
        return len(pair) < 2 or not pair.isalnum() or bool(UNSPACED.search(pair)) or at in self._humps

    @cached_property
    def _humps(self) -> set[int]:
        """Where names in camel case divide, which the folded text no longer shows."""
        return set(accumulate(len(fold(piece)) for piece in HUMP.split(self.original)))

    @cached_property
    def _chunk_starts(self) -> list[int]:
        chunks = (self.original[at : at + CHUNK_CHARS] for at in range(0, len(self.original), CHUNK_CHARS))
        return list(accumulate((len(fold(chunk)) for chunk in chunks), initial=0))[:-1]
