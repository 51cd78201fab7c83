"""What a turn leaves behind: savings, metrics and log lines, and never a credential."""

import logging
import threading

import pytest

from proxy.compaction import pipeline
from proxy.simulator import Refusal, call, text
from proxy.tools import recall as recall_tool
from tests.app.support import metric, rows
from tests.relay.support import NOW, OFF, recall
from tests.support import ADMIN, filler, flat, stored

SECRET = "sk-ant-kept-from-everything"


async def savings(agent):
    return (await agent.proxy.read(f"/sessions/{agent.session}"))["savings"]


async def test_a_session_s_savings_are_the_sum_of_its_turns_and_summaries(agent, sim):
    await agent.work(2, headers=NOW)
    replies = sum(request.usage.output for request in sim.turns)
    assert sim.summaries
    assert (await savings(agent))["cost"] == pytest.approx(sim.bill.cost(read=0.05) - 5 * replies, abs=1)


async def test_nothing_is_saved_where_nothing_was_changed(agent):
    assert (await savings(agent))["saved"] == 0


async def test_savings_are_negative_when_they_are(agent):
    await agent.turn("Done.", headers=NOW)
    assert (await savings(agent))["saved"] < 0


@pytest.mark.parametrize("tenant_by", ["credential", "single"])
async def test_a_refused_credential_stores_nothing(start, sim, tmp_path, tenant_by):
    proxy = await start(tenant_by=tenant_by, files_dir=tmp_path / "files")
    agent = proxy.agent()
    agent.work_directly(19)
    await agent.work(1, headers=OFF)
    before = stored(proxy)
    agent.key = SECRET
    sim.refused_keys.add(SECRET)
    assert [(await agent.send(headers)).status_code for headers in ({}, NOW, OFF)] == [401] * 3
    assert stored(proxy) == before
    assert not list(tmp_path.glob("files/*"))


@pytest.mark.parametrize("tenant_by", ["credential", "single"])
async def test_a_turn_that_fails_upstream_is_recorded(start, sim, tenant_by):
    agent = (await start(tenant_by=tenant_by)).agent()
    await agent.work(2)
    sim.script(Refusal(529, "Overloaded"))
    await agent.send()
    turns = (await agent.proxy.read(f"/sessions/{agent.session}/turns", ADMIN))["data"]
    assert [turn["status"] for turn in turns] == [200, 200, 529]


async def test_a_turn_with_a_revoked_credential_is_not_recorded(agent, sim):
    before = stored(agent.proxy)
    sim.refused_keys.add(agent.key)
    assert (await agent.send()).status_code == 401
    assert stored(agent.proxy) == before


async def test_no_credential_or_conversation_is_logged_and_no_credential_stored(proxy, sim, caplog):
    caplog.set_level(logging.DEBUG, "proxy")
    server = {"type": "url", "name": "m", "url": "http://127.0.0.1/mcp", "authorization_token": SECRET}
    agent = proxy.agent(key=SECRET, mcp_servers=[server])
    await agent.work_until_compacted()
    await agent.turn(Refusal(400, "prompt is too long"), [recall(ref="m2")], "Done.", headers={"authorization": SECRET})
    everything = str(stored(proxy))
    assert "Fix the build." in everything
    assert "compaction" in caplog.text
    assert SECRET not in everything + caplog.text + flat(await proxy.read("/sessions", ADMIN))
    assert "says little" not in caplog.text


async def test_a_compaction_logs_one_line_with_its_fields(proxy, caplog):
    caplog.set_level(logging.INFO, "proxy")
    agent = proxy.agent()
    await agent.work_until_compacted()
    [line], [row] = [each for each in caplog.records if "compaction" in each.message], await rows(agent, "compactions")
    assert f"auto compaction ({agent.stages}), {row['pre_tokens']:,} → {row['post_tokens']:,} tokens" in line.message
    del row["at"], row["choices"], row["cold_because"]
    assert line.fields == {"event": "compaction", "session": agent.session, **row}


