"""Stage 5, and the reactive compaction: the opening, a carry-over with a model's summary, and the last rounds."""

from proxy.compaction.carry_over import carry_over
from proxy.compaction.draft import Draft
from proxy.compaction.snip import tail_start

LEAST_GAIN = 1_000  # tokens; a summary is about this long itself


def summary(draft: Draft) -> None:
    """Cut with the summary in the limits. Without one, set `wants_summary`, and do what code alone can."""
    needed = draft.requested or _too_large(draft)
    removed = (draft.first_size - draft.size) * draft.limits.scale
    wanted = removed > draft.limits.summary_from or (draft.outgrown and draft.policy.fit_to == "target")
    if not (needed or wanted) or (tail := _tail(draft)) is None:
        return
    fresh, reactive = draft.limits.summary, draft.limits.trigger == "reactive"
    draft.wants_summary = fresh is None
    if fresh or needed:
        heading = "[Reactive compact]" if reactive else "[Compacted]" if fresh else ""
        entries, _ = carry_over(draft, draft.opening, tail, heading, fresh or draft.summary)
        # A summary that was paid for is used, even where snip alone left a little less.
        if draft.would_shrink(entries) or (fresh and draft.would_improve(entries)):
            draft.rebuild("reactive" if reactive else "summary" if fresh else "snip", entries)
            draft.summary = fresh or draft.summary


def would_gain(draft: Draft) -> bool:
    """Whether a summary that the model asks for would remove enough to be worth its call."""
    tail = _tail(draft)
    spare = [entry for entry in draft.entries[draft.opening : tail] if entry.origin in ("history", "hidden")]
    return tail is not None and sum(entry.message.tokens for entry in spare) > min(LEAST_GAIN, draft.budget / 10)


def _too_large(draft: Draft) -> bool:
    """Whether the rounds before the newest are still too large. A summary cannot shrink the newest round."""
    earlier = draft.size - draft.newest_round
    return earlier > draft.goal or (draft.size > draft.budget and earlier > draft.target / 2)


def _tail(draft: Draft) -> int | None:
    policy = draft.policy
    most = policy.reactive_messages if draft.requested else policy.tail_messages
    return tail_start(draft, draft.opening, most, policy.tail_share * draft.target, draft.weight)
