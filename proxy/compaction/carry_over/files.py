"""What the calls did to files: which earlier results they made out of date, and each file's text as it now stands."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise

from proxy.compaction.carry_over.calls import Call, Kind
from proxy.compaction.carry_over.edits import Edit
from proxy.compaction.carry_over.shell import is_absolute, join
from proxy.messages.speech import REMINDER

LEAST_LINE = 16  # shorter lines are braces and keywords, which any file has
FOUND_IN = re.compile(r"^(?:File: |\+\+\+ b/|(?=\S{1,300}:))((?:[A-Z]:)?[^\s:]{1,300}\.\w{1,8})", re.MULTILINE)
MOST_PATTERNS = 50  # bounds the time, since each pattern is tried on every file

GAP = "[…]"
MOST_PASSAGES = 20  # bounds the time, since each edit searches every passage
NUMBERED = re.compile(r" *(\d+)(?:\t|→|: ?| ?\| ?|$)(.*)")
OUTPUT_START = re.compile(r"^(Output:|<output>)\n", re.MULTILINE)
FRAME_CHARS = 500


class Changes:
    """The latest call to change each file, folder and line."""

    def __init__(self, calls: Sequence[Call], end: int) -> None:
        """Count the calls before message `end`. Later ones stay in view, where the model sees them for itself."""
        self._absolute: dict[str, list[str]] = defaultdict(list)  # for each relative path, what it could mean
        for path in dict.fromkeys(path for call in calls for path in call.files if is_absolute(path)):
            steps = path.split("/")
            for start in range(1, len(steps)):
                self._absolute["/".join(steps[start:])].append(path)
        self._changed: dict[str, Call] = {}  # the latest call to change each file or folder
        self._patterns: dict[str, Call] = {}
        self._removed: dict[str, Call] = {}  # the latest call to take each line out
        self._sweep: Call | None = None
        for call in calls:
            if call.at < end:
                self._add(call)
        self._patterns = dict(list(self._patterns.items())[-MOST_PATTERNS:])

    def meanings(self, path: str) -> list[str]:
        """The absolute paths that a path could mean. A relative path may fit several files."""
        return self._absolute.get(path) or [path]

    def latest_sweep(self, path: str) -> Call | None:
        """The latest call that may have changed this file without naming it."""
        folders = [path[:end] for end, mark in enumerate(path) if mark == "/"]
        calls = [self._sweep, *map(self._changed.get, folders)]
        calls += [call for like, call in self._patterns.items() if fnmatchcase(f"/{path}", f"*/{like.lstrip('/')}")]
        return _latest(calls)

    def outdated_by(self, call: Call) -> Call | None:
        """The latest later call that changed a file whose text this call shows."""
        named = [*call.files, *(edit.path for edit in call.edits)]
        if call.kind == Kind.READ and not call.shows:
            named += [join("", path) for path in dict.fromkeys(FOUND_IN.findall(call.output))]
        paths = [meant for path in named for meant in self.meanings(path)]
        later = [self._changed.get(path) for path in paths] + [self.latest_sweep(path) for path in paths]
        if call.kind != Kind.EDIT and not call.shows:  # a search or a diff need not name the file
            later += self._removers(call.output)
        latest = _latest(later)
        return latest if latest and latest.place > call.place else None

    def quotes_removed(self, output: str) -> bool:
        return bool(self._removers(output))

    def _removers(self, output: str) -> list[Call]:
        """The calls that deleted lines which this output shows, perhaps after a number, a path or a diff's mark."""
        forms = {
            form.strip()
            for line in (output.splitlines() if self._removed else [])
            for form in (line, line[1:], line.split(":", 2)[-1], line.partition(":")[2], line.partition("\t")[2])
        }
        return [self._removed[form] for form in forms & self._removed.keys()]

    def _add(self, call: Call) -> None:
        if call.command and call.command.sweeps:
            self._sweep = call
        for edit in call.edits:
            if "*" in edit.path:
                self._patterns.pop(edit.path, None)
                self._patterns[edit.path] = call
            self._changed |= dict.fromkeys(self.meanings(edit.path), call)
            if edit.old:
                self._removed |= dict.fromkeys(telling_lines(edit.old) - telling_lines(edit.new or ""), call)


