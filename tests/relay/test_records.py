"""What a turn leaves behind: savings, metrics and log lines, and never a credential."""

import json
import logging
import threading

import pytest

from proxy.compaction import pipeline
from proxy.compaction.policy import Policy
from proxy.compaction.view import View
from proxy.messages.request import Request
from proxy.planner.outgoing import Outgoing
from proxy.simulator import Refusal, Usage, call, thinking, user
from proxy.tools import recall as recall_tool
from tests.relay.support import NOW, OFF, recall, rows
from tests.support import ADMIN, eventually, filler, flat, metric, stored

SECRET = "sk-ant-kept-from-everything"


def long_task(agent, *, pauses=False, headers=()):
    for number in range(50):
        agent.proxy.clock.advance(400 * (pauses and number % 9 == 8))
        agent.work(1, headers=headers)


def bill(agent):
    """What the simulator charged for this agent's task, but for the replies that the agent got."""
    opening = agent.history[0]["content"][0]["text"].encode()
    requests = [request for request in agent.sim.requests if request.usage and opening in request.raw]
    replies = sum(request.usage.output for request in requests if not request.is_summary)
    return sum((request.usage for request in requests), Usage()).cost(read=0.05) - 5 * replies


def savings(agent):
    return agent.proxy.read(f"/sessions/{agent.session}")["savings"]


@pytest.mark.parametrize(
    ("marks", "pauses", "settings"),
    [(True, False, {}), (True, True, {}), (False, False, {}), (False, False, {"add_cache_markers": True})],
    ids=["cached", "with-pauses", "uncached", "markers-added"],
)
def test_savings_agree_with_the_simulator_s_bills(start, marks, pauses, settings):
    proxy = start(**settings)
    through, direct = proxy.agent("Task one.", marks=marks), proxy.agent("Task two.", marks=marks)
    long_task(through, pauses=pauses)
    long_task(direct, pauses=pauses, headers=OFF)
    eventually(lambda: savings(through)["cost"] == pytest.approx(bill(through), abs=1))  # a summary may be under way
    assert savings(through)["direct_cost"] == pytest.approx(bill(direct), rel=0.05)
    assert savings(direct)["saved"] == 0


@pytest.mark.parametrize("marks", [True, False], ids=["cached", "markers-added"])
def test_shadow_foretells_the_cost(start, marks):
    long_task(real := start(add_cache_markers=True).agent("Task one.", marks=marks))
    long_task(shadow := start(add_cache_markers=True, shadow=True).agent("Task two.", marks=marks))
    assert savings(shadow)["cost"] == pytest.approx(bill(real), rel=0.1)
    assert savings(shadow)["direct_cost"] == pytest.approx(bill(shadow), abs=1)


def test_savings_are_negative_when_they_are(agent):
    agent.turn("Done.", headers=NOW)
    assert savings(agent)["saved"] < 0


@pytest.mark.parametrize("tenant_by", ["credential", "single"])
def test_a_refused_credential_stores_nothing(start, sim, tmp_path, tenant_by):
    proxy = start(tenant_by=tenant_by, files_dir=tmp_path / "files")
    agent = proxy.agent()
    agent.work(20, headers=OFF)
    before = stored(proxy)
    agent.key = SECRET
    sim.refused_keys.add(SECRET)
    assert [agent.send(headers).status_code for headers in ({}, NOW, OFF)] == [401] * 3
    assert stored(proxy) == before
    assert not list(tmp_path.glob("files/*"))


@pytest.mark.parametrize("tenant_by", ["credential", "single"])
def test_a_turn_that_fails_upstream_is_recorded(start, sim, tenant_by):
    agent = start(tenant_by=tenant_by).agent()
    agent.work(2)
    sim.script(Refusal(529, "Overloaded"))
    agent.send()
    turns = agent.proxy.read(f"/sessions/{agent.session}/turns", ADMIN)["data"]
    assert [turn["status"] for turn in turns] == [200, 200, 529]


def test_a_turn_with_a_revoked_credential_is_not_recorded(agent, sim):
    before = stored(agent.proxy)
    sim.refused_keys.add(agent.key)
    assert agent.send().status_code == 401
    assert stored(agent.proxy) == before


