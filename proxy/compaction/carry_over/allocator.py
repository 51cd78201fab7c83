"""Each section of the carry-over offers candidates, and the allocator fills the room with them in order of need."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum, StrEnum, auto
from math import inf

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.checkpoint import Choice, Outcome
from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.history import ref
from proxy.messages.tokens import block_tokens, text_tokens

LEAST_TOKENS = 80  # less of a text than this is not worth showing
MOST_REFS = 12  # in a stored choice
SHORTENING_TRIES = 3


class Section(StrEnum):
    REQUEST = auto()
    WORDS = auto()
    PINNED = auto()
    SUMMARY = auto()
    TOOLS = auto()
    OPEN = auto()
    INSTRUCTIONS = auto()
    DONE = auto()
    FILES = auto()
    LEARNED = auto()
    NOTES = auto()
    INDEX = auto()


class Need(IntEnum):
    """How much a candidate is needed. The allocator takes them in this order."""

    ALWAYS = auto()  # taken even with no room: the view is invalid or wrong without it
    ASKED = auto()  # what a person said
    OPEN = auto()
    IRREVERSIBLE = auto()
    GUIDANCE = auto()  # instructions, and a person's words beyond their share
    RECENT = auto()  # where the work had got to
    FILES = auto()
    SPARE = auto()


@dataclass(frozen=True)
class KeptCall:
    """A call with a result. They stay a call and a result, since tool output must never become user text."""

    call: Call
    result: Json

    @classmethod
    def saying(cls, call: Call, text: str) -> KeptCall:
        """The call, with this text in place of its result."""
        return cls(call, text_block(text) if call.result["type"] == "text" else call.result | {"content": text})


Content = str | KeptCall


@dataclass(eq=False)
class Candidate:
    """Something that could go in the carry-over.

    Two candidates with the same section and place are forms of one thing: the larger replaces the smaller if it fits.
    """

    section: Section
    place: tuple[int, ...]  # the number of its message, then any numbers that order it within that message
    content: Content
    need: Need
    reason: str  # a fixed phrase, for the record
    _: KW_ONLY
    worth: float = 0  # orders candidates of equal need; at equal worth the newest comes first
    bound: float = inf  # it is taken only while its section stays within this many tokens
    shorten: Callable[[float], Content] | None = None  # gives the content at about this share of its size
    most: float = inf  # it is shortened to this many tokens in any case
    requires: Candidate | None = None  # a candidate that must be taken with this one, such as a heading
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = size_of(self.content)

    @property
    def key(self) -> tuple[Section, tuple[int, ...]]:
        return self.section, self.place


def size_of(content: Content) -> int:
    if isinstance(content, str):
        return text_tokens(content) + 1
    return block_tokens(content.call.block) + block_tokens(content.result)


class Allocator:
    def __init__(self, room: float) -> None:
        self.left = room
        self._used: Counter[Section] = Counter()
        self._taken: dict[tuple[Section, tuple[int, ...]], tuple[Candidate, Content, int]] = {}
        self._refused: dict[tuple[Section, tuple[int, ...]], tuple[Candidate, Outcome]] = {}

    def fill(self, candidates: Iterable[Candidate], reserve: float = 0) -> None:
        """Take the candidates that fit. Those needed less than `GUIDANCE` leave `reserve` free for a later call."""
        for candidate in sorted(candidates, key=lambda each: (each.need, -each.worth, -each.place[0])):
            self._offer(candidate, self.left - (reserve if candidate.need > Need.GUIDANCE else 0))

    def taken(self, *sections: Section) -> list[tuple[Candidate, Content]]:
        """What these sections got, or all sections if none is named, in the order of the history."""
        wanted = sections or tuple(Section)
        found = [(each, content) for each, content, _ in self._taken.values() if each.section in wanted]
        return sorted(found, key=lambda pair: pair[0].place)

    def left_out(self, section: Section) -> list[Candidate]:
        found = [each for key, (each, _) in self._refused.items() if each.section == section and key not in self._taken]
        return sorted(found, key=lambda each: each.place)

    def not_whole(self, section: Section) -> list[Candidate]:
        return self.left_out(section) + [each for each, content in self.taken(section) if content is not each.content]

    def choices(self) -> list[Choice]:
        """The record of what was taken and refused. It is grouped by reason, to stay small for any history."""
        groups: dict[tuple[str, str, Outcome], list[tuple[int, int]]] = defaultdict(list)
        for each, content, size in self._taken.values():
            outcome: Outcome = "kept" if content is each.content else "shortened"
            groups[each.section.value, each.reason, outcome].append((each.place[0], size))
        for key, (each, outcome) in self._refused.items():
            if key not in self._taken:
                groups[each.section.value, each.reason, outcome].append((each.place[0], each.size))
        choices = []
        for group, found in groups.items():
            newest = sorted({at for at, _ in found})[-MOST_REFS:]
            choices.append(Choice(*group, len(found), sum(size for _, size in found), list(map(ref, newest))))
        return choices

    def _offer(self, candidate: Candidate, room: float) -> None:
        had = self._taken[candidate.key][2] if candidate.key in self._taken else 0
        required = candidate.requires if candidate.requires and candidate.requires.key not in self._taken else None
        share = candidate.bound - self._used[candidate.section]
        free = inf if candidate.need == Need.ALWAYS else min(room, share) + had - (required.size if required else 0)
        content, size = _within(candidate, min(free, candidate.most))
        if size > free:
            self._refused[candidate.key] = candidate, "over its share" if share < room else "no room"
        elif size > had:
            if required:
                self._take(required, required.content, required.size, 0)
            self._take(candidate, content, size, had)

    def _take(self, candidate: Candidate, content: Content, size: int, had: int) -> None:
        self._taken[candidate.key] = candidate, content, size
        self._used[candidate.section] += size - had
        self.left -= size - had


def _within(candidate: Candidate, tokens: float) -> tuple[Content, int]:
    """Shorten a candidate to fit `tokens`. It can take several tries, since tokens are spread unevenly."""
    content, size, share = candidate.content, candidate.size, 1.0
    for _ in range(SHORTENING_TRIES):
        if size <= tokens or tokens < LEAST_TOKENS or not candidate.shorten:
            break
        share *= max(tokens - LEAST_TOKENS / 2, 0) / size
        content = candidate.shorten(share)
        size = size_of(content)
    return content, size
