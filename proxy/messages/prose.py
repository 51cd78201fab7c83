"""Messages as plain text, for a model or a person to read."""

import re
from collections.abc import Iterable
from itertools import islice

from proxy.messages.blocks import CALLS, THINKING, text_block, text_of
from proxy.messages.codec import Json, encode
from proxy.messages.history import ref
from proxy.messages.message import Message


def both_ends(text: str, keep: int, note: str = "") -> str:
    """About `keep` characters of a text, from its start and its end."""
    if len(text) <= keep + len(note) + 40:
        return text
    half = max(keep // 2, 0)
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters cut{note} …]\n{text[len(text) - half :]}"


def quote(text: str, keep: int) -> str:
    """The start of a text on one line, JSON-encoded so that it cannot pass for the words around it."""
    line = " ".join(text[: 4 * keep].split())
    return encode(line if len(line) <= keep else line[:keep] + "…").decode()


def quote_ends(text: str, keep: int) -> str:
    """Like `quote`, with the end as well: two long commands often differ only there."""
    line = " ".join((text if len(text) <= 8 * keep else f"{text[: 4 * keep]} {text[-4 * keep :]}").split())
    return encode(line if len(line) <= keep else f"{line[: keep - keep // 3]}…{line[-(keep // 3) :]}").decode()


def set_off(text: str) -> str:
    """As a block quotation, so that no line of it can pass for a heading of ours."""
    return "\n".join(f"> {line}".rstrip() for line in text.strip().splitlines())


def as_written(block: Json, progress_notes: bool) -> Json:
    """A progress note as the text that it is. Only the request says whether thinking blocks hold such notes."""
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
                # A fence longer than any inside keeps markup in the conversation as text.
                text = body(block)
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
                heading = re.sub(r"[^\w .:-]", "?", label(block))
                sections.append(f"{ref(at, index)} {heading}\n\n{fence}\n{text}\n{fence}")
    return "\n\n".join(sections) + "\n"