def test_no_credential_or_conversation_is_logged_and_no_credential_stored(proxy, sim, caplog):
    caplog.set_level(logging.DEBUG, "proxy")
    server = {"type": "url", "name": "m", "url": "http://127.0.0.1/mcp", "authorization_token": SECRET}
    agent = proxy.agent(key=SECRET, mcp_servers=[server])
    agent.work_until_compacted()
    agent.turn(Refusal(400, "prompt is too long"), [recall(ref="m2")], "Done.", headers={"authorization": SECRET})
    everything = str(stored(proxy))
    assert "Fix the build." in everything
    assert "compaction" in caplog.text
    assert SECRET not in everything + caplog.text + flat(proxy.read("/sessions", ADMIN))
    assert "says little" not in caplog.text


def test_a_compaction_logs_one_line_with_its_fields(proxy, caplog):
    caplog.set_level(logging.INFO, "proxy")
    agent = proxy.agent()
    agent.work_until_compacted()
    [line], [row] = [each for each in caplog.records if "compaction" in each.message], rows(agent, "compactions")
    assert f"auto compaction ({agent.stages}), {row['pre_tokens']:,} → {row['post_tokens']:,} tokens" in line.message
    del row["at"]
    assert line.fields == {"event": "compaction", "session": agent.session, **row}


def test_metrics_count_turns_stages_and_tokens(compacted, proxy, sim):
    compacted.turn([recall(ref="m2")], [call("read")])
    compacted.answer("ok")
    compacted.turn("Done.", headers=NOW)
    turns = len(compacted.responses)
    assert metric(proxy, "turns_total", status="200") == metric(proxy, "added_seconds_count") == turns
    assert metric(proxy, "stages_total", stage="summary") == 1
    assert metric(proxy, "tokens_total", **{"class": "cache_read"}) == sim.bill.read
    assert metric(proxy, "tokens_total", purpose="summary", **{"class": "output"}) == sim.summaries[0].usage.output
    assert compacted.session not in proxy.get("/metrics").text


def broken(*_):
    raise ValueError(filler("the conversation", 100))


def test_a_stage_that_raises_leaves_the_last_good_view(compacted, sim, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "compact", broken)
        compacted.work(15)
    assert (sim.cache_breaks, dict(sim.rejections)) == (1, {})
    assert metric(compacted.proxy, "stage_errors_total") > 0
    assert "ValueError" in caplog.text
    assert "says little" not in caplog.text
    compacted.work(1)
    assert compacted.stages


def test_a_fault_of_our_own_is_an_error_in_the_api_s_shape(compacted, sim, monkeypatch, caplog):
    monkeypatch.setattr(recall_tool, "recall", broken)
    sim.script([thinking(), recall(ref="m2")])
    response = compacted.send()
    assert (response.status_code, response.json()["error"]["type"]) == (500, "api_error")
    assert "ValueError" in caplog.text
    assert "says little" not in caplog.text + response.text


def test_a_stage_that_keeps_failing_does_not_stop_the_others(proxy, sim, monkeypatch):
    monkeypatch.setattr("proxy.compaction.snip.carry_over", lambda *_, **__: 1 / 0)
    agent = proxy.agent()
    agent.work_until_compacted()
    assert agent.stages.startswith("stub")
    assert metric(proxy, "stage_errors_total") == 1


def test_a_spill_that_keeps_failing_does_not_stop_the_others(proxy, monkeypatch):
    monkeypatch.setattr(pipeline, "SPILL", [broken])
    agent = proxy.agent()
    agent.work(1, chars=250_000)
    agent.work(1)
    assert agent.stages == "fit"
    assert metric(proxy, "stage_errors_total") == 1


def test_stages_that_hang_do_not_hold_the_turn(proxy, sim, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr("proxy.compaction.pipeline.compact", lambda *_: release.wait(30))
    monkeypatch.setattr("proxy.relay.driving.STAGES_SECONDS", 0.05)
    agent = proxy.agent()
    agent.turn("Done.", headers={"x-compact": "now"})
    release.set()
    assert (agent.stages, len(sim.turns)) == ("", 1)
    assert metric(proxy, "stage_errors_total") == 1


def test_a_constant_usage_does_not_lift_the_budget_for_good():
    request = Request("tenant", json.dumps({"model": "m", "messages": [user(filler("text", 300_000))]}).encode())
    assert Outgoing(request, Policy()).rescaled(View.of(request.history), 20_000, 0.25) == 1
