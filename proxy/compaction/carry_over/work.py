"""What every section of the carry-over reads: the history, who spoke in it, its calls, and what is being removed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from posixpath import basename
from weakref import WeakKeyDictionary

from propcache import cached_property

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.files import Changes
from proxy.compaction.carry_over.shell import written_by
from proxy.compaction.checkpoint import Summary
from proxy.compaction.draft import Draft
from proxy.messages.blocks import CALLS, by_code, text_block
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.messages.prose import as_written
from proxy.messages.speech import SHELL_FENCE, Speaker, Speech, action_in, speech_in

# A memo, since one turn builds several carry-overs from one history: with and without a summary, and in two stages.
_read = WeakKeyDictionary[History, tuple[list[Speech], list[Call]]]()

PARAMETER = re.compile(
    r"<(?:parameter[= ](?:name=)?\"?(\w+)\"?|(\w+))>\n?(.*?)\n?(?:</(?:parameter|\2)>|\Z)", re.DOTALL
)


class Work:
    """One cut: the entries that stay before and after it, the messages that it removes, and what happened in them."""

    def __init__(self, draft: Draft, head_end: int, tail_start: int, summary: Summary | None, target: float) -> None:
        self.draft, self.history, self.policy, self.target = draft, draft.history, draft.policy, target
        self.summary_depth = summary.depth if summary else 0
        if self.history not in _read:
            speech = speech_in(messages := list(self.history))
            _read[self.history] = speech, calls_in(messages, speech)
        self.speech, self.calls = _read[self.history]  # of the whole history
        self.typed = [speech for speech in self.speech if speech.speaker == Speaker.PERSON]
        self.head, self.tail = draft.entries[:head_end], draft.entries[tail_start:]
        end = self.tail[0].at if self.tail else len(self.history)
        self.changes = Changes(self.calls, end)
        # The head's rounds go too if they show a file's old text, since the cut removes the edits to it.
        if rounds := self.head[draft.opening :]:
            early = [call for call in self.calls if rounds[0].at <= call.at <= rounds[-1].at]
            self.head = self.head[: draft.opening] if any(map(self.changes.outdated_by, early)) else self.head
        self.removed = range(self.head[-1].at + 1 if self.head else 0, end)

    @cached_property
    def removed_calls(self) -> list[Call]:
        """The calls that the cut removes. A cut inside a paused turn removes only the first calls of a message."""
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
            and not by_code(call.block)
            and call.result.get("status") != "running"
        ]

    def removed_speech(self, speaker: Speaker) -> list[Speech]:
        return [speech for speech in self.speech if speech.speaker == speaker and speech.at in self.removed]

    def reply(self, at: int) -> str:
        """What the assistant wrote in this message, its progress notes included."""
        message, notes = self.history[at], self.draft.limits.progress_notes
        blocks = [as_written(block, notes) for block in message.blocks] if message.role == "assistant" else []
        return "\n".join(block["text"] for block in blocks if block["type"] == "text").strip()

    def reply_before(self, speech: Speech) -> tuple[int, str]:
        """The place and text of the reply that these words follow."""
        traits = self.history.traits
        at = next((at for at in reversed(range(speech.at)) if traits[at].role == "assistant"), None)
        return (0, "") if at is None else (at, self.reply(at))


def calls_in(messages: Sequence[Message], speech: Sequence[Speech] = ()) -> list[Call]:
    """A history's calls in order, each with its result. Ids can recur, so a result goes to the latest such call."""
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
    """Where a command runs a script that the agent wrote, count the files that the script names as changed."""
    scripts, files_in = dict[str, str](), cache(written_by)
    for call in calls:
        if call.command and (line := call.command_line):
            scripts |= dict.fromkeys(map(basename, call.command.rewrites), line) if "<<" in line else {}
            for script in dict.fromkeys(call.command.runs):
                call.command.rewrites += files_in(scripts.get(basename(script), ""), call.folder)
        else:
            scripts |= {basename(edit.path): edit.new for edit in call.edits if edit.new and edit.old is None}


def _spoken(reply: Message, at: int, output: list[Speech]) -> Call | None:
    """The action in a reply and the output that answered it, as a call."""
    if reply.role != "assistant" or not (action := action_in(reply)):
        return None
    index = max(index for index, block in enumerate(reply.blocks) if block["type"] == "text")
    call = Call(reply.blocks[index], at, index, text_block("\n".join(speech.text for speech in output)))
    call.result_at, call.result_index, call.name = output[-1].at, output[-1].index, action.name[:40] or "shell"
    tagged = {(a or b): value for a, b, value in PARAMETER.findall(action.body)} if action.body[:1] == "<" else {}
    call.arguments = tagged or {"command" if SHELL_FENCE.fullmatch(action.name) else "input": action.body}
    return call
