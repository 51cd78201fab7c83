"""Texts as people should read them: without a harness's tags or a terminal's colour codes, and by who spoke.

`speech` says who spoke a block. One block can still hold several voices, such as a reminder and then a person's words.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from proxy.messages.message import Message
from proxy.messages.prose import without_codes
from proxy.messages.speech import (
    ANY_TAG,
    INSTRUCTIONS,
    NOTE,
    REMINDER,
    Speaker,
    appended_at,
    elements,
    is_notice,
    speech_in,
    tags_of,
)

COMMAND_TAGS = ("command-name", "command-message", "command-args")
LABELS = {
    "local-command-stdout": "command output",
    "local-command-stderr": "command output",
    "local-command-caveat": "notice",
    "bash-input": "command",
    "bash-stdout": "command output",
    "bash-stderr": "command output",
}
UNTAGGED = {Speaker.HARNESS: "notice", Speaker.INSTRUCTIONS: "instructions", Speaker.PROGRAM: "output"}
MOST_TAGS = 50  # each may be searched to the end of the text for its closing tag
TITLE_SOURCE_CHARS = 200_000


@dataclass(frozen=True)
class Voice:
    speaker: Speaker
    label: str | None  # None for a person's own words
    text: str


def voices_in(messages: Sequence[Message]) -> dict[tuple[int, int], list[Voice]]:
    """By message and block, for each text that is more than a person's plain words. Replies are left out."""
    texts = [(each.at, each.index, each.text, each.speaker) for each in speech_in(messages)]
    texts += [
        (at, index, block["text"], Speaker.HARNESS)
        for at, message in enumerate(messages)
        if message.role == "system"
        for index, block in enumerate(message.blocks)
        if block["type"] == "text"
    ]
    found = {}
    for at, index, text, speaker in texts:
        heard = _voices(text, speaker, typed=messages[at].role == "user")
        if heard != [Voice(Speaker.PERSON, None, text.strip())]:
            found[at, index] = heard
    return found


def title_of(opening: Message) -> str:
    """What a person typed, which a harness puts last. Where nobody typed, what the harness said last."""
    spoken = [
        voice
        for speech in speech_in([opening])
        for voice in _voices(speech.text[:TITLE_SOURCE_CHARS], speech.speaker, typed=True)
        if voice.text
    ]
    typed = [voice for voice in spoken if voice.speaker == Speaker.PERSON]
    commands = [voice for voice in spoken if voice.label == "command"]
    return " ".join((typed or commands or spoken)[-1].text.split()) if spoken else ""


def _voices(text: str, speaker: Speaker, *, typed: bool) -> list[Voice]:
    """`typed` says whether a person could have written in this message."""
    text = without_codes(text)
    if speaker == Speaker.PROGRAM:
        return [Voice(speaker, UNTAGGED[speaker], text.strip())]
    pieces = [(name, body) for name, body in _split(text) if body.strip()]
    command = {name: body.strip() for name, body in pieces if name in COMMAND_TAGS}
    voices = []
    for name, body in pieces:
        if name is None:
            # The block was judged by how it starts, which says nothing of the words after a notice.
            who = _speaker_of(body) if typed and pieces[0][0] else speaker
            voices.append(Voice(who, UNTAGGED.get(who), body.strip()))
        elif name not in COMMAND_TAGS:
            label = LABELS.get(name) or _as_words(name)
            voices.append(Voice(_speaker_within(name, body), label, _without_tags(body)))
        elif name == next(iter(command)):
            called = command.get("command-name") or command.get("command-message", "").partition(" ")[0]
            line = f"/{called.removeprefix('/')} {command.get('command-args', '')}"
            voices.append(Voice(speaker, "command", line.strip()))
    return [voice for voice in voices if voice.text] or [Voice(Speaker.HARNESS, UNTAGGED[Speaker.HARNESS], "")]


def _split(text: str) -> Iterator[tuple[str | None, str]]:
    """The harness's elements by name, and the text between. One inside a sentence or a code fence is only quoted."""
    end, tried = 0, 0
    for tag in ANY_TAG.finditer(text):
        if tag.start() < end or not _is_wrapper(tag[1]):
            continue
        if (tried := tried + 1) > MOST_TAGS:
            break
        before, closing = text[end : tag.start()], f"</{tag[1]}>"
        stands_apart = tag[0] == REMINDER or not before.rpartition("\n")[2].strip()
        if stands_apart and before.count("`") % 2 == 0 and (close := text.find(closing, tag.end())) >= 0:
            yield None, before
            yield tag[1], text[tag.end() : close]
            end = close + len(closing)
    yield None, text[end:]


def _is_wrapper(name: str) -> bool:
    return name in COMMAND_TAGS or is_notice(f"<{name}></{name}>")


def _speaker_of(text: str) -> Speaker:
    if INSTRUCTIONS.match(text):
        return Speaker.INSTRUCTIONS
    return Speaker.HARNESS if NOTE.fullmatch(text.strip()) else Speaker.PERSON


def _speaker_within(name: str, body: str) -> Speaker:
    """A reminder may bring a project's rules, or what the user typed while the model worked."""
    element = f"<{name}>{body}"
    if INSTRUCTIONS.match(element):
        return Speaker.INSTRUCTIONS
    return Speaker.HARNESS if appended_at(element) is None else Speaker.PERSON


def _without_tags(body: str) -> str:
    """A notice may hold another, and that may be made of fields: each becomes a line."""
    if tags_of(body) and not is_notice(body):
        return _fields(body)
    return "\n".join(
        _fields(text) if name and tags_of(text) else text.strip() for name, text in _split(body) if text.strip()
    )


def _fields(body: str) -> str:
    fields = [(_as_words(each.name), each.body.strip()) for each in elements(body)]
    fields.sort(key=lambda field: field[0] != "summary")
    return "\n".join(text if name == "summary" else f"{name}: {text}" for name, text in fields if text)


def _as_words(name: str) -> str:
    return re.sub("[-_]+", " ", name).lower()
