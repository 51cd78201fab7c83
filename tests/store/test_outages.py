"""The store fails, and the agent never knows."""

import resource
import shutil
import sys

import pytest
import zstandard

from proxy.planner import memory
from proxy.relay import buffered_store
from proxy.store import backlog, database
from tests.store.support import NOW, health, is_whole, only_grew, plain, recall, recovered
from tests.support import eventually, flat, metric


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(buffered_store, "PATIENCE_WHEN_DOWN", 0.02)
    monkeypatch.setattr(buffered_store, "RETRY_SECONDS", 0.1)
    monkeypatch.setattr(buffered_store, "PATIENCE_TO_PROBE", 0.3)
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.5)


def turns_stored(agent):
    return agent.proxy.read(f"/sessions/{agent.session}")["turns"]


@pytest.mark.parametrize("fault", ["locked", "down"])
def test_turns_go_on_and_all_that_was_missed_is_stored_afterwards(proxy, store, sim, fault):
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    with getattr(store, fault)():
        agent.work(2)
        assert only_grew(sim.turns[-3:])
        assert health(proxy) == "failing"
        assert metric(proxy, "store_up") == 0 < metric(proxy, "store_errors_total")
        agent.work(1, headers=NOW)
        since_summary = len(sim.turns) - 1
        recall(agent)
        agent.work(1)
        recall(agent)
    eventually(lambda: metric(proxy, "store_up"))  # by itself, with no turn and no readiness check

    proxy.restart()
    assert is_whole(agent) and turns_stored(agent) == len(agent.responses)
    assert proxy.read("/stats")["compactions"]["by_trigger"] == {"auto": 1, "manual": 1}
    assert "[Compacted]" in flat(proxy.read(f"/sessions/{agent.session}/view", turn=len(agent.responses) - 3))
    agent.work(1)
    assert only_grew(sim.turns[since_summary:]) and not sim.rejections


def test_after_postgres_was_read_only_no_connection_stays_so_and_no_turn_is_lost(postgres, start):
    proxy, change = start(**postgres.settings), f"ALTER DATABASE {postgres.name} %s default_transaction_read_only"
    agent = proxy.agent()
    agent.work(2)
    postgres.cluster.execute(f"{change % 'SET'} = on")
    try:
        postgres.cluster.disconnect(postgres.name)
        agent.work(3)
        assert health(proxy) == "failing"
    finally:
        postgres.cluster.execute(change % "RESET")
    assert recovered(proxy) and is_whole(agent) and turns_stored(agent) == 5


def test_a_proxy_started_on_a_locked_store_reads_its_checkpoints(proxy, store, sim):
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    with store.locked():
        proxy.restart()
        assert health(proxy) == "failing"
        agent.work(2)
    assert only_grew(sim.turns[-3:])


def test_a_deleted_store_is_made_anew_and_filled_by_the_next_turn(proxy, store, sim):
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    recall(agent)
    store.delete()
    agent.work(1)
    assert recovered(proxy) and metric(proxy, "store_errors_total") > 0
    proxy.restart()
    agent.work(1)
    assert is_whole(agent) and only_grew(sim.turns[-5:])


def test_a_file_that_is_moved_from_its_log_is_waited_for(sqlite, start, caplog):
    proxy = start()
    agent = proxy.agent()
    agent.work(2)
    sqlite.move_aside("")
    agent.work(1)
    assert health(proxy) == "failing" and "is gone; put it back" in caplog.text
    sqlite.file.with_name("aside.db").rename(sqlite.file)
    assert recovered(proxy) and is_whole(agent) and turns_stored(agent) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
def test_a_full_disk(sqlite, launch, sim):
    proxy = launch(sqlite).ready()
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    _, most = limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (4096, most))
    agent.work(3)
    assert health(proxy) == "failing" and only_grew(sim.turns[-4:])
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, limits)
    assert recovered(proxy) and is_whole(agent) and turns_stored(agent) == len(agent.responses)
    assert sqlite.sql("PRAGMA integrity_check") == [("ok",)]


def test_the_last_of_a_disk_is_left_free(sqlite, start, tmp_path, monkeypatch):
    proxy = start(files_dir=tmp_path / "files")
    agent, usage = proxy.agent(), shutil.disk_usage(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1_000_000))
        agent.work_until_compacted()
        assert health(proxy) == "failing"
        assert sqlite.is_empty() and not list(tmp_path.glob("files/*/*"))
    assert recovered(proxy) and is_whole(agent)


def test_what_the_backlog_has_no_room_for_comes_with_the_next_turn(proxy, store, sim, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BYTES", 1)
    agent = proxy.agent()
    agent.work(1)
    with store.down():
        agent.work_until_compacted()
        recall(agent)
    assert recovered(proxy) and turns_stored(agent) == 1
    agent.work(1)
    proxy.restart()
    agent.work(1)
    assert is_whole(agent) and only_grew(sim.turns[-5:])


@pytest.mark.parametrize("body", [b"not zstd", zstandard.compress(b'{"not": "a checkpoint"}')], ids=["bytes", "json"])
def test_a_turn_whose_checkpoint_cannot_be_read_is_compacted_anew(proxy, store, sim, body):
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    agent.work(2)
    literal = f"'\\x{body.hex()}'" if store.url else f"x'{body.hex()}'"
    store.sql(f"UPDATE pieces SET body = {literal} WHERE id IN (SELECT checkpoint FROM turns)")
    proxy.restart()
    agent.work(1)
    assert agent.stages and metric(proxy, "store_errors_total") > 0
    agent.work(1)
    assert only_grew(sim.turns[-2:]) and not sim.rejections
    assert recovered(proxy) and is_whole(agent)
    assert proxy.read(f"/sessions/{agent.session}/view")["messages"] == plain(sim.turns[-1].messages)


def test_reading_says_that_the_store_is_down(proxy, store):
    with store.down():
        response = proxy.get("/sessions")
    assert response.status_code == 503 and "store" in response.json()["error"]["message"]


@pytest.mark.parametrize(("limits", "bound"), [("MOST_ENTRIES", {"turn": 3}), ("MOST_BYTES", {"piece": 100})])
def test_what_is_held_in_memory_is_bounded_and_the_store_has_the_rest(
    start_on_store, store, sim, monkeypatch, limits, bound
):
    monkeypatch.setattr(memory, limits, getattr(memory, limits) | bound)
    proxy = start_on_store()
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    last = sim.turns[-1]
    proxy.agent("Another task.").work(3)
    agent.work(1)
    assert only_grew([last, sim.turns[-1]]) and not agent.stages

    proxy.agent("A third.").work(3)
    store.delete()
    agent.work(1)
    assert agent.stages  # memory did not have its checkpoint either
