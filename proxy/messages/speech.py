"""What a person said, and what a harness added. No field tells them apart, so this goes by clients' habits."""

import re

# A slash command's arguments are typed, so one that has any is not among these.
NOTICE = re.compile(
    r"\s*<(\w+[-_](?:reminder|notification)|local-command-\w+|command-(?:name|message))>.*?</\1>"
    r"|\s*<command-args>\s*</command-args>",
    re.DOTALL,
)
REMINDER = "<system-reminder>"
# Every new result is searched with this, so each repeat is bounded.
APPENDED = re.compile(r"Contents of \S{0,500}(CLAUDE|AGENTS)\S{0,100}\.md|user sent (a new|the following) message")
USER_SPOKE = re.compile(
    r"user (has )?(answered|rejected|denied|declined|refused|doesn.t want|does not want)"
    r"|(rejected|denied|declined) by (the )?user|permission (to use|for) .{0,200}denied"
)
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


def holds_users_word(output: str) -> bool:
    """A tool's output is the user's answer or refusal, or has their words appended."""
    start = output[:300].lower()
    likely = "user" in start or "denied" in start  # far quicker to look for than the pattern
    return bool(likely and USER_SPOKE.search(start)) or appended_at(output) is not None


def appended_at(output: str) -> int | None:
    """Where a harness has put project rules, or what the user typed meanwhile, after a tool's output."""
    first = output.find(REMINDER)
    found = APPENDED.search(output, first) if first >= 0 else None
    return output.rfind(REMINDER, 0, found.start()) if found else None
