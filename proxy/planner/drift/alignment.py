"""Where each message of a drifted history stood in an earlier one. Rounds are paired by their replies."""

from dataclasses import dataclass

from proxy.messages.history import History
from proxy.messages.prose import body
from proxy.planner.drift.replies import essence, reply_at, reply_starts
from proxy.planner.drift.typed import timeless

ALIKE = 0.5  # the share of a message's words that another must have, to be the same one changed


@dataclass(frozen=True)
class Alignment:
    places: list[int]  # the number of each message before the reply
    new_opening: bool  # the client has put something of its own in place of the start, such as its own summary


def align(earlier: History, history: History, reply: int) -> Alignment | None:
    """`reply` is where `history` holds the answer to `earlier`. None if it has a message that has no place there."""
    old_rounds = iter(_rounds(earlier, len(earlier)))
    places: list[int] = []
    for new in _rounds(history, reply):
        old = next((old for old in old_rounds if _same_reply(earlier, old[0], history, new[0])), None)
        if old is None or (paired := _pair(earlier, old, history, new)) is None:
            return None
        places[:0] = paired
    first, old_first = history.opening, earlier.opening
    if not first:
        return Alignment(places, new_opening=False)
    if (dropped := next(old_rounds, None)) is None:
        paired = _pair(earlier, old_first, history, first)
        return None if paired is None else Alignment(paired + places, new_opening=False)
    # The window has slid. It opens as it did, or with the end of the last round that it dropped, or with a new text.
    words = _words(history, first)
    ending = [at for at in dropped if earlier.traits[at].role != "assistant"][-len(first) :]
    as_before, as_ending = (_share(_words(earlier, old), words) for old in (old_first, ending))
    paired = _pair(earlier, ending if as_ending > as_before else old_first, history, first)
    if paired is not None and max(as_before, as_ending) >= ALIKE:
        return Alignment(paired + places, new_opening=False)
    return Alignment(first + places, new_opening=True) if len(first) <= [*places, len(earlier)][0] else None


def _rounds(history: History, end: int) -> list[list[int]]:
    """Newest first."""
    starts = list(reply_starts(history, end))
    spans = zip(starts, [end, *starts], strict=False)
    return [[at for at in range(start, stop) if at not in history.gone] for start, stop in spans]


def _same_reply(earlier: History, old: int, history: History, new: int) -> bool:
    if earlier.traits[old].id == history.traits[new].id:
        return True
    return essence(reply_at(earlier, old)) == essence(reply_at(history, new))


def _pair(earlier: History, old: list[int], history: History, new: list[int]) -> list[int] | None:
    """Which of the old messages the new ones are. There are fewer where a note was a message of its own."""
    spare = len(old) - len(new)
    if spare < 0:
        return None
    staying, places = {history.traits[at].id for at in new}, list(old)
    for at in [at for at in reversed(old) if earlier.traits[at].id not in staying][:spare]:
        places.remove(at)
    del places[len(new) :]
    same_roles = [earlier.traits[at].role for at in places] == [history.traits[at].role for at in new]
    return places if same_roles else None


def _words(history: History, places: list[int]) -> set[str]:
    return {word for at in places for block in history[at].blocks for word in timeless(body(block)).split()}


def _share(old: set[str], new: set[str]) -> float:
    return len(old & new) / len(old) if old else 0
