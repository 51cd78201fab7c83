"""What was done: a line for each call, and the assistant's notes in short, so that no side effect is repeated."""

from collections.abc import Iterable, Iterator
from itertools import chain

from proxy.compaction.carry_over.calls import Call
from proxy.messages.blocks import text_of
from proxy.messages.codec import canonical
from proxy.messages.history import History, ref
from proxy.messages.prose import quote
from proxy.messages.tokens import text_tokens

ARGUMENT_CHARS = 120
OUTCOME_CHARS = 64
NOTE_CHARS = 160
ANSWER_CHARS = 1_500
OLDER_SHARE = 0.4  # of the room, for changes that a summary also covers

Line = tuple[tuple[int, int], str]  # its place in the history, and its text


def what_was_done(history: History, removed: range, calls: list[Call], since: int, room: float) -> tuple[str, bool]:
    """The record, and whether the part that no summary covers did not fit. A summary covers up to `since`."""
    newer = [call for call in calls if call.at >= since]
    lines: dict[tuple[int, int], str] = {}

    def take(offered: Iterable[Line], left: float) -> float:
        for place, line in offered:
            if (left := left - text_tokens(line) - 1) < 0:
                break
            lines[place] = line
        return left

    # In order of need, and newest first within each.
    changes = map(_line, _alike([call for call in newer if not call.reads]))
    notes = _notes(history, range(max(since, removed.start), removed.stop))
    reads = _alike([call for call in newer if call.reads])
    left = take(chain(changes, notes, map(_line, reads)), room)
    # To forget a few old reads costs less than a summary.
    outgrown = left < 0 and sum((alike[0].at, alike[0].index) in lines for alike in reads) <= len(reads) / 2
    older = map(_line, _alike([call for call in calls if call.at < since and not call.reads]))
    whole = take(older, min(left, OLDER_SHARE * room)) >= 0
    record = [line for _, line in sorted(lines.items())]
    return "\n".join(record if whole or not record else ["(Some older steps are left out.)", *record]), outgrown


def _alike(calls: list[Call]) -> list[list[Call]]:
    """Reads or edits of one thing share a line, and so do calls that are just the same. Newest first."""
    groups: dict[tuple[str, str, bool], list[Call]] = {}
    for call in reversed(calls):
        what = call.key_argument if call.reads or call.edits or call.command else canonical(call.arguments).decode()
        groups.setdefault((call.name, what, call.failed), []).append(call)
    return list(groups.values())


def _line(alike: list[Call]) -> Line:
    call, times = alike[0], f" ({len(alike)} times)" if len(alike) > 1 else ""
    text = f"{ref(call.at)} {call.name} {quote(call.key_argument, ARGUMENT_CHARS)}{times} → {_outcome(call)}"
    return (call.at, call.index), text


def _outcome(call: Call) -> str:
    if not call.outline:
        return "no result"
    where = ref(call.result_at, call.result_index)
    if not call.failed and (call.reads or call.edits):
        return f"ok {where}"
    text = text_of(call.result).strip()
    # An error leads with its cause; a command that ran ends with its verdict.
    gist = text if call.failed or not call.command else text[-OUTCOME_CHARS:].split("\n", 1)[-1]
    return f"{'error' if call.failed else 'ok'} {where} {quote(gist, OUTCOME_CHARS) if gist else ''}".rstrip()


def _notes(history: History, span: range) -> Iterator[Line]:
    """Text that ends a turn is an answer. The next request refers to the latest ("do that"), so it gets most room."""
    answer_chars = ANSWER_CHARS
    for at in reversed(span):
        if history.traits[at].role == "assistant":
            blocks = history[at].blocks
            if note := " ".join(block["text"] for block in blocks if block["type"] == "text").strip():
                keep = NOTE_CHARS
                if all(block["type"] != "tool_use" for block in blocks):
                    keep, answer_chars = answer_chars, 2 * NOTE_CHARS
                yield (at, -1), f"{ref(at)} you said {quote(note, keep)}"
