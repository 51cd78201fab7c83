"""Who spoke in the user's role: a person, the harness, or a program whose output comes back as text.

The harness is the client's own program, such as Claude Code. No field tells the speakers apart, so this goes by shape
and position: what is wrapped in tags, what recurs, what sits beside a result, and what answers an action. Patterns for
one client's habits only add to that. When in doubt a person spoke, since losing their words is the greater harm.

`speech_in` gives each text block one speaker, for the carry-over. `voices_in` splits a block further, for display.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple

from proxy.messages.blocks import text_of
from proxy.messages.codec import Json
from proxy.messages.message import Message
from proxy.messages.prose import without_codes

RECURS = 3  # a person seldom says the same thing this often while tools run
STEADY_REPLIES = 8  # this many replies, nearly all ending in a command, mark an agent
EXPANSION_CHARS = 150  # a skill's or a slash command's text is longer than this
ASIDE_CHARS = 40  # the arguments of a command that only changes a setting are shorter

ANY_TAG = re.compile(r"<([A-Za-z][\w-]{0,60})(?:\s[^<>]{0,300})?>")
CLOSING_TAG = re.compile(r"</([A-Za-z][\w-]{0,60})>")
PERSONS_TAG = re.compile(r"(?:.*[-_])?(?:task|feedback|answer|query|request|prompt|question|args)|user[-_]\w+", re.I)
WORD_BREAK = re.compile(r"[-_]")
HARNESS_WORDS = {"system", "environment", "reminder", "notification", "notice", "local", "command", "ide", "editor"}
HARNESS_WORDS |= {"workspace", "session", "turn", "hook", "bash", "stdout", "stderr", "subagent", "instructions"}
NOTE = re.compile(r"Tool loaded\.|\[(Request interrupted|[Ii]mage)[^\]\n]{0,300}\]|Caveat: The messages below.*")
INSTRUCTIONS = re.compile(
    r"\s*(<(skill|EXTRA_INFO|\w*_instructions)\b|Base directory for this skill|# \w+\.md instructions)"
    r"|\s*<system-reminder>.{0,600}?Contents of \S{0,500}\.md",
    re.DOTALL,
)
SLASH_COMMAND = re.compile(r"\s*<command-(name|message)>")
COMMAND_ARGUMENTS = re.compile(r"<command-args>([^<]*)")
# Output is framed by a tag, a bracket or a label: "<returncode>", "[read_file for 'a'] Result:", "Observation:".
FRAME = re.compile(r"\s*(<[A-Za-z][\w-]*[ >]|[\[{]|```|[^\W\d][\w ]{1,30}[:\uff1a])")
SHELL_FENCE = re.compile(r"(?:bash|sh|shell|zsh|console|powershell|\w*_?(?:command|bash)\w*)?", re.I)
LAST_TAG = re.compile(rf"{CLOSING_TAG.pattern}\Z")
EXAMPLE = re.compile(r"^</(\w+_\w+)>$", re.MULTILINE)
LABELLED_ACTION = re.compile(
    r"^(?:Action|Acción|Ação|Aktion|Azione|Действие|行动|行動|アクション) ?\d*[:\uff1a][ \t]*(.+)",
    re.MULTILINE | re.DOTALL,
)
JSON_ACTION = re.compile(
    r'^\{(?=.{0,2000}?"(?:tool|tool_name|action|function|command)" ?:).*\}\Z', re.MULTILINE | re.DOTALL
)
ASKS_USER = re.compile(r"ask.?(user|human|followup)|question|user.?input|exit.?plan|attempt.?completion", re.I)

REMINDER = "<system-reminder>"
# Every result is searched with this pattern, so each repetition in it is bounded.
APPENDED = re.compile(r"Contents of \S{0,500}(CLAUDE|AGENTS)\S{0,100}\.md|user sent (a new|the following) message")
USERS_ELEMENT = re.compile(r"</(feedback|user[-_]\w{1,20})>")
USER_SPOKE = re.compile(
    r"user (has )?(answered|rejected|denied|declined|refused|doesn.t want|does not want)"
    r"|(rejected|denied|declined) by (the )?user|permission (to use|for) .{0,200}denied"
)


class Speaker(Enum):
    PERSON = auto()
    HARNESS = auto()
    INSTRUCTIONS = auto()  # the harness, bringing a skill or a project's rules
    PROGRAM = auto()


@dataclass(slots=True)
class Speech:
    """One text block in the user's role."""

    at: int
    index: int
    text: str
    mid_turn: bool  # the model had not finished, so the text steers a request and does not start one
    speaker: Speaker


