"""A session as one story. When a client replaces its history, as on its own /compact, a new part begins."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from proxy.messages.history import History
from proxy.planner.drift.gaps import length
from proxy.planner.drift.replies import reply_starts
from proxy.planner.record import Turn
from proxy.store.branches import Branch, branches, joined, main_turn_count, successions
from proxy.store.histories import Parents

Conversation = list[Branch]  # those that start alike, the longest first


@dataclass(frozen=True)
class Part:
    number: int  # from 1
    turns: list[Turn]  # of the line that the client went on with, oldest first
    tip: Turn  # its transcript is the part's
    turn_ids: frozenset[str]  # with those of its other branches


def parts_of(parents: Parents, turns: list[Turn], tool_names: Callable[[Turn], set[str]]) -> list[Part]:
    """In the order in which they began. `turns` are all of the session's, oldest first."""
    steps = [(before, turn) for before, turn in successions(turns) if not _starts_anew(before, turn)]
    grouped: dict[bytes, Conversation] = {}
    for branch in branches(joined(parents, steps), turns):
        grouped.setdefault(branch.root, []).append(branch)
    kept = _without_one_off_requests(list(grouped.values()), tool_names)
    kept.sort(key=lambda each: min(turn.at for branch in each for turn in branch.turns))
    kept = _rejoined_after_old_drift(kept)
    lines = [_line(each, ended=each is not kept[-1]) for each in kept]
    return [
        Part(number, line.turns, line.tip, frozenset(turn.id for branch in each for turn in branch.turns))
        for number, (each, line) in enumerate(zip(kept, lines, strict=True), 1)
    ]


def repeated(before: Part, part: Part, transcript: History) -> range:
    """The rounds after its opening that a part has kept from the part before."""
    made = {turn.reply_key[:8] for turn in before.turns if turn.reply_key}
    starts = list(reply_starts(transcript, length(part.turns[0])))
    last = next((at for at in starts if (transcript.reply_key(at) or b"")[:8] in made), None)
    return range(0) if last is None else range(starts[-1], transcript.echo(last).stop)


def _starts_anew(before: Turn, turn: Turn) -> bool:
    """The client has put a summary in place of all but its latest rounds."""
    return bool(turn.drift and turn.drift.replaced) and turn.depth < before.depth


def _without_one_off_requests(
    conversations: list[Conversation], tool_names: Callable[[Turn], set[str]]
) -> list[Conversation]:
    """A client also asks for titles and summaries under its session's id.

    It asks once, and with none of its agent's tools; or, where the agent has none, of another model.
    """
    going = [each for each in conversations if not each[0].tip.side and not _all_failed(each)]
    if len(going) < 2:
        return going or conversations[:1]
    longest = max(going, key=lambda each: (main_turn_count(each[0]), each[0].tip.history_tokens))
    tools = tool_names(longest[0].tip)

    def is_one_off(line: Branch) -> bool:
        unlike = not tools & tool_names(line.tip) if tools else line.tip.model != longest[0].tip.model
        return main_turn_count(line) == 1 and unlike

    return [each for each in going if not is_one_off(each[0])]


def _all_failed(conversation: Conversation) -> bool:
    return all(turn.status not in (None, 200) for branch in conversation for turn in branch.turns)


def _rejoined_after_old_drift(conversations: list[Conversation]) -> list[Conversation]:
    """Joins the turns of store format 0001 that would each be a part, since their client changed its opening.

    That format did not follow drift, so all that links such a turn to the one before is that it is a round longer.
    """
    merged = conversations[:1]
    for before, each in pairwise(conversations):
        last, first = before[0].tip, each[0].turns[0]
        if first.reply and not first.trail and last.depth > 1 and first.depth == last.depth + 2:
            merged[-1] = each + merged[-1]
        else:
            merged.append(each)
    return merged


def _line(conversation: Conversation, *, ended: bool) -> Branch:
    """The branch that the client went on with, which is usually the newest.

    Before it compacts, a client may ask for its summary on a shortened history. So where a part has ended, and its
    newest branch is shorter than the longest and has only one turn of its own, the longest is taken.
    """
    longest = conversation[0]
    newest = max(conversation, key=lambda branch: (not branch.tip.side, branch.tip.at))
    own = {turn.link for turn in newest.turns} - {turn.link for turn in longest.turns}
    return longest if ended and len(own) == 1 and length(newest.tip) < length(longest.tip) else newest
