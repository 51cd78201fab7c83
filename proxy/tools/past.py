"""All that can be recalled, and which of it a ref names."""

from dataclasses import dataclass

from proxy.messages.codec import Json
from proxy.messages.history import BadRef, History, ref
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
    progress_notes: bool = False  # thinking blocks hold notes for the user, and are read as text

    def everything(self) -> list[Block]:
        """Oldest first."""
        return self._blocks(range(len(self.history)))

    def named(self, text: str) -> tuple[str, list[Block]]:
        """The ref as we write it, and its blocks."""
        if span := self.history.span(text):
            name = f"{ref(span[0])}–{ref(span[-1])}"
            if self.history.gone.issuperset(span):
                raise BadRef(f"{name} is gone: the client has dropped it from its history")
            return name, self._blocks(span)
        at, index, _ = self.history.resolve(text)
        blocks = self._blocks(range(at, at + 1))
        return ref(at, index), blocks if index is None else [blocks[index]]

    def _blocks(self, span: range) -> list[Block]:
        return [
            Block(self.history, at, ref(at, index), as_written(block, self.progress_notes))
            for at in span
            for index, block in enumerate(self.history[at].blocks)
        ]
