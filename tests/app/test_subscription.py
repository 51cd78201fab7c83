"""A subscription login is only forwarded."""

import pytest

from tests.app.support import Background
from tests.relay.support import NOW, tool_names
from tests.support import ADMIN, flat

TOKEN = "sk-ant-oat01-dummy"


@pytest.fixture(params=["authorization", "x-api-key"])
def login(request):
    return {request.param: f"Bearer {TOKEN}" if request.param == "authorization" else TOKEN}


async def test_upstream_sees_the_client_s_requests_and_no_others(start, sim, clock, login):
    agent, background = (await start(preset="balanced", keep_warm=30)).agent(marks=False), Background(pings=True)
    agent.work_directly(12, chars=100_000)  # past the ceiling
    for _ in range(4):
        await agent.work(1, chars=100_000, headers=login)
        clock.advance(4000)  # a cut would be free now
    assert not background.busy
    assert [each.raw for each in sim.requests] == [each.request.content for each in agent.responses]
    turns = (await agent.proxy.read(f"/sessions/{agent.session}/turns", ADMIN))["data"]
    assert {turn["decision"]["reason"] for turn in turns} == {"subscription"}
    assert (await agent.proxy.read("/search", ADMIN, q="little"))["data"]


async def test_a_prompt_that_is_too_long_is_left_to_the_client(start, sim, login):
    agent = (await start(preset="balanced")).agent()
    agent.work_directly(30)
    sim.api.window = 8_000
    assert "too long" in (await agent.send(login)).json()["error"]["message"]
    assert len(sim.requests) == 1


@pytest.mark.parametrize(("settings", "asking"), [({}, {}), ({"preset": "balanced"}, NOW)], ids=["budget", "request"])
async def test_a_budget_or_a_request_cuts_by_code_alone(start, sim, login, settings, asking):
    agent = (await start(own_tools="always", summary=True, **settings)).agent()
    agent.work_directly(30)
    await agent.work(1, headers=login | asking)
    await agent.work(2, headers=login)
    assert "messages archived" in flat(sim.turns[-1].messages)
    assert len(sim.requests) == 3
    assert "recall_history" not in flat([each.body for each in sim.requests])


async def test_tools_that_a_key_brought_go_when_the_user_logs_in(start, sim, login):
    agent = (await start(tenant_by="single")).agent()
    agent.work_directly(12)
    await agent.work_until_compacted()
    assert "recall_history" in tool_names(sim.turns[-1])
    await agent.work(2, headers=login)
    assert "recall_history" not in flat(sim.turns[-1].body)


async def test_a_pin_is_shown(start, sim, login):
    agent = (await start(preset="balanced")).agent()
    await agent.work(2, headers=login)
    pinned = await agent.proxy.http.post(
        f"/sessions/{agent.session}/pins", json={"text": "Never push."}, headers={"x-api-key": ADMIN}
    )
    pinned.raise_for_status()
    await agent.work(1, headers=login)
    assert "Never push." in flat(sim.turns[-1].messages)
