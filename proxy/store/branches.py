"""A session's turns are a tree, since each names its parent. A branch is the path to a turn that none continues."""

from dataclasses import dataclass

from msgspec.structs import replace

from proxy.planner.record import Turn


@dataclass(frozen=True)
class Branch:
    root: Turn
    tip: Turn
    turns: list[Turn]  # oldest first, with the other tries at each

    @property
    def main_turns(self) -> int:
        """How many it has, without retries and side requests."""
        return len({turn.link for turn in self.turns if not turn.side})


class Tree:
    """A turn whose parent is not among these, as after a fork into another session, is a root."""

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
    """The same for the tries at one request."""
    return turn.parent, turn.link, turn.user
