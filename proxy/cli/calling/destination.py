"""Where a command's own requests go, and with which key: as the SDK's client for that route would have it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import quote

from proxy.cli.run.routes import Redirect, Variables, routes
from proxy.cli.terminal import Failure
from proxy.messages.codec import Json
from proxy.messages.logins import is_login
from proxy.settings import Settings, with_inherited_upstream

DEFAULT_MODEL = "claude-haiku-5-5"  # the cheapest that binds thinking to the prompt
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class RouteName(StrEnum):
    ANTHROPIC = "anthropic"
    VERTEX = "vertex"
    BEDROCK = "bedrock"


@dataclass(frozen=True)
class Destination:
    name: RouteName
    settings: Settings  # with its upstream
    model: str
    path: str  # for a message that is not streamed
    headers: dict[str, str]
    fields: Json = field(default_factory=dict)  # what this route takes in the body, in place of headers
    lists_models: bool = False


def destination(name: RouteName | None, settings: Settings, model: str | None) -> Destination:
    """With no route named, it is the one that Claude Code is switched to."""
    switched = (each for each in RouteName if Variables([]).is_on(f"CLAUDE_CODE_USE_{each.name}"))
    match name := name or next(switched, RouteName.ANTHROPIC):
        case RouteName.VERTEX:
            headers = _headers(["ANTHROPIC_AUTH_TOKEN"])
            project, region = _part("ANTHROPIC_VERTEX_PROJECT_ID"), _part("CLOUD_ML_REGION")
            way, model = _way_to("ANTHROPIC_VERTEX_BASE_URL", settings, "/v1"), model or DEFAULT_MODEL
            models = f"{way.path}/projects/{project}/locations/{region}/publishers/anthropic/models"
            path = f"{models}/{quote(model, safe='@')}:rawPredict"
            return Destination(name, way.settings, model, path, headers, {"anthropic_version": "vertex-2023-10-16"})
        case RouteName.BEDROCK:
            headers = _headers(["AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_AUTH_TOKEN"])
            way, model = _way_to("ANTHROPIC_BEDROCK_BASE_URL", settings), model or f"global.anthropic.{DEFAULT_MODEL}"
            path = f"/model/{quote(model, safe=':')}/invoke"
            fields: Json = {"anthropic_version": "bedrock-2023-05-31"}
            if betas := headers.get("anthropic-beta"):
                fields["anthropic_beta"] = [beta.strip() for beta in betas.split(",")]
            return Destination(name, way.settings, model, path, headers, fields)
    settings = with_inherited_upstream(settings)
    headers = {"anthropic-version": "2023-06-01"} | _headers(["ANTHROPIC_AUTH_TOKEN"], "ANTHROPIC_API_KEY")
    return Destination(name, settings, model or DEFAULT_MODEL, "/v1/messages", headers, lists_models=True)


def _part(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise Failure(f"Vertex's path needs {variable}, which is not set")
    return quote(value, safe="")


def _way_to(variable: str, settings: Settings, path: str = "") -> Redirect:
    """The upstream that `run` would choose for the cloud that this variable points at."""
    if "upstream" in settings.model_fields_set:
        return Redirect(variable, settings, True, path)
    notes: list[str] = []
    found = next((each for each in routes(settings, None, notes.append) if each.variable == variable), None)
    if not found:
        raise Failure(f"the cloud's address is not known: {'; '.join(notes) or f'set {variable}, or give --upstream'}")
    return found


def _headers(tokens: Sequence[str], key_variable: str | None = None) -> dict[str, str]:
    """The headers that the SDK makes of the variables. A gateway's key may be among the custom ones alone."""
    found, given = [], {name: value.strip() for name, value in os.environ.items()}
    if key_variable and given.get(key_variable):
        found.append((key_variable, "x-api-key", given[key_variable]))
    if variable := next(filter(given.get, tokens), None):
        found.append((variable, "authorization", f"Bearer {given[variable]}"))
    for line in given.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            found.append(("ANTHROPIC_CUSTOM_HEADERS", name.strip().lower(), value.strip()))
    for variable, name, value in found:
        if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise Failure(f"{variable} holds a character that cannot go in a header")
        if is_login(value):
            raise Failure(f"{variable} holds a subscription login, on which we make no call; use an API key")
    if all(name.startswith("anthropic-") for _, name, _ in found):
        raise Failure(f"there is no key: set {' or '.join(filter(None, [key_variable, *tokens]))}")
    return {name: value for _, name, value in found}
