"""What a word is, in any script. Recall, search and the check for removed text all go by this."""

import re
import unicodedata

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
