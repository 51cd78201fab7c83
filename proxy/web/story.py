"""A session's whole story as text, for downloads and `show`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from proxy.messages.history import History, ref
from proxy.messages.message import Message
from proxy.messages.prose import markdown
from proxy.planner.record import Turn

T = TypeVar("T")


@dataclass(frozen=True)
class Chapter:
    """A piece of a session's whole story, as downloads and `show` give it: one part, or the history up to a turn."""

    part: int | None  # None where it stands alone, so that its refs need name no part
    tip: Turn
    history: History
    repeated: range = range(0)  # the messages that the part before has too

    def messages(self) -> Iterator[tuple[int, Message]]:
        return ((at, message) for at, message in enumerate(self.history) if at not in self.repeated)

    def note(self) -> str:
        """What a reader should know at its start."""
        if self.part in (None, 1):
            return ""
        note = "A new history starts here, as after the client's own compaction."
        if self.repeated:
            ends = dict.fromkeys([ref(self.repeated[0]), ref(self.repeated[-1])])
            note += f" What it kept from the part before ({'–'.join(ends)}) is not repeated."
        return note


def messages_in(story: list[Chapter]) -> list[Message]:
    return [message for chapter in story for _, message in chapter.messages()]


def as_markdown(story: list[Chapter], start: int = 0) -> str:
    """`start` leaves out that many messages."""
    sections = []
    for chapter in story:
        places = [at for at, _ in chapter.messages()]
        if shown := places[start:]:
            history = list(chapter.history)
            if chapter.part is not None:
                sections.append(f"# Part {chapter.part} of {story[-1].part}\n")
            if note := chapter.note():
                sections.append(f"{note}\n")
            runs = (shown[0], chapter.repeated.start), (max(shown[0], chapter.repeated.stop), len(history))
            sections += [markdown(history[:stop], first) for first, stop in runs if first < stop]
        start = max(start - len(places), 0)
    return "\n".join(sections) or "\n"
