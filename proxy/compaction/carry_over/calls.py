"""What a call is: a read, an edit, a change to the task list, a job, or an outside effect.

This goes by the shape of its arguments, then by the words in its name. When in doubt a call changed something, since
repeating an effect is the greater harm.
"""

import re
from collections.abc import Collection
from enum import Enum, auto

from propcache import cached_property

from proxy.compaction.carry_over.edits import EDGE_CHARS, OLD_KEY, Edit, confirms, edits_of, patch_edits
from proxy.compaction.carry_over.shell import Command, Reach, join, read_command
from proxy.messages.blocks import by_code, inner_blocks, strings, text_of
from proxy.messages.codec import Json
from proxy.messages.speech import ASKS_USER, appended_at, has_users_word

WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
PATH_KEY = re.compile(r"(?!dir).*(path|file|file_?name)", re.IGNORECASE)
FOLDER_KEY = re.compile(r"cwd|work_?dir|dir(ectory|_?path)?|working_?dir\w*", re.IGNORECASE)
COMMAND_KEY = re.compile(r"command(_?line)?|cmd|script", re.IGNORECASE)
ACTION_KEY = re.compile(r"command|method|action|operation|op|verb", re.IGNORECASE)
REMARK_KEY = re.compile(r"description|explanation|instruction|justification|summary|thought|task_progress|\w*_risk")
TEXT_KEY = re.compile(r".*(content|text|body|data|str|diff|patch|edit|old|new|search|replace|line).*", re.IGNORECASE)

EDITOR_ACTIONS = {"view", "create", "str_replace", "insert", "undo_edit", "delete", "rename"}
READING = {"read", "view", "get", "list", "ls", "search", "grep", "glob", "find", "fetch", "show", "think", "wait"}
READING |= {"head", "output", "describe", "lookup"}
SUBJECTS = {"web", "tool", "task", "todo", "file", "bash", "notebook", "codebase", "google", "http"}  # as in web_fetch
EDITING = {"write", "edit", "editor", "replace", "create", "insert", "append", "patch", "save"}
CHANGING = EDITING | {"and", "or", "then", "update", "delete", "set", "add", "send", "run", "modify", "remove", "post"}
CHANGING |= {"put", "clear", "reset", "pop", "mark", "lock", "claim", "purge", "drop", "cancel", "move", "execute"}
CHANGING |= {"subscribe", "unsubscribe", "publish", "push", "submit", "upload", "invite", "approve", "revoke"}
PLANNING = {"todo", "todos", "todowrite", "task", "tasks", "plan", "checklist"}
STATUS_KEY = re.compile(r"status|state|done|completed", re.IGNORECASE)
TASK_STATUSES = {"pending", "in_progress", "completed", "todo", "done"}
NEW_ID = re.compile(r"(?:#|id\W{1,4}|task (?=\d))([\w-]{1,64})", re.IGNORECASE)
RULES_FILE = re.compile(
    r"(?:^|/)((CLAUDE(\.local)?|AGENTS?|GEMINI|QWEN|SKILL|CONVENTIONS|copilot-instructions)\.md|\.\w+rules"
    r"|(skills|rules|microagents|\.\w+rules)/[^/]+\.mdc?)$"
)

COMMIT = re.compile(r"^\[.{1,100} [0-9a-f]{7,40}\] ", re.MULTILINE)
BACKGROUND_KEY = re.compile(r"background|async|detach", re.IGNORECASE)
IN_BACKGROUND = re.compile(r"\bin (the )?background|process running|async agent|\w+ started \(task", re.IGNORECASE)
JOB_ID = re.compile(
    r"(?:(?i:\bp?id|_id|\btask|\bjob)|[a-z]Id)s?(?:\"?[:=]\W{0,3}|\W{1,3}(?=[\w-]{0,63}\d))([\w-]{1,64})"
)
ANY_ID = re.compile(r"(?<![\w-])(?=[\w-]{0,63}\d)[\w-]{3,64}", re.ASCII)


class Kind(Enum):
    READ = auto()
    EDIT = auto()
    TASKS = auto()
    EFFECT = auto()


