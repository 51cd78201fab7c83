"""Where the rest is: a line for each source that was read and is no longer in view."""

from collections.abc import Iterator

from proxy.compaction.carry_over.allocator import Candidate, Need, Part
from proxy.compaction.carry_over.calls import Call, Kind
from proxy.compaction.carry_over.done import describe
from proxy.compaction.carry_over.work import Work
from proxy.messages.history import ref
from proxy.messages.prose import quote_whole

ROOM_SHARE = 0.05
SUBJECT_CHARS = 70
MOST_SOURCES = 300


def index_room(work: Work, room: float) -> float:
    return min(ROOM_SHARE * room, work.draft.policy.names_share * work.target)


def sources(work: Work, shown: list[Call], bound: float) -> Iterator[Candidate]:
    """Files and pages come before searches, which are quick to run again."""
    read: dict[str, list[Call]] = {}
    for call in work.removed_calls:
        if call.kind == Kind.READ and call.result and not (call.failed or call.loaded_tools or call.polls):
            read[_source(call)] = read.pop(_source(call), [])
            read[_source(call)].append(call)
    in_view = set(map(_source, shown))
    for source, calls in list(read.items())[-MOST_SOURCES:]:
        if source not in in_view:
            call = calls[-1]
            what = quote_whole(source) if call.shows else describe(call, SUBJECT_CHARS)
            changed = ", may have changed since" if call.shows and work.changes.outdated_by(call) else ""
            line = f"{ref(call.result_at, call.result_index)} {what}{changed}"
            searches = not call.shows and bool(call.command or call.path or "pattern" in call.arguments)
            yield Candidate(
                Part.INDEX, (call.at, call.index), line, Need.SPARE, "it was read", worth=-searches, bound=bound
            )


def _source(call: Call) -> str:
    return call.shows or f"{call.name} {call.subject}"
