"""`compact-proxy run`: a command with a proxy of its own, for as long as it runs.

The proxy is a thread of this process, on a free port; a command that is set up for several upstreams gets one for
each. So runs never depend on each other, and no key goes to whatever holds the usual port. The store is shared, so a
later run goes on from this one's checkpoints.
"""

import logging
import time
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from logging.handlers import RotatingFileHandler
from ssl import SSLContext
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from proxy.cli.options import EVERY_SETTING, flag_name, with_settings
from proxy.cli.run.child import past_http_proxies, run_child
from proxy.cli.run.claude import NO_BACKGROUND, adopt_variables, claude_code_tls, equipped, refuse_if_unsafe
from proxy.cli.run.claude_settings import ClaudeSettings
from proxy.cli.run.routes import Redirect, Variables, Way, routes
from proxy.cli.serve import log_to, open_app
from proxy.cli.terminal import LIST_PRICES, NEEDS_A_KEY, Costs, Failure, command_in, count, tell, verdict
from proxy.compaction.policy import Policy
from proxy.messages.errors import ErrorReply
from proxy.settings import FOR_ONE_PROGRAM, LOOPBACK, SINGLE_TENANT, Settings, amended, is_loopback

if TYPE_CHECKING:
    from fastapi import FastAPI
    from starlette.types import Message, Receive, Scope, Send

LOG_BYTES = 5_000_000
PROBE_SECONDS = 5
FIXED = (*FOR_ONE_PROGRAM, "tenant_by", "tenant_header", "metrics_port")
COMPACTION = ("shadow", "archive", "preset", "pinned_text", "pinned_file", "files_dir", "models", *Policy.model_fields)
LOG_FILE = "run.log"


@dataclass
class Traffic:
    """What the proxy has answered, for the account at the end of the run."""

    sessions: set[str] = field(default_factory=set)
    status: int | None = None  # of the last turn
    body: bytes = b""  # the last chunk of that turn's body, if it failed

    def note(self, message: "Message") -> None:
        if message["type"] == "http.response.start":
            self.sessions.update(value.decode() for name, value in message["headers"] if name == b"x-compact-session")
            self.status, self.body = message["status"], b""
        elif self.status != 200:
            self.body = message.get("body") or self.body


@with_settings(name for name in EVERY_SETTING if name not in FIXED)
def run(
    settings: Settings,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The command, with its arguments.")],
) -> None:
    """Run a command behind the proxy, and say what that saved.

    Its own base URL or cloud becomes the upstream. The saving needs an API key or a cloud: a subscription login is
    only forwarded.

    Example: compact-proxy run -- claude
    """
    claude = ClaudeSettings.of(command)
    if claude:
        refuse_if_unsafe(claude)
        adopt_variables(claude, sign_aws=settings.sign_aws)
    # One tenant, so that the status line and the slash commands find the session with no key.
    settings = amended(settings, **FOR_ONE_PROGRAM, tenant_by="single", metrics_port=None)
    found, traffic, started = routes(settings, claude, tell), Traffic(), time.time()
    tls = claude_code_tls()
    urls, own = _existing_and_needed_proxies(found, tls)
    with ExitStack() as stack:
        if own:
            _log_to_file(settings)
            apps = _open_apps(own, tls)
            for way, app in apps.items():
                urls[way] = stack.enter_context(_private_proxy(app, own[way], traffic))
        changes = {name: value for route in found for name, value in route.pointed_at(urls[route.way]).items()}
        if any(urlsplit(url).hostname == LOOPBACK for url in urls.values()):
            changes |= past_http_proxies(Variables(claude.sources if claude else []).values)
        if claude:
            changes |= NO_BACKGROUND
            command = stack.enter_context(equipped(claude, changes, settings if own else None))
        status = run_child(command, changes)
    if own:
        with suppress(OSError):  # the terminal may be gone
            for line in account(settings, traffic, started, [route.variable for route in found]):
                tell(line)
    raise typer.Exit(status)


def _existing_and_needed_proxies(found: list[Redirect], tls: SSLContext) -> tuple[dict[Way, str], dict[Way, Settings]]:
    """The URLs of the upstreams that are compact-proxies already, and the settings of those that need one."""
    urls, own = {}, {}
    for way, route in {route.way: route for route in found}.items():
        if route.may_be_proxy and _is_compact_proxy(route.upstream, tls):
            _refuse_compaction_settings(route.settings, route.upstream)
            tell(f"using the proxy at {route.upstream}, with its own settings; {route.upstream}/ui shows what it saves")
            urls[way] = route.upstream
        else:
            own[way] = route.settings
    return urls, own


