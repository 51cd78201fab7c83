"""Out of sight: of the lines and names that a logged reply repeats from earlier, those that the view no longer showed.

The model that wrote the reply saw the whole history, so what it repeats is a sign of what it needed.
"""

import re

from proxy.compaction.view import View
from proxy.messages.blocks import THINKING, as_blocks, text_of
from proxy.messages.codec import Json
from proxy.messages.message import Message

LINE_CHARS, NAME_CHARS = 30, 8  # shorter ones recur by chance
LINE_NUMBER = re.compile(r"\s*\d+[\t→:|]")  # as a tool that reads files puts before each line
WORD = re.compile(r"\w[\w./-]*\w", re.ASCII)
NOT_PROSE = re.compile(r"[\d_./]|[a-z][A-Z]")


class Sight:
    def __init__(self) -> None:
        self.repeated = self.missed = 0
        self._system: object = None
        self._in_system: set[str] = set()
        self._in_message: dict[bytes, set[str]] = {}

    def judge(self, view: View, system: object, reply: list[Json]) -> None:
        if system != self._system:
            self._system, self._in_system = system, lines_and_names(as_blocks(system))
        said = lines_and_names(reply) - self._in_system
        needed = {each for message in view.history for each in said & self._held_by(message)}
        self.repeated += len(needed)
        for message in reversed(view.messages):
            needed = needed - self._held_by(message)
        self.missed += len(needed)

    def _held_by(self, message: Message) -> set[str]:
        if message.traits.id not in self._in_message:
            self._in_message[message.traits.id] = lines_and_names(message.blocks)
        return self._in_message[message.traits.id]


def lines_and_names(blocks: list[Json]) -> set[str]:
    """Whole lines, such as an edit quotes; and paths, identifiers and numbers, which a model cannot guess."""
    text = "\n".join(text_of(block) for block in blocks if block["type"] not in THINKING)
    lines = {line[found.end() if (found := LINE_NUMBER.match(line)) else 0 :].strip() for line in text.splitlines()}
    names = {word for word in set(WORD.findall(text)) if len(word) >= NAME_CHARS and NOT_PROSE.search(word)}
    return names | {line for line in lines if len(line) >= LINE_CHARS}
