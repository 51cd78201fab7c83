"""What is open: the task list, the plan that was agreed, the user's answers, and instructions that were loaded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from proxy.compaction.carry_over.allocator import Candidate, Need, Section
from proxy.compaction.carry_over.calls import STATUS_KEY, Call, Kind
from proxy.compaction.carry_over.kept import offer_round
from proxy.compaction.carry_over.said import question_in, shortener
from proxy.compaction.carry_over.work import Work
from proxy.messages.codec import Json
from proxy.messages.history import ref
from proxy.messages.prose import quote, set_off
from proxy.messages.speech import Speaker, Speech

# Shares of the target.
OPEN_SHARE = 0.35
PLAN_SHARE = 0.25
INSTRUCTIONS_SHARE = 0.3  # for instructions loaded since the current request, and for a project's rules
OLDER_INSTRUCTIONS_SHARE = 0.15

ORIGIN_CHARS = 700  # loaded text names its source within this many characters
TASK_CHARS = 300
CLOSED_TASKS = 8
STEP = re.compile(r"^[ \t#*]{0,8}(?:\w+ )?\d{1,3}[.):、\uff0e]", re.MULTILINE)
BULLET = re.compile(r"^[ \t]{0,8}[-*•・] ?\S", re.MULTILINE)
LEAST_STEPS = 3
ASSENT_CHARS = 40
ANSWER_CHARS = 300
PLAN_LIFE = 3  # after this many new requests, a plan has most likely been carried out or dropped

TITLE_KEYS = ("subject", "title", "content", "step", "task", "text", "name", "description")
ID_KEY = re.compile(r"(task|todo|item)?_?id", re.IGNORECASE)
CHECKBOX = re.compile(r"^[ \t]*(?:[-*] |\d+\. )?\[([ xX~-])\] +(.+)", re.MULTILINE)
CHECKLIST_KEY = re.compile(r"todo|task_?(progress|list)|checklist", re.IGNORECASE)
BOXES = {" ": "pending", "x": "completed", "X": "completed"}
CLOSED = {"completed", "complete", "done", "cancelled", "canceled", "closed"}


@dataclass
class Task:
    id: str = ""
    title: str = ""
    status: str = "pending"
    detail: str = ""

    @property
    def closed(self) -> bool:
        return self.status.lower() in CLOSED


@dataclass
class TaskList:
    tasks: dict[str, Task] = field(default_factory=dict)
    written_at: int = -1  # the message that last wrote the whole list
    changed_at: int = -1


def tasks(work: Work) -> Iterator[Candidate]:
    """Offer the task list, unless the tail shows it whole. Open tasks come first."""
    found = task_list(work.calls)
    if not found.tasks or found.written_at >= work.removed.stop:
        return
    listed = list(found.tasks.values())
    closed, at = [task for task in listed if task.closed], found.changed_at
    title = f"Your task list, last updated at {ref(at)}: {len(closed)} of {len(listed)} are closed."
    if (since := sum(later.at > at and not later.mid_turn for later in work.typed)) >= PLAN_LIFE:
        title += f" The user has written {since} times since, so it may be out of date."
    heading = Candidate(Section.OPEN, (at, -1), title, Need.OPEN, "the task list")
    yield heading
    for number, task in enumerate(listed):
        offer, bound = (Section.OPEN, (at, -1, number)), OPEN_SHARE * work.target
        if not task.closed:
            yield Candidate(*offer, _task_line(task), Need.OPEN, "an open task", worth=2, bound=bound, requires=heading)
            yield Candidate(*offer, _task_line(task, task.detail), Need.RECENT, "an open task", worth=1, bound=bound)
        elif any(task is each for each in closed[-CLOSED_TASKS:]) and len(closed) < len(listed):
            yield Candidate(*offer, _task_line(task), Need.RECENT, "a closed task", bound=bound, requires=heading)


def plans(work: Work) -> Iterator[Candidate]:
    """Offer the last two plans, each with its answer. Only the model can tell a yes in every language."""
    found = sorted([*_plans_in_replies(work), *_plans_in_calls(work)])
    requests = [speech.at for speech in work.typed if not speech.mid_turn and len(speech.text) > ASSENT_CHARS]
    for age, (at, label, plan) in enumerate(reversed(found[-2:])):
        live = sum(later > at + 1 for later in requests) < PLAN_LIFE - age
        offer = Candidate(Section.OPEN, (at, 0), label + set_off(plan), Need.OPEN if live else Need.SPARE, "a plan")
        offer.worth, offer.bound, offer.most = -age, OPEN_SHARE * work.target, PLAN_SHARE * work.target / (1 + 2 * age)
        offer.shorten = shortener(label, plan, work.draft.way_back(at), set_off)
        yield offer


def is_plan(call: Call) -> bool:
    return isinstance(call.arguments.get("plan"), str) and "plan" in call.words and not call.failed


def instructions(work: Work, request_at: int) -> Iterator[Candidate]:
    """Offer the skills and rules that were loaded. Those that came as tool output stay tool output."""
    policy = work.policy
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
                offer = offer_round(work, each, Section.INSTRUCTIONS, need, "loaded instructions")
            else:
                label, place = f"[{ref(each.at)}]\n", (each.at, each.index)
                offer = Candidate(Section.INSTRUCTIONS, place, label + _closed(each.text), need, "loaded instructions")
                offer.shorten = shortener(label, each.text, work.draft.way_back(each.at), _closed)
                offer.most = policy.protected_tokens
            offer.bound = min(bound, policy.protected_total_tokens)
            offer.worth = 1 / offer.size  # the smallest first, so that one long skill does not shut out the others
            yield offer


def answers(work: Work) -> Iterator[Candidate]:
    """Offer the results that hold the user's own words, newest first and ahead of loaded instructions."""
    policy = work.policy
    found = {(call.name, call.subject, call.output): call for call in work.keepable if call.holds_users_word}
    for call in (call for call in found.values() if not is_plan(call)):
        offer = offer_round(work, call, Section.INSTRUCTIONS, Need.GUIDANCE, "the user's answer or refusal")
        offer.bound = min(INSTRUCTIONS_SHARE * work.target, policy.protected_total_tokens)
        offer.worth = 1
        yield offer


