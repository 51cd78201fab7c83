"""What a person said, and what a harness added. No field tells them apart, so this goes by clients' habits."""

import re

from proxy.messages.message import Message

# A slash command's arguments are typed, so one that has any is not among these.
NOTICE = re.compile(
    r"\s*<(\w+[-_](?:reminder|notification)|local-command-\w+|command-(?:name|message))>.*?</\1>"
    r"|\s*<command-args>\s*</command-args>",
    re.DOTALL,
)
REMINDER = "<system-reminder>"
APPENDED = re.compile(r"Contents of \S*(CLAUDE|AGENTS)\S*\.md|user sent (a new|the following) message")
RULE = re.compile(r"\b(never|always|must|only|do not|don.t|rule|important|remember)\b", re.IGNORECASE)


def sounds_like_rule(text: str) -> bool:
    """A hint, for when not all can stay. It knows only English."""
    return bool(RULE.search(text))


def is_notice(text: str) -> bool:
    """Nothing but a harness's tags."""
    end = 0
    while match := NOTICE.match(text, end):
        end = match.end()
    return end > 0 and not text[end:].strip()


def user_texts(message: Message) -> list[str]:
    return [block["text"] for block in message.blocks if block["type"] == "text"] if message.role == "user" else []


def typed_texts(message: Message) -> list[str]:
    return [text for text in user_texts(message) if not is_notice(text)]


def appended_at(output: str) -> int | None:
    """Where a harness has put project rules, or what the user typed meanwhile, after a tool's output."""
    first = output.find(REMINDER)
    found = APPENDED.search(output, first) if first >= 0 else None
    return output.rfind(REMINDER, 0, found.start()) if found else None
