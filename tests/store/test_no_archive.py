"""`--no-archive`: it compacts and recalls, and no text of a conversation reaches the disk."""

import logging

import pytest

from proxy.simulator import Refusal, call, text, thinking
from proxy.store.schema import metadata
from proxy.store.search.index import catching_up
from tests.planner import drifts
from tests.store.support import NOW, erase, is_whole, only_grew, recall, recovered
from tests.store.test_drift import drifting, sessions, work
from tests.support import KEY, flat


@pytest.fixture
def proxy(start_on_store):
    return start_on_store(archive=False)


def test_it_compacts_recalls_and_counts_and_keeps_no_text(proxy, store, sim, caplog):
    caplog.set_level(logging.INFO, "proxy")
    sim.summariser = lambda _: "The summary says quince. " * 20
    tools = [{"name": "read", "description": "Reads quince.", "input_schema": {"type": "object"}}]
    agent = proxy.agent("The task is quince.", system="Be quince.", tools=tools)
    agent.turn([thinking(), text("On to quince."), call("read", path="quince.py")])
    agent.answer("The launch word is quince.")
    agent.work_directly(12)
    with store.down():  # so that some of it goes through the backlog
        agent.work_until_compacted()
    assert recovered(proxy)
    sim.script(Refusal(429, "No quince today."))
    assert agent.send().status_code == 429
    agent.work(1, headers=NOW)
    recall(agent)
    assert "The launch word is quince" in flat(sim.turns[-1].messages[-1])
    assert only_grew(sim.turns[-3:]) and not sim.rejections

    path, headers = f"/sessions/{agent.session}", {"x-api-key": KEY}
    assert proxy.http.post(f"{path}/pins", json={"text": "Pin quince."}, headers=headers).status_code == 409
    assert proxy.http.post(f"{path}/compact", json={"focus": "On quince."}, headers=headers).status_code == 409
    stats = proxy.read("/stats")
    assert (stats["turns"], stats["hidden_rounds"], stats["compactions"]["total"]) == (len(agent.responses), 1, 2)
    assert stats["savings"]["cost"] > 0
    assert "--no-archive" in proxy.get(f"{path}/transcript").text

    with store.open() as database:
        list(catching_up(database))
    assert not any(map(store.count, ("pieces", "passages", "summaries", "layouts")))
    rows = repr([store.sql(f"SELECT * FROM {table}") for table in metadata.tables])
    on_disk = repr([each.read_bytes() for each in store.data_dir.glob("*")])
    assert not any("quince" in each or "says little" in each for each in (rows, on_disk, caplog.text))
    assert erase(proxy, path, KEY).status_code == 200 and store.is_empty()


@pytest.mark.parametrize("budget", [{"budget_tokens": 8_000}, {"preset": "balanced", "window_tokens": 20_000}])
def test_a_restart_costs_one_cut_and_the_session_goes_on(start, sim, budget):
    proxy = start(archive=False, **budget)
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    recall(agent)
    agent.work(1)
    proxy.restart()
    agent.work(1)
    assert "snip" in agent.stages
    since = len(sim.turns) - 1
    recall(agent)
    agent.work(1)
    assert "line 0 of src/file_1.py" in flat(sim.turns[-2].messages[-1])
    assert only_grew(sim.turns[since:]) and not sim.rejections and len(sessions(agent)) == 1


def test_a_restart_that_needs_no_cut_drops_the_thinking_made_under_the_lost_view(start, sim):
    proxy = start(archive=False, budget_tokens=50_000)
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work(1, headers=NOW)
    agent.work(2)
    proxy.restart()
    agent.work(3)
    assert sum(sim.rejections.values()) <= 1 and only_grew(sim.turns[-3:])


def test_a_history_that_drifts_is_followed_from_memory(proxy, store, sim):
    agent = drifting(proxy, drifts.note_as_block)
    work(agent, 6)
    assert len(sessions(agent)) == 1 and not store.count("pieces")


def test_the_archive_turned_on_again_has_the_whole_conversation(proxy, start_on_store):
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    agent.proxy = start_on_store()
    agent.work(1)
    assert is_whole(agent) and agent.proxy.read(f"/sessions/{agent.session}/view")["messages"]


def test_a_history_that_drifted_with_no_archive_is_stored_whole_once_there_is_one(proxy, start_on_store):
    agent = drifting(proxy, drifts.time_in_first)
    work(agent, 3)
    agent.send()
    agent.proxy, body = start_on_store(), agent.body()
    agent.body = lambda: body
    agent.turn("Done.")
    assert agent.proxy.read(f"/sessions/{agent.session}/transcript")["messages"][:-1] == body["messages"]
