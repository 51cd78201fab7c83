"""Recall after the client has replaced its history, as on its own /compact."""

import pytest

from proxy.simulator import call, user
from tests.relay.support import NOW, recall, tool_names
from tests.support import flat

SESSION = {"x-claude-code-session-id": "one"}


@pytest.fixture
async def before(proxy):
    agent = proxy.agent()
    await agent.turn([call("read", path="notes")], headers=SESSION)
    agent.answer("the launch word is quince")
    await agent.work(2, headers=SESSION)
    return agent


async def recalled(agent, headers, **arguments):
    await agent.turn([recall(**arguments)], "So.", headers=headers)
    agent.history.append(user("Go on."))
    return flat(agent.sim.turns[-1].messages[-1])


async def test_recall_reads_what_the_session_held_before(proxy, before):
    await proxy.restart()
    agent = proxy.agent("Here is a summary of the work so far.")
    await agent.work(2, headers=SESSION)
    assert "p1:m2.0" in await recalled(agent, SESSION, query="launch word")
    assert "quince" in await recalled(agent, SESSION, ref="p1:m2")


@pytest.mark.parametrize("kept", ["a reply in words", "a round with a call"])
async def test_a_client_that_keeps_its_last_round_can_recall_too(before, sim, kept):
    sim.api.binds_thinking = False
    if kept == "a reply in words":
        await before.turn("Done.", headers=SESSION)
        before.say("Now the next part.")
    before.history[:-2] = [user("Here is a summary of the work so far.")]
    found = await recalled(before, SESSION, query="quince|summary")
    assert "recall_history" in tool_names(sim.turns[-2])
    assert "quince" in found and "p2:" not in found


@pytest.mark.parametrize(("key", "session"), [("another-key", "one"), ("test-key", "two")])
async def test_it_reads_no_other_tenant_and_no_other_session(start, before, key, session):
    agent, headers = (await start(own_tools="always")).agent("A summary.", key=key), {"x-compact-session": session}
    assert "quince" not in await recalled(agent, headers, query="launch word")
    assert "no earlier part" in await recalled(agent, headers, ref="p1:m2")


async def test_a_session_with_no_past_gets_no_tools_for_one(proxy, sim):
    await proxy.agent().work(1, headers=SESSION)
    assert "recall_history" not in tool_names(sim.turns[-1])


async def test_our_tools_outlast_a_checkpoint_that_an_edit_has_ended(start, sim):
    agent = (await start()).agent("Fix the build, with SECRET.", thinking=None)
    sim.api.binds_thinking = False
    await agent.work(6)
    await agent.turn([call("read")], headers=NOW)
    agent.answer("ok")
    agent.history[0] = user("Fix the build.")
    await agent.work(1)
    assert "[Compacted]" not in flat(sim.turns[-1].messages)
    assert tool_names(sim.turns[-1]) == tool_names(sim.turns[-2])
