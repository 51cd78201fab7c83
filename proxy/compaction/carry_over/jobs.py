"""Jobs that calls left running, each with the latest text that names its id. We never say whether one still runs."""

import re
from collections.abc import Iterator

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.work import Work
from proxy.messages.blocks import strings, text_of
from proxy.messages.history import ref
from proxy.messages.prose import quote, quote_whole

TOKEN = re.compile(r"[\w-]+")
TAG = re.compile(r"</?[\w-]{1,60}>")
NAMING_CHARS = 2_000  # a text that is about a job names it this near its start
LEAST_ID_CHARS = 4  # a shorter id turns up by chance, so it counts only as a whole argument of a call
REPORT_CHARS = 140, 100  # of its start and its end


def latest_reports(work: Work) -> dict[Call, str]:
    """For each removed call that started a job, the end of its line."""
    jobs = {call.job: call for call in work.removed_calls if call.job}
    latest: dict[str, tuple[int, str]] = {}
    for at, names, text in sorted(_texts(work), key=lambda each: each[0]) if jobs else []:
        latest |= {id: (at, text) for id in names & jobs.keys() if at > jobs[id].result_at}
    lines = {call: f", which names {quote_whole(id)}" for id, call in jobs.items()}
    for id, (at, text) in latest.items():
        words = quote(jobs[id].without_echo(text), *REPORT_CHARS)
        lines[jobs[id]] = f"; the latest on {quote_whole(id)} is {ref(at)} {words}"
    return lines


def _texts(work: Work) -> Iterator[tuple[int, set[str], str]]:
    """Each text that could report on a job, with its place and the names in it. A result has those of its call too."""
    history = work.draft.history
    notes = [(speech.at, speech.text) for speech in work.speech]
    systems = [at for at, traits in enumerate(history.traits) if traits.role == "system"]
    notes += [(at, text_of(block)) for at in systems for block in history[at].blocks]
    for at, note in notes:
        yield at, _names(note), TAG.sub(" ", note)
    for call in (call for call in work.calls if call.result):
        arguments = set(strings(call.arguments))
        named = _names(call.subject) | (set() if call.shows else _names(call.output))
        yield call.result_at, named | (arguments if call.polls else set()), call.output


def _names(text: str) -> set[str]:
    return {token for token in TOKEN.findall(text[:NAMING_CHARS]) if len(token) >= LEAST_ID_CHARS}
