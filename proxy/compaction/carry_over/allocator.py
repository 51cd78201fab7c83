"""Every part of the carry-over offers candidates, and this fills the room with them in order of need."""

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
MOST_REFS = 12  # of a stored choice
SHORTENING_TRIES = 3


class Part(StrEnum):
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
    """A call with a result. It stays a call and a result, since tool output must never become user text."""

    call: Call
    result: Json

    @classmethod
    def saying(cls, call: Call, text: str) -> KeptCall:
        return cls(call, text_block(text) if call.result["type"] == "text" else call.result | {"content": text})


Content = str | KeptCall


@dataclass(eq=False)
class Candidate:
    """Two candidates with one part and place are forms of one thing: a larger that fits replaces a smaller."""

    part: Part
    place: tuple[int, ...]  # its message, then whatever orders it there
    content: Content
    need: Need
    reason: str  # a fixed phrase, for the record
    _: KW_ONLY
    worth: float = 0  # orders those of equal need; then the newest come first
    bound: float = inf  # it is taken only while its part stays within this many tokens
    shorten: Callable[[float], Content] | None = None  # to about this share of itself
    most: float = inf  # it is shortened to this many tokens in any case
    requires: Candidate | None = None  # what must be taken with it
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = size_of(self.content)

    @property
    def key(self) -> tuple[Part, tuple[int, ...]]:
        return self.part, self.place


def size_of(content: Content) -> int:
    if isinstance(content, str):
        return text_tokens(content) + 1
    return block_tokens(content.call.block) + block_tokens(content.result)


class Allocator:
    def __init__(self, room: float) -> None:
        self.left = room
        self._used: Counter[Part] = Counter()
        self._taken: dict[tuple[Part, tuple[int, ...]], tuple[Candidate, Content, int]] = {}
        self._refused: dict[tuple[Part, tuple[int, ...]], tuple[Candidate, Outcome]] = {}

    def fill(self, candidates: Iterable[Candidate], reserve: float = 0) -> None:
        """`reserve` is left for a later call, by all that is less needed than a person's words and effects."""
        for candidate in sorted(candidates, key=lambda each: (each.need, -each.worth, -each.place[0])):
            self._offer(candidate, self.left - (reserve if candidate.need > Need.GUIDANCE else 0))

    def taken(self, *parts: Part) -> list[tuple[Candidate, Content]]:
        """In the order of the history. With no part named, of all."""
        found = [(each, content) for each, content, _ in self._taken.values() if not parts or each.part in parts]
        return sorted(found, key=lambda pair: pair[0].place)

    def texts(self, *parts: Part) -> list[str]:
        return [content for _, content in self.taken(*parts) if isinstance(content, str)]

    def left_out(self, part: Part) -> list[Candidate]:
        found = [each for key, (each, _) in self._refused.items() if each.part == part and key not in self._taken]
        return sorted(found, key=lambda each: each.place)

    def shortened(self, part: Part) -> list[Candidate]:
        return [each for each, content in self.taken(part) if content is not each.content]

    def choices(self) -> list[Choice]:
        """Grouped by fixed phrases, so that the record is small however long the history is."""
        groups: dict[tuple[str, str, Outcome], list[tuple[int, int]]] = defaultdict(list)
        for each, content, size in self._taken.values():
            outcome: Outcome = "kept" if content is each.content else "shortened"
            groups[each.part.value, each.reason, outcome].append((each.place[0], size))
        for key, (each, outcome) in self._refused.items():
            if key not in self._taken:
                groups[each.part.value, each.reason, outcome].append((each.place[0], each.size))
        return [
            Choice(*key, len(found), sum(size for _, size in found), _refs(at for at, _ in found))
            for key, found in groups.items()
        ]

    def _offer(self, candidate: Candidate, room: float) -> None:
        had = self._taken[candidate.key][2] if candidate.key in self._taken else 0
        required = candidate.requires if candidate.requires and candidate.requires.key not in self._taken else None
        share = candidate.bound - self._used[candidate.part]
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
        self._used[candidate.part] += size - had
        self.left -= size - had


def _within(candidate: Candidate, tokens: float) -> tuple[Content, int]:
    """Tokens are not spread evenly over a text, and a cut adds a note, so the first try can be too large."""
    content, size, share = candidate.content, candidate.size, 1.0
    for _ in range(SHORTENING_TRIES):
        if size <= tokens or tokens < LEAST_TOKENS or not candidate.shorten:
            break
        share *= max(tokens - LEAST_TOKENS / 2, 0) / size
        content = candidate.shorten(share)
        size = size_of(content)
    return content, size


def _refs(places: Iterable[int]) -> list[str]:
    return [ref(at) for at in sorted(set(places))[-MOST_REFS:]]
