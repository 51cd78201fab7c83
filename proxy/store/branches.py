"""How a session's turns hang together. Rewinds, forks and side requests make a tree of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from proxy.planner.drift.gaps import length
from proxy.planner.record import Turn
from proxy.store.histories import Parents, path

ROUND_MESSAGES = 4  # at most: a reply, its results, and the notes of a harness


@dataclass(frozen=True)
class Branch:
    tip: Turn
    turns: list[Turn]
    root: bytes  # the link that it starts from


def successions(turns: list[Turn]) -> list[tuple[Turn, Turn]]:
    """Each turn that the chain of messages does not lead to, after the turn that it follows.

    One that has drifted names that turn. One that was not archived follows the latest that is a round shorter.
    """
    by_id = {turn.id: turn for turn in turns}
    found, latest = [], dict[int, Turn]()
    for turn in turns:
        if turn.drift and turn.drift.previous in by_id:
            found.append((by_id[turn.drift.previous], turn))
        elif not turn.archived and (shorter := [latest[at] for at in _a_round_before(turn) if at in latest]):
            found.append((max(shorter, key=lambda each: each.at), turn))
        if not turn.side:
            latest[turn.depth] = turn
    return found


def _a_round_before(turn: Turn) -> range:
    return range(turn.depth - ROUND_MESSAGES, turn.depth - 1)


def joined(parents: Parents, steps: Iterable[tuple[Turn, Turn]]) -> Parents:
    """What leads to each link: the message before it, or else the turn that it follows in `steps`."""
    lines = dict(parents)
    for before, turn in steps:
        if before.link != turn.link:
            lines.setdefault(turn.link, before.link)
    return lines


def branches(lines: Parents, turns: list[Turn]) -> list[Branch]:
    """The main line first: the branch with the most turns, not counting side requests; then the newest."""
    at_link: dict[bytes, list[Turn]] = {}
    for turn in turns:
        at_link.setdefault(turn.link, []).append(turn)
    found: list[Branch] = []
    passed: set[bytes] = set()
    for tip in sorted(turns, key=lambda t: (length(t), not t.side, t.reply is not None, t.at), reverse=True):
        if tip.link not in passed:
            links = path(lines, tip.link)
            found.append(Branch(tip, [turn for link in links for turn in at_link.get(link, [])], links[0]))
            # A side request extends the conversation without ending it, so it hides no other tip.
            passed.update(links[-1:] if tip.side else links)
    return sorted(found, key=lambda branch: (not branch.tip.side, main_turn_count(branch), branch.tip.at), reverse=True)


def main_turn_count(branch: Branch) -> int:
    """Its turns, without retries and side requests."""
    return len({turn.link for turn in branch.turns if not turn.side})
