"""What is open: the task list, the plan that was agreed, jobs that still run, and instructions that were loaded."""

import re
from collections.abc import Iterator

from proxy.compaction.carry_over.allocator import Candidate, Need, Part
from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.done import describe, usual_folder
from proxy.compaction.carry_over.kept import offer_round
from proxy.compaction.carry_over.outcomes import EDGE_CHARS
from proxy.compaction.carry_over.said import question_in, shortener
from proxy.compaction.carry_over.shell import Reach
from proxy.compaction.carry_over.tasks import Task, task_list
from proxy.compaction.carry_over.work import Work
from proxy.messages.blocks import strings, text_of
from proxy.messages.history import ref
from proxy.messages.prose import quote, set_off
from proxy.messages.speech import Speaker, Speech

# Shares of the target.
OPEN_SHARE = 0.35
PLAN_SHARE = 0.25
INSTRUCTIONS_SHARE = 0.3  # for those that the current request brought, and for a project's rules
OLDER_INSTRUCTIONS_SHARE = 0.15

ORIGIN_CHARS = 700  # loaded text says where it comes from within this much
TASK_CHARS = 300
CLOSED_TASKS = 8
MOST_JOBS = 12
STEP = re.compile(r"^[ \t#*]{0,8}(?:\w+ )?\d{1,3}[.):、\uff0e]", re.MULTILINE)
BULLET = re.compile(r"^[ \t]{0,8}[-*•・] ?\S", re.MULTILINE)
LEAST_STEPS = 3
ASSENT_CHARS = 40
ANSWER_CHARS = 300
PLAN_LIFE = 3  # after this many new requests, a plan has most likely been carried out or dropped
TOKEN = re.compile(r"[\w-]+")
ENDED = re.compile(r"\b(completed|exited|finished|failed|killed|stopped|terminated|shutdown|errored)\b", re.IGNORECASE)
STILL_RUNS = re.compile(r"\brunning\b", re.IGNORECASE)
ENDING = {"kill", "stop", "close", "cancel", "terminate"}


def tasks(work: Work) -> Iterator[Candidate]:
    found = task_list(work.calls)
    if not found.tasks or found.written_at >= work.removed.stop:
        return
    listed = list(found.tasks.values())
    closed, at = [task for task in listed if task.closed], found.changed_at
    title = f"Your task list, last updated at {ref(at)}: {len(closed)} of {len(listed)} are closed."
    if (since := sum(later > at for later in _requests(work))) >= PLAN_LIFE:
        title += f" The user has made {since} requests since, so it may be out of date."
    heading = Candidate(Part.OPEN, (at, -1), title, Need.OPEN, "the task list")
    yield heading
    for number, task in enumerate(listed):
        offer, bound = (Part.OPEN, (at, -1, number)), OPEN_SHARE * work.target
        if not task.closed:
            yield Candidate(*offer, _task_line(task), Need.OPEN, "an open task", worth=2, bound=bound, requires=heading)
            yield Candidate(*offer, _task_line(task, task.detail), Need.RECENT, "an open task", worth=1, bound=bound)
        elif task in closed[-CLOSED_TASKS:] and len(closed) < len(listed):
            yield Candidate(*offer, _task_line(task), Need.RECENT, "a closed task", bound=bound, requires=heading)


def plans(work: Work) -> Iterator[Candidate]:
    """Whether an answer is a yes is left to the model, which reads every language."""
    found = sorted([*_plans_in_replies(work), *_plans_in_calls(work)])
    requests = _requests(work)
    for age, (at, label, plan) in enumerate(reversed(found[-2:])):
        live = sum(later > at + 1 for later in requests) < PLAN_LIFE - age
        text, most = set_off(plan), PLAN_SHARE * work.target / (1 + 2 * age)
        need, bound = Need.OPEN if live else Need.SPARE, OPEN_SHARE * work.target
        yield Candidate(
            Part.OPEN,
            (at, 0),
            label + text,
            need,
            "a plan",
            worth=-age,
            bound=bound,
            shorten=shortener(label, plan, work.draft.way_back(at), set_off),
            most=most,
        )


def _requests(work: Work) -> list[int]:
    return [speech.at for speech in work.typed if not speech.mid_turn and len(speech.text) > ASSENT_CHARS]


def is_plan(call: Call) -> bool:
    return isinstance(call.arguments.get("plan"), str) and "plan" in call.words and not call.failed


def running_jobs(work: Work) -> list[Call]:
    """The removed calls that started something which was not seen to end."""
    jobs = {call.job or ref(call.at, call.index): call for call in work.removed_calls if call.job is not None}
    for at, names, ended in _reports(work) if jobs else []:
        for id in names & jobs.keys() if ended else []:
            if at > jobs[id].at:
                del jobs[id]
    # A test that nobody waited for is of no interest once a later one has run.
    last_check = max((call.at for call in work.calls if call.reach == Reach.CHECK), default=0)
    return [call for call in jobs.values() if call.reach != Reach.CHECK or call.at >= last_check][-MOST_JOBS:]


def jobs(work: Work, running: list[Call]) -> Iterator[Candidate]:
    usual = usual_folder(work)
    for call in running:
        named = f", id {quote(call.job, 64)}" if call.job else ""
        line = f"Started and not seen to end{named}: {describe(call, usual)} → {quote(call.output, EDGE_CHARS // 2)}"
        yield Candidate(
            Part.OPEN, (call.at, call.index, 0), line, Need.OPEN, "a job", worth=1, bound=OPEN_SHARE * work.target
        )


