"""The app on a socket: in the main thread for `serve`, and in a thread of its own for `run` and `proxy.running`."""

import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from proxy.settings import BadSettings, Settings

KEEP_ALIVE_SECONDS = 75  # longer than clients keep theirs, so that we never close one as it is being reused
HEADER_BYTES = 64 << 10
THREAD_NAME = "compact-proxy"


def server(app: ASGIApp, grace_seconds: float, *, is_guest: bool = False) -> uvicorn.Server:
    """It logs no requests, since a URL can hold the words of a search. A guest runs inside another program."""
    if is_guest:  # that program may use Uvicorn's access log too, so it stays on, less our own lines
        logging.getLogger("uvicorn.access").addFilter(_is_from_another_thread)
    config = uvicorn.Config(
        app,
        loop="asyncio" if is_guest else "auto",  # a child that the program forks would crash in uvloop as it exits
        log_config=None,
        access_log=is_guest,
        server_header=False,
        proxy_headers=False,
        http="h11",  # unlike httptools, it limits the size of a request's headers
        h11_max_incomplete_event_size=HEADER_BYTES,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=round(grace_seconds),
    )
    return uvicorn.Server(config)


def _is_from_another_thread(_: logging.LogRecord) -> bool:
    return threading.current_thread().name != THREAD_NAME


def drop_stalled(listener: socket.socket, seconds: float) -> None:
    """Has Linux close a connection whose client reads nothing. Its unsent bytes would hold up a shutdown."""
    if sys.platform == "linux":
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(min(seconds, 86_400) * 1000))


@contextmanager
def in_thread(app: ASGIApp, listener: socket.socket, settings: Settings) -> Iterator[str]:
    """Yields the URL. Outside the main thread, Uvicorn leaves the signals alone."""
    running, url = server(app, settings.shutdown_timeout, is_guest=True), url_of(listener)
    thread = threading.Thread(target=running.run, args=([listener],), name=THREAD_NAME, daemon=True)
    thread.start()
    try:
        yield url
    finally:
        running.should_exit = True
        thread.join()


def listen(host: str, port: int, upstream_port: int | None = None) -> socket.socket:
    """Port 0 takes any free port but upstream's. If upstream is a proxy that has ended, we would call ourselves."""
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