class Action(NamedTuple):
    """The command that ends a reply, from an agent that has no tools and acts through text."""

    name: str  # the fence's language, or the tag
    body: str


class Element(NamedTuple):
    name: str
    body: str
    start: int  # of its opening tag
    end: int  # of its closing tag


def speech_in(messages: Sequence[Message]) -> list[Speech]:
    """Every text in the user's role, in order, with its speaker."""
    found: list[Speech] = []
    accompanying: list[Speech] = []
    answers: list[tuple[Speech, Action]] = []
    calls: list[Json] = []
    action, replies = None, 0
    for at, message in enumerate(messages):
        if message.role == "assistant":
            calls = [block for block in message.blocks if block["type"] == "tool_use"]
            action, replies = None if calls else action_in(message), replies + 1
        elif message.role == "user" and not message.traits.only_results:
            texts = [
                Speech(at, index, block["text"], bool(calls), _by_shape(block["text"], mid_turn=bool(calls)))
                for index, block in enumerate(message.blocks)
                if block["type"] == "text" and block["text"].strip()
            ]
            _by_call(texts, calls, message)
            found += texts
            accompanying += texts if calls or len(texts) > 1 else []
            if action and texts:
                answers.append((texts[0], action))
                action = None
    _by_unknown_tags(found, messages)
    _slash_commands(found)
    _by_recurrence(accompanying)
    if _acts_in_text(answers, replies):
        _mark_output(found, answers)
    return found


def action_in(reply: Message) -> Action | None:
    """The action that a reply ends with: a code fence, an element, an "Action:" line, or a JSON object."""
    text = next((block["text"] for block in reversed(reply.blocks) if block["type"] == "text"), "").rstrip()
    if text.endswith("\n```") and (start := ("\n" + text).rfind("\n```", 0, len(text) - 3)) >= 0:
        language, _, body = text[start + 3 : -3].partition("\n")
        return Action(language.strip(), body.strip())
    if (tag := LAST_TAG.search(text[-70:])) and (start := text.rfind(f"<{tag[1]}")) >= 0:
        return Action(tag[1], text[start : -len(tag[0])].partition(">")[2].strip())
    if labelled := LABELLED_ACTION.search(text):
        return Action("action", labelled[1])
    json = JSON_ACTION.search(text) if text.endswith("}") else None
    return Action("action", json[0]) if json else None


def elements(text: str) -> Iterator[Element]:
    """The outermost XML-like elements of a text. A tag that is never closed is plain text."""
    last_closed, end = {tag[1]: tag.start() for tag in CLOSING_TAG.finditer(text)}, 0
    while tag := ANY_TAG.search(text, end):
        end = tag.end()
        if last_closed.get(tag[1], -1) >= end:
            close = text.index(closing := f"</{tag[1]}>", end)
            end = close + len(closing)
            yield Element(tag[1], text[tag.end() : close], tag.start(), end)


def _tags_of(text: str) -> list[str]:
    """The names of a text's elements, if it holds nothing but elements. Empty elements after the first are skipped."""
    names: list[str] = []
    end = 0
    for each in elements(text) if text.lstrip().startswith("<") else []:
        if text[end : each.start].strip():
            return []
        names += [each.name] if each.body.strip() or not names else []
        end = each.end
    return [] if text[end:].strip() else names


def _is_harness_tag(name: str) -> bool:
    """Judge a tag by the words of a compound name. People write <context>, but hardly <environment_context>."""
    words = WORD_BREAK.split(name.lower())
    return len(words) > 1 and not HARNESS_WORDS.isdisjoint(words) and not PERSONS_TAG.fullmatch(name)


def _shape_of(text: str) -> str:
    """What stays the same when a harness repeats a note with a new time or count."""
    return re.sub(r"\d+", "", text[:200])


def has_users_word(output: str) -> bool:
    """Whether a tool's output opens with the user's answer or refusal, or ends with their next request."""
    start = output[:300].lower()
    likely = "user" in start or "denied" in start  # far quicker to look for than the pattern
    return bool((likely and USER_SPOKE.search(start)) or USERS_ELEMENT.search(output[-1_000:]))


def appended_at(output: str) -> int | None:
    """Where a harness has put project rules, or what the user typed meanwhile, after a tool's output."""
    first = output.find(REMINDER)
    found = APPENDED.search(output, first) if first >= 0 else None
    return output.rfind(REMINDER, 0, found.start()) if found else None


