"""The whole app in the test's own event loop: httpx's ASGI transport stands in front of it and of the simulator."""

import asyncio
import time
from contextlib import AsyncExitStack

import anthropic
import httpx
import httpx2

from proxy.settings import Settings
from proxy.simulator import call, thinking
from proxy.web.app import create_app
from tests import support
from tests.support import ADMIN, KEY, PATIENCE, filler

URL = "http://127.0.0.1"


class App:
    """Like `Proxy`, with no socket. A stream reaches the client in one piece, once it has ended."""

    def __init__(self, sim, clock, settings):
        self.sim, self.clock = sim, clock
        self.settings = Settings(**{"admin_token": ADMIN, "upstream": f"{URL}:1"} | settings)

    async def __aenter__(self):
        self._stack = AsyncExitStack()
        self.app = create_app(self.settings, self.clock, httpx.ASGITransport(self.sim))
        await self._stack.enter_async_context(self.app.router.lifespan_context(self.app))
        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url=URL)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def restart(self):
        await self.__aexit__()
        await self.__aenter__()

    async def get(self, path, key=KEY, **query):
        return await self.http.get(path, params=query, headers={"x-api-key": key})

    async def read(self, path, key=KEY, **query):
        return (await self.get(path, key, **query)).raise_for_status().json()

    def agent(self, opening="Fix the build.", **fields):
        return Agent(self, opening, **fields)


class Agent(support.Agent):
    """The same client, to be awaited."""

    async def send(self, headers=(), path="/v1/messages"):
        headers = {"x-api-key": self.key, "anthropic-version": "2023-06-01", **dict(headers)}
        self.responses.append(await self.proxy.http.post(path, json=self.body(), headers=headers))
        return self.responses[-1]

    async def turn(self, *replies, headers=()):
        self.sim.script(*replies)
        return self.hear(await self.send(headers))

    async def work(self, rounds, chars=1500, headers=()):
        for _ in range(rounds):
            path = f"src/file_{len(self.history)}.py"
            await self.turn([thinking(), call("read", path=path)], headers=headers)
            self.answer(filler(path, chars))

    async def work_until_compacted(self, chars=1500):
        for _ in range(200):
            await self.work(1, chars)
            if self.stages:
                return
        raise AssertionError("200 rounds were never compacted")


class Background:
    """The tasks that start from now on. Pings wait for minutes, so they count only where a test asks."""

    def __init__(self, *, pings=False):
        self._before, self._pings = asyncio.all_tasks(), pings

    @property
    def busy(self):
        return any(self._pings or task.get_name() != "keep-warm" for task in asyncio.all_tasks() - self._before)

    async def ended(self):
        await until(lambda: not self.busy)


async def sdk_turn(agent, *replies, stream, headers=None):
    """Like `agent.turn`, through the SDK. Returns its message."""
    agent.sim.script(*replies)
    http = httpx2.AsyncClient(transport=httpx2.ASGITransport(agent.proxy.app))  # the SDK takes only its own httpx
    async with anthropic.AsyncAnthropic(
        base_url=URL, api_key=KEY, max_retries=0, http_client=http, default_headers=headers
    ) as client:
        if stream:
            async with client.messages.stream(**agent.body()) as streamed:
                reply = await streamed.get_final_message()
        else:
            reply = await client.messages.create(**agent.body())
    content = [block.to_dict(exclude_none=True) for block in reply.content]
    agent.history.append({"role": "assistant", "content": content})
    return reply


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.002)


async def rows(agent, route):
    return (await agent.proxy.read(f"/sessions/{agent.session}/{route}"))["data"]


async def metric(proxy, name, **labels):
    return support.metric_in((await proxy.get("/metrics")).text, name, **labels)
