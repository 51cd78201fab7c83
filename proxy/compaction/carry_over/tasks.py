"""The task list as it now stands, whether it was written whole or an item at a time. Only calls write to it."""

import re
from dataclasses import dataclass, field

from proxy.compaction.carry_over.calls import STATUS_KEY, Call, Kind
from proxy.messages.codec import Json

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
    written_at: int = -1  # where it was last written whole
    changed_at: int = -1


def task_list(calls: list[Call]) -> TaskList:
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