def _by_shape(text: str, *, mid_turn: bool = False) -> Speaker:
    """The speaker, as far as the text alone shows it."""
    if INSTRUCTIONS.match(text):
        return Speaker.INSTRUCTIONS
    if NOTE.fullmatch(text.strip()):
        return Speaker.HARNESS
    if not (tags := _tags_of(text)) or appended_at(text) is not None:
        return Speaker.PERSON
    is_harness = not any(map(PERSONS_TAG.fullmatch, tags)) if mid_turn else all(map(_is_harness_tag, tags))
    return Speaker.HARNESS if is_harness else Speaker.PERSON


def _by_unknown_tags(found: list[Speech], messages: Sequence[Message]) -> None:
    """Give a text in compound tags to the harness if it comes beside a person's words, or if its tag recurs."""
    typed = [speech for speech in found if speech.speaker == Speaker.PERSON and appended_at(speech.text) is None]
    tagged = [(speech, tags[0]) for speech in typed if (tags := _tags_of(speech.text)) and all(map(_is_compound, tags))]
    replies = list(accumulate(message.role == "assistant" for message in messages))
    plain = Counter(replies[speech.at] for speech in typed) - Counter(replies[speech.at] for speech, _ in tagged)
    counts = Counter(tag for _, tag in tagged)
    for speech, tag in tagged:
        if plain[replies[speech.at]] or counts[tag] >= RECURS:
            speech.speaker = Speaker.HARNESS


def _is_compound(tag: str) -> bool:
    return bool(WORD_BREAK.search(tag)) and not PERSONS_TAG.fullmatch(tag)


def _by_call(texts: list[Speech], calls: list[Json], message: Message) -> None:
    """Mark a skill's text as instructions. It comes beside the result when that only says "loaded"."""
    skills = {call["id"] for call in calls if "skill" in str(call.get("name")).lower()}
    owed = sum(b.get("tool_use_id") in skills and len(text_of(b)) < EXPANSION_CHARS for b in message.blocks)
    long = [speech for speech in texts if speech.speaker != Speaker.HARNESS and len(speech.text) > EXPANSION_CHARS]
    for speech in long[:owed]:
        speech.speaker = Speaker.INSTRUCTIONS


def _slash_commands(found: list[Speech]) -> None:
    """Mark a command that expands into a prompt as a person's, and one that the client answers as the harness's."""
    for speech, after in zip(found, [*found[1:], None], strict=False):
        if not (SLASH_COMMAND.match(speech.text) and after and after.at - speech.at <= 1):
            continue
        arguments = COMMAND_ARGUMENTS.search(speech.text)
        if after.text.lstrip().startswith("<local-command"):
            if not arguments or len(arguments[1]) < ASIDE_CHARS:
                speech.speaker = Speaker.HARNESS
        elif after.speaker == Speaker.INSTRUCTIONS or after.text.startswith(("# ", "`")):
            speech.speaker, after.speaker = Speaker.PERSON, Speaker.INSTRUCTIONS


def _by_recurrence(texts: list[Speech]) -> None:
    """Give the harness the texts that keep recurring beside a result or beside other words."""
    texts = [speech for speech in texts if speech.speaker == Speaker.PERSON]
    counts = Counter(_shape_of(speech.text) for speech in texts)
    with_other_words = {speech.at for speech in texts if counts[_shape_of(speech.text)] < RECURS}
    for speech in texts:
        if counts[_shape_of(speech.text)] >= RECURS and (speech.mid_turn or speech.at in with_other_words):
            speech.speaker = Speaker.HARNESS


def _acts_in_text(answers: list[tuple[Speech, Action]], replies: int) -> bool:
    """Whether this is an agent that acts through text."""
    # A chat also has replies that end in code, but its answers do not share a frame and are not mostly output.
    if max(_frames(answers).values(), default=0) >= RECURS:
        return True
    commands = [speech for speech, action in answers if SHELL_FENCE.fullmatch(action.name)]
    outputs = sum("\n" in speech.text.strip() for speech in commands)
    return len(commands) >= max(STEADY_REPLIES, 0.9 * (replies - 1)) and outputs > len(commands) / 2


def _frames(answers: list[tuple[Speech, Action]]) -> Counter[str]:
    return Counter(frame for speech, _ in answers if (frame := _frame(speech.text)))


def _frame(text: str) -> str:
    return match[1] if (match := FRAME.match(text)) else ""


