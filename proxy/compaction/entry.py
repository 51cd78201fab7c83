"""One message of a view, and what it stands for."""

from dataclasses import dataclass, replace
from itertools import groupby

from proxy.compaction.checkpoint import Origin
from proxy.messages.history import History
from proxy.messages.message import Message

CARRIED = ("carry-over", "kept")
OWN_PLACE = ("history", "hidden")  # these stand for a message that has not been archived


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


def without_gone(history: History, entries: list[Entry]) -> list[Entry]:
    """Without what the client has dropped, but with all of the carry-over, after the opening as it now is."""
    first, shown = history.opening, {entry.at: entry for entry in entries if entry.origin == "history"}
    # A system message that has no entry is in the carry-over.
    staying = [shown.get(at) or Entry(at, history[at]) for at in first if at in shown or history[at].role == "user"]
    after = first[-1] + 1 if first else 0
    for entry in entries:
        if entry.origin in CARRIED:
            staying.append(replace(entry, at=max(entry.at, after)))
        elif entry.at >= after and entry.at not in history.gone:
            staying.append(entry)
    return _system_last(staying)


def _system_last(entries: list[Entry]) -> list[Entry]:
    """A user message may not follow a system message, as the carry-over would once the rounds between have gone."""
    ordered: list[Entry] = []
    for _, group in groupby(entries, lambda entry: entry.message.role == "assistant"):
        run = list(group)
        if any(entry.origin == "carry-over" for entry in run):
            run.sort(key=lambda entry: entry.message.role == "system")
        ordered += run
    return ordered
