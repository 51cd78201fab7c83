"""Carrying out a summary: its headers, its place in the store, and requests that come meanwhile."""

import asyncio

import pytest

from proxy.simulator import Refusal, Reply, call, text, thinking
from tests.app.support import Background, metric, rows, until
from tests.relay.support import AUTH, NOW
from tests.support import filler, flat


@pytest.fixture
def release(sim):
    """Summaries are held until this is set."""

    async def held(_):
        await released.wait()
        return "The gist."

    released, sim.summariser = asyncio.Event(), held
    return released


async def talk_until_a_summary_is_ordered(agent):
    """In rounds whose notes outgrow what code can keep of them."""
    background = Background()
    while not agent.sim.summaries:
        notes = text(filler(len(agent.history), 400))
        await agent.turn([thinking(), notes, call("bash", command=f"make part{len(agent.history)}")])
        agent.answer("ok")
        assert not agent.stages
        await until(lambda: agent.sim.summaries or not background.busy)


async def test_the_summary_call_has_the_client_s_betas(agent, sim):
    await agent.turn("Done.", headers=NOW | {"anthropic-beta": "novel"})
    assert [summary.headers["anthropic-beta"] for summary in sim.summaries] == ["novel"]


async def test_a_focus_can_be_in_any_script(agent, sim):
    await agent.turn("Done.", headers=NOW | {"x-compact-focus": "字句解析".encode()})
    assert "字句解析" in flat(sim.summaries[0].messages)


async def test_a_fork_uses_the_remembered_summary(agent, sim):
    await agent.send(NOW)
    await agent.proxy.restart()
    agent.history[-1]["content"][0]["content"] = "Another result."
    await agent.turn("Done.", headers=NOW)
    assert len(sim.summaries) == 1
    assert "[Compacted]" in flat(sim.turns[-1].messages)


async def test_a_first_request_can_be_summarised(agent, start, sim, tmp_path):
    agent.proxy = await start(data_dir=tmp_path / "empty")
    await agent.turn("Done.", headers=NOW)
    assert "[Compacted]" in flat(sim.turns[-1].messages)
    assert await metric(agent.proxy, "store_errors_total") == 0


@pytest.mark.parametrize("status", [200, 500])
async def test_a_summary_that_fails_is_counted_and_the_turn_goes_on(agent, sim, status):
    def fail(_):
        if status != 200:
            raise Refusal(status, "No.")
        return Reply("Cut o", "max_tokens")

    sim.summariser = fail
    assert await agent.turn("Done.", headers=NOW) == [text("Done.")]
    assert await metric(agent.proxy, "summary_failures_total") == 1


async def test_a_summary_that_is_late_is_given_up(start, sim, release):
    agent = (await start(summary_timeout=0.1)).agent()
    await agent.work(6)
    background = Background()
    await agent.turn("Done.", headers=NOW)
    assert "The gist." not in flat(sim.turns[-1].messages)
    await background.ended()
    assert await metric(agent.proxy, "summary_failures_total") == 1


async def test_racing_requests_end_on_one_checkpoint_and_one_summary(agent, sim, release):
    racing = asyncio.gather(*(agent.send(NOW) for _ in range(4)))
    await until(lambda: sim.summaries)
    release.set()
    assert [each.status_code for each in await racing] == [200] * 4
    compactions = await rows(agent, "compactions")
    assert len({turn.raw for turn in sim.turns[-4:]}) == len(sim.summaries) == len(compactions) == 1


async def test_a_turn_does_not_wait_for_a_prepared_summary_which_is_recorded_when_it_comes(proxy, release):
    agent, background = proxy.agent(), Background()
    await talk_until_a_summary_is_ordered(agent)
    await agent.work(1, chars=50)
    release.set()
    await background.ended()
    assert sum(row["summary_calls"] for row in await rows(agent, "turns")) == 1


async def test_a_summary_under_way_does_not_bring_back_an_erased_session(proxy, release):
    agent, background = proxy.agent(), Background()
    await talk_until_a_summary_is_ordered(agent)
    assert (await proxy.http.delete(f"/sessions/{agent.session}", headers=AUTH)).status_code == 200
    release.set()
    await background.ended()
    assert (await proxy.read("/sessions"))["data"] == []
