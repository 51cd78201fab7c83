"""The turn to audit, read back from the store, and where its conversation ran."""

from contextlib import suppress
from dataclasses import dataclass, replace

from proxy.cli.calling import Destination, destination
from proxy.cli.reading import find, latest, opened, place
from proxy.cli.terminal import Failure, one_line, program
from proxy.compaction.checkpoint import Checkpoint, load
from proxy.compaction.view import View
from proxy.messages.codec import Json, decode
from proxy.messages.models import REGION_PREMIUM
from proxy.planner.record import Envelope, Turn
from proxy.relay.routes import BEDROCK_PATH, VERTEX_PATH, route_of
from proxy.relay.upstream import origin_of
from proxy.settings import Settings, amended
from proxy.store.reading import Reader
from proxy.web.reports import NOT_ARCHIVED, SessionReport
from proxy.web.views import states

NO_CUT = {"", "spill", "thinking"}  # stages that take away no message that the model had read
CLOUD_PATHS = {"vertex": VERTEX_PATH, "bedrock": BEDROCK_PATH}


@dataclass(frozen=True)
class Cut:
    session: str
    owner: str
    number: int  # of the turn, as `show` counts
    turn: Turn
    envelope: Envelope
    prefix: Json  # the client's system prompt and tools
    view: View  # as it was sent, before any recall of that turn
    removed: frozenset[int]  # the messages of the history that the view lacks, or has shortened

    @property
    def premium(self) -> float:
        regional = route_of(self.envelope.path).regional or self.envelope.fields.get("inference_geo") == "us"
        return REGION_PREMIUM if regional else 1


def read_cut(settings: Settings, name: str | None, number: int | None) -> Cut:
    with opened(settings) as reader:
        session = _default_session(reader, settings) if name is None else find(reader, one_line(name), settings)
        return _cut_of(session, number)


def _default_session(reader: Reader, settings: Settings) -> SessionReport:
    """The last active session that can be audited. If none can, it is the latest, so that the user is told why."""
    rows = reader.sessions(None, None, None, "", "active")
    # The last active session may be a stranger's, whose conversation must not go out under this user's key.
    if (tenants := len({row["tenant"] for row in rows})) > 1:
        hint = f"`{program()} sessions` lists them"
        raise Failure(f"{tenants} tenants have sessions in {place(settings)}, so name the one to audit; {hint}")
    for row in rows:
        with suppress(Failure):
            _cut_of(session := SessionReport(reader, f"{row['tenant']}/{row['id']}"), None)
            return session
    return latest(reader, settings)


def _cut_of(session: SessionReport, number: int | None) -> Cut:
    reader, id = session.reader, session.row["id"]
    turns = reader.turns(session.key)
    if any(turn.subscription for turn in turns):
        raise Failure(f"session {id} ran on a subscription login, for which we make no call of our own")
    if not (number := number or _latest_cut(turns)):
        why = "its cuts were only planned, in shadow mode" if session.in_shadow else "no model has read a cut view"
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
    prefix = decode(reader.pieces([turn.preamble])[0])
    if any(tool.get("type") == "mcp_toolset" for tool in prefix.get("tools") or []):
        raise Failure(f"{named} cannot be sent again: its tools need mcp_servers, which hold tokens and are not stored")
    return Cut(id, session.owner, number, turn, turn.cached.envelope, prefix, view, removed)


def _latest_cut(turns: list[Turn]) -> int | None:
    """The number of the first turn that was answered after the latest cut. If the cutting turn failed, its retry."""
    found, unread = None, False
    for number, turn in enumerate(turns, 1):
        if turn.side:
            continue
        unread = unread or not NO_CUT.issuperset(turn.stages.split(","))
        if unread and turn.status == 200 and turn.checkpoint:
            found, unread = number, False
    return found


def destination_of(cut: Cut, settings: Settings, upstream: str | None) -> Destination:
    """Where the conversation ran. The address comes from the user, so that a store cannot redirect a key.

    Only `upstream`, the flag, may move a conversation to another address. No variable or file does.
    """
    ran = cut.envelope
    route = next((name for name, path in CLOUD_PATHS.items() if path.fullmatch(ran.path)), "anthropic")
    try:
        to = destination(route, amended(settings, upstream=upstream) if upstream else settings, cut.turn.model)
    except Failure as lack:
        if route == "anthropic":
            raise
        raise Failure(f"the conversation ran on {route.title()}, and so must its audit: {lack}") from None
    if route == "vertex" and _location(to.path) != _location(ran.path):
        variables = "ANTHROPIC_VERTEX_PROJECT_ID and CLOUD_ML_REGION"
        raise Failure(f"the conversation ran in {_location(ran.path)}, and so must its audit: set {variables} to match")
    if not upstream and (origin := origin_of(str(to.settings.upstream))) != ran.origin:
        raise Failure(
            f"the conversation ran at {ran.origin}, but the calls would go to {origin}: say where with --upstream"
        )
    return replace(to, headers=to.headers | ran.headers)


def _location(vertex_path: str) -> str:
    return vertex_path[vertex_path.index("projects/") : vertex_path.index("/publishers/")]
