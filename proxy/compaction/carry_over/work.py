"""What every part of the carry-over reads: the history, who spoke in it, its calls, and what is being removed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from posixpath import basename
from weakref import WeakKeyDictionary

from propcache import cached_property

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.files import Changes
from proxy.compaction.carry_over.shell import written_by
from proxy.compaction.draft import Draft
from proxy.compaction.view import Entry
from proxy.messages.blocks import CALLS, text_block
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.messages.prose import as_written
from proxy.messages.speech import SHELL_FENCE, Speaker, Speech, action_in, speech_in

# One turn builds several carry-overs from one history: with and without a summary, and in two stages.
_read = WeakKeyDictionary[History, tuple[list[Speech], list[Call]]]()

PARAMETER = re.compile(
    r"<(?:parameter[= ](?:name=)?\"?(\w+)\"?|(\w+))>\n?(.*?)\n?(?:</(?:parameter|\2)>|\Z)", re.DOTALL
)


def speech_and_calls(history: History) -> tuple[list[Speech], list[Call]]:
    if history not in _read:
        speech = speech_in(messages := list(history))
        _read[history] = speech, calls_in(messages, speech)
    return _read[history]


@dataclass(frozen=True)
class Work:
    draft: Draft
    target: float
    head: list[Entry]
    tail: list[Entry]
    removed: range
    summary_depth: int  # a summary covers the history up to here
    speech: list[Speech]  # these two are of the whole history
    calls: list[Call]
    changes: Changes

    @cached_property
    def removed_calls(self) -> list[Call]:
        """A cut inside a paused turn can leave the later part of a message in the tail."""
        first = [entry for entry in self.tail if entry.at == self.removed.stop]
        staying = {block.get("id") for entry in first for block in entry.message.blocks}
        split = bool(first) and all(entry.origin == "history" for entry in first)
        return [
            call
            for call in self.calls
            if call.at in self.removed or (split and call.at == first[0].at and call.block.get("id") not in staying)
        ]

    @cached_property
    def keepable(self) -> list[Call]:
        """The removed calls that can stand as a round of their own, and that ended with their first result."""
        return [
            call
            for call in self.removed_calls
            if call.block["type"] in ("tool_use", "text")
            and call.result
            and not call.by_code
            and call.result.get("status") != "running"
        ]

    @cached_property
    def typed(self) -> list[Speech]:
        return [speech for speech in self.speech if speech.speaker == Speaker.PERSON]

    def removed_speech(self, speaker: Speaker) -> list[Speech]:
        return [speech for speech in self.speech if speech.speaker == speaker and speech.at in self.removed]

    def reply(self, at: int) -> str:
        """What the assistant wrote in this message, its progress notes included."""
        message, notes = self.draft.history[at], self.draft.limits.progress_notes
        blocks = [as_written(block, notes) for block in message.blocks] if message.role == "assistant" else []
        return "\n".join(block["text"] for block in blocks if block["type"] == "text").strip()

    def reply_before(self, speech: Speech) -> tuple[int, str]:
        """The reply that these words follow, and its place."""
        traits = self.draft.history.traits
        at = next((at for at in reversed(range(speech.at)) if traits[at].role == "assistant"), None)
        return (0, "") if at is None else (at, self.reply(at))


def calls_in(messages: Sequence[Message], speech: Sequence[Speech] = ()) -> list[Call]:
    """In order. Ids can recur, so a result belongs to the latest reply that has its id."""
    calls: list[Call] = []
    by_id: dict[str, list[Call]] = {}
    outputs: dict[int, list[Speech]] = defaultdict(list)
    for each in speech:
        if each.speaker == Speaker.PROGRAM:
            outputs[each.at].append(each)
    for at, message in enumerate(messages):
        if at in outputs and (spoken := _spoken(messages[at - 1], at - 1, outputs[at])):
            calls.append(spoken)
        for index, block in enumerate(message.blocks):
            if block["type"] in CALLS:
                calls.append(call := Call(block, at, index))
                by_id[block["id"]] = [*(other for other in by_id.get(block["id"], []) if other.at == at), call]
            elif asked := by_id.get(block.get("tool_use_id", "")):
                call = next((call for call in asked if not call.result), asked[-1])
                call.running = block.get("status") == "running"
                if not call.result:
                    call.result, call.result_at, call.result_index = block, at, index
    _follow_scripts(calls)
    return calls


def _follow_scripts(calls: list[Call]) -> None:
    """To run a script that the agent wrote may change the files that the script names."""
    scripts, files_in = dict[str, str](), cache(written_by)
    for call in calls:
        if call.command and (line := call.command_line):
            scripts |= dict.fromkeys(map(basename, call.command.rewrites), line) if "<<" in line else {}
            for script in dict.fromkeys(call.command.runs):
                call.command.rewrites += files_in(scripts.get(basename(script), ""), call.folder)
        else:
            scripts |= {basename(edit.path): edit.new for edit in call.edits if edit.new and edit.old is None}


def _spoken(reply: Message, at: int, output: list[Speech]) -> Call | None:
    if reply.role != "assistant" or not (action := action_in(reply)):
        return None
    index = max(index for index, block in enumerate(reply.blocks) if block["type"] == "text")
    call = Call(reply.blocks[index], at, index, text_block("\n".join(speech.text for speech in output)))
    call.result_at, call.result_index, call.name = output[-1].at, output[-1].index, action.name[:40] or "shell"
    tagged = {(a or b): value for a, b, value in PARAMETER.findall(action.body)} if action.body[:1] == "<" else {}
    call.arguments = tagged or {"command" if SHELL_FENCE.fullmatch(action.name) else "input": action.body}
    return call
