"""What the planner can ask for. It yields a step, and its driver sends back what the step's docstring names."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from proxy.compaction.view import View
from proxy.messages.errors import ErrorReply
from proxy.planner.record import Turn

T = TypeVar("T")
Lookup = Literal["link", "fingerprint", "parent"]

LOOK_ALIKES = 8


class Step:
    """Something that the planner cannot do itself. All steps are here but `Summarise`, which is in `summaries.py`."""


Steps = Generator[Step, Any, T]


@dataclass(frozen=True)
class Send(Step):
    """Send this view upstream after a pause. Answer with the message, or with `Failed`."""

    body: bytes
    view: View
    own_tools: set[str]  # the client must not see calls to these
    pause: float = 0


@dataclass(frozen=True)
class Failed:
    error: ErrorReply
    midway: bool = False  # the client has seen part of this round, so it cannot be made again


@dataclass(frozen=True)
class Count(Step):
    """Have upstream count this body's tokens. Answer with `Failed`, or with anything else to end the count."""

    body: bytes


@dataclass(frozen=True)
class Ask(Step):
    """Make a call of the proxy's own after a pause. Answer with the message, or with an `ErrorReply`."""

    body: bytes
    purpose: Literal["summary", "keep-warm"]
    pause: float = 0
    summary_tokens: int = 0  # the length that it asks for


@dataclass(frozen=True)
class Wait(Step):
    """Answer when this time has come: with True, or with False if the turn was erased meanwhile."""

    until: float


@dataclass(frozen=True)
class Compute(Step):
    """Answer with what `work` returns. It does no I/O, but can be too slow for an event loop."""

    work: Callable[[], Any]


@dataclass(frozen=True)
class FindSummary(Step):
    """Answer with the first of these summaries that has been made, or None. Wait for one that is being made."""

    keys: Sequence[bytes]
    timeout: float


@dataclass(frozen=True)
class FindTurns(Step):
    """Answer with turns whose `field` is the first of these values that any turn has.

    A common opening has thousands, so give only this user's newest `LOOK_ALIKES`, and as many of anybody's.
    """

    field: Lookup
    values: Sequence[bytes | str]
    user: str | None
    stored: bool  # look in the store too, and not only in memory


@dataclass(frozen=True)
class ReadSent(Step):
    """Answer with what a turn's client sent, as a `Sent`, or with None if that is no longer held."""

    tenant: str
    turn_id: str


@dataclass(frozen=True)
class ReadPieces(Step):
    """Answer with the turn's `Pieces`, leaving out any that is no longer held."""

    turn: Turn


def answered(steps: Steps[T], answer: Callable[[Step], object]) -> Steps[T]:
    """Drives the steps in memory. Where `answer` gives a step in place of an answer, that is left to our own driver."""
    reply = None
    while True:
        try:
            step = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        reply = answer(step)
        if isinstance(reply, Step):
            reply = yield reply
