"""The audit's calls go where the conversation ran. The address is the user's, so that a store cannot redirect a key."""

from dataclasses import replace

from proxy.cli.audit.cut import Cut
from proxy.cli.calling.destination import Destination, RouteName, destination
from proxy.cli.terminal import Failure
from proxy.relay.envelope import origin_of
from proxy.relay.routes import BEDROCK_PATH, VERTEX_PATH
from proxy.settings import Settings, amended


def destination_of(cut: Cut, settings: Settings, upstream: str | None) -> Destination:
    """`upstream` is the flag's. Only that, and no variable or file, may move a conversation to another address."""
    ran = cut.envelope
    route = RouteName.BEDROCK if BEDROCK_PATH.fullmatch(ran.path) else RouteName.ANTHROPIC
    route = RouteName.VERTEX if VERTEX_PATH.fullmatch(ran.path) else route
    try:
        to = destination(route, amended(settings, upstream=upstream) if upstream else settings, cut.turn.model)
    except Failure as lack:
        if route is RouteName.ANTHROPIC:
            raise
        raise Failure(f"the conversation ran on {route.title()}, and so must its audit: {lack}") from None
    if route is RouteName.VERTEX and _location(to.path) != _location(ran.path):
        variables = "ANTHROPIC_VERTEX_PROJECT_ID and CLOUD_ML_REGION"
        raise Failure(f"the conversation ran in {_location(ran.path)}, and so must its audit: set {variables} to match")
    if not upstream and (origin := origin_of(str(to.settings.upstream))) != ran.origin:
        raise Failure(
            f"the conversation ran at {ran.origin}, but the calls would go to {origin}: say where with --upstream"
        )
    return replace(to, headers=to.headers | ran.headers)


def _location(vertex_path: str) -> str:
    return vertex_path[vertex_path.index("projects/") : vertex_path.index("/publishers/")]
