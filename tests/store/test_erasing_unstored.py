"""Erasing text that is not in the tables: a turn under way, one that waits in memory, and SQLite's log."""

import pytest

from proxy.relay import buffered_store, housekeeping
from proxy.store import database
from proxy.store.sqlite_file import log_of
from tests.store.support import erase, health, is_whole, recovered
from tests.support import ADMIN, KEY, eventually

TEAM = {"x-compact-tenant": "team"}
MAIN = {"x-claude-code-session-id": "main"}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(buffered_store, "PATIENCE_WHEN_DOWN", 0.02)
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.3)


@pytest.mark.parametrize("asked", ["here", "on another replica"])
@pytest.mark.parametrize("path", ["/tenants/team", "/sessions/main"])
def test_a_session_in_its_first_turn(start_on_store, store, sim, tmp_path, asked, path):
    proxy, statuses = start_on_store(tenant_by="header", files_dir=tmp_path / "files"), []
    eraser = proxy if asked == "here" else start_on_store(tenant_by="header")

    def erase_meanwhile(_):
        statuses.append(erase(eraser, path, ADMIN).status_code)
        return "Said after the erasure."

    agent = proxy.agent()
    agent.work_directly(24)
    agent.turn(erase_meanwhile, headers=TEAM | MAIN)
    assert agent.stages  # so it has files too
    assert statuses == [200 if asked == "here" else 404]
    assert store.is_empty() and not list(tmp_path.glob("files/*/*"))

    agent.say("Go on.")
    agent.turn("Done.", headers=TEAM | MAIN)
    assert proxy.read("/sessions/main/transcript", ADMIN)["messages"] == agent.history


@pytest.mark.parametrize("erased", ["tenant", "parent"])
def test_a_tenant_erases_a_new_subagent_on_another_replica(proxy, start_on_store, store, erased):
    other, stranger = start_on_store(), proxy.agent(key="another")
    proxy.agent().work(1, headers=MAIN)
    path = f"/tenants/{proxy.read('/sessions/main')['tenant']}" if erased == "tenant" else "/sessions/main"

    def erase_meanwhile(_):
        erase(other, path, KEY).raise_for_status()
        return "Said after the erasure."

    proxy.agent("Explore.").turn(erase_meanwhile, headers=MAIN | {"x-claude-code-agent-id": "explorer"})
    assert store.is_empty()
    stranger.work(1, headers=MAIN)
    assert is_whole(stranger)


def test_a_session_that_waits_in_memory(proxy, store, monkeypatch):
    monkeypatch.setattr(buffered_store, "RETRY_SECONDS", 600)
    agent = proxy.agent()
    with store.locked():
        agent.turn("Done.")
        assert erase(proxy, f"/sessions/{agent.session}", KEY).status_code == 503
    assert erase(proxy, f"/sessions/{agent.session}", KEY).status_code == 200
    assert recovered(proxy) and store.is_empty()


def test_a_made_up_key_writes_nothing_by_erasing(proxy, store):
    proxy.agent().work(1, headers=MAIN)
    assert erase(proxy, "/sessions/main", "made up").status_code == 404
    assert store.count("erasures") == 0 and store.count("sessions") == 1


def test_text_that_a_reader_keeps_in_the_log_is_reported_and_goes_when_the_reader_does(sqlite, start, monkeypatch):
    monkeypatch.setattr(housekeeping, "PAUSE_SECONDS", 0.05)
    proxy = start()
    agent, other = proxy.agent("A secret task."), proxy.agent("Another task.")
    agent.turn("Done.")
    with sqlite.connect() as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sessions").fetchall()
        refused = erase(proxy, f"/sessions/{agent.session}", KEY)
        assert refused.status_code == 503 and "its text is still in SQLite's log" in refused.text
        other.work(2)
        assert health(proxy) == "ok" and is_whole(other)
    eventually(lambda: b"secret task" not in log_of(sqlite.file).read_bytes())
    assert b"secret task" not in sqlite.raw()
    assert erase(proxy, f"/sessions/{agent.session}", KEY).status_code == 404
