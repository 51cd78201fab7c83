"""Showing pins that no carry-over holds yet. They follow the newest message, which is not cached yet."""

import textwrap
from collections.abc import Iterable, Sequence

from proxy.compaction.view import Entry, View
from proxy.messages import rounds
from proxy.messages.blocks import text_block
from proxy.messages.message import Message


def pinned_text(pins: Sequence[str]) -> str:
    return "\n\n".join(["Notes that the user pinned:", *map(_quoted, pins)]) if pins else ""


def pins_in(messages: Iterable[Message], pins: Sequence[str]) -> tuple[str, ...]:
    """The pins that these messages of the proxy's show."""
    shown = "".join(f"\n\n{text}\n\n" for message in messages for text in message.user_texts) if pins else ""
    return tuple(pin for pin in pins if f"\n\n{_quoted(pin)}\n\n" in shown)


def with_pins(view: View, pins: Sequence[str]) -> View:
    """Add a message with the pins that the view lacks. They wait while the server takes nothing but results."""
    shown = pins_in((entry.message for entry in view.entries if entry.origin in ("carry-over", "pin")), pins)
    if not (missing := [pin for pin in pins if pin not in shown]) or view.under_way:
        return view
    end = rounds.before_user_text(view.messages[: rounds.prefill_start(view.messages)])
    if not (end and rounds.is_finished(view.messages[:end])):
        return view
    pin = Entry(view.entries[end - 1].at, Message.make("user", [text_block(pinned_text(missing))]), "pin")
    return view.checkpointed([*view.entries[:end], pin, *view.entries[end:]], trigger=None)


def is_stale(message: Message, pins: Sequence[str]) -> bool:
    """Whether a message of pins holds a pin that has been removed, or that is another session's."""
    return message.user_texts != [pinned_text(pins_in([message], pins))]


def _quoted(pin: str) -> str:
    """Make a block quotation, so that no line of a pin can pass for a heading of the carry-over."""
    return textwrap.indent(pin, "> ", lambda _: True)
