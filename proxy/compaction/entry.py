"""One message of a view, and what it stands for."""

from dataclasses import dataclass, replace

from proxy.compaction.checkpoint import Origin
from proxy.messages.message import Message


@dataclass(slots=True)
class Entry:
    at: int  # the message of the history that it shows or stands for; past the end for a reply under way
    message: Message
    origin: Origin = "history"
    exempt: int = 0  # tokens outside the budget


def as_the_model_reads(entries: list[Entry]) -> list[Entry]:
    """The same messages, sized without the results that go to a script. Only the message before can tell which."""
    sized = list(entries)
    for start in [position for position, entry in enumerate(entries) if entry.message.traits.script_calls]:
        calls, position = entries[start].message.traits.script_calls, start + 1
        while position < len(sized) and sized[position].message.role == "assistant":
            calls += sized[position].message.traits.script_calls
            position += 1
        while position < len(sized) and (entry := sized[position]).message.role == "user":
            sized[position] = replace(entry, message=entry.message.answering_script(calls))
            position += 1
    return sized