async def test_metrics_count_turns_stages_and_tokens(proxy, sim):
    compacted = proxy.agent()
    await compacted.work_until_compacted()
    await compacted.turn([recall(ref="m2")], [call("read")])
    compacted.answer("ok")
    await compacted.turn("Done.", headers=NOW)
    turns = len(compacted.responses)
    assert await metric(proxy, "turns_total", status="200") == await metric(proxy, "added_seconds_count") == turns
    assert await metric(proxy, "stages_total", stage="summary") == 1
    assert await metric(proxy, "tokens_total", **{"class": "cache_read"}) == sim.bill.read
    assert (
        await metric(proxy, "tokens_total", purpose="summary", **{"class": "output"}) == sim.summaries[0].usage.output
    )
    assert compacted.session not in (await proxy.get("/metrics")).text


def broken(*_, **__):
    raise ValueError(filler("the conversation", 100))


async def test_a_stage_that_raises_leaves_the_last_good_view(compacted, sim, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "compact", broken)
        await compacted.work(15)
    assert (sim.cache_breaks, dict(sim.rejections)) == (1, {})
    assert await metric(compacted.proxy, "stage_errors_total") > 0
    assert "ValueError" in caplog.text
    assert "says little" not in caplog.text
    await compacted.work(1)
    assert compacted.stages


async def test_a_recall_that_raises_is_an_error_for_the_model_and_the_turn_goes_on(compacted, sim, monkeypatch, caplog):
    monkeypatch.setattr(recall_tool, "recall", broken)
    assert await compacted.turn([recall(ref="m2")], "Without it, then.") == [text("Without it, then.")]
    assert sim.turns[-1].messages[-1]["content"][0]["is_error"]
    assert "ValueError" in caplog.text


async def test_each_turn_logs_and_records_its_decision(agent, caplog):
    caplog.set_level(logging.DEBUG, "proxy")
    await agent.work(1)
    [line] = [each for each in caplog.records if "rent paid" in each.message]
    decision = (await rows(agent, "turns"))[-1]["decision"]
    assert (decision["reason"], decision["limit"]) == ("under budget", 8_000)
    for name in ("reason", "cuts", "size", "limit", "target", "rent", "price"):
        assert line.fields[name] == decision[name]


async def test_a_stage_that_keeps_failing_does_not_stop_the_others(proxy, sim, monkeypatch):
    monkeypatch.setattr("proxy.compaction.snip.carry_over", lambda *_, **__: 1 / 0)
    agent = proxy.agent()
    await agent.work_until_compacted()
    assert agent.stages.startswith("stub")
    assert await metric(proxy, "stage_errors_total") == 1


async def test_a_spill_that_keeps_failing_does_not_stop_the_others(proxy, monkeypatch):
    monkeypatch.setattr(pipeline, "SPILL", [broken])
    agent = proxy.agent()
    await agent.work(1, chars=250_000)
    await agent.work(1)
    assert agent.stages == "fit"
    assert await metric(proxy, "stage_errors_total") == 1


async def test_stages_that_hang_do_not_hold_the_turn(proxy, sim, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr("proxy.compaction.pipeline.compact", lambda *_: release.wait(30))
    monkeypatch.setattr("proxy.relay.driver.COMPUTE_SECONDS", 0.05)
    agent = proxy.agent()
    await agent.turn("Done.", headers={"x-compact": "now"})
    release.set()
    assert (agent.stages, len(sim.turns)) == ("", 1)
    assert await metric(proxy, "stage_errors_total") == 1


async def test_a_fault_in_the_bill_does_not_fail_the_turn(compacted, monkeypatch):
    for method in ("sends", "answered"):
        monkeypatch.setattr(f"proxy.planner.cost.Bill.{method}", broken)
    await compacted.work(1)
    assert await metric(compacted.proxy, "stage_errors_total") == 2


@pytest.mark.parametrize("part", ["proxy.planner.parent.proof_in", "proxy.planner.known.rebuilt"])
async def test_a_fault_in_following_the_conversation_fails_no_turn_and_uses_no_stored_view(
    compacted, sim, monkeypatch, part
):
    monkeypatch.setattr(part, broken)
    compacted.history[0]["content"][0]["text"] = "Another task."
    await compacted.work(1)
    assert "Fix the build" not in flat(sim.turns[-1].messages)
    assert compacted.responses[-1].headers["x-compact-fallback"] == "fault"
    assert await metric(compacted.proxy, "fallbacks_total", to="fault") == 1
