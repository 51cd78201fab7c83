"""Here `start`, `proxy` and the agents are those of the app in process, and are awaited."""

from contextlib import AsyncExitStack

import pytest

from tests.app.support import App


@pytest.fixture
async def start(sim, clock, tmp_path):
    async def start(**given):
        defaults = {"data_dir": tmp_path / "data"} | ({} if "preset" in given else {"budget_tokens": 8_000})
        return await apps.enter_async_context(App(sim, clock, defaults | given))

    async with AsyncExitStack() as apps:
        yield start


@pytest.fixture
async def proxy(start):
    return await start()


@pytest.fixture
async def agent(proxy):
    """An agent that has done some work, and is still well under the budget."""
    agent = proxy.agent()
    await agent.work(6)
    return agent


@pytest.fixture
async def compacted(proxy):
    """An agent just past its first compaction, so that its model has the proxy's tools."""
    agent = proxy.agent()
    agent.work_directly(12)
    await agent.work_until_compacted()
    return agent


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
