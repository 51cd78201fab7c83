"""Views of a history from which the client has dropped messages, as a sliding window does.

The messages that stay keep their numbers. So a checkpoint holds as it is, and so do the refs that it names.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from proxy.compaction.checkpoint import Checkpoint
from proxy.compaction.view import Entry, View
from proxy.messages.history import Gaps, History
from proxy.planner.record import Turn

CARRIED = ("carry-over", "kept")


def gaps(turn: Turn) -> Gaps:
    return turn.drift.gaps if turn.drift else []


def length(turn: Turn) -> int:
    """Of its history with the gaps, which is the number of its reply."""
    return turn.depth + sum(stop - start for start, stop in gaps(turn))


def gaps_between(places: Iterable[int]) -> list[tuple[int, int]]:
    """The numbers that these ascending ones skip."""
    found, expected = [], 0
    for at in places:
        if at > expected:
            found.append((expected, at))
        expected = at + 1
    return found


def opening(history: History) -> list[int]:
    """The messages before the first reply."""
    end = next((at for at, traits in enumerate(history.traits) if traits.role == "assistant"), len(history))
    return [at for at in range(end) if at not in history.gone]


def view_of(history: History, checkpoint: Checkpoint | None) -> View:
    """Without what the client has dropped, but with all of the carry-over, after the opening as it now is."""
    view = View.of(history, checkpoint)
    if not history.gone:
        return view
    first = opening(history)
    shown = {entry.at: entry for entry in view.entries if entry.origin == "history"}
    # A system message that has no entry is in the carry-over.
    entries = [shown.get(at) or Entry(at, history[at]) for at in first if at in shown or history[at].role == "user"]
    after = first[-1] + 1 if first else 0
    for entry in view.entries:
        if entry.origin in CARRIED:
            entries.append(replace(entry, at=max(entry.at, after)))
        elif entry.at >= after and entry.at not in history.gone:
            entries.append(entry)
    return View(history, checkpoint, _system_last(entries))


def _system_last(entries: list[Entry]) -> list[Entry]:
    """A user message may not follow a system message, as the carry-over would once the rounds between have gone."""
    ordered: list[Entry] = []
    for _, group in groupby(entries, lambda entry: entry.message.role == "assistant"):
        run = list(group)
        if any(entry.origin == "carry-over" for entry in run):
            run.sort(key=lambda entry: entry.message.role == "system")
        ordered += run
    return ordered
