"""The pings that keep a cache warm: who sends them, and what ends them."""

import pytest

from proxy.planner import warming
from tests.app.support import Background, rows, until
from tests.support import KEY, filler


async def test_pings_go_with_the_client_s_key_and_are_recorded(start, sim, monkeypatch):
    monkeypatch.setattr(warming, "MARGIN_SECONDS", 299.99)
    agent, background = (await start(keep_warm=30)).agent(filler("task", 9_000)), Background(pings=True)
    await agent.turn("Hello.")
    await until(lambda: sim.pings)
    await background.ended()
    assert {ping.headers["x-api-key"] for ping in sim.pings} == {KEY}
    assert (await rows(agent, "turns"))[0]["pings"] == len(sim.pings)


async def test_a_request_for_a_title_does_not_take_the_agent_s_pings(start, sim, monkeypatch):
    monkeypatch.setattr(warming, "MARGIN_SECONDS", 299.5)
    proxy, session = await start(keep_warm=30), {"x-compact-session": "one"}
    await proxy.agent(filler("task", 9_000)).turn("Hello.", headers=session)
    await proxy.agent(filler("title", 9_000), tools=None).turn("A title.", headers=session)
    await until(lambda: len(sim.pings) >= 2)
    assert all(ping.body.get("tools") for ping in sim.pings)


@pytest.mark.parametrize("ending", ["delete", "shutdown"])
async def test_nothing_is_left_waiting_to_ping(start, ending):
    proxy = await start(keep_warm=30)
    agent, background = proxy.agent(), Background(pings=True)
    await agent.work(3, 3_000)
    assert background.busy
    if ending == "delete":
        (await proxy.http.delete(f"/sessions/{agent.session}", headers={"x-api-key": KEY})).raise_for_status()
    else:
        await proxy.__aexit__()
    await background.ended()
