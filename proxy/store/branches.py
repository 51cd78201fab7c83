"""The shape of a session. Its turns are a tree, since each names its parent.

A branch is the path to a turn that none continues. A part is a conversation in the session, or what follows once the
client has replaced its history. In their order, the parts tell the session as one story.
"""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from proxy.messages.fingerprint import fingerprint_at
from proxy.messages.history import History
from proxy.planner.record import Turn


@dataclass(frozen=True)
class Branch:
    root: Turn
    tip: Turn
    turns: list[Turn]  # oldest first, with the other tries at each

    @property
    def main_turns(self) -> int:
        """The number of turns, without retries and side requests."""
        return len({turn.link for turn in self.turns if not turn.side})


class Tree:
    """Turns by their parents. One whose parent is not among them, as after a fork into another session, is a root."""

    def __init__(self, turns: list[Turn]) -> None:
        """`turns` come oldest first."""
        self._turns = {turn.id: turn for turn in turns}
        # A side request extends the conversation without ending it, so its parent can still be a tip.
        self._continued = {turn.parent for turn in turns if not turn.side}
        self._tries: dict[tuple[object, ...], list[Turn]] = {}
        for turn in turns:
            self._tries.setdefault(_request_of(turn), []).append(turn)

    def parent(self, turn: Turn) -> Turn | None:
        return self._turns.get(turn.parent or "")

    def branch(self, tip: Turn) -> Branch:
        path = [tip]
        while parent := self.parent(path[-1]):
            path.append(parent)
        tries = [(turn, other) for turn in reversed(path) for other in self._tries[_request_of(turn)]]
        return Branch(
            path[-1], tip, [other for turn, other in tries if other is turn or other.id not in self._continued]
        )

    def branches(self) -> list[Branch]:
        """The main line first: the branch with the most turns, not counting side requests; then the newest."""
        tips = [
            max(tries, key=lambda turn: (not turn.side, turn.reply is not None, turn.at))
            for tries in self._tries.values()
            if not any(turn.id in self._continued for turn in tries)
        ]
        found = map(self.branch, tips)
        return sorted(found, key=lambda branch: (not branch.tip.side, branch.main_turns, branch.tip.at), reverse=True)


def histories(turns: list[Turn]) -> list[Branch]:
    """The branches, divided where the client replaced its history. Along one of these, a ref names one message."""
    return Tree([replace(turn, parent=None) if turn.starts_part else turn for turn in turns]).branches()


def _request_of(turn: Turn) -> tuple[object, ...]:
    """A key that all the tries at one request share."""
    return turn.parent, turn.link, turn.user


Conversation = list[Branch]  # the branches with one root, the longest first


@dataclass(frozen=True)
class Part:
    number: int  # from 1
    turns: list[Turn]  # of the line that the client went on with, oldest first
    tip: Turn  # the turn whose transcript is the part's
    turn_ids: frozenset[str]  # of all its branches


def parts_of(turns: list[Turn], tool_names: Callable[[Turn], set[str]]) -> list[Part]:
    """A session's parts, in the order in which they began. `turns` are all of the session's, oldest first."""
    by_root: dict[str, Conversation] = {}
    for branch in histories(turns):
        by_root.setdefault(branch.root.id, []).append(branch)
    kept = _without_one_off_requests(list(by_root.values()), tool_names)
    kept.sort(key=lambda each: each[0].turns[0].at)
    lines = [_line(each, ended=each is not kept[-1]) for each in kept]
    return [
        Part(number, line.turns, line.tip, frozenset(turn.id for branch in each for turn in branch.turns))
        for number, (each, line) in enumerate(zip(kept, lines, strict=True), 1)
    ]


def repeated(before: Part, part: Part, transcript: History) -> range:
    """The rounds after its opening that a part has kept from the part before."""
    made = {turn.fingerprint for turn in before.turns}
    starts = list(transcript.reply_starts(part.turns[0].length))
    last = next((at for at in starts if fingerprint_at(transcript, at) in made), None)
    return range(0) if last is None else range(starts[-1], transcript.echo(last).stop)


def _without_one_off_requests(
    conversations: list[Conversation], tool_names: Callable[[Turn], set[str]]
) -> list[Conversation]:
    """Leaves out the titles and summaries that a client asks for under its session's id.

    The client asks once, and with none of its agent's tools; or, where the agent has none, of another model.
    """
    going = [each for each in conversations if not each[0].tip.side and not _all_failed(each)]
    if len(going) < 2:
        return going or conversations[:1]
    longest = max(going, key=lambda each: (each[0].main_turns, each[0].tip.history_tokens))
    tools = tool_names(longest[0].tip)

    def is_one_off(line: Branch) -> bool:
        unlike = not tools & tool_names(line.tip) if tools else line.tip.model != longest[0].tip.model
        return line.main_turns == 1 and unlike

    return [each for each in going if not is_one_off(each[0])]


def _all_failed(conversation: Conversation) -> bool:
    return all(turn.status not in (None, 200) for branch in conversation for turn in branch.turns)


def _line(conversation: Conversation, *, ended: bool) -> Branch:
    """The branch that the client went on with, which is usually the newest.

    Before it compacts, a client may ask for its summary on a shortened history. So where a part has ended, and its
    newest branch is shorter than the longest and has only one turn of its own, the longest is taken.
    """
    longest = conversation[0]
    newest = max(conversation, key=lambda branch: (not branch.tip.side, branch.tip.at))
    own = {turn.link for turn in newest.turns} - {turn.link for turn in longest.turns}
    return longest if ended and len(own) == 1 and newest.tip.length < longest.tip.length else newest
