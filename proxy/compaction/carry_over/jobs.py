"""Jobs that calls left running, each with the latest text that names its id. We never say whether one still runs."""

import re
from collections.abc import Iterator

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.work import Work
from proxy.messages.blocks import strings, text_of
from proxy.messages.history import ref
from proxy.messages.prose import quote, quote_whole

NAME = re.compile(r"[\w-]{4,}")  # a shorter id turns up by chance, so it counts only as the argument of a poll
TAG = re.compile(r"</?[\w-]{1,60}>")
REPORT_CHARS = 140, 100  # of its start and its end


def latest_reports(work: Work) -> dict[Call, str]:
    """For each removed call that started a job, the end of its line."""
    jobs = {call.job: call for call in work.removed_calls if call.job}
    latest: dict[str, tuple[int, str]] = {}
    for at, names, text in sorted(_texts(work), key=lambda each: each[0]) if jobs else []:
        latest |= {id: (at, text) for id in names & jobs.keys() if at > jobs[id].result_at}
    lines = {call: f", naming {quote_whole(id)}" for id, call in jobs.items()}
    for id, (at, text) in latest.items():
        text = jobs[id].without_echo(text)
        start = max(text.find(id), 0) if id not in text[: REPORT_CHARS[0]] else 0
        lines[jobs[id]] = f"; the latest on {quote_whole(id)} is {ref(at)} {quote(text[start:], *REPORT_CHARS)}"
    return lines


def _texts(work: Work) -> Iterator[tuple[int, set[str], str]]:
    """Each text that could report on a job, with its place and the names in it. A result has those of its call too."""
    history = work.draft.history
    notes = [(speech.at, speech.text) for speech in work.speech]
    systems = [at for at, traits in enumerate(history.traits) if traits.role == "system"]
    notes += [(at, text_of(block)) for at in systems for block in history[at].blocks]
    for at, note in notes:
        yield at, set(NAME.findall(note)), TAG.sub(" ", note)
    for call in (call for call in work.calls if call.result):
        named = NAME.findall(call.subject if call.shows else f"{call.subject} {call.output}")
        yield call.result_at, {*named, *(strings(call.arguments) if call.polls else [])}, call.output