def _mark_output(found: list[Speech], answers: list[tuple[Speech, Action]]) -> None:
    """For an agent that acts through text, mark the answers to its actions as program output."""
    frames = _frames(answers)
    usual = {frame for frame, count in frames.items() if count >= RECURS or frame[0] in "<[{"}
    framed = sum(frames[frame] for frame in usual) > len(answers) / 2
    acted = {speech.at for speech, action in answers if not ASKS_USER.search(action.name)}
    output = {
        speech.at
        for speech, action in answers
        if speech.at in acted
        and (not framed or _frame(speech.text) in usual or f">{action.body[:60]}" in speech.text)
        and not any(USER_SPOKE.match(row.removeprefix("the ")) for row in speech.text[:300].lower().splitlines())
    }
    counts = Counter(_shape_of(speech.text) for speech in found)
    first = {speech.at: speech for speech, _ in answers}
    for speech in found:
        speech.mid_turn |= speech.at in acted
        if speech.at in output and (speech is first[speech.at] or _follows_label(speech, first[speech.at])):
            speech.speaker = Speaker.PROGRAM
        elif speech.speaker == Speaker.PERSON and _is_complaint(speech, counts[_shape_of(speech.text)]):
            speech.speaker = Speaker.HARNESS


def _is_complaint(speech: Speech, times: int) -> bool:
    """Whether a harness is saying that it cannot run a reply. Such a text has lines that recur, or an example."""
    example = EXAMPLE.search(speech.text)
    has_example = speech.mid_turn and example is not None and not PERSONS_TAG.fullmatch(example[1])
    return speech.at > 0 and "\n" in speech.text and (times > 1 or has_example)


def _follows_label(speech: Speech, first: Speech) -> bool:
    """Whether this is the output after a label. Some clients send "[read_file] Result:" as a block of its own."""
    return speech.index == first.index + 1 and first.text.rstrip().endswith(":")


# Voices: the same texts as people read them, in the page, the commands and titles. Nothing below reaches a model.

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
MOST_TAGS = 50  # bounds the time, since each tag's search for its closing tag can run to the text's end
TITLE_SOURCE_CHARS = 200_000


class Voice(NamedTuple):
    """A piece of a text block with one speaker, without the harness's tags or a terminal's colour codes."""

    speaker: Speaker
    label: str | None  # None for a person's own words
    text: str


def voices_in(messages: Sequence[Message]) -> dict[tuple[int, int], list[Voice]]:
    """The voices of each user or system text that is more than a person's plain words, by message and block."""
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
    """A session's title: the last thing that a person typed in the opening, or else the harness's last words."""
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
    """Split one text block into voices. `typed` says whether a person could have written in this message."""
    text = without_codes(text)
    if speaker == Speaker.PROGRAM:
        return [Voice(speaker, UNTAGGED[speaker], text.strip())]
    pieces = [(name, body) for name, body in _split(text) if body.strip()]
    command = {name: body.strip() for name, body in pieces if name in COMMAND_TAGS}
    voices = []
    for name, body in pieces:
        if name is None:
            # The block's speaker was judged by its start, so the words after a notice are judged anew.
            who = _by_shape(body) if typed and pieces[0][0] else speaker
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
    """Split a text into the harness's elements, by name, and the text between. A quoted element counts as text."""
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


def _is_wrapper(tag: str) -> bool:
    return tag in COMMAND_TAGS or _is_harness_tag(tag)


def _speaker_within(name: str, body: str) -> Speaker:
    """Who speaks inside an element. A reminder may carry a project's rules, or what the user typed meanwhile."""
    element = f"<{name}>{body}"
    if INSTRUCTIONS.match(element):
        return Speaker.INSTRUCTIONS
    return Speaker.HARNESS if appended_at(element) is None else Speaker.PERSON


def _without_tags(body: str) -> str:
    """A notice's text without tags. A notice may hold other notices, and each of their fields becomes a line."""
    if not all(map(_is_harness_tag, _tags_of(body))):
        return _fields(body)
    pieces = [(name, text.strip()) for name, text in _split(body) if text.strip()]
    return "\n".join(_fields(text) if name and _tags_of(text) else text for name, text in pieces)


def _fields(body: str) -> str:
    fields = [(_as_words(each.name), each.body.strip()) for each in elements(body)]
    fields.sort(key=lambda field: field[0] != "summary")
    return "\n".join(text if name == "summary" else f"{name}: {text}" for name, text in fields if text)


def _as_words(name: str) -> str:
    return re.sub("[-_]+", " ", name).lower()
