"""Paths, identifiers and ids that were in use and are no longer in view. A model cannot guess these back."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from proxy.messages.blocks import text_of
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.messages.tokens import BYTES_PER_TOKEN

# Words are bytes, and are split by this table, since that is quicker than a pattern.
SPACES = re.sub(rb"[^\w./-]", b" ", bytes(range(256)))
SPECIFIC = re.compile(rb"[\d_./]|[a-z][A-Z]")  # not a plain word
NOISE = re.compile(rb"0x[0-9a-f]{8,}|[\d.]+s|\d{1,4}([-./]\d{1,4})+")  # addresses, timings, ranges
RULER = b"___"
SHORTEST, LONGEST = 7, 120
# How much text is read, newest first. It bounds the time that a compaction takes on any history.
WRITTEN_CHARS = 500_000
RESULT_CHARS = 250_000
RESULT_WEIGHT = 0.3  # a name that the model only saw says less than one that it wrote
AGE_MESSAGES = 40


def names(history: History, removed: range, shown: Iterable[Message], carried: str, room: float) -> str:
    scores: dict[bytes, float] = defaultdict(float)
    for text, weight in _weighed_texts(history, removed):
        for word in _words(text):
            scores[word] += weight
    in_view = _words(" ".join([carried, *(text_of(block) for message in shown for block in message.blocks)]))

    worth = {word: score / len(word) ** 0.5 for word, score in scores.items() if word not in in_view}
    chosen = []
    for name in sorted(sorted(worth), key=worth.__getitem__, reverse=True):  # ties must fall alike on every replica
        if len(name) <= LONGEST and SPECIFIC.search(name) and RULER not in name and not NOISE.fullmatch(name):
            if (room := room - (len(name) + 1) / BYTES_PER_TOKEN) < 0:
                break
            chosen.append(name)
    return b" ".join(sorted(chosen)).decode()


def _weighed_texts(history: History, removed: range) -> Iterator[tuple[str, float]]:
    left = {"results": RESULT_CHARS, "written": WRITTEN_CHARS}
    for at in reversed(removed):
        if history.traits[at].only_results and not left["results"]:
            continue
        recency = AGE_MESSAGES / (AGE_MESSAGES + removed.stop - at)
        for block in history[at].blocks:
            kind, weight = ("results", RESULT_WEIGHT) if block["type"].endswith("tool_result") else ("written", 1)
            if left[kind]:
                text = text_of(block)[: left[kind]]
                left[kind] -= len(text)
                yield text, recency * weight


def _words(text: str) -> set[bytes]:
    """Most are plain words in lower case, which are quick to leave out."""
    return {
        word
        for run in text.encode().translate(SPACES).split()
        if len(run) >= SHORTEST
        and len(word := run.strip(b"./-")) >= SHORTEST
        and not (word.isalpha() and word.islower())
    }
