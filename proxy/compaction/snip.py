"""Stage 2: keep the head and the tail. The rounds between become the carry-over."""

from proxy.compaction.carry_over import carry_over
from proxy.compaction.draft import Draft
from proxy.messages import rounds


def crowded(draft: Draft) -> bool:
    limit = draft.policy.snip_over_messages
    return limit is not None and sum(entry.origin == "history" for entry in draft.entries) > limit


def snip(draft: Draft) -> None:
    policy = draft.policy
    by_count = policy.snip_over_messages is not None
    if not (crowded(draft) if by_count else draft.size > draft.target):
        return
    head = head_end(draft)
    tail = tail_start(draft, head, policy.tail_messages, float("inf") if by_count else policy.tail_share * draft.target)
    if tail is not None:
        entries, outgrown = carry_over(draft, head, tail, heading="", summary=draft.summary)
        if by_count or sum(map(draft.weight, entries)) < sum(map(draft.weight, draft.entries)):
            draft.rebuild("snip", entries)
            draft.outgrown = outgrown


def head_end(draft: Draft) -> int:
    """The head is taken from the view, not the history, so that it stays as upstream has seen it."""
    entries, policy, end = draft.entries, draft.policy, draft.opening
    # An earlier carry-over marks the end of an earlier head.
    limit = next((at for at in range(end, len(entries)) if entries[at].origin != "history"), len(entries))
    carried = limit < len(entries) and entries[limit].origin == "carry-over"
    for cut in rounds.cuts(draft.messages[: limit + 1]) + [limit] * carried:
        head = entries[draft.opening : cut]
        if cut <= end:
            continue
        if (
            sum(entry.message.role != "system" for entry in entries[:cut]) > policy.head_messages
            or sum(entry.message.tokens for entry in head) > policy.head_share * draft.target
            or (draft.open_turn is not None and head[-1].at >= draft.open_turn)
        ):
            break
        end = end if rounds.running_calls([entry.message for entry in head]) else cut
    return end


def tail_start(draft: Draft, head: int, most_messages: int, most_tokens: float) -> int | None:
    """The earliest cut that leaves a tail within the limits, else the newest round. None if nothing would go."""
    entries, depth = draft.entries, len(draft.history)
    first = max([head, *(at + 1 for at, entry in enumerate(entries) if entry.origin in ("carry-over", "kept"))])
    cuts = [
        first + cut - 1
        for cut in rounds.cuts(draft.messages[first - 1 :])
        # Hidden rounds stand for one message of the history, and go or stay together.
        if entries[head - 1].at + 1 < entries[first + cut - 1].at < depth
        and entries[first + cut - 2].at != entries[first + cut - 1].at
    ]
    start, tokens = None, 0
    for cut in reversed(cuts):
        tokens += sum(map(draft.weight, entries[cut:start]))
        if start is not None and (tokens > most_tokens or len(entries) - cut > most_messages):
            break
        start = cut
    return start
