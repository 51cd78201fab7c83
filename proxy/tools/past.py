"""All that can be recalled, and which of it a ref names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from proxy.messages.codec import Json
from proxy.messages.history import BadRef, History, ref
from proxy.messages.part_refs import in_part, split_part
from proxy.messages.prose import as_written, body, label, quote


@dataclass(frozen=True)
class Block:
    history: History
    at: int
    ref: str
    json: Json

    @property
    def role(self) -> str:
        return self.history[self.at].role

    @property
    def description(self) -> str:
        if self.json["type"] == "tool_result":
            for earlier in reversed(range(self.at)):
                for call in self.history[earlier].blocks:
                    if call.get("id") == self.json["tool_use_id"]:
                        return f"{label(self.json)} of {call.get('name')} {quote(body(call), 120)}"
        return f"{self.role} {label(self.json)}"


@dataclass(frozen=True)
class Past:
    history: History
    earlier: Mapping[int, History] = field(default_factory=dict)  # the parts that the client replaced, by number
    progress_notes: bool = False  # thinking blocks hold notes for the user, and are read as text

    def everything(self) -> list[Block]:
        """Oldest first."""
        parts: list[tuple[int | None, History]] = [*sorted(self.earlier.items()), (None, self.history)]
        return [block for part, history in parts for block in self._blocks(part, history, range(len(history)))]

    def named(self, text: str) -> tuple[str, list[Block]]:
        """The ref as we write it, and its blocks."""
        part, rest = split_part(text)
        if part is not None and part not in self.earlier:
            raise BadRef(f"this session has no earlier part {part}")
        history = self.history if part is None else self.earlier[part]
        if span := history.span(rest):
            name = f"{ref(span[0])}–{ref(span[-1])}"
            if history.gone.issuperset(span):
                raise BadRef(f"{name} is gone: the client has dropped it from its history")
            return in_part(part, name), list(self._blocks(part, history, span))
        at, index, _ = history.resolve(rest)
        blocks = list(self._blocks(part, history, range(at, at + 1)))
        return in_part(part, ref(at, index)), blocks if index is None else [blocks[index]]

    def _blocks(self, part: int | None, history: History, span: range) -> Iterator[Block]:
        for at in span:
            for index, block in enumerate(history[at].blocks):
                yield Block(history, at, in_part(part, ref(at, index)), as_written(block, self.progress_notes))
