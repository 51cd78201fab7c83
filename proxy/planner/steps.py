"""What the planner can ask for. It yields a step, and whoever drives it sends back what the step's docstring names."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from proxy.compaction import pipeline
from proxy.compaction.draft import Limits
from proxy.compaction.view import View
from proxy.messages.errors import ErrorReply
from proxy.planner.record import Turn

if TYPE_CHECKING:
    from proxy.planner.summaries import SummaryJob
    from proxy.planner.warming import Warming

T = TypeVar("T")
Lookup = Literal["link", "fingerprint", "parent"]

LOOK_ALIKES = 8


@dataclass(frozen=True)
class Send:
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
class Compact:
    """Answer with what `run` returns. It can take seconds."""

    view: View
    limits: Limits
    stages: Sequence[pipeline.Stage]

    def run(self, pinned: str) -> pipeline.Outcome:
        return pipeline.compact(self.view, replace(self.limits, pinned=pinned), self.stages)


@dataclass(frozen=True)
class Compute:
    """Answer with what `work` returns. It does no I/O, but can be too slow for an event loop."""

    work: Callable[[], Any]


@dataclass(frozen=True)
class FindSummary:
    """Answer with the first of these summaries that has been made, or None. Wait for one that is being made."""

    keys: Sequence[bytes]
    timeout: float


@dataclass(frozen=True)
class FindTurns:
    """Answer with turns whose `field` is the first of these values that any turn has.

    A common opening has thousands, so give only this user's newest `LOOK_ALIKES`, and as many of anybody's.
    """

    field: Lookup
    values: Sequence[bytes | str]
    user: str | None
    stored: bool  # look in the store too, and not only in memory


@dataclass(frozen=True)
class ReadSent:
    """Answer with what a turn's client sent, as a `Sent`, or with None if that is no longer held."""

    tenant: str
    turn_id: str


@dataclass(frozen=True)
class ReadPieces:
    """Answer with the turn's `Pieces`, leaving out any that is no longer held."""

    turn: Turn


@dataclass(frozen=True)
class Rebuild:
    """Answer with what `run` returns when it is given the pinned text. It can take seconds."""

    run: Callable[[str], Any]


@dataclass(frozen=True)
class Summarise:
    """Carry out the job's own steps, and answer with its summary, or with None if there is none in time."""

    job: SummaryJob
    timeout: float


@dataclass(frozen=True)
class Ask:
    """Make a call of the proxy's own after a pause. Answer with the message, or with an `ErrorReply`."""

    body: bytes
    pause: float = 0


@dataclass(frozen=True)
class Wait:
    """Answer with None when this time has come."""

    until: float


@dataclass(frozen=True)
class Reply:
    """The end of a turn that went well. One that did not ends with an `ErrorReply`."""

    note: str | None = None  # words of ours that close the message
    prepare: SummaryJob | None = None  # this and the next are to be carried out in the background
    warming: Warming | None = None


Step = Send | Compact | Compute | FindSummary | FindTurns | ReadSent | ReadPieces | Rebuild | Summarise | Ask | Wait
Steps = Generator[Step, Any, T]


def drive(steps: Steps[T], carry_out: Callable[[Step], object]) -> T:
    """For drivers with no event loop. A step that raises ends it, since an estimate with a part missing is wrong."""
    answer = None
    while True:
        try:
            step = steps.send(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        answer = step.work() if isinstance(step, Compute) else carry_out(step)
