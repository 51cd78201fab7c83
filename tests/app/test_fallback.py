"""A fallback is never silent."""

from proxy.simulator import Refusal
from tests.app.support import metric, rows, sdk_turn
from tests.relay.support import NOW, tool_names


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
