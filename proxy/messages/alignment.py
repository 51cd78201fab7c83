"""Lining a history up with an earlier history of its conversation, to see which messages have changed.

Rounds are paired by their replies. A round that the client has dropped leaves a gap in the numbering, so that refs to
later rounds stay valid.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from propcache import cached_property

from proxy.messages.fingerprint import echoed
from proxy.messages.history import History
from proxy.messages.prose import body
from proxy.messages.words import words_in

ALIKE = 0.5  # the share of a message's words that another must have, to count as an edit of it

Round = list[int]  # the places of its messages


@dataclass(frozen=True)
class Alignment:
    earlier: History  # both histories have their gaps filled with `GONE`
    history: History
    reply: int  # the place of the first message that is newer than all of `earlier`
    was: dict[int, int]  # for each message before `reply` that `earlier` also had, its place there
    replaced: bool  # the client has shortened its history, and put a text of its own, such as a summary, at the start

    @cached_property
    def changed(self) -> list[int]:
        """The places at which the two histories hold different messages."""
        pairs = zip(self.earlier.traits, self.history.traits, strict=False)
        return [at for at, (old, new) in enumerate(pairs) if old.id != new.id]

    @cached_property
    def same_until(self) -> int:
        """How many messages at the start are the same in both histories."""
        return min([*self.changed[:1], self.reply, len(self.earlier)])

    def moved(self, old: int) -> int:
        """The place that a message of `earlier` has now. A dropped message gets that of the next that stayed."""
        return next((at for at, was in self.was.items() if was >= old), self.reply)


def align(earlier: History, sent: History, reply: int) -> Alignment:
    """Line up `sent`, the history as the client sent it, whose message `reply` is the answer to `earlier`."""
    end = len(earlier)
    if earlier.traits[-1].role == "assistant" and sent.traits[reply - 1].role != "assistant":
        end = next(earlier.reply_starts(end))  # a prefill, which has come back as the start of its reply
    old_rounds, new_rounds = _rounds(earlier, end), _rounds(sent, reply)
    paired = _paired(earlier, old_rounds, sent, new_rounds)
    oldest_kept = next((old[0] for old in paired if old), end)
    dropped = [old for old in old_rounds if old[0] < oldest_kept]
    opening = [at for at in sent.opening if at < reply]
    old_opening, alike = _old_opening(earlier, dropped[-1], sent, opening) if dropped else (earlier.opening, True)

    was: dict[int, int] = {}
    gaps, number, expected = [], 0, 0
    for old, new in [(old_opening, opening), *zip(paired, new_rounds, strict=True), ([end], [])]:
        if old and old[0] > max(expected, number):
            gaps.append((number, old[0]))
            number = old[0]
        was |= dict(zip(range(number, number + len(new)), old, strict=False))
        number, expected = number + len(new), old[-1] + 1 if old else expected
    shorter = len(sent) < len(earlier) - len(earlier.gone)
    return Alignment(earlier, sent.with_gaps(gaps), number, was, replaced=shorter and not alike)


def _rounds(history: History, end: int) -> list[Round]:
    starts = [*reversed(list(history.reply_starts(end))), end]
    return [[at for at in range(start, stop) if at not in history.gone] for start, stop in pairwise(starts)]


def _paired(earlier: History, old_rounds: list[Round], sent: History, new_rounds: list[Round]) -> list[Round]:
    """For each new round, the matching old round; an empty list for a round that the client has inserted."""
    in_both = {earlier.traits[old[0]].id for old in old_rounds} & {sent.traits[new[0]].id for new in new_rounds}

    def key(history: History, at: int) -> bytes:
        return history.traits[at].id if history.traits[at].id in in_both else echoed(history.reply(at))

    old_keys = [key(earlier, old[0]) for old in old_rounds]
    counts = Counter(old_keys)
    places = {each: place for place, each in enumerate(old_keys) if counts[each] == 1}
    paired: list[Round] = [[] for _ in new_rounds]
    end, unpaired = len(old_rounds), list[int]()

    def pair_edited(start: int) -> None:
        """Between two matched replies, take the new replies that match nothing for edits of the old ones there."""
        for position, old in zip(unpaired, reversed(range(start, end)), strict=False):
            paired[position] = old_rounds[old]
        unpaired.clear()

    for position in reversed(range(len(new_rounds))):
        wanted, next_up = key(sent, new_rounds[position][0]), end - 1 - len(unpaired)
        place = next_up if next_up >= 0 and old_keys[next_up] == wanted else places.get(wanted, end)
        if place < end:
            pair_edited(place + 1)
            paired[position], end = old_rounds[place], place
        else:
            unpaired.append(position)
    pair_edited(0)
    return paired


def _old_opening(earlier: History, last_dropped: Round, sent: History, opening: Round) -> tuple[Round, bool]:
    """The messages of `earlier` that are the opening now that a window slid, and whether the opening resembles them."""
    # A sliding window starts with the old opening, with the end of the last round that it dropped, or with new text.
    ending = [at for at in last_dropped if earlier.traits[at].role != "assistant"][-len(opening) :]
    words = words_at(sent, opening)
    as_before, as_ending = (_share(words_at(earlier, old), words) for old in (earlier.opening, ending))
    if as_ending > as_before and as_ending >= ALIKE:
        return ending, True
    return earlier.opening, as_before >= ALIKE or not opening


def words_at(history: History, places: list[int]) -> set[str]:
    return {word for at in places for block in history[at].blocks for word in words_in(body(block))}


def _share(old: set[str], new: set[str]) -> float:
    return len(old & new) / len(old) if old else 0
