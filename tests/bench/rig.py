"""The processes under measurement, and the client that calls them."""

import asyncio
import io
import os
import resource
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from tests.bench.workload import MB, call_id, is_intact

HEADERS = {"x-api-key": "bench", "anthropic-version": "2023-06-01", "content-type": "application/json"}
PATIENCE_SECONDS = 120
OPEN_FILES = 4096  # a stream holds two sockets in the proxy


class Broken(Exception):
    """Something went wrong that would make a figure meaningless."""


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    ready_seconds: float

    def stop(self):
        self.process.kill()
        self.process.wait()

    def cpu_ms(self):
        """Of all its threads, on Linux."""
        threads = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6

    def memory(self, *, peak=False):
        """Resident, in MB."""
        if sys.platform != "linux":
            raise Broken("the memory and streams sections need Linux; name the others to run them")
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / MB


@dataclass
class Turn:
    ms: float
    stages: str


class Rig:
    def __init__(self, http, stack):
        self.http, self._stack = http, stack
        self.folder = Path(stack.enter_context(TemporaryDirectory(prefix="compact-proxy-bench-")))
        self.direct = None

    async def bare(self):
        return await self.start(lambda port: ["tests.bench.bare", port, self.direct.url])

    async def proxy(self, *flags, data="data"):
        given = ["--upstream", self.direct.url, "--data-dir", self.folder / data, *flags]
        return await self.start(lambda port: ["proxy", "serve", "--port", port, *given])

    async def start(self, module_and_arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        url, log, command = f"http://127.0.0.1:{port}", self.folder / f"{port}.log", module_and_arguments(port)
        # Neither the developer's settings nor their HTTP proxy.
        environment = {name: value for name, value in os.environ.items() if "_PROXY" not in name.upper()}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        started = time.perf_counter()
        with log.open("wb") as output:
            process = subprocess.Popen([sys.executable, "-m", *command], env=environment, stdout=output, stderr=output)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        while process.poll() is None and time.perf_counter() - started < PATIENCE_SECONDS:
            with suppress(aiohttp.ClientConnectionError):
                async with self.http.get(f"{url}/readyz", raise_for_status=True):
                    return Server(url, process, time.perf_counter() - started)
            await asyncio.sleep(0.01)
        raise Broken(f"{command[0]} did not start:\n{log.read_text()}")

    def post(self, server, conversation, headers=None, **query):
        query, body = {"turn": conversation.turn, **query}, io.BytesIO(conversation.body())
        return self.http.post(f"{server.url}/v1/messages", params=query, data=body, headers=headers)

    async def turn(self, server, conversation, headers=None, **query):
        """Timed from the request's first byte to the reply's last."""
        request = self.post(server, conversation, headers, **query)
        started = time.perf_counter()
        async with request as response:
            stream = await response.read()
        ms = 1000 * (time.perf_counter() - started)
        if not is_intact(stream, conversation.turn, query.get("words", 0)):
            raise Broken(f"a reply was not intact: status {response.status}, ending in {stream[-300:]}")
        return Turn(ms, response.headers.get("x-compact-stages", ""))

    async def search(self, proxy, words):
        async with self.http.get(f"{proxy.url}/search", params={"q": words}, raise_for_status=True) as response:
            return await response.json()

    async def finish_indexing(self, proxy):
        while (await self.search(proxy, "project"))["pending_turns"]:
            pass

    async def indexed_size(self, proxy):
        """Of the data folder, with SQLite's log, once every turn is in the search index."""
        await self.finish_indexing(proxy)
        return sum(file.stat().st_size for file in (self.folder / "data").iterdir())

    async def check_archive(self, proxy, conversation):
        """Turns go on when the store fails, and would then look quick and small."""
        async with self.http.get(f"{proxy.url}/sessions", raise_for_status=True) as response:
            sessions = (await response.json())["data"]
        for session in sessions:
            async with self.http.get(f"{proxy.url}/sessions/{session['id']}/transcript") as response:
                if call_id(conversation.turn).encode() in await response.read():
                    return
        raise Broken("the last reply is not in the archive")


@asynccontextmanager
async def open_rig():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES), hard))
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(PATIENCE_SECONDS)
    with ExitStack() as stack:
        async with aiohttp.ClientSession(headers=HEADERS, connector=connector, timeout=timeout) as http:
            rig = Rig(http, stack)
            rig.direct = await rig.start(lambda port: ["tests.bench.upstream", port])
            yield rig
