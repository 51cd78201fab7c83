"""A fallback is never silent."""

import pytest

from proxy.simulator import Refusal, thinking
from tests.app.support import metric, rows, sdk_turn
from tests.relay.support import NOW, recall, tool_names
from tests.support import flat


async def test_a_fallback_is_in_the_header_the_log_a_metric_and_the_record(compacted, sim, caplog):
    sim.rule = lambda request: Refusal(400, "tools: a new rule") if "compact" in tool_names(request) else None
    await compacted.work(1)
    turn = (await rows(compacted, "turns"))[-1]
    assert compacted.responses[-1].headers["x-compact-fallback"] == turn["fallback"] == "no-tools"
    assert turn["refusals"] == [{"status": 400, "reason": "tools: a new rule"}]
    assert await metric(compacted.proxy, "fallbacks_total") == 1
    assert "without the proxy's tools" in caplog.text


async def test_what_worked_outlasts_a_restart(compacted, sim, stream):
    sim.rule = lambda request: Refusal(400, "a new rule") if "messages archived" in request.raw.decode() else None
    await sdk_turn(compacted, "One.", stream=stream)
    await compacted.proxy.restart()
    compacted.say("And two?")
    before = len(sim.turns)
    await compacted.turn("Two.")
    assert (len(sim.turns) - before, compacted.responses[-1].headers["x-compact-fallback"]) == (1, "history")


async def test_a_call_of_our_own_is_not_dressed_as_the_client_s(agent, sim):
    await agent.turn("Done.", headers=NOW | {"user-agent": "some-client/1.0"})
    assert sim.turns[-1].headers["user-agent"] == "some-client/1.0"
    assert sim.summaries[0].headers["user-agent"].startswith("compact-proxy/")


async def test_a_budget_header_that_is_no_number_is_named(agent):
    response = await agent.send({"x-compact-budget": "60k"})
    assert response.status_code == 400
    assert "x-compact-budget" in response.json()["error"]["message"]


@pytest.mark.parametrize("status", [404, 500])
async def test_a_gateway_that_fails_on_our_tools_gets_none(agent, sim, status):
    sim.rule = lambda request: Refusal(status, "no such thing") if "compact" in tool_names(request) else None
    await agent.work_until_compacted()
    assert agent.responses[-1].headers["x-compact-fallback"] == "no-tools"
    await agent.work_until_compacted()  # a 500 may be chance, and counts the second time
    await agent.work(3)
    assert "messages archived" in flat(sim.turns[-1].messages)
    assert [each.status for each in sim.turns[-3:]] == [200] * 3

    agent.fields["max_tokens"] = None
    assert (await agent.send(path="/v1/messages/count_tokens")).status_code == 200
    assert "compact" not in tool_names(sim.requests[-1])


async def test_a_fault_of_an_upstream_that_has_taken_our_tools_is_the_client_s_to_retry(compacted, sim):
    before = len(sim.turns)
    sim.script(Refusal(500, "overworked"))
    assert (await compacted.send()).status_code == 500
    assert len(sim.turns) - before == 1


async def test_a_hidden_round_keeps_a_turn_scoped_system_message_in_force(compacted, sim):
    scoped = {"role": "system", "content": "Answer in French.", "clear_at": "next_user_message"}
    compacted.marks = False
    compacted.history.append(scoped)
    await compacted.turn([thinking(), recall(ref="m2")], [thinking(), recall(ref="m4")], "Voilà.")
    assert [each.messages[-1] for each in sim.turns[-3:]] == [scoped] * 3
    compacted.say("Go on.")
    await compacted.work(1)
    assert not sim.rejections