def _closed(text: str) -> str:
    """Mark the end of loaded text, which has headings of its own."""
    return f"{text}\n[End of the loaded text]"


def _task_line(task: Task, detail: str = "") -> str:
    status, id = re.sub(r"[^\w -]", "", task.status[:20]), re.sub(r"[^\w.-]", "", task.id[:64])
    more = f": {quote(detail, TASK_CHARS)}" if detail and detail != task.title else ""
    return f"- [{status}] {f'#{id} ' if id else ''}{quote(task.title, TASK_CHARS)}{more}"


def _plans_in_replies(work: Work) -> Iterator[tuple[int, str, str]]:
    """Find plans in text: a list of steps that ended a turn, and got a short answer that is not a question."""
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


def task_list(calls: list[Call]) -> TaskList:
    """The task list as it now stands, whether the calls wrote it whole or an item at a time."""
    found = TaskList()
    for call in calls:
        items = _whole_list(call)
        if (items is None and call.kind != Kind.TASKS) or call.failed:
            continue
        if items is None:
            _put(found.tasks, call.arguments, _id(call.arguments) or call.new_id, call)
        else:
            if call.arguments.get("merge") is not True:
                found.tasks, found.written_at = {}, call.at
            for item in items:
                _put(found.tasks, item, _id(item), call)
        found.changed_at = call.at
    return found


def _whole_list(call: Call) -> list[Json] | None:
    if call.task_list:
        return call.task_list
    for key, value in call.arguments.items():
        if CHECKLIST_KEY.match(key) and value == []:
            return []
        if CHECKLIST_KEY.match(key) and isinstance(value, str) and (boxes := CHECKBOX.findall(value)):
            return [{"title": title, "status": BOXES.get(box, "in_progress")} for box, title in boxes]
    return None


def _put(tasks: dict[str, Task], item: Json, id: str, call: Call) -> None:
    texts = {key: value for key, value in item.items() if isinstance(value, str) and value}
    others = [value for key, value in texts.items() if not (STATUS_KEY.fullmatch(key) or ID_KEY.fullmatch(key))]
    title = next((texts[key] for key in TITLE_KEYS if key in texts), max(others, key=len, default=""))
    key = id or f"item {len(tasks)} of {call.at}"
    if key not in tasks and not title:
        return
    task = tasks.setdefault(key, Task(id, title))
    task.title = texts.get("subject") or texts.get("title") or texts.get("content") or task.title
    task.detail = texts.get("description") or task.detail
    status = next((value for key, value in item.items() if STATUS_KEY.fullmatch(key)), None)
    if status is True or (status is None and "complete" in call.words):
        task.status = "completed"
    elif status:
        task.status = str(status)
    if task.status == "deleted":
        del tasks[key]


def _id(item: Json) -> str:
    return next((str(value) for key, value in item.items() if ID_KEY.fullmatch(key)), "")
