"""A pin is in view from the next turn on."""

import pytest

from proxy.simulator import call, text, thinking, user
from tests.support import KEY, flat

PIN, AUTH, NAMED = "Staging is port 5544.", {"x-api-key": KEY}, {"x-compact-session": "one"}


async def pin(agent, words=PIN):
    return (await agent.proxy.http.post("/sessions/one/pins", json={"text": words}, headers=AUTH)).raise_for_status()


@pytest.fixture
async def agent(start):
    agent = (await start(budget_tokens=None)).agent()
    await agent.work(3, 3_000, headers=NAMED)
    await pin(agent)
    return agent


async def test_it_is_seen_at_once_and_only_once_with_no_break_in_the_cache(agent, sim):
    for later in ("Use tabs.", "Use tabs.\n\nAnd be brief.", None):
        await agent.work(1, headers=NAMED)
        assert flat(sim.turns[-1].messages).count(PIN) == 1
        if later:
            await pin(agent, later)
    assert flat(sim.turns[-1].messages).count("Use tabs.") == 2
    assert (sim.api.cache_breaks, sim.rejections, agent.stages) == (0, {}, "")


async def test_a_cut_moves_it_to_the_carry_over(agent, sim):
    await agent.work(6, 3_000, headers=NAMED)
    await agent.work(2, headers=NAMED | {"x-compact": "now"})
    view = flat(sim.turns[-1].messages)
    assert view.count(PIN) == 1 and PIN in view.partition("# Pinned text")[2] and not sim.rejections


async def test_it_outlasts_the_client_s_own_compaction(agent, sim):
    await agent.work(1, headers=NAMED)
    agent.history = [user("The client's own summary of the work.")]
    await agent.work(1, headers=NAMED)
    assert PIN in flat(sim.turns[-1].messages)


async def test_it_comes_before_a_closing_system_message(agent, sim):
    agent.history.append({"role": "system", "content": [text("Be brief.")]})
    await agent.turn("Done.", headers=NAMED)
    assert PIN in flat(sim.turns[-1].messages[-2]) and not sim.rejections


async def test_it_waits_while_the_server_awaits_results(start, sim):
    agent = (await start(budget_tokens=None)).agent()
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    await agent.turn([thinking(), search, call("read")], headers=NAMED)
    agent.answer("ok")
    await pin(agent)
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    await agent.turn([found, text("Found.")], headers=NAMED)
    agent.say("Go on.")
    await agent.turn("Done.", headers=NAMED)
    assert [PIN in flat(turn.messages) for turn in sim.turns] == [False, False, True] and not sim.rejections


async def test_a_fork_in_another_session_does_not_get_it(agent, sim):
    await agent.work(2, headers=NAMED)
    await agent.work(1, headers={"x-compact-session": "two"})
    assert PIN not in flat(sim.turns[-1].messages) and not sim.rejections
