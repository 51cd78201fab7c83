"""What a person typed, in the form in which two histories are compared."""

import re

from proxy.messages.codec import canonical, digest
from proxy.messages.history import History
from proxy.messages.speech import without_notices

CLOCK = re.compile(r"\b(?:\d{4}-\d\d-\d\d[T ]?)?\d{1,2}(?::\d+)+(?:\.\d+)?(?: ?[AaPp][Mm]\b)?|\b\d{4}-\d\d-\d\d\b")
NUMBER = re.compile(r"\d+")


def typed(history: History, at: int) -> str:
    """Without a harness's notes and the spacing, and with a hash for each attachment."""
    if history.traits[at].role != "user" or history.traits[at].only_results:
        return ""
    message = history[at]
    attached = [digest(canonical(block)).hex() for block in message.blocks if block["type"] in ("image", "document")]
    return " ".join(word for text in [*attached, *map(without_notices, message.typed_texts)] for word in text.split())


def timeless(text: str) -> str:
    """For the opening, into which clients write the time."""
    return CLOCK.sub("<time>", text)


def changed_numbers(old: str, new: str) -> list[int] | None:
    """Which of their numbers differ. None if anything else does."""
    if NUMBER.split(old) != NUMBER.split(new):
        return None
    return [n for n, (a, b) in enumerate(zip(NUMBER.findall(old), NUMBER.findall(new), strict=True)) if a != b]
