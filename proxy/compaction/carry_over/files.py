"""A file as it now stands: what was read or written, with every later edit applied. What is in doubt is dropped."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.changes import LEAST_LINE, telling_lines
from proxy.compaction.carry_over.edits import Edit
from proxy.messages.speech import REMINDER

GAP = "[…]"
MOST_PASSAGES = 20  # each edit searches them all
NUMBERED = re.compile(r" *(\d+)(?:\t|→|: ?| ?\| ?|$)(.*)")
OUTPUT_START = re.compile(r"^(Output:|<output>)\n", re.MULTILINE)
FRAME_CHARS = 500


@dataclass
class Passage:
    """Lines that follow one another in the file."""

    text: str
    at: int  # where it was read or written
    line: int | None = None  # where it then began


@dataclass
class File:
    path: str
    passages: list[Passage] = field(default_factory=list)  # oldest first
    sources: list[Call] = field(default_factory=list)  # the calls that they come from
    edited: dict[str, int] = field(default_factory=dict)  # where each line was last part of an edit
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
            else:  # the edit may reach past its end, or it is not plain which place was meant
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
    """A read's output without its frame and line numbers, and the first of those."""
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
    """The text with a gap for each line that these may cover. The first and last can be parts of lines."""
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
