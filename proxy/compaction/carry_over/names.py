"""Paths, identifiers and ids that were in use and are no longer in view. A model cannot guess these back."""

import re
from collections import defaultdict
from collections.abc import Iterable

from proxy.messages.blocks import text_of
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.messages.tokens import BYTES_PER_TOKEN

WORD = re.compile(r"\b\w[\w./-]{5,}\w", re.ASCII)
SPECIFIC = re.compile(r"[\d_./]|[a-z][A-Z]")  # not a plain word
NOISE = re.compile(r"^0x[0-9a-f]{8,}$|___|^[\d.]+s$|^\d{1,4}([-./]\d{1,4})+$")  # addresses, rulers, timings, ranges
LONGEST = 120
# How much text is read, newest first. It bounds the time that a compaction takes on any history.
WRITTEN_CHARS = 500_000
RESULT_CHARS = 250_000
RESULT_WEIGHT = 0.3  # a name that the model only saw says less than one that it wrote
AGE_MESSAGES = 40


def names(history: History, removed: range, shown: Iterable[Message], carried: str, room: float) -> str:
    in_view = _words(carried).union(*(_words(text_of(block)) for message in shown for block in message.blocks))
    scores: dict[str, float] = defaultdict(float)
    left = {True: RESULT_CHARS, False: WRITTEN_CHARS}
    for at in reversed(removed):
        recency = AGE_MESSAGES / (AGE_MESSAGES + removed.stop - at)
        for block in history[at].blocks:
            if left[result := block["type"].endswith("tool_result")] > 0:
                text = text_of(block)[: left[result]]
                left[result] -= len(text)
                for name in _words(text) - in_view:
                    scores[name] += recency * (RESULT_WEIGHT if result else 1)

    chosen = []
    specific = [name for name in scores if len(name) <= LONGEST and SPECIFIC.search(name) and not NOISE.search(name)]
    for name in sorted(specific, key=lambda name: (-scores[name] / len(name) ** 0.5, name)):
        if (room := room - (len(name) + 1) / BYTES_PER_TOKEN) < 0:
            break
        chosen.append(name)
    return " ".join(sorted(chosen))


def _words(text: str) -> set[str]:
    return set(WORD.findall(text))
