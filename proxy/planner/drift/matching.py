"""Which earlier turn a history continues when the chain of links finds none, and what has changed since."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from proxy.messages.blocks import text_of
from proxy.messages.codec import canonical
from proxy.messages.history import History
from proxy.planner.drift.alignment import align
from proxy.planner.drift.gaps import gaps, gaps_between
from proxy.planner.drift.replies import essence, is_unique, reply_at, reply_starts
from proxy.planner.drift.typed import changed_numbers, timeless, typed
from proxy.planner.record import Drift, Turn

TELLING_BYTES = 200  # of different replies: more than two conversations share by chance
PLACEHOLDER_CHARS = 200
BRACKETS = ("[]", "<>", "()")


class Candidate(NamedTuple):
    """A turn whose trail the history has."""

    turn: Turn
    history: History  # as it was sent
    continued: bool = False


class TypedChange(NamedTuple):
    """A change to what a person typed. An addition leaves all of the old text there."""

    at: int
    removes: bool


@dataclass(frozen=True)
class Match:
    """Both histories have their gaps, so a message has the same number in each."""

    turn: Turn
    earlier: History
    history: History
    drift: Drift | None  # None where the two cannot be lined up, and only the session goes on
    edits: list[TypedChange]
    replaced: bool  # nothing that was made of the earlier history holds

    @property
    def last_round(self) -> int:
        """Where the earlier history's newest round starts, on which a client puts its notes."""
        return next(reply_starts(self.earlier, len(self.earlier)), 0)


def best_match(history: History, reply: int, candidates: Iterable[Candidate]) -> Match | None:
    """The turn that made the reply at `reply`. Of look-alikes: the least changed, one that still waits, the newest."""
    matches = [(match, each) for each in candidates if (match := _match(history, reply, each))]

    def standing(pair: tuple[Match, Candidate]) -> tuple[int, int, bool, float]:
        match, candidate = pair
        changes = len(match.drift.changed) if match.drift else len(history)
        return -len(match.edits), -changes, not candidate.continued, match.turn.at

    return max(matches, key=standing)[0] if matches else None


def _match(sent: History, reply: int, candidate: Candidate) -> Match | None:
    turn, earlier = candidate.turn, candidate.history.with_gaps(gaps(candidate.turn))
    if (alignment := align(earlier, sent, reply)) is None:
        return Match(turn, earlier, sent, None, [], replaced=True) if is_unique(reply_at(sent, reply)) else None
    new_gaps = gaps_between([*alignment.places, len(earlier)])
    history = sent.with_gaps(new_gaps)
    changed = [at for at in alignment.places if earlier.traits[at].id != history.traits[at].id]
    counters = changed_numbers(_opening_text(earlier), _opening_text(history)) or []
    # A number that changes turn after turn is the client's, and no person's.
    counting = bool(counters and turn.drift and set(counters) <= set(turn.drift.counters))
    by_client = _notes(earlier, history, changed, turn.drift.changed if turn.drift else [])
    by_client |= set(history.opening if counting else [])
    edits = _edits(earlier, history, [at for at in changed if at not in by_client])
    drift = Drift(turn.id, new_gaps, changed, counters, alignment.new_opening)
    match = Match(turn, earlier, history, drift, edits, alignment.new_opening)
    return match if _same_conversation(match, changed) else None


def _notes(earlier: History, history: History, changed: list[int], changed_before: list[int]) -> set[int]:
    """The messages in which only a client's note has changed: a block of its own, beside others that stay.

    A person does not change such a block turn after turn, or move it from one message to another.
    """
    blocks = {at: [set(map(canonical, each[at].blocks)) for each in (earlier, history)] for at in changed}
    beside = {at: (old - new, new - old) for at, (old, new) in blocks.items() if old & new}
    left, came = (set[bytes]().union(*(pair[side] for pair in beside.values())) for side in (0, 1))
    notes = {at for at, (gone, added) in beside.items() if at in changed_before or (gone <= came and added <= left)}
    # A note that has come off one message, and differs, has most likely gone onto another.
    return notes | {at for at, (gone, _) in beside.items() if not gone and any(beside[other][0] for other in notes)}


def _edits(earlier: History, history: History, changed: list[int]) -> list[TypedChange]:
    edits, first = [], history.opening
    for at in sorted([*changed, *_deleted(earlier, history)]):
        old, new = typed(earlier, at), typed(history, at)
        if at in first:
            old, new = timeless(old), timeless(new)
        if old != new:
            edits.append(TypedChange(at, removes=f" {old} " not in f" {new} " and bool(old)))
    return edits


def _deleted(earlier: History, history: History) -> list[int]:
    """The messages that have gone from the middle. A window drops them at its start, or where it did before."""
    first_reply = next((at for at, traits in enumerate(earlier.traits) if traits.role == "assistant"), 0)
    deleted = []
    for gone, group in groupby(range(len(earlier)), history.gone.__contains__):
        run = list(group)
        slid = first_reply in run or any(at in earlier.gone and at + 1 in earlier.gone for at in run)
        deleted += [at for at in run if gone and not slid and at not in earlier.gone]
    return deleted


def _opening_text(history: History) -> str:
    return timeless(" ".join(typed(history, at) for at in history.opening))


def _same_conversation(match: Match, changed: list[int]) -> bool:
    """With no unique id to go by, every difference must be one that a client makes.

    Two runs of one task can have the same replies, and differ only in their results. Short replies are the same in
    many tasks, so with those a person's words must match too.
    """
    earlier, history = match.earlier, match.history
    starts = list(reply_starts(history, len(earlier) + 1))
    if any(is_unique(reply_at(history, at)) for at in starts):
        return True
    for at in changed:
        old, new = _results(earlier, at), _results(history, at)
        if not all(_same_result(old[call], new[call]) for call in old.keys() & new.keys()):
            return False
    if sum(map(len, {essence(reply_at(history, at)) for at in starts})) >= TELLING_BYTES:
        return True
    slid = any(earlier.traits[at].role == "assistant" for at in history.gone)
    return not slid and all(_note_came_off(match, edit.at) for edit in match.edits)


def _note_came_off(match: Match, at: int) -> bool:
    return at >= match.last_round and typed(match.history, at) in typed(match.earlier, at)


def _results(history: History, at: int) -> dict[str, str]:
    blocks = history[at].blocks
    return {str(block.get("tool_use_id")): text_of(block) for block in blocks if block["type"] == "tool_result"}


def _same_result(old: str, new: str) -> bool:
    """But for a note at its end, or being cleared, or being shortened."""
    cleared = len(new) <= PLACEHOLDER_CHARS and new[:1] + new[-1:] in BRACKETS
    shortened = len(new) < len(old) and old.startswith(new[: len(new) // 4 + 1])
    return old.startswith(new) or new.startswith(old) or cleared or shortened
