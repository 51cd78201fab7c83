"""Any ASGI app on a real socket, for as long as a `with` block lasts."""

import asyncio
import socket
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread

import uvicorn
from starlette.types import ASGIApp

GRACE_SECONDS = 1.0


@contextmanager
def serving(app: ASGIApp, port: int = 0) -> Iterator[str]:
    """Serves the app from a background thread, on a free loopback port unless one is given, and yields its URL."""
    server = _Server(
        uvicorn.Config(
            app,
            host="127.0.0.1",
            port=port,
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            date_header=False,
        )
    )
    thread = Thread(target=server.run_and_report, daemon=True)
    thread.start()
    url = server.url.result()
    try:
        yield url
    finally:
        server.stop.set_result(None)
        thread.join()


class _Server(uvicorn.Server):
    """A server that stops at once. Uvicorn's own polls and then sleeps for 0.1 s, which is most of a test's time."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.url: Future[str] = Future()
        self.stop: Future[None] = Future()

    def run_and_report(self) -> None:
        try:
            self.run()
        except SystemExit:  # How uvicorn says that the start failed, having logged why.
            pass
        finally:
            if not self.url.done():
                self.url.set_exception(RuntimeError("the app did not start"))

    async def main_loop(self) -> None:
        host, port = self.servers[0].sockets[0].getsockname()
        self.url.set_result(f"http://{host}:{port}")
        await asyncio.wrap_future(self.stop)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in self.servers:
            listener.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        if self.server_state.tasks:
            _, unfinished = await asyncio.wait(self.server_state.tasks, timeout=GRACE_SECONDS)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        await self.lifespan.shutdown()
