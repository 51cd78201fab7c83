"""Stage 3: results that the model has already seen become one line."""

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.draft import Draft
from proxy.compaction.results import STUB, Result, results
from proxy.messages.blocks import text_of
from proxy.messages.tokens import IMAGE_TOKENS


def stub(draft: Draft) -> None:
    for result in spare_results(draft) if draft.size > draft.target else []:
        if draft.size <= draft.target:
            break
        large = result.chars > draft.policy.stub_min_chars or result.tokens >= IMAGE_TOKENS
        if large and not text_of(result.block).startswith(STUB):
            result.stub()


def spare_results(draft: Draft) -> list[Result]:
    """The results that may go just to reach the target: seen ones, except the latest and the protected."""
    seen = [result for result in results(draft) if result.seen]
    return [
        result
        for result in seen[: max(0, len(seen) - draft.policy.keep_results)]
        if draft.entries[result.position].origin != "kept"
        and not _must_stay(Call(result.call, result=result.block), draft)
    ]


def _must_stay(call: Call, draft: Draft) -> bool:
    return call.holds_users_word or call.loads_instructions(draft.policy.protected_tools)
