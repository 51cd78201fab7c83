"""The record of calls: a line for each that may have changed something, and an index of what was read.

A line quotes the call and its result, so that the model does not repeat it. It calls a result an error only where the
client did, and never a success. Nor does it say whether a job still runs.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from proxy.compaction.carry_over.allocator import Candidate, Need, Section
from proxy.compaction.carry_over.calls import REMARK_KEY, Call, Kind
from proxy.compaction.carry_over.said import refs
from proxy.compaction.carry_over.shell import Reach, join, without_bodies
from proxy.compaction.carry_over.work import Work
from proxy.messages.blocks import strings, text_of
from proxy.messages.codec import canonical
from proxy.messages.history import ref
from proxy.messages.prose import quote, quote_whole

OUTSIDE = "it changed something outside"
CHECK = "a test, build or formatter"

SUBJECT_CHARS = {Reach.OUTSIDE: 240, Reach.UNKNOWN: 150}
USUAL_SUBJECT_CHARS = 120
KEY_STEPS, KEY_STEP_CHARS = 5, 140
OUTCOME_CHARS = 130, 500  # an outside effect gets the longer if there is room, since its verdict may come late
EDIT_OUTCOME_CHARS = 70
RECENT_CHECKS = 2
RECENT_JOBS = 6
# A line is taken ahead of the files only while this section has used less than this much of its share.
# Outside effects and the latest jobs may use all of it.
UNKNOWN_SHARE = 0.6
LOCAL_SHARE = 0.65
SUMMARISED_SHARE = 0.7  # of those two shares, for calls that a summary also covers
LEADING_CD = re.compile(r"cd +(\S+) *(?:&&|;|\n)\s*")
SCRATCH = re.compile(r"/tmp/|/var/folders/|\\Temp\\|mktemp")

NAME = re.compile(r"[\w-]{4,}")  # a shorter id turns up by chance, so it counts only as a poll's argument
TAG = re.compile(r"</?[\w-]{1,60}>")
REPORT_CHARS = 140, 100  # of its start and its end

SOURCE_CHARS = 70
MOST_SOURCES = 300


def effects(work: Work, shown_apart: set[Call]) -> Iterator[Candidate]:
    """Offer a line for each removed call that may have changed something, ranked by the harm of repeating it."""
    share = work.policy.done_share * work.target
    changing = [
        call
        for call in work.removed_calls
        if call.kind in (Kind.EDIT, Kind.EFFECT)
        and call not in shown_apart
        and not (call.kind == Kind.EDIT and call.failed)
        and not call.loads_instructions(work.policy.protected_tools)
    ]
    usual = max(folders := Counter(filter(None, map(_folder, changing))), key=folders.__getitem__, default=None)
    legend = Candidate(Section.DONE, (0,), f"DIR is {quote_whole(usual or '')}.", Need.SPARE, "the usual folder")
    reports, checks, jobs = _latest_reports(work), 0, 0
    for alike in _alike(changing):
        call = alike[-1]
        line, longer = (_line(work, alike, usual, keep) + reports.get(call, "") for keep in OUTCOME_CHARS)
        place = Section.DONE, call.place
        requires = legend if _folder(call) == usual else None
        need, worth, bound = Need.IRREVERSIBLE, 0.0, UNKNOWN_SHARE * share
        if call.reach == Reach.OUTSIDE:
            reason, worth, bound = OUTSIDE, 0.5 if call.failed else 1, share
            yield Candidate(*place, longer, Need.RECENT, reason, bound=share, requires=requires)
        elif call.reach == Reach.CHECK:
            reason, need, checks = CHECK, Need.RECENT, checks + 1
            worth, bound = 2, share if checks <= RECENT_CHECKS else 0
        elif call.command and call.command.commits and not call.failed:  # a commit's one line stands for many edits
            reason, worth, bound = "it made a commit or a branch", 0.4, LOCAL_SHARE * share
        elif call.job is not None and (jobs := jobs + 1) <= RECENT_JOBS:
            reason, worth, bound = "it started a job", 0.7, share
        elif SCRATCH.search(call.subject) and not SCRATCH.search(_folder(call)) and len(alike) == 1:
            reason, need, worth = "it was scratch work", Need.RECENT, -1
        elif call.reach == Reach.UNKNOWN:
            reason = "it may have changed something"
        else:
            reason, need, worth, bound = "it changed the workspace", Need.RECENT, 1, LOCAL_SHARE * share
        bound *= SUMMARISED_SHARE if call.at < work.summary_depth and bound < share else 1
        yield Candidate(*place, line, need, reason, worth=worth, bound=bound, requires=requires)
        spare_worth = worth if worth < 0 else call.reach  # of the older lines, checks and scratch work come last
        yield Candidate(*place, line, Need.SPARE, reason, worth=spare_worth, bound=share, requires=requires)


def last_round(work: Work) -> str:
    """Lines for the latest calls, where a cut leaves no tail and the model has not yet seen how they went."""
    if work.tail:
        return ""
    latest = max((at for at, traits in enumerate(work.history.traits) if traits.role == "assistant"), default=0)
    calls = [call for call in work.removed_calls if call.at >= latest]
    return "\n".join(f"{ref(call.at)} {describe(call)} → {_outcome(call, OUTCOME_CHARS[1])}" for call in calls)


def describe(call: Call, keep: int | None = None) -> str:
    """A call's name, and about `keep` characters of its subject."""
    subject, keep = call.subject, keep or SUBJECT_CHARS.get(call.reach, USUAL_SUBJECT_CHARS)
    name = re.sub(r"[^\w.-]", "?", call.name[:80])
    if call.kind == Kind.EDIT and len(call.files) == 1:
        return f"{name} {quote_whole(subject)}"
    if call.command and call.kind != Kind.EDIT:
        # Quote a long command by its key steps, such as a commit or a push, which its ends may not show.
        cd = LEADING_CD.match(subject) if _folder(call) else None
        steps = call.command.steps[bool(cd) :][-KEY_STEPS:]
        if len(subject) > keep and any(is_key for _, is_key in steps):
            return " … ".join([name, *(quote(step, KEY_STEP_CHARS, keep // 4) for step, _ in steps)])
        subject = (without_bodies(subject) if call.edits else subject)[cd.end() if cd else 0 :]
    elif call.edits and call.kind != Kind.EDIT:  # a long argument may be a file's text, now out of date
        values = {key: str(value) for key, value in call.arguments.items()}
        subject = " ".join(f"{key}={text}" for key, text in values.items() if len(text) < 200 and "\n" not in text)
    return f"{name} {quote(subject, keep - keep // 3, keep // 3)}"


def _outcome(call: Call, keep: int) -> str:
    """The result's ref, and its own first and last words."""
    if not call.result:
        return "no result"
    last = 0 if call.kind == Kind.EDIT else keep * 2 // 5
    words = quote(call.without_echo(call.output), keep - last, last) if keep else ""
    return f"{'error ' if call.failed else ''}{ref(call.result_at, call.result_index)} {words}".rstrip()


def _folder(call: Call) -> str:
    """The folder in which all of a command ran. Empty if that is not known; the quotation then keeps its `cd`."""
    steps, cd = call.command.steps if call.command else [], LEADING_CD.match(call.command_line or "")
    if not call.command or any("cd " in step or "pushd " in step for step, is_key in steps[bool(cd) :] if not is_key):
        return ""
    return join(call.folder, cd[1].strip("\"'")) if cd else call.folder


def _alike(calls: list[Call]) -> list[list[Call]]:
    """Group the calls that share a line, newest first: edits of one file, and repeats of a call with a like outcome."""
    groups: dict[object, list[Call]] = defaultdict(list)
    for call in reversed(calls):
        if call.kind == Kind.EDIT and not call.through_mcp:  # two servers can each have a file of that name
            groups[tuple(call.files)].append(call)
        else:
            remarks = [key for key in call.arguments if call.command_line and REMARK_KEY.fullmatch(key)]
            given = {key: value for key, value in call.arguments.items() if key not in remarks}
            outcome = call.output if call.reach == Reach.OUTSIDE else (call.failed, call.job)
            groups[call.name, canonical(given), call.reach != Reach.CHECK and outcome].append(call)
    return [group[::-1] for group in groups.values()]


def _line(work: Work, alike: list[Call], usual: str | None, keep: int) -> str:
    call, earlier = alike[-1], [each.at for each in alike[:-1]]
    also = f" (also run at {refs(earlier)})" if earlier and call.reach != Reach.CHECK else ""
    if call.kind == Kind.EDIT:
        keep, also = EDIT_OUTCOME_CHARS, f" (and {len(earlier)} before)" if earlier else ""
    # A file's old text is never shown without the edit that replaced it.
    if call.reach != Reach.OUTSIDE and work.changes.quotes_removed(f"{call.output[:keep]}\n{call.output[-keep:]}"):
        keep = 0
    where = "" if not (folder := _folder(call)) else " in DIR" if folder == usual else f" in {quote_whole(folder)}"
    return f"{ref(call.at)} {describe(call)}{where} → {_outcome(call, keep)}{also}"


def _latest_reports(work: Work) -> dict[Call, str]:
    """For each removed call that started a job, the end of its line: the latest text that names the job's id."""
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
    """Each text that could report on a job, with its place and the names in it. A result has its call's names too."""
    history = work.history
    notes = [(speech.at, speech.text) for speech in work.speech]
    systems = [at for at, traits in enumerate(history.traits) if traits.role == "system"]
    notes += [(at, text_of(block)) for at in systems for block in history[at].blocks]
    for at, note in notes:
        yield at, set(NAME.findall(note)), TAG.sub(" ", note)
    for call in (call for call in work.calls if call.result):
        named = NAME.findall(call.subject if call.shows else f"{call.subject} {call.output}")
        yield call.result_at, {*named, *(strings(call.arguments) if call.polls else [])}, call.output


def sources(work: Work, shown: list[Call], bound: float) -> Iterator[Candidate]:
    """Offer an index line for each source that is out of view. Searches come last, since they are quick to repeat."""
    read: dict[str, list[Call]] = {}
    for call in work.removed_calls:
        if call.kind == Kind.READ and call.result and not (call.failed or call.loaded_tools or call.polls):
            read[_source(call)] = read.pop(_source(call), [])
            read[_source(call)].append(call)
    in_view = set(map(_source, shown))
    for source, calls in list(read.items())[-MOST_SOURCES:]:
        if source not in in_view:
            call = calls[-1]
            what = quote_whole(source) if call.shows else describe(call, SOURCE_CHARS)
            changed = ", may have changed since" if call.shows and work.changes.outdated_by(call) else ""
            line = f"{ref(call.result_at, call.result_index)} {what}{changed}"
            searches = not call.shows and bool(call.command or call.path or "pattern" in call.arguments)
            yield Candidate(Section.INDEX, call.place, line, Need.SPARE, "it was read", worth=-searches, bound=bound)


def _source(call: Call) -> str:
    return call.shows or f"{call.name} {call.subject}"
