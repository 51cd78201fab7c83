"""The words of a message or a query, as the index has them. A change here leaves stored messages indexed as before."""

import re

import msgspec
from xxhash import xxh32_intdigest

from proxy.messages.blocks import as_blocks, text_of
from proxy.messages.codec import decode
from proxy.messages.words import HUMP, LETTER, SIGNS, UNSEEN, UNSPACED, WORD, fold

HASH_MASK = 2**20 - 1

PUNCTUATION = rf"[^\w\s{SIGNS}]"
JOINED = re.compile(f"(?<!{LETTER})({LETTER}++){PUNCTUATION}++(?=({LETTER}+))")
PIECE = re.compile(f"{UNSPACED.pattern}|(?:(?!{UNSPACED.pattern}){LETTER})+")
BETWEEN = f"(?:_|(?!{UNSPACED.pattern}){PUNCTUATION})*+"  # what may stand between the pieces of one word of a query


def texts(message: bytes) -> list[str]:
    """What a reader sees in each block of a stored message."""
    try:
        return [UNSEEN.sub("", text_of(block)) for block in as_blocks(decode(message).get("content"))]
    except (msgspec.DecodeError, KeyError, TypeError, AttributeError, RecursionError):
        return []  # one block of an unknown shape must not stop the indexing of all that comes after it


def text_hashes(text: str) -> set[int]:
    """The hashes under which a text is indexed. A name in camel case counts whole, and by its words."""
    distinct = set(text.split())
    parted = [each for whole in distinct if not whole.islower() and (each := HUMP.sub("-", whole)) != whole]
    return _hashes(" ".join([*distinct, *parted]))


def tenant_hash(tenant: str) -> int:
    """A hash that is indexed with each of a tenant's messages, so that a search skips other tenants' hits."""
    return _hash(f"tenant {tenant}")


class Query:
    """Plain words, all of which a message must have. Punctuation within one, as in `utils/date.ts`, keeps its order."""

    def __init__(self, typed: str) -> None:
        typed = UNSEEN.sub("", typed)
        self.hashes = _hashes(typed)
        pieces = (PIECE.findall(each) for each in _folded(typed).split())
        sources = dict.fromkeys(BETWEEN.join(map(re.escape, each)) for each in pieces if each)
        self.patterns = [re.compile(source) for source in sources]


def _folded(text: str) -> str:
    return fold(text).replace("_", "-")


def _hashes(text: str) -> set[int]:
    """Hash each word, and each pair that punctuation joins. In unspaced scripts, each character and each pair."""
    folded, found = _folded(text), set[str]()
    if not folded.isascii():
        for run in UNSPACED.findall(folded):
            found.update(run, map(str.__add__, run, run[1:]))
        folded = UNSPACED.sub(" ", folded)
    found.update(WORD.findall(folded), map("".join, JOINED.findall(folded)))
    return set(map(_hash, found))


def _hash(word: str) -> int:
    return xxh32_intdigest(word.encode()) & HASH_MASK