def instructions(work: Work, request_at: int) -> Iterator[Candidate]:
    """Skills and rules, whatever brought them. Those that came as tool output stay tool output."""
    policy = work.draft.policy
    loaded = [call for call in work.keepable if call.loads_instructions(policy.protected_tools)]
    latest: dict[str, Call | Speech] = {speech.text: speech for speech in work.removed_speech(Speaker.INSTRUCTIONS)}
    # A file that has been changed since is shown with the other files, as it now stands.
    latest |= {call.output: call for call in loaded if not work.changes.outdated_by(call)}
    for each in latest.values():
        origin = (each.subject if isinstance(each, Call) else each.text[:ORIGIN_CHARS]).lower()
        rules = ".md" in origin and "skill" not in origin
        share = INSTRUCTIONS_SHARE if rules or each.at >= request_at else OLDER_INSTRUCTIONS_SHARE
        for need, bound in (Need.GUIDANCE, share * work.target), (Need.SPARE, work.target):
            if isinstance(each, Call):
                offer = offer_round(work, each, Part.INSTRUCTIONS, need, "loaded instructions")
            else:
                label = f"[{ref(each.at)}]\n"
                offer = Candidate(
                    Part.INSTRUCTIONS, (each.at, each.index), label + _closed(each.text), need, "loaded instructions"
                )
                offer.shorten = shortener(label, each.text, work.draft.way_back(each.at), _closed)
                offer.most = policy.protected_tokens
            offer.bound = min(bound, policy.protected_total_tokens)
            offer.worth = 1 / offer.size  # the smallest first, so that one long skill does not shut out the others
            yield offer


def answers(work: Work) -> Iterator[Candidate]:
    """Results that hold the user's own word."""
    policy = work.draft.policy
    found = {(call.name, call.subject, call.output): call for call in work.keepable if call.holds_users_word}
    for call in (call for call in found.values() if not is_plan(call)):
        offer = offer_round(work, call, Part.INSTRUCTIONS, Need.GUIDANCE, "the user's answer or refusal")
        offer.bound = min(INSTRUCTIONS_SHARE * work.target, policy.protected_total_tokens)
        offer.worth = 1 + 1 / offer.size
        yield offer


def _closed(text: str) -> str:
    """Loaded text has headings of its own, so its end has to be marked."""
    return f"{text}\n[End of the loaded text]"


def _task_line(task: Task, detail: str = "") -> str:
    status, id = re.sub(r"[^\w -]", "", task.status[:20]), re.sub(r"[^\w.-]", "", task.id[:64])
    more = f": {quote(detail, TASK_CHARS)}" if detail and detail != task.title else ""
    return f"- [{status}] {f'#{id} ' if id else ''}{quote(task.title, TASK_CHARS)}{more}"


def _plans_in_replies(work: Work) -> Iterator[tuple[int, str, str]]:
    """A list that ended a turn, and got a short answer that is not a question."""
    for speech in {speech.at: speech for speech in work.typed if not speech.mid_turn}.values():
        at, reply = work.reply_before(speech)
        if at not in work.removed or len(speech.text) > ANSWER_CHARS or question_in(speech.text):
            continue
        steps, brief = len(STEP.findall(reply)) >= LEAST_STEPS, len(speech.text) <= ASSENT_CHARS
        asked = bool(question_in(reply))
        if (steps and (asked or brief)) or (asked and brief and len(BULLET.findall(reply)) >= LEAST_STEPS):
            answer = quote(speech.text, ANSWER_CHARS)
            yield at, f"You wrote this at {ref(at)}, and the user answered {answer}. Parts may be done by now:\n", reply


def _plans_in_calls(work: Work) -> Iterator[tuple[int, str, str]]:
    for call in filter(is_plan, work.removed_calls):
        label = f"Your plan at {ref(call.at)}, which got {quote(call.output, 100)}. Parts may be done by now:\n"
        yield call.at, label, call.arguments["plan"]


def _reports(work: Work) -> Iterator[tuple[int, set[str], bool]]:
    """Whatever may report on a job: its place, the names in it, and whether it says that they ended."""
    history = work.draft.history
    notes = [(speech.at, speech.text) for speech in work.speech if speech.speaker == Speaker.HARNESS]
    systems = [at for at, traits in enumerate(history.traits) if traits.role == "system"]
    notes += [(at, text_of(block)) for at in systems for block in history[at].blocks]
    for at, note in notes:
        start = note[: 3 * EDGE_CHARS]
        yield at, set(TOKEN.findall(start)), bool(ENDED.search(start))
    for call in work.calls:
        names, start = {text for text in strings(call.arguments) if len(text) <= 64}, call.output[:EDGE_CHARS]
        if ENDING.intersection(call.words):
            yield call.at, names, not call.failed
        elif (call.command_line or "").startswith("kill "):
            yield call.at, set(TOKEN.findall(call.subject)), not call.failed
        elif not call.command_line and not call.path and ENDED.search(start) and not STILL_RUNS.search(start):
            # A wait for several jobs returns when one has ended, and names it.
            several = any(isinstance(value, list) and len(value) > 1 for value in call.arguments.values())
            yield call.at, {name for name in names if not several or name in call.output}, True
