"""`compact-proxy serve`, and the server that `run` and `demo` start too."""

import logging
import os
import socket
import sys
from typing import TYPE_CHECKING

from proxy.cli.logs import log_to
from proxy.cli.options import with_settings
from proxy.cli.terminal import Failure, budget
from proxy.settings import Settings

if TYPE_CHECKING:
    from fastapi import FastAPI
    from starlette.types import ASGIApp
    from uvicorn import Server

log = logging.getLogger(__name__)

KEEP_ALIVE_SECONDS = 75  # longer than clients keep theirs, so that we never close one as it is being reused


@with_settings()
def serve(settings: Settings) -> None:
    """Run the proxy.

    Example: compact-proxy serve --port 8484 --budget-tokens 60000
    """
    log_to(logging.StreamHandler(), as_json=settings.log_json)
    listener = listen(settings.host, settings.port)
    app, url = open_app(settings, as_server=True), url_of(listener)
    token = "the admin token" if settings.admin_token else f"the token in {settings.token_file}"
    by_model = ", unless set by model" if settings.models else ""
    modes = ", in shadow mode" * settings.shadow + ", with no archive" * (not settings.archive)
    for line in (
        f"compact-proxy is in front of {settings.upstream}{modes}",
        f"  Compaction   the {settings.preset} preset, {budget(settings)}{by_model}",
        f'  Python       Anthropic(base_url="{url}")',
        f"  Any client   export ANTHROPIC_BASE_URL={url}",
        f"  The page     {url}/ui  (sign in with your API key, or {token})",
    ):
        log.info(line.strip()) if settings.log_json else print(line, flush=True)
    _allow_many_sockets()
    server(app, settings.shutdown_timeout, settings.body_timeout).run([listener])


def open_app(settings: Settings, *, as_server: bool = False) -> "FastAPI":
    """Only a server may change the limits of a store that a server has used."""
    from proxy.store.database import StoreError
    from proxy.web.app import create_app

    try:
        return create_app(settings, is_server=as_server)
    except StoreError as error:
        raise Failure(error) from None


def server(app: "ASGIApp", grace_seconds: float, stall_seconds: float = 60) -> "Server":
    import uvicorn

    from proxy.web.protocol import LimitedHttp

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=LimitedHttp.waiting(stall_seconds),
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=round(grace_seconds),
    )
    return uvicorn.Server(config)


def _allow_many_sockets() -> None:
    """A stream takes two sockets, and the usual limit is 1,024. `run` leaves it, as its command would inherit it."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise Failure(f"cannot listen on {host} port {port}: {why}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