def telling_lines(text: str) -> set[str]:
    """The lines that are long enough to tell one place in a file from another."""
    return {line for raw in text.splitlines() if len(line := raw.strip()) >= LEAST_LINE}


def _latest(calls: Iterable[Call | None]) -> Call | None:
    return max(filter(None, calls), key=lambda call: call.place, default=None)


@dataclass
class Passage:
    """Lines that follow one another in the file."""

    text: str
    at: int  # the message in which it was read or written
    line: int | None = None  # the number of its first line at that time


@dataclass
class File:
    """What was read or written of a file, with every later edit applied. Text that is in doubt is dropped."""

    path: str
    passages: list[Passage] = field(default_factory=list)  # oldest first
    sources: list[Call] = field(default_factory=list)  # the calls that the passages come from
    edited: dict[str, int] = field(default_factory=dict)  # the last message to edit each line
    formatted: Call | None = None

    def forget(self) -> None:
        self.passages, self.sources, self.formatted = [], [], None

    def read(self, call: Call) -> None:
        text, line = _file_text(call)
        if self.passages and line is None and "\n" not in text.strip():
            return  # a client's remark, such as that the file has not changed
        if is_whole_read(call):
            self.forget()
        self._add(Passage(text, call.at, line), call)

    def edit(self, edit: Edit, call: Call) -> None:
        if edit.new is None or edit.old is None:
            self.forget()
            if edit.new is not None:
                self._add(Passage(_unix(edit.new), call.at, 1), call)
            return
        old, new, applied = _unix(edit.old), _unix(edit.new), False
        self.edited |= dict.fromkeys(telling_lines(new), call.at)
        covered = [line.strip() for line in old.split("\n") if any(map(str.isalnum, line))]
        for passage in self.passages if old.strip() else []:
            count = passage.text.count(old)
            if count == 1 or (count and edit.everywhere):
                passage.text, applied = passage.text.replace(old, new), True
            else:  # the edit may reach past the passage's end, or it matches several places
                passage.text = _without(passage.text, covered)
        self._add(None if applied else Passage(new, call.at), call)

    def _add(self, passage: Passage | None, call: Call) -> None:
        if passage and passage.text.strip():
            self.passages = [*self.passages[1 - MOST_PASSAGES :], passage]
        if call not in self.sources[-1:]:
            self.sources.append(call)


def is_whole_read(call: Call) -> bool:
    if call.command_line:
        return not re.search(r"\b(sed|head|tail)\b", call.command_line)
    return all(isinstance(value, str) and not value.isdigit() for value in call.arguments.values())


def _file_text(call: Call) -> tuple[str, int | None]:
    """A read's output without its frame and line numbers, and the number of its first line if it had one."""
    text = _unix(call.output).partition(f"\n{REMINDER}")[0]
    if call.command_line and (start := OUTPUT_START.search(text, 0, FRAME_CHARS)):
        text = text[start.end() :].removesuffix("</output>")
    rows = text.split("\n")
    numbered = [(int(match[1][:9]), match[2]) for row in rows if (match := NUMBERED.match(row))]
    runs_on = sum(after[0] == before[0] + 1 for before, after in pairwise(numbered))
    if runs_on < max(1, 0.6 * (len(rows) - 4)):
        return text, None
    lines, expected = [], numbered[0][0]
    for number, line in numbered:
        lines += [line] if number == expected else [GAP, line]
        expected = number + 1
    return "\n".join(lines), numbered[0][0]


def _without(text: str, old: list[str]) -> str:
    """The text with a gap for each line that an edit's `old` lines may cover. Its first and last may be partial."""
    telling = [line for line in old if len(line) >= LEAST_LINE] or old
    if not any(line in text for line in telling):
        return text
    whole, ends = set(old), [line for line in (old[0], old[-1]) if line in telling and line in text]
    rows = [GAP if row.strip() in whole else row for row in text.split("\n")]
    for end in ends:
        rows = [GAP if end in row else row for row in rows]
    return "\n".join(row for before, row in pairwise(["", *rows]) if not before == row == GAP)


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n")
