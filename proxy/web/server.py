"""The app on a socket: in the main thread for `serve`, and in a thread of its own for `run` and `proxy.running`."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from proxy.settings import BadSettings, Settings
from proxy.web.protocol import LimitedHttp

KEEP_ALIVE_SECONDS = 75  # longer than clients keep theirs, so that we never close one as it is being reused


class _Config(uvicorn.Config):
    def configure_logging(self) -> None:
        """Uvicorn's loggers are shared by the whole process, and a program that we run in may be using them."""


def server(app: ASGIApp, grace_seconds: float, stall_seconds: float = 60) -> uvicorn.Server:
    config = _Config(
        app,
        server_header=False,
        proxy_headers=False,
        http=LimitedHttp.waiting(stall_seconds),
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=round(grace_seconds),
    )
    return uvicorn.Server(config)


@contextmanager
def in_thread(app: ASGIApp, listener: socket.socket, settings: Settings) -> Iterator[str]:
    """Yields the URL. Outside the main thread, Uvicorn leaves the signals alone."""
    running, url = server(app, settings.shutdown_timeout, settings.body_timeout), url_of(listener)
    running.config.loop = "asyncio"  # a child that the program forks would crash in uvloop as it exits
    thread = threading.Thread(target=running.run, args=([listener],), name="compact-proxy", daemon=True)
    thread.start()
    try:
        yield url
    finally:
        running.should_exit = True
        thread.join()


def listen(host: str, port: int, upstream_port: int | None = None) -> socket.socket:
    """A free port is never upstream's. That may be a proxy here that has ended, and we would call ourselves."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise BadSettings(f"cannot listen on {host} port {port}: {why}") from None
    if not port and listener.getsockname()[1] == upstream_port:
        with listener:
            return listen(host, port)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
