"""Tool calls with their results, and what their shape says about them. No client's tool names are listed."""

import re
from functools import lru_cache

from propcache import cached_property

from proxy.messages.blocks import CALLS, strings
from proxy.messages.codec import Json
from proxy.messages.history import History
from proxy.messages.message import Message

ROUTINE = {"type": "tool_result", "content": ""}
PATH_KEYS = ("path", "file", "filename", "file_name")  # as endings, in any case
COMMAND_KEYS = ("command", "cmd", "script")
TOOL_NAME_CHARS = 256  # bounds the keys of caches; twice what the API allows
SUBJECT_KEY = re.compile(r"query|pattern|url|subject|description|name|id$", re.IGNORECASE)
FILE = re.compile(r"(?<![\w./@~-])[\w./@~-]{0,300}\w\.[A-Za-z]\w{0,5}(?![\w./(-])")
PATCHED_FILE = re.compile(r"\n(?:\*\*\* (?:Add|Update) File: |\+\+\+ b/)(.+)")
WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
READING_VERBS = {"read", "view", "get", "list", "ls", "search", "grep", "glob", "find", "fetch", "show", "think"}
WRITING_VERBS = {"write", "edit", "replace", "create", "update", "delete", "set", "add", "send", "run"}
READING_PROGRAM = re.compile(
    r"\s*(cd|ls|cat|nl|head|tail|wc|pwd|echo|rg|grep|diff|find(?!.*-(delete|exec|f))"
    r"|(sed -n|sort|tree)(?!.* (--|-[A-Za-z]*)[io])"
    r"|git (status|diff|log|show|blame|grep)(?!.* --output))(\s[^>(`]*)?"
)
NOISE_IN_COMMAND = re.compile(r"""'[^']*'|"[^"$`]*"|2>(&1|/dev/null)""")


class Call:
    def __init__(self, block: Json, at: int = -1, index: int = -1) -> None:
        self.block, self.at, self.index = block, at, index
        self.name = str(block.get("name"))
        self.arguments: Json = block["input"] if isinstance(block.get("input"), dict) else {}
        self.outline: Json = {}  # its result, without the text if that is routine; empty if it has none
        self._answer: Message | None = None
        self.result_at = self.result_index = -1

        self.path = command = None
        for key, value in self.arguments.items():
            if isinstance(value, str) and value:
                if key.lower().endswith(PATH_KEYS):
                    self.path = self.path or value
                elif key.lower() in COMMAND_KEYS:
                    command = command or value
        self.command = None if self.path else command  # beside a path, it is an editor's action
        # It surely changed nothing. When in doubt it did, since a repeated side effect is the greater harm.
        self.reads = (
            _only_reads(self.command) if self.command else _means_reading((command or self.name)[:TOOL_NAME_CHARS])
        )

    def answered(self, message: Message, at: int, index: int, outline: Json) -> None:
        """The first result counts, where an asynchronous call has several."""
        if not self.outline:
            self._answer, self.result_at, self.result_index, self.outline = message, at, index, outline

    @property
    def result(self) -> Json:
        return self._answer.blocks[self.result_index] if self._answer else {}

    @cached_property
    def files(self) -> list[str]:
        """The files that it reads or writes."""
        if self.path:
            return [self.path] if not self.reads or FILE.search(self.path) else []
        if self.reads:
            return FILE.findall(self.command or "")
        return [path.strip() for path in PATCHED_FILE.findall("\n".join(["", *strings(self.arguments)]))]

    @property
    def edits(self) -> bool:
        return not self.reads and bool(self.files)

    @property
    def failed(self) -> bool:
        return bool(self.outline.get("is_error"))

    @property
    def began_running(self) -> bool:
        """Its first result was not its last."""
        return self.outline.get("status") == "running"

    @property
    def key_argument(self) -> str:
        if self.edits or (self.path and self.files):
            return " ".join(self.files)
        if self.command:
            return self.command
        subject_first = sorted(self.arguments.items(), key=lambda item: not SUBJECT_KEY.search(item[0]))
        return " ".join(f"{name}={' '.join(strings(value))}" for name, value in subject_first if value != "")


def calls_in(history: History, span: range) -> list[Call]:
    """Routine results are most of a history, and stay unparsed."""
    calls: dict[str, Call] = {}
    asked: list[str] = []  # by the message before
    for at in span:
        message, awaited, asked = history[at], asked, []
        if awaited and message.traits.routine_ids_hash == hash(tuple(awaited)):
            for index, id in enumerate(awaited):
                calls[id].answered(message, at, index, ROUTINE)
            continue
        for index, block in enumerate(message.blocks):
            if block["type"] in CALLS:
                calls[block["id"]] = Call(block, at, index)
                asked.append(block["id"])
            elif call := calls.get(block.get("tool_use_id", "")):
                call.answered(message, at, index, block)
    return list(calls.values())


def _only_reads(command: str) -> bool:
    steps = re.split(r"&&|\|\||[|&;\n]", NOISE_IN_COMMAND.sub("", command))
    return all(READING_PROGRAM.fullmatch(step) for step in steps if step.strip())


@lru_cache(1024)
def _means_reading(action: str) -> bool:
    """By its first word, since `mark_as_read` and `remove_from_list` change things."""
    words = [word.lower() for word in WORDS.findall(action.rpartition("__")[2])]  # after an MCP server's name
    verb = next((word for word in words if word not in ("web", "tool")), "")
    return verb in READING_VERBS and WRITING_VERBS.isdisjoint(words)
