"""The messages that a client has dropped, as a sliding window does.

Those that stay keep their numbers. So a checkpoint holds as it is, and so do the refs that it names.
"""

from collections.abc import Iterable

from proxy.messages.history import Gaps
from proxy.planner.record import Turn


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
