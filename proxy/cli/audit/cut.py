"""The turn to audit, read back from the store."""

from dataclasses import dataclass

from proxy.cli.reading import find, latest, opened
from proxy.cli.terminal import Failure, one_line
from proxy.compaction.checkpoint import Checkpoint, load
from proxy.compaction.view import View
from proxy.messages.codec import Json, decode
from proxy.planner.record import Envelope, Turn
from proxy.settings import Settings
from proxy.store.reading import Reader
from proxy.web.reports import NOT_ARCHIVED, SessionReport
from proxy.web.views import states

NO_CUT = {"", "spill", "thinking"}  # stages that take away no message that the model had read


@dataclass(frozen=True)
class Cut:
    session: str
    number: int  # of the turn, as `show` counts
    turn: Turn
    envelope: Envelope
    prefix: Json  # the client's system prompt and tools
    view: View  # as it was sent, before any recall of that turn
    removed: frozenset[int]  # the messages of the history that the view lacks, or has shortened


def read_cut(settings: Settings, name: str | None, number: int | None) -> Cut:
    with opened(settings) as reader:
        session = _latest_with_cut(reader, settings) if name is None else find(reader, one_line(name), settings)
        turns, id = reader.turns(session.key), session.row["id"]
        if any(turn.subscription for turn in turns):
            raise Failure(f"session {id} ran on a subscription login, for which we make no call of our own")
        if not (number := number or _latest_cut(turns)):
            why = "its cuts were only planned, in shadow mode" if session.in_shadow else "nothing has been cut"
            raise Failure(f"session {id} has no cut to audit: {why}")
        if number > len(turns):
            raise Failure(f"there is no turn {number}: session {id} has turns 1 to {len(turns)}")
        turn, named = turns[number - 1], f"turn {number} of session {id}"
        if not turn.archived:
            raise Failure(f"{named} {NOT_ARCHIVED}")
        if turn.status != 200:
            raise Failure(f"{named} got no reply, so no model has read its view")
        checkpoint = load(reader.pieces([turn.checkpoint])[0], Checkpoint) if turn.checkpoint else None
        view = View.of(reader.as_sent(turn), checkpoint)
        removed = frozenset(at for at, state in enumerate(states(view)) if state != "kept") - view.history.gone
        if not removed:
            raise Failure(f"{named} has no cut to audit: the model was sent the whole history")
        if not (turn.cached and turn.cached.envelope):
            raise Failure(f"{named} was stored by an older compact-proxy, which did not record its region")
        return Cut(id, number, turn, turn.cached.envelope, decode(reader.pieces([turn.preamble])[0]), view, removed)


def _latest_with_cut(reader: Reader, settings: Settings) -> SessionReport:
    """If none has a cut, it is the latest, of which the user is then told why."""
    for row in reader.sessions(None, None, None, "", "active"):
        if any(_cuts(each["stages"]) and not each["shadow"] for each in reader.compactions(row["key"])):
            return SessionReport(reader, f"{row['tenant']}/{row['id']}")
    return latest(reader, settings)


def _latest_cut(turns: list[Turn]) -> int | None:
    answered = [(number, turn) for number, turn in enumerate(turns, 1) if turn.status == 200 and not turn.side]
    return max((number for number, turn in answered if _cuts(turn.stages)), default=None)


def _cuts(stages: str) -> bool:
    return not NO_CUT.issuperset(stages.split(","))
