"""Messages as plain text, for a model or a person to read."""

import re
from collections.abc import Iterable
from itertools import islice

from proxy.messages.blocks import CALLS, THINKING, text_block, text_of
from proxy.messages.codec import Json, encode
from proxy.messages.history import ref
from proxy.messages.message import Message

# A terminal's escape sequence. One that is cut off at the end of the text counts too.
TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+(?:[@-~]|\Z)|\][^\x07\x1b]{0,2000}+(?:\x07|\x1b\\)|\([A-Z0-9]|\Z)")
BREAK = re.compile(r"[\s\"'`<>{}、。，]")  # between words
LONGEST_WORD = 2_000  # a longer run is not an address, but encoded data or a script that has no spaces
OVERRUN_CHARS = 120


def without_codes(text: str) -> str:
    return TERMINAL_CODE.sub("", text)


def ends(text: str, first: int, last: int) -> tuple[str, str]:
    """About `first` characters of a text's start and `last` of its end; or the whole text and "", if they overlap.

    A word is taken whole or not at all, since a piece of an address, a path or an id would pass for the whole.
    """
    start = _whole_words(text[: first + LONGEST_WORD], first)
    end = _whole_words(text[: -last - LONGEST_WORD - 1 : -1], last)[::-1]
    return (text, "") if len(start) + len(end) >= len(text) else (start, end)


def _whole_words(text: str, keep: int) -> str:
    """About `keep` characters of a text's start. A word that straddles the cut stays if it ends soon after."""
    keep = min(keep, len(text))
    ahead, behind = (len(BREAK.split(side, 1)[0]) for side in (text[keep:], text[:keep][: -LONGEST_WORD - 1 : -1]))
    if not (ahead and behind) or ahead + behind >= LONGEST_WORD:
        return text[:keep]
    return text[: keep + ahead if ahead <= OVERRUN_CHARS else keep - behind]


def both_ends(text: str, keep: int, note: str = "") -> str:
    """About `keep` characters of a text, from its start and its end."""
    start, end = ends(text, max(keep // 2, 0), max(keep // 2, 0))
    left_out = len(text) - len(start) - len(end)
    return text if left_out <= len(note) + 40 else f"{start}\n[… {left_out:,} characters cut{note} …]\n{end}"


def quote(text: str, first: int, last: int = 0) -> str:
    """A text's first and last words, JSON-encoded so that they stay on one line and cannot pass for the proxy's."""
    wide = both_ends(text, 40 * (first + last))  # codes and white space can be most of a text
    line = "\n".join(filter(None, (" ".join(row.split()) for row in without_codes(wide).splitlines())))
    start, end = ends(line, first, last)
    return encode(line if start == line else f"{start.rstrip()} … {end.lstrip()}".strip()).decode()


def quote_whole(name: str) -> str:
    """Quote an address, a path, a folder or an id: whole, or not at all."""
    return encode(without_codes(name) if len(name) <= LONGEST_WORD else "…").decode()


def set_off(text: str) -> str:
    """Make a block quotation, so that no line of the text can pass for a heading of the proxy's."""
    return "\n".join(f"> {line}".rstrip() for line in text.strip().splitlines())


def as_written(block: Json, progress_notes: bool) -> Json:
    """Turn a progress note into a text block. `progress_notes` says whether thinking blocks hold such notes."""
    if block["type"] == "connector_text" or (progress_notes and block["type"] == "thinking"):
        note = block.get(block["type"])
        return text_block(note) if isinstance(note, str) and note.strip() else block
    return block


def label(block: Json) -> str:
    if block["type"] in CALLS:
        return f"call to {block.get('name')}"
    if block["type"] == "tool_result":
        return "tool error" if block.get("is_error") else "tool result"
    return str(block["type"])


def body(block: Json) -> str:
    """Like `text_of`, but a call's arguments keep their names."""
    if block["type"] in CALLS and isinstance(arguments := block.get("input"), dict):
        return "\n".join(
            f"{name}: {value if isinstance(value, str) else encode(value).decode()}"
            for name, value in arguments.items()
        )
    return text_of(block)


def markdown(messages: Iterable[Message], start: int = 0) -> str:
    sections = []
    for at, message in islice(enumerate(messages), start, None):
        sections.append(f"## {ref(at)} {message.role}")
        for index, block in enumerate(message.blocks):
            if block["type"] not in THINKING:
                # The fence is longer than any in the text, so that the conversation's own markup stays text.
                text = body(block)
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
                heading = re.sub(r"[^\w .:-]", "?", label(block))
                sections.append(f"{ref(at, index)} {heading}\n\n{fence}\n{text}\n{fence}")
    return "\n\n".join(sections) + "\n"
