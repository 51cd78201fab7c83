"""Stage 2: keep the head and the tail. The rounds between become the carry-over."""

from collections.abc import Callable
from math import inf

from proxy.compaction.carry_over import carry_over
from proxy.compaction.draft import Draft
from proxy.compaction.view import CARRIED, Entry
from proxy.messages import rounds


def over_message_limit(draft: Draft) -> bool:
    limit = draft.policy.snip_over_messages
    return limit is not None and sum(entry.origin == "history" for entry in draft.entries) > limit


def snip(draft: Draft) -> None:
    policy = draft.policy
    by_count = policy.snip_over_messages is not None
    if not (over_message_limit(draft) if by_count else draft.size > draft.target):
        return
    head, most = _head_end(draft), inf if by_count else policy.tail_share * draft.target
    if (tail := tail_start(draft, head, policy.tail_messages, most, draft.weight)) is not None:
        entries, outgrown = carry_over(draft, head, tail, heading="", summary=draft.summary)
        if by_count or draft.would_shrink(entries):
            draft.rebuild("snip", entries)
            draft.outgrown = outgrown


def _head_end(draft: Draft) -> int:
    """Where the head ends. It is taken from the view, not the history, so that it stays as upstream has cached it."""
    entries, policy, end = draft.entries, draft.policy, draft.opening
    if draft.open_turn is not None:  # a head that ends in results would become the start of the open turn
        return end
    # The head cannot reach past an earlier carry-over.
    earlier = [at for at in range(end, len(entries)) if entries[at].origin in CARRIED][:1]
    for cut in rounds.cuts(draft.messages[: earlier[0] if earlier else None]) + earlier:
        head = entries[draft.opening : cut]
        if (
            sum(entry.message.role != "system" for entry in entries[:cut]) > policy.head_messages
            or sum(entry.message.tokens for entry in head) > policy.head_share * draft.target
            or any(entry.origin != "history" for entry in head)
            or rounds.running_calls([entry.message for entry in head])
        ):
            break
        if entries[cut - 1].message.role != "assistant":  # a head does not end inside a paused turn
            end = max(end, cut)
    return end


def tail_start(draft: Draft, head: int, most_messages: float, most: float, size: Callable[[Entry], int]) -> int | None:
    """The earliest cut that leaves a tail within the limits, or else the latest cut. None if nothing would go."""
    start, total = None, 0
    for cut in reversed(_tail_cuts(draft, head)):
        total += sum(map(size, draft.entries[cut:start]))
        if start is not None and (total > most or len(draft.entries) - cut > most_messages):
            break
        start = cut
    return start


def _tail_cuts(draft: Draft, head: int) -> list[int]:
    entries = draft.entries
    first_removed = entries[head - 1].at + 1 if head else 0  # a sliding window may have taken the opening
    last_carried = max([head - 1, *(at for at, entry in enumerate(entries) if entry.origin in CARRIED)])
    return [
        cut
        for cut in (last_carried + at for at in rounds.cuts(draft.messages[last_carried:]))
        if first_removed < entries[cut].at < len(draft.history)
        # Hidden rounds stand for one message of the history, and go or stay together.
        and entries[cut - 1].at != entries[cut].at
        # The carry-over's kept rounds would become the start of the open turn, and they have no thinking.
        and entries[cut].at != draft.open_turn
    ]
