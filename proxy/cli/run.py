"""`compact-proxy run`: a command with a proxy of its own, for as long as it runs.

The proxy is a thread of this process, on a free port. So runs never depend on each other, and no key goes to
whatever holds the usual port. The store is shared, so a later run goes on from this one's checkpoints.
"""

import json
import logging
import os
import signal
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from logging.handlers import RotatingFileHandler
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from proxy.cli.logs import log_to
from proxy.cli.options import EVERY_SETTING, amended, flag_name, with_settings
from proxy.cli.serve import listen, open_app, server, url_of
from proxy.cli.terminal import Failure, count, show_command, tell, verdict
from proxy.compaction.policy import Policy
from proxy.settings import BadSettings, Settings

if TYPE_CHECKING:
    from starlette.types import Message, Receive, Scope, Send

BASE_URL = "ANTHROPIC_BASE_URL"
LOOPBACK = "127.0.0.1"
LOG_FILE, LOG_BYTES = "run.log", 5_000_000
PROBE_SECONDS = 5
POLL_SECONDS = 0.05
FIXED = ("host", "port", "tenant_by", "tenant_header", "shutdown_timeout")
COMPACTION = ("shadow", "preset", "pinned_text", "pinned_file", "files_dir", "models", *Policy.model_fields)
PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
TYPED = ("SIGINT", "SIGQUIT")


@dataclass
class _Traffic:
    """What the proxy has answered."""

    sessions: set[str] = field(default_factory=set)
    status: int | None = None  # of the last turn
    body: bytes = b""  # its end, if it failed

    def note(self, message: "Message") -> None:
        if message["type"] == "http.response.start":
            self.sessions.update(value.decode() for name, value in message["headers"] if name == b"x-compact-session")
            self.status, self.body = message["status"], b""
        elif self.status != 200:
            self.body = message.get("body") or self.body

    def failure(self) -> str | None:
        if self.status in (None, 200):
            return None
        cause = ""
        with suppress(ValueError, LookupError, TypeError):
            cause = ": " + str(json.loads(self.body)["error"]["message"]).removeprefix("compact-proxy: ")[:300]
        return f"the last request failed with status {self.status}{cause}"


@with_settings(name for name in EVERY_SETTING if name not in FIXED)
def run(
    settings: Settings,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The command, with its arguments.")],
) -> None:
    """Run a command behind the proxy, and say what that saved.

    An ANTHROPIC_BASE_URL that is already set becomes the upstream, unless you set another.

    Example: compact-proxy run -- claude
    """
    # One tenant, or a login token that rotates would leave its checkpoints behind.
    settings = amended(_with_inherited_upstream(settings), tenant_by="single")
    upstream = str(settings.upstream).rstrip("/")
    if "upstream" in settings.model_fields_set and _is_compact_proxy(upstream):
        _refuse_compaction_settings(settings, upstream)
        tell(f"using the proxy at {upstream}, with its own settings; {upstream}/ui shows what it saves")
        raise typer.Exit(_run_child(command, upstream))

    started = time.time()
    with _private_proxy(settings) as (url, traffic):
        status = _run_child(command, url)
    with suppress(OSError):  # the terminal may be gone
        for line in _account(settings, traffic, started):
            tell(line)
    raise typer.Exit(status)


def _with_inherited_upstream(settings: Settings) -> Settings:
    if "upstream" in settings.model_fields_set or not os.environ.get(BASE_URL):
        return settings
    try:
        return amended(settings, upstream=os.environ[BASE_URL])
    except BadSettings as error:
        raise Failure(f"{BASE_URL} cannot be the upstream: {error}") from None


def _is_compact_proxy(url: str) -> bool:
    """Asked with no key. A second proxy would only compact the first one's view again."""
    import httpx

    try:
        local = urlsplit(url).hostname in (LOOPBACK, "localhost", "::1")
        schema = httpx.get(f"{url}/openapi.json", timeout=PROBE_SECONDS, trust_env=not local).json()
        return bool(schema["info"]["title"] == "compact-proxy")
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        return False