def _is_compact_proxy(url: str, tls: SSLContext) -> bool:
    """Asks the upstream, with no key. Two proxies in a row would compact the same conversation twice."""
    import httpx

    try:
        local = is_loopback(urlsplit(url).hostname)
        schema = httpx.get(f"{url}/openapi.json", timeout=PROBE_SECONDS, trust_env=not local, verify=tls).json()
        return bool(schema["info"]["title"] == "compact-proxy")
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        return False


def _refuse_compaction_settings(settings: Settings, upstream: str) -> None:
    """An existing proxy would ignore our settings, and so could compact or store against the user's wishes."""
    given = [name for name in COMPACTION if name in settings.model_fields_set]
    if settings.sign_aws:
        given.append("sign_aws")
    if given:
        names = ", ".join(flag_name(name) if name in EVERY_SETTING else f"[{name}]" for name in given)
        raise Failure(
            f"{names} cannot apply: {upstream} is a compact-proxy already, and uses its own settings. "
            "Leave that unset here, or give --upstream the API's own URL"
        )


def _open_apps(own: dict[Way, Settings], tls: SSLContext) -> dict[Way, "FastAPI"]:
    from proxy.relay.upstream import network

    return {way: open_app(settings, transport=network(str(settings.upstream), tls)) for way, settings in own.items()}


def _private_proxy(app: "FastAPI", settings: Settings, traffic: Traffic) -> AbstractContextManager[str]:
    from proxy.relay.routes import route_of
    from proxy.web.server import in_thread, listen

    async def noting_turns(scope: "Scope", receive: "Receive", send: "Send") -> None:
        async def note(message: "Message") -> None:
            traffic.note(message)
            await send(message)

        is_turn = scope["type"] == "http" and route_of(scope["raw_path"].decode("latin-1")).kind == "message"
        await app(scope, receive, note if is_turn else send)

    return in_thread(noting_turns, listen(settings.host, settings.port, settings.upstream.port), settings)


def _log_to_file(settings: Settings) -> None:
    """Sends the log to a file, since the terminal belongs to the command."""
    path = settings.data_dir / LOG_FILE
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        log_to(
            RotatingFileHandler(path, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8"), as_json=settings.log_json
        )
    except OSError as error:
        raise Failure(f"setting data_dir: {path} cannot be written: {error.strerror}") from None
    logging.captureWarnings(True)
    logging.raiseExceptions = False


def account(settings: Settings, traffic: Traffic, since: float, variables: list[str]) -> list[str]:
    """The lines to print when the command has ended."""
    if traffic.status is None:
        return [f"no conversation came through. If there was one, the command ignored {' and '.join(variables)}"]
    lines, log = _savings(settings, traffic.sessions, since), f"the proxy's log is {settings.data_dir / LOG_FILE}"
    if traffic.status == 200:
        return lines or ["no turn was recorded", log]
    cause = ErrorReply(traffic.status, [], traffic.body).reason.removeprefix("compact-proxy: ")
    return [*lines, f"the last request failed with status {traffic.status}: {cause}", log]


def _savings(settings: Settings, sessions: set[str], since: float) -> list[str]:
    """What this run's turns saved. A resumed session has earlier turns too, which are left out."""
    from proxy.cli.reading import opened
    from proxy.web.reports import SessionReport

    try:
        with opened(settings, tenant=SINGLE_TENANT) as reader:
            reports = {id: SessionReport(reader, id) for id in sessions if reader.session(id)}
            own = {id: [t for t in each.turns().data if t.at.timestamp() >= since] for id, each in reports.items()}
            made = sum(c.at.timestamp() >= since for each in reports.values() for c in each.compactions().data)
    except Failure as error:
        return [f"what was saved is not known: {error}"]
    if not (turns := [turn for each in own.values() for turn in each]):
        return []
    history = max(turn.history_tokens for turn in turns)
    view = max(turn.shadow_tokens or turn.view_tokens for turn in turns)
    costs = Costs.of(*(turn.savings for turn in turns))
    result = verdict(costs, shadow=settings.shadow)
    note = "" if costs.cost_usd is None else f". {LIST_PRICES}"
    longest = max(own, key=lambda id: len(own[id]))
    sizes = f"{count(len(turns), 'turn')}, {count(made, 'compaction')}, peak {history:,} → {view:,} tokens"
    saving = f"; {'in shadow mode, ' if settings.shadow else ''}the proxy {result} on input{note}"
    return [
        sizes + (f". {NEEDS_A_KEY}" if all(turn.subscription for turn in turns) else saving),
        f"to read it: {command_in(settings.data_dir, 'show', longest, has_database=bool(settings.database_url))}",
    ]
