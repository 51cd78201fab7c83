"""Which files the calls changed, and so which earlier calls show text that is no longer there."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from proxy.compaction.carry_over.calls import Call, Kind
from proxy.compaction.carry_over.shell import is_absolute, join

LEAST_LINE = 16  # shorter lines are braces and keywords, which any file has
FOUND_IN = re.compile(r"^(?:File: |\+\+\+ b/|(?=\S{1,300}:))((?:[A-Z]:)?[^\s:]{1,300}\.\w{1,8})", re.MULTILINE)
MOST_PATTERNS = 50  # each is tried on every file


class Changes:
    def __init__(self, calls: Sequence[Call], end: int) -> None:
        """Changes from `end` on stay in view, after whatever they make old, so they are not counted."""
        self._absolute: dict[str, list[str]] = defaultdict(list)  # by each relative path that could mean it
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
        """One file goes by absolute and relative paths. A relative one may fit several files."""
        return self._absolute.get(path) or [path]

    def latest_sweep(self, path: str) -> Call | None:
        """The latest call that may have changed this file without naming it."""
        folders = [path[:end] for end, mark in enumerate(path) if mark == "/"]
        calls = [self._sweep, *map(self._changed.get, folders)]
        calls += [call for like, call in self._patterns.items() if fnmatchcase(f"/{path}", f"*/{like.lstrip('/')}")]
        return _latest(calls)

    def outdated_by(self, call: Call) -> Call | None:
        """A later call that changed a file whose text this one shows."""
        named = [*call.files, *(edit.path for edit in call.edits)]
        if call.kind == Kind.READ and not call.shows:
            named += [join("", path) for path in dict.fromkeys(FOUND_IN.findall(call.output))]
        paths = [meant for path in named for meant in self.meanings(path)]
        later = [self._changed.get(path) for path in paths] + [self.latest_sweep(path) for path in paths]
        if call.kind != Kind.EDIT and not call.shows:  # a search or a diff need not name the file
            later += self._removers(call.output)
        latest = _latest(later)
        return latest if latest and order(latest) > order(call) else None

    def quotes_removed(self, output: str) -> bool:
        return bool(self._removers(output))

    def _removers(self, output: str) -> list[Call]:
        """The calls that took out lines of this output, where they may follow a number, a path or a diff's mark."""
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


def order(call: Call) -> tuple[int, int]:
    return call.at, call.index


def telling_lines(text: str) -> set[str]:
    """Those that are long enough to tell one place in a file from another."""
    return {line for raw in text.splitlines() if len(line := raw.strip()) >= LEAST_LINE}


def _latest(calls: Iterable[Call | None]) -> Call | None:
    return max(filter(None, calls), key=order, default=None)
