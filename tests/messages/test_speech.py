import pytest

from proxy.messages.message import Message
from proxy.messages.speech import title_of, voices_in
from proxy.simulator import text

REMINDER = "<system-reminder>\nIt is late.\n</system-reminder>"
RULES = "<system-reminder>\nContents of /app/CLAUDE.md:\nUse tabs.\n</system-reminder>"
COMMAND = "<command-message>review is running…</command-message>\n<command-name>/review</command-name>\n"
TASK = "<task-notification>\n<task-id>b7</task-id>\n<summary>The build ended</summary>\n</task-notification>"
LATE = ("harness", "system reminder", "It is late.")


def said(*texts, role="user"):
    return Message.make(role, [text(each) for each in texts])


def heard(*messages):
    found = voices_in(messages).values()
    return [(voice.speaker.name.lower(), voice.label, voice.text) for voices in found for voice in voices]


@pytest.mark.parametrize(
    ("block", "voices"),
    [
        ("Plain words.", []),
        ("Why does <my-tag>this</my-tag> not render?", []),
        (f"What is this?\n```\n{REMINDER}\n```", []),
        ("<task>Fix it.</task>", []),
        (f"{REMINDER}Go on.{REMINDER}", [LATE, ("person", None, "Go on."), LATE]),
        (
            f"{RULES}\nFix it.",
            [
                ("instructions", "system reminder", "Contents of /app/CLAUDE.md:\nUse tabs."),
                ("person", None, "Fix it."),
            ],
        ),
        (f"{COMMAND}<command-args>12</command-args>", [("person", "command", "/review 12")]),
        (TASK, [("harness", "task notification", "The build ended\ntask id: b7")]),
        (
            f"<system-reminder>{TASK}</system-reminder>",
            [("harness", "system reminder", "The build ended\ntask id: b7")],
        ),
        (
            "<local-command-stdout>Set to \x1b[1mopus\x1b[22m</local-command-stdout>",
            [("harness", "command output", "Set to opus")],
        ),
        ("<local-command-stdout></local-command-stdout>", [("harness", "notice", "")]),
        ("[Request interrupted by user]", [("harness", "notice", "[Request interrupted by user]")]),
    ],
)
def test_the_voices_of_a_block(block, voices):
    assert heard(said(block)) == voices


def test_no_person_speaks_in_a_system_message():
    assert heard(said(f"{REMINDER}\nMind it.", role="system")) == [LATE, ("harness", "notice", "Mind it.")]


def test_output_that_answers_an_action_is_a_programs():
    rounds = [said("```bash\nls\n```", role="assistant"), said("<returncode>0</returncode>\na.py")] * 3
    assert {speaker for speaker, _, _ in heard(said("List it."), *rounds)} == {"program"}


@pytest.mark.parametrize(
    ("texts", "title"),
    [
        ([RULES, "Fix the\nbuild."], "Fix the build."),
        ([f"{RULES}\nFix the build."], "Fix the build."),
        (["Why \x1b[31mred\x1b[0m?"], "Why red?"),
        ([COMMAND, "# Review\n\nRead the change."], "/review"),
        ([COMMAND, "<local-command-stdout>Done</local-command-stdout>", "Now fix it."], "Now fix it."),
        ([TASK], "The build ended task id: b7"),
        ([], ""),
    ],
)
def test_a_title_is_what_was_typed(texts, title):
    assert title_of(said(*texts)) == title
