"""Out of sight: of the lines and names that a logged reply repeats from earlier, those that the view no longer showed.

The model that wrote the reply saw the whole history, so what it repeats is a sign of what it needed.
"""

import re

from proxy.cli.conversations.records import Conversation
from proxy.compaction.view import View
from proxy.messages.blocks import THINKING, text_of
from proxy.messages.codec import Json
from proxy.messages.message import Message

LINE_CHARS, NAME_CHARS = 30, 8  # shorter ones recur by chance
LINE_NUMBER = re.compile(r"\s*\d+[\t→:|]")  # as a tool that reads files puts before each line
WORD = re.compile(r"\w[\w./-]*\w", re.ASCII)
NOT_PROSE = re.compile(r"[\d_./]|[a-z][A-Z]")


class Sight:
    def __init__(self, conversation: Conversation) -> None:
        self.repeated = self.missed = 0
        self._messages, self._heard = conversation.messages, 0
        self._always_shown = lines_and_names(conversation.system)
        self._earlier: set[str] = set()
        self._in_message: dict[bytes, set[str]] = {}

    def judge(self, view: View) -> None:
        """Call it with each turn's view, in order."""
        depth = len(view.history)
        for at in range(self._heard, depth):
            self._earlier |= self._held_by(view.history[at])
        self._heard = depth
        if depth == len(self._messages):  # no reply was recorded
            return
        needed = (lines_and_names(self._messages[depth]["content"]) & self._earlier) - self._always_shown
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