class Call:
    """A call and its first result. For an agent that acts through text, both are text blocks."""

    def __init__(self, block: Json, at: int = -1, index: int = -1, result: Json | None = None) -> None:
        self.block, self.at, self.index, self.place = block, at, index, (at, index)
        self.name = str(block.get("name"))
        self.arguments: Json = block["input"] if isinstance(block.get("input"), dict) else {}
        self.result: Json = result or {}
        self.result_at = self.result_index = -1
        self.running = False  # the API expects a later result for it

    @cached_property
    def words(self) -> list[str]:
        """The words of the tool's name, without an MCP server's prefix."""
        return _words(self.name.rpartition("__")[2])

    @property
    def through_mcp(self) -> bool:
        return "__" in self.name or self.block.get("type") == "mcp_tool_use"

    @cached_property
    def output(self) -> str:
        if self.result.get("type") in ("tool_result", "text"):
            return text_of(self.result)
        # A server call's result is nested JSON, with types and sealed fields that nobody reads.
        return "\n".join(strings(self.result.get("content"), lambda key: key == "type" or key.startswith("encrypted")))

    @cached_property
    def command_line(self) -> str | None:
        for key, value in self.arguments.items():
            if COMMAND_KEY.fullmatch(key) and value and isinstance(value, (str, list)):
                words = list(strings(value))
                line = words[-1] if words[1:2] in (["-c"], ["-lc"]) else " ".join(words)
                return None if line in EDITOR_ACTIONS and self._argument(PATH_KEY) else line
        return None

    @cached_property
    def folder(self) -> str:
        return self._argument(FOLDER_KEY) or ""

    @cached_property
    def command(self) -> Command | None:
        return read_command(self.command_line, self.folder) if self.command_line else None

    @cached_property
    def path(self) -> str | None:
        path = None if self.command_line else self._argument(PATH_KEY)
        return path and join("", path)

    @cached_property
    def kind(self) -> Kind:
        if self.command and not self._patch:
            return Kind.READ if self.command.reach == Reach.READ else Kind.EFFECT
        if self._only_reads():
            return Kind.READ
        if self._patch or self._only_edits():
            return Kind.EDIT
        # A task made through an MCP server goes into somebody's tracker, so it is an outside effect.
        return Kind.TASKS if not self.through_mcp and (self.task_list or self.names_task) else Kind.EFFECT

    @cached_property
    def reach(self) -> Reach:
        if self.kind != Kind.EFFECT:
            return Reach.READ if self.kind == Kind.READ else Reach.LOCAL
        return self.command.reach if self.command else Reach.OUTSIDE

    @property
    def polls(self) -> bool:
        """Whether the call only checks on a job."""
        return self.kind == Kind.READ and not {"wait", "stdin", "output"}.isdisjoint(self.words)

    @cached_property
    def edits(self) -> list[Edit]:
        """Every change that the call may have made to a file."""
        if self.kind == Kind.READ or (self.failed and not self.command):
            return []
        if self._patch:
            found = self._patch
        elif self.command:
            return [Edit(path) for path in dict.fromkeys(self.command.rewrites)]
        elif self.path and self.kind == Kind.EDIT:
            verbs = set(self._action or self.words)
            whole = bool(verbs & {"write", "create", "save"}) and not any(map(OLD_KEY.match, self.arguments))
            found = edits_of(self.path, self.arguments, whole and self.arguments.get("append") is not True)
        else:
            paths = [value for key, value in self.arguments.items() if PATH_KEY.fullmatch(key)]
            return [Edit(join("", path)) for path in strings(paths)]
        known = found if self.confirmed else [Edit(edit.path) for edit in found]
        return [edit._replace(path=join(self.folder, edit.path)) for edit in known]

    @cached_property
    def shows(self) -> str | None:
        """The file whose text is the call's result, if there is one."""
        if self.kind != Kind.READ or self.failed or by_code(self.block) or not self.result:
            return None
        if self.command:
            return self.command.shows
        return self.path if {"read", "view"} & set(self._action or self.words) else None

    @cached_property
    def files(self) -> list[str]:
        """The files that the call reads or changes."""
        if self.command and not self._patch:
            return self.command.named
        return list(dict.fromkeys(edit.path for edit in self._patch)) or ([self.path] if self.path else [])

    @cached_property
    def failed(self) -> bool:
        """Whether the client or the server marked the result as an error. The result's words are not judged."""
        content = self.result.get("content")
        return bool(self.result.get("is_error")) or (isinstance(content, dict) and "error_code" in content)

    @cached_property
    def confirmed(self) -> bool:
        """Whether the result seems to say that an edit worked. It decides only if the edit is applied to a file."""
        return bool(self.result) and not self.failed and confirms(self.output)

    @cached_property
    def task_list(self) -> list[Json]:
        """The items, if the call writes a whole task list: a list in which each item has a status."""
        for key, value in self.arguments.items():
            if not isinstance(value, list):
                continue
            items = [item for item in value if isinstance(item, dict)]
            statuses = [str(item[field]) for item in items for field in item if STATUS_KEY.fullmatch(field)]
            named = PLANNING.intersection([*self.words, *_words(key)])
            only_argument = sum(not REMARK_KEY.fullmatch(other) for other in self.arguments) == 1
            in_words = only_argument and all(any(" " in text for text in strings(item)) for item in items)
            if items and len(statuses) >= len(items) and (named or (in_words and set(statuses) <= TASK_STATUSES)):
                return items
        return []

    @property
    def names_task(self) -> bool:
        """Whether the tool's name says that it writes to a task list. Adding a task counts only if it gets an id."""
        verbs = {"create", "add", "update", "write", "complete", "set"}.intersection(self.words + self._action)
        is_known = self.new_id or not verbs & {"create", "add"}
        return bool(PLANNING.intersection(self.words) and (verbs or "todowrite" in self.words) and is_known)

    @property
    def new_id(self) -> str:
        return match[1] if (match := NEW_ID.search(self.output[:200])) else ""

    @cached_property
    def job(self) -> str | None:
        """The id of the job that the call left running; "" if the result names no id, and None if there is no job."""
        if self.kind != Kind.EFFECT or self.failed or not self.result:
            return None
        start = self.output[:EDGE_CHARS]
        said = IN_BACKGROUND.search(start)
        named = JOB_ID.search(start, said.start() if said else 0)
        asked = any(value in (True, "true") and BACKGROUND_KEY.search(key) for key, value in self.arguments.items())
        in_background = asked or (self.command and self.command.detaches) or {"spawn", "background"} & set(self.words)
        if in_background or (named and (said or "start" in self.words)):
            return named[1] if named else bare[0] if (bare := ANY_ID.search(start)) else ""
        return None

    @cached_property
    def loaded_tools(self) -> set[str]:
        """The deferred tools that are loaded for as long as this result is in view."""
        content = self.result.get("content")
        if isinstance(content, str):
            return set()
        found = content.get("tool_references") or [] if isinstance(content, dict) else inner_blocks(self.result)
        return {str(inner.get("tool_name")) for inner in found if inner.get("type") == "tool_reference"}

    @cached_property
    def holds_users_word(self) -> bool:
        """Whether the result holds the user's answer, refusal or words, which a second call would not bring back."""
        if appended_at(self.output) is not None:
            return True
        if self.kind == Kind.READ or not READING.isdisjoint(self.words):  # a read can be refused, but asks nothing
            return self.failed and has_users_word(self.output)
        return bool(ASKS_USER.search(self.name)) or has_users_word(self.output)

    def without_echo(self, output: str) -> str:
        """The output without its repetition of the path or command, and without what hooks print before a commit."""
        line = self.command_line or ""
        if self.command and self.command.commits and (commit := COMMIT.search(output)):
            return output[commit.start() :]
        if line and output.startswith("Command: ") and (start := output.find(line, 0, len(line) + 40)) >= 0:
            return output[start + len(line) :].partition("\n")[2]
        return output.replace(self.path, "…") if self.path and self.kind == Kind.EDIT else output

    def loads_instructions(self, protected_tools: Collection[str]) -> bool:
        """Whether the call loads a skill or rules. Only the call counts, so output gains nothing by posing as one."""
        if self.failed:
            return False
        if self.name.lower() in map(str.lower, protected_tools):
            return True
        if {"skill", "microagent", "rules", "instructions"} & set(self.words):
            return CHANGING.isdisjoint(set(self.words) - {"run", "execute"})
        read = self.command.named if self.command and self.kind == Kind.READ else [self.shows or ""]
        return any(map(RULES_FILE.search, read))

    @cached_property
    def subject(self) -> str:
        """What the call was about: its files, its command, or its arguments with the short ones first."""
        if self.kind == Kind.EDIT or (self.shows and not self.command):
            return " ".join(self.files)
        if self.command_line:
            return self.command_line
        values = {key: " ".join(strings(value)) for key, value in self.arguments.items()}
        short_first = sorted(values.items(), key=lambda item: len(item[1]) > EDGE_CHARS // 3)
        return " ".join(f"{key}={value}" for key, value in short_first if value)

    @cached_property
    def _action(self) -> list[str]:
        """The words of an argument that says which of several things the tool is to do."""
        nested = (each.get("method") for each in self.arguments.values() if isinstance(each, dict))
        return _words(self._argument(ACTION_KEY) or str(next(filter(None, nested), "")))

    @cached_property
    def _patch(self) -> list[Edit]:
        if self.path or (self.command_line and "*** Begin Patch" not in self.command_line):
            return []
        if not (self.command_line or {"patch", "diff", "edit"} & set(self.words)):
            return []
        return [edit for text in strings(self.arguments) for edit in patch_edits(text)]

    def _argument(self, key: re.Pattern[str]) -> str | None:
        given = (value for name, value in self.arguments.items() if isinstance(value, str) and key.fullmatch(name))
        return next(filter(None, given), None)

    def _only_reads(self) -> bool:
        """Whether the first verb reads and no other word changes things, unlike `mark_as_read` or `find_and_modify`."""
        if self.words == ["write", "stdin"]:
            return not self.arguments.get("chars")  # with nothing to write, it polls
        if self._action:
            others = set(self.words) - {"editor", "edit", "replace"}
            return self._action[0] in READING and CHANGING.isdisjoint([*self._action, *others])
        verb = next((word for word in self.words if word not in SUBJECTS), "")
        flags = [word for key, value in self.arguments.items() if value is True for word in _words(key)]
        return verb in READING and CHANGING.isdisjoint(self.words + flags)

    def _only_edits(self) -> bool:
        """Whether the call has a path and text, and no argument that sends them elsewhere, such as to a host."""
        if not self.path or EDITING.isdisjoint(self.words):
            return False
        known = (PATH_KEY, TEXT_KEY, REMARK_KEY, COMMAND_KEY)
        texts = [key for key, value in self.arguments.items() if isinstance(value, str)]
        return all(any(kind.fullmatch(key) for kind in known) for key in texts)


def _words(name: str) -> list[str]:
    return [word.lower() for word in WORDS.findall(name[:256])]
