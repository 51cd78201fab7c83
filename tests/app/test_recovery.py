"""What the client and the store see of a refusal that the planner mends, or does not."""

from proxy.simulator import Refusal


async def test_a_second_refusal_is_relayed_as_it_came(agent, sim):
    second = Refusal(400, "prompt is too long: still")
    sim.script(Refusal(400, "prompt is too long"), second)
    response = await agent.send()
    assert (response.status_code, response.json()) == (400, second.body(sim.turns[-1].request_id))
    assert len(sim.turns) == 6 + 2


async def test_a_header_says_when_thinking_was_dropped(agent):
    agent.fields["system"] = "Be brief."
    await agent.work(1)
    assert agent.responses[-1].headers["x-compact-thinking"] == "dropped"
    await agent.work(2)
    assert "x-compact-thinking" not in agent.responses[-1].headers


async def test_a_learned_window_outlives_a_restart(start, sim):
    sim.api.window = 6_000
    agent = (await start(budget_tokens=80_000)).agent()
    await agent.work_until_compacted(chars=4_000)
    await agent.proxy.restart()
    await agent.work_until_compacted(chars=4_000)
    assert sim.rejections == {"too_long": 1}
