"""What was learned, in the assistant's own words. They serve where no summary covers the work."""

from collections.abc import Iterator

from proxy.compaction.carry_over.allocator import Candidate, Need, Part
from proxy.compaction.carry_over.said import shortener
from proxy.compaction.carry_over.work import Work
from proxy.messages.history import ref
from proxy.messages.prose import quote, set_off
from proxy.messages.speech import action_in

LATEST_ANSWER_TOKENS = 500
ANSWER_TOKENS = 200
NOTE_CHARS = 200, 100  # of its start and its end
TELLING_CHARS = 120  # a shorter note only announces the call beside it
RECENT_NOTES = 2
RECENT_SHARE = 0.35  # of the record's share, before the files
MOST_REPLIES = 300


def conclusions(work: Work, shown_apart: set[int]) -> Iterator[Candidate]:
    """Text that ends a turn is an answer. The next request often refers to the latest, so that gets most room."""
    acting = {call.at: call for call in work.calls if call.block["type"] in ("tool_use", "text")}
    in_text = any(call.block["type"] == "text" for call in acting.values())
    share = work.draft.policy.done_share * work.target
    answers, notes, noted = 0, 0, set[str]()
    for at in reversed(work.removed[-2 * MOST_REPLIES :]):
        if at in shown_apart or not (text := work.reply(at)):
            continue
        uncovered = at >= work.summary_depth
        action = action_in(work.draft.history[at]) if in_text else None
        if at not in acting and not action:
            answers += 1
            label, shown = f"{ref(at)}, you wrote:\n", set_off(text)
            offer, cut = (Part.LEARNED, (at,), label + shown), shortener(label, text, work.draft.way_back(at), set_off)
            if uncovered or answers == 1:
                most, worth = (LATEST_ANSWER_TOKENS, 3) if answers == 1 else (ANSWER_TOKENS, 1)
                yield Candidate(
                    *offer, Need.RECENT, "an answer", worth=worth, bound=RECENT_SHARE * share, shorten=cut, most=most
                )
            # With no calls, the replies are the work itself.
            yield Candidate(
                *offer, Need.SPARE, "an answer", worth=1, bound=share if work.calls else work.target, shorten=cut
            )
        elif uncovered:
            notes += 1
            if action:  # the action has a line of its own, if it was run
                text = text.partition("```")[0].partition(f"<{action.name}")[0]
            if text.strip() and text not in noted:
                noted.add(text)
                telling = len(text) > TELLING_CHARS
                need = Need.RECENT if telling or notes <= RECENT_NOTES else Need.SPARE
                worth, bound = 2 if notes <= RECENT_NOTES else 1, share * (RECENT_SHARE if need == Need.RECENT else 1)
                line = f"{ref(at)}, you noted: {quote(text, *NOTE_CHARS)}"
                yield Candidate(Part.LEARNED, (at,), line, need, "a note", worth=worth, bound=bound)
