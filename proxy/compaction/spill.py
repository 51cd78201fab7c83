"""Stage 1: the newest batch of results is too large to show whole."""

from proxy.compaction.draft import Draft
from proxy.compaction.results import results
from proxy.messages import rounds


def may_spill(draft: Draft) -> bool:
    """Whether the newest batch could be too large, judged without parsing: a result is never longer than its JSON."""
    messages = draft.messages
    batch = [message for message in messages[rounds.last_round(messages) :] if message.role == "user"]
    return sum(message.traits.chars for message in batch) > draft.policy.spill_batch_chars


def spill(draft: Draft) -> None:
    if not may_spill(draft):
        return
    policy = draft.policy
    batch = [result for result in results(draft) if not result.seen]
    chars = sum(result.chars for result in batch)
    for result in sorted(batch, key=lambda result: -result.chars):
        if chars <= policy.spill_batch_chars or result.chars <= policy.spill_result_chars:
            break
        result.preview("spill", policy.spill_preview_chars)
        chars -= result.chars - policy.spill_preview_chars
