"""What every part of the carry-over reads: the history, who spoke in it, its calls, and what is being removed."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from propcache import cached_property

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.changes import Changes
from proxy.compaction.carry_over.pairing import calls_in
from proxy.compaction.draft import Draft
from proxy.compaction.view import Entry
from proxy.messages.history import History
from proxy.messages.prose import as_written
from proxy.messages.speech import Speaker, Speech, speech_in

# One turn builds several carry-overs from one history: with and without a summary, and in two stages.
_read = WeakKeyDictionary[History, tuple[list[Speech], list[Call]]]()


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
