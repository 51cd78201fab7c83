"""Tool calls with their results, and what their shape says about them. No client's tool names are listed."""

import re
from dataclasses import dataclass
from functools import cached_property

from proxy.messages.blocks import CALLS, strings
from proxy.messages.codec import Json
from proxy.messages.history import History

PATH_KEY = re.compile(r"(path|file|file_?name)$", re.IGNORECASE)
COMMAND_KEY = re.compile(r"^(command|cmd|script|code)$", re.IGNORECASE)
SUBJECT_KEY = re.compile(r"query|pattern|url|subject|description|name|id$", re.IGNORECASE)
FILE = re.compile(r"(?<![\w./@~-])[\w./@~-]*\w\.[A-Za-z]\w{0,5}(?![\w./(-])")
PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:Add|Update) File: |\+\+\+ b/)(.+)$", re.MULTILINE)
WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
READING_VERBS = {"read", "view", "get", "list", "ls", "search", "grep", "glob", "find", "fetch", "show", "think"}
WRITING_VERBS = {"write", "edit", "replace", "create", "update", "delete", "set", "add", "send", "run"}
READING_PROGRAM = re.compile(
    r"\s*(cd|ls|cat|nl|head|tail|wc|pwd|echo|rg|grep|sort|uniq|tree|diff|sed -n|find(?!.*-(delete|exec))"
    r"|git (status|diff|log|show|blame|grep))\b[^>(`]*"
)
NOISE_IN_COMMAND = re.compile(r"""'[^']*'|"[^"$`]*"|2>(&1|/dev/null)""")


@dataclass
class Call:
    at: int
    index: int
    block: Json
    result_at: int = -1
    result_index: int = -1
    result: Json | None = None  # the first, where an asynchronous call has several

    @property
    def name(self) -> str:
        return str(self.block.get("name"))

    @cached_property
    def arguments(self) -> Json:
        given = self.block.get("input")
        return given if isinstance(given, dict) else {}

    @cached_property
    def path(self) -> str | None:
        return self._argument(PATH_KEY)

    @cached_property
    def command(self) -> str | None:
        return None if self.path else self._argument(COMMAND_KEY)

    @cached_property
    def files(self) -> list[str]:
        """The files that it reads or writes."""
        if self.path:
            return [self.path] if FILE.search(self.path) or not self.reads else []
        if patched := PATCHED_FILE.findall("\n".join(strings(self.arguments))):
            return list(map(str.strip, patched))
        return FILE.findall(self.command) if self.command and self.reads else []

    @cached_property
    def reads(self) -> bool:
        """It surely changed nothing. When in doubt it did, since a repeated side effect is the greater harm."""
        if self.command:
            steps = re.split(r"&&|\|\||[|;\n]", NOISE_IN_COMMAND.sub("", self.command))
            return all(READING_PROGRAM.fullmatch(step) for step in steps if step.strip())
        action = self._argument(COMMAND_KEY) or self.name  # an editor tool takes its action as an argument
        words = {word.lower() for word in WORDS.findall(action)}
        return bool(words & READING_VERBS) and not words & WRITING_VERBS

    @property
    def edits(self) -> bool:
        return bool(self.files) and not self.reads

    @property
    def failed(self) -> bool:
        return bool(self.result and self.result.get("is_error"))

    @property
    def key_argument(self) -> str:
        if self.edits:
            return " ".join(self.files)
        if self.command or (self.path and self.files):
            return self.command or self.path or ""
        subject_first = sorted(self.arguments.items(), key=lambda item: not SUBJECT_KEY.search(item[0]))
        return " ".join(f"{name}={' '.join(strings(value))}" for name, value in subject_first if value != "")

    def _argument(self, key: re.Pattern[str]) -> str | None:
        return next((v for k, v in self.arguments.items() if isinstance(v, str) and v and key.search(k)), None)


def calls_in(history: History, span: range) -> list[Call]:
    calls: dict[str, Call] = {}
    for at in span:
        for index, block in enumerate(history[at].blocks):
            if block["type"] in CALLS:
                calls[block["id"]] = Call(at, index, block)
            elif (call := calls.get(block.get("tool_use_id", ""))) and call.result is None:
                call.result_at, call.result_index, call.result = at, index, block
    return list(calls.values())
