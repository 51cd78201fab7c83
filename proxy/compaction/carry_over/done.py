"""What cannot be undone: a line for each call that changed something, with its outcome, so that none is repeated."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from proxy.compaction.carry_over.allocator import Candidate, Need, Part
from proxy.compaction.carry_over.calls import REMARK_KEY, Call, Kind
from proxy.compaction.carry_over.files import FRAME_CHARS, OUTPUT_START
from proxy.compaction.carry_over.outcomes import EXIT_CODE
from proxy.compaction.carry_over.said import refs
from proxy.compaction.carry_over.shell import Reach, without_bodies
from proxy.compaction.carry_over.work import Work
from proxy.messages.codec import canonical
from proxy.messages.history import ref
from proxy.messages.prose import quote, quote_ends

OUTSIDE = "it changed something outside"
CHECK = "a test, build or formatter"

SUBJECT_CHARS = {Reach.OUTSIDE: 240, Reach.UNKNOWN: 160}
USUAL_SUBJECT_CHARS = 120
OUTCOME_CHARS = 90
LAST_OUTCOME_CHARS = 300
RECENT_CHECKS = 2
# A line is taken ahead of the files only while this part has used less than this much of its share.
# Outside effects may use all of it.
UNKNOWN_SHARE = 0.6
LOCAL_SHARE = 0.65
SUMMARISED_SHARE = 0.7  # of those two, for calls that a summary covers too
COMMIT = re.compile(r"^\[.{1,100} [0-9a-f]{7,40}\] .*", re.MULTILINE)
LEADING_CD = re.compile(r"cd +(\S+) *(?:&&|;|\n)\s*")


def effects(work: Work, shown_apart: list[Call]) -> Iterator[Candidate]:
    share, policy = work.draft.policy.done_share * work.target, work.draft.policy
    changing = [
        call
        for call in work.removed_calls
        if call.kind in (Kind.EDIT, Kind.EFFECT)
        and call not in shown_apart
        and not (call.kind == Kind.EDIT and call.failed)
        and not call.loads_instructions(policy.protected_tools)
    ]
    usual, checks = usual_folder(work), 0
    for alike in _alike(changing):
        call = alike[-1]
        offer = Part.DONE, (call.at, call.index), _line(work, alike, usual)
        if call.reach == Reach.OUTSIDE:
            yield Candidate(*offer, Need.IRREVERSIBLE, OUTSIDE, worth=0.5 if call.failed else 1, bound=share)
            continue
        if call.reach == Reach.CHECK:
            reason, need, checks = CHECK, Need.RECENT, checks + 1
            worth, bound = 2.0, share if checks <= RECENT_CHECKS else 0
        elif call.command and call.command.commits and not call.failed:  # one line tells of many edits
            reason, need, worth, bound = "it made a commit or a branch", Need.IRREVERSIBLE, 0.4, LOCAL_SHARE * share
        elif call.reach == Reach.UNKNOWN:
            reason, need, worth, bound = "it may have changed something", Need.IRREVERSIBLE, 0, UNKNOWN_SHARE * share
        else:
            reason, need, worth, bound = "it changed the workspace", Need.RECENT, 1, LOCAL_SHARE * share
        bound *= SUMMARISED_SHARE if call.at < work.summary_depth and call.reach != Reach.CHECK else 1
        yield Candidate(*offer, need, reason, worth=worth, bound=bound)
        yield Candidate(*offer, Need.SPARE, reason, worth=call.reach, bound=share)


def usual_folder(work: Work) -> str:
    """Where most commands ran. A line names its folder only if that is another."""
    folders = Counter(_folder(call) for call in work.calls if call.command_line)
    return max(folders, key=folders.__getitem__, default="")


def last_round(work: Work) -> str:
    """With no tail, the model has not seen how its latest calls went."""
    latest = [call for call in work.removed_calls[-1:] if not work.tail and not _answered_since(work, call)]
    calls = [call for call in work.removed_calls if latest and call.at == latest[0].at]
    return "\n".join(f"{describe(call)} → {outcome(call, LAST_OUTCOME_CHARS)}" for call in calls)


def describe(call: Call, usual: str = "", keep: int | None = None, *, placed: bool = True) -> str:
    """The call in a line; if `placed`, with its ref and its folder."""
    subject, folder = call.subject, _folder(call)
    if call.command_line and call.kind != Kind.EDIT:
        subject = without_bodies(subject) if call.edits else subject
        subject = LEADING_CD.sub("", subject, count=1) if LEADING_CD.match(subject) else subject
    elif call.edits and call.kind != Kind.EDIT:  # the rest may be the file's text, which can since have changed
        short = {
            key: value for key, value in call.arguments.items() if len(text := str(value)) < 200 and "\n" not in text
        }
        subject = " ".join(f"{key}={value}" for key, value in short.items())
    where = f" in {quote_ends(folder, 60)}" if folder and folder != usual else ""
    keep = keep or SUBJECT_CHARS.get(call.reach, USUAL_SUBJECT_CHARS)
    name = re.sub(r"[^\w.-]", "?", call.name[:80])
    what = f"{name} {quote_ends(subject, keep)}"
    return f"{ref(call.at)} {what}{where}" if placed else what


def outcome(call: Call, keep: int = OUTCOME_CHARS) -> str:
    if not call.result:
        return "no result"
    status = "error" if call.failed else "started" if call.running or call.job is not None else "ok"
    if status == "ok" and "|" in (call.command_line or ""):
        status = "ran"  # a pipeline's status is that of its last step, such as `tail`
    elif status == "ok" and call.kind == Kind.EDIT and not call.confirmed:
        status = "unconfirmed"
    text = call.output.strip()
    if call.command_line:  # a command ends with its verdict
        start = OUTPUT_START.search(text + "\n", 0, FRAME_CHARS)
        text = text[start.end() :].removesuffix("</output>").strip() if start else text
        if commit := COMMIT.search(text, 0, 10 * FRAME_CHARS):
            text = commit[0]
        elif len(text) > keep and not (call.failed and not EXIT_CODE.search(call.output[:FRAME_CHARS])):
            text = "…" + text[1 - keep :].split("\n", 1)[-1]
    gist = quote(text, keep) if text and keep else ""
    return f"{status} {ref(call.result_at, call.result_index)} {gist}".rstrip()


def _answered_since(work: Work, call: Call) -> bool:
    return any(traits.role == "assistant" for traits in work.draft.history.traits[call.at + 1 :])


def _folder(call: Call) -> str:
    if not call.command_line:
        return ""
    return match[1] if (match := LEADING_CD.match(call.command_line)) else call.folder


def _alike(calls: list[Call]) -> list[list[Call]]:
    """Edits of one file share a line, and so do calls that are just the same. The latest group comes first."""
    groups: dict[object, list[Call]] = defaultdict(list)
    for call in reversed(calls):
        if call.kind == Kind.EDIT and not call.through_mcp:  # two servers can each have a file of that name
            groups[tuple(call.files)].append(call)
        else:
            remarks = [key for key in call.arguments if call.command_line and REMARK_KEY.fullmatch(key)]
            given = {key: value for key, value in call.arguments.items() if key not in remarks}
            groups[call.name, canonical(given), call.failed and call.reach != Reach.CHECK].append(call)
    return [group[::-1] for group in groups.values()]


def _line(work: Work, alike: list[Call], usual: str) -> str:
    call, earlier = alike[-1], [each.at for each in alike[:-1]]
    if call.kind == Kind.EDIT:
        more = f", after {len(earlier)} earlier edit{'s' * (len(earlier) > 1)}" if earlier else ""
        return f"{describe(call)} → {'ok' if call.confirmed else outcome(call)}{more}"
    also = f" (also run at {refs(earlier)})" if earlier and call.reach != Reach.CHECK else ""
    quotes_old_text = call.reach != Reach.OUTSIDE and work.changes.quotes_removed(call.output[-OUTCOME_CHARS:])
    return f"{describe(call, usual)} → {outcome(call, 0 if quotes_old_text else OUTCOME_CHARS)}{also}"
