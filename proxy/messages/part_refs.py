"""Refs into one part of a session. Each part numbers its messages from 0, so `p1:m41` is `m41` of the first."""

import re

IN_PART = re.compile(r"p([0-9]{1,9}):(.*)", re.DOTALL)


def in_part(part: int | None, ref: str) -> str:
    return ref if part is None else f"p{part}:{ref}"


def split_part(text: str) -> tuple[int | None, str]:
    """The part that a ref names, if it names one, and the rest of it."""
    found = IN_PART.fullmatch(text.strip())
    return (int(found[1]), found[2]) if found else (None, text)