def _refuse_compaction_settings(settings: Settings, upstream: str) -> None:
    """Ignoring them would, for one, compact a conversation that was only to be watched."""
    if given := [name for name in COMPACTION if name in settings.model_fields_set]:
        names = ", ".join(flag_name(name) if name in EVERY_SETTING else f"[{name}]" for name in given)
        raise Failure(
            f"{names} cannot apply: {upstream} is a compact-proxy already, and uses its own settings. "
            "Leave that unset here, or give --upstream the API's own URL"
        )


@contextmanager
def _private_proxy(settings: Settings) -> Iterator[tuple[str, _Traffic]]:
    app, traffic = open_app(settings), _Traffic()

    async def noting_turns(scope: "Scope", receive: "Receive", send: "Send") -> None:
        async def note(message: "Message") -> None:
            if scope.get("path") == "/v1/messages":
                traffic.note(message)
            await send(message)

        await app(scope, receive, note)

    _log_to_file(settings)
    listener = listen(LOOPBACK, 0)
    if listener.getsockname()[1] == settings.upstream.port:  # that of a proxy that has ended: we would call ourselves
        with listener:
            listener = listen(LOOPBACK, 0)
    running = server(noting_turns, grace_seconds=2)
    thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
    url = url_of(listener)
    thread.start()
    try:
        yield url, traffic
    finally:
        running.should_exit = True
        thread.join()


def _log_to_file(settings: Settings) -> None:
    """The terminal is the child's."""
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


def _run_child(command: list[str], url: str) -> int:
    """Its exit status, as a shell would give it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: Any) -> None:
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in TYPED and _in_foreground()):  # else the terminal has told it too
            child.send_signal(number)

    for number in signal.Signals:
        if number.name in PASSED_ON and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, pass_on)
    try:
        child = subprocess.Popen(command, env=_environment(url), close_fds=False)
    except OSError as error:
        tell(f"cannot run {command[0]}: {error.strerror}")
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
    for missed in early:
        child.send_signal(missed)
    while (status := child.poll()) is None:
        time.sleep(POLL_SECONDS)  # `wait` would sleep through a signal that came just before it, or to another thread
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    if os.name != "posix":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _environment(url: str) -> dict[str, str]:
    """An HTTP proxy could not reach our loopback, and would see the key in the clear."""
    changes, proxies = {BASE_URL: url}, urllib.request.getproxies_environment()
    if urlsplit(url).hostname == LOOPBACK and proxies.keys() & {"http", "https", "all"} and proxies.get("no") != "*":
        changes |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, (proxies.get("no"), LOOPBACK))))
    return os.environ | changes


def _account(settings: Settings, traffic: _Traffic, since: float) -> list[str]:
    if traffic.status is None:
        return [f"no conversation came through; the command has to take its base URL from {BASE_URL}"]
    lines, failure = _savings(settings, traffic.sessions, since), traffic.failure()
    if failure or not lines:
        lines += [failure or "no turn was recorded", f"the proxy's log is {settings.data_dir / LOG_FILE}"]
    return lines


def _savings(settings: Settings, sessions: set[str], since: float) -> list[str]:
    """A resumed session has earlier turns, which are not this run's."""
    from proxy.cli.reading import opened
    from proxy.web.reports import SessionReport

    try:
        with opened(settings, tenant="default") as reader:
            reports = {id: SessionReport(reader, id) for id in sessions if reader.session(id)}
            own = {id: [t for t in each.turns().data if t.at.timestamp() >= since] for id, each in reports.items()}
            made = sum(c.at.timestamp() >= since for each in reports.values() for c in each.compactions().data)
    except Failure as error:
        return [f"what was saved is not known: {error}"]
    if not (turns := [turn for each in own.values() for turn in each]):
        return []
    history = max(turn.history_tokens for turn in turns)
    view = max(turn.shadow_tokens or turn.view_tokens for turn in turns)
    costs = sum(turn.savings.cost for turn in turns), sum(turn.savings.direct_cost for turn in turns)
    return [
        f"{count(len(turns), 'turn')}, {count(made, 'compaction')}, peak {history:,} → {view:,} tokens; "
        f"{'in shadow mode, ' * settings.shadow}the proxy {verdict(*costs, shadow=settings.shadow)} on input",
        f"to read it: {show_command(max(own, key=lambda id: len(own[id])), settings.data_dir)}",
    ]
