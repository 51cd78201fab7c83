"""`compact-proxy serve`, and the app and the log that `run` and `demo` share with it."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from proxy.cli.options import with_settings
from proxy.cli.terminal import Failure, budget
from proxy.settings import BASE_URL, Settings

if TYPE_CHECKING:
    from fastapi import FastAPI
    from httpx import AsyncBaseTransport

log = logging.getLogger(__name__)


@with_settings()
def serve(settings: Settings) -> None:
    """Run the proxy.

    Example: compact-proxy serve --port 8484 --budget-tokens 60000
    """
    from proxy.web.server import drop_stalled, listen, server, url_of

    log_to(logging.StreamHandler(), as_json=settings.log_json)
    listener = listen(settings.host, settings.port)
    app, url = open_app(settings, as_server=True), url_of(listener)
    token = "the admin token" if settings.admin_token else f"the token in {settings.token_file}"
    by_model = ", unless set by model" if settings.models else ""
    used = {
        "signing for AWS": settings.sign_aws,
        "in shadow mode": settings.shadow,
        "with no archive": not settings.archive,
    }
    modes = "".join(f", {mode}" for mode, is_on in used.items() if is_on)
    client, variable = (
        ("AnthropicBedrock", "ANTHROPIC_BEDROCK_BASE_URL") if settings.sign_aws else ("Anthropic", BASE_URL)
    )
    sign_in = f"your API key, or {token}" if app.state.access.goes_by_credential else token
    for line in (
        f"compact-proxy is in front of {app.state.services.settings.upstream}{modes}",
        f"  Compaction   the {settings.preset} preset, {budget(settings)}{by_model}",
        f'  Python       {client}(base_url="{url}")',
        f"  Any client   export {variable}={url}",
        f"  The page     {url}/ui  (sign in with {sign_in})",
    ):
        log.info(line.strip()) if settings.log_json else print(line, flush=True)
    _allow_many_sockets()
    drop_stalled(listener, settings.body_timeout)
    server(app, settings.shutdown_timeout).run([listener])


def open_app(
    settings: Settings, *, as_server: bool = False, transport: "AsyncBaseTransport | None" = None
) -> "FastAPI":
    """The proxy's app. Only with `as_server` may its settings change the retention of a store that a server uses."""
    from proxy.store.database import StoreError
    from proxy.web.app import create_app

    try:
        return create_app(settings, transport=transport, is_server=as_server)
    except StoreError as error:
        raise Failure(error) from None


def _allow_many_sockets() -> None:
    """Raises the usual limit of 1,024, since a stream takes two. `run` does not, as its command would inherit it."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": at, "level": record.levelname.lower(), "message": super().format(record)}
        line |= {"trace_id": trace} if (trace := _trace_id()) else {}
        return json.dumps(line | getattr(record, "fields", {}), ensure_ascii=False)


class _Lines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        time, trace = self.formatTime(record, "%H:%M:%S"), _trace_id()
        return f"{time} [trace {trace}] {record.message}" if trace else f"{time} {record.message}"


def _trace_id() -> str | None:
    """A line is formatted in the task that logs it, so the current trace is that of its turn."""
    from proxy.relay.tracing import trace_id

    return trace_id()


def log_to(handler: logging.Handler, *, as_json: bool) -> None:
    handler.setFormatter(_JsonLines() if as_json else _Lines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("proxy").setLevel(logging.INFO)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns at length of faults that we log in a line
