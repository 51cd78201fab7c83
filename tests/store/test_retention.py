import secrets

import pytest

from proxy.relay import housekeeping
from proxy.simulator import Refusal, call
from proxy.store.retention import DAY, retain
from tests.store.support import NOW, is_whole, only_grew
from tests.support import ADMIN, KEY, eventually

HOUR = 3600


@pytest.fixture
def sweep(store, clock, tmp_path):
    def sweep(days=0, megabytes=0):
        with store.open() as database:
            return retain(database, tmp_path / "files", clock(), days, megabytes)

    return sweep


def listed(proxy):
    return [row["id"] for row in proxy.read("/sessions", ADMIN)["data"]]


def talk(proxy, session, kilobytes=0, key=KEY):
    """A new conversation, which takes about this much when compressed."""
    agent, headers = proxy.agent(secrets.token_hex(8), key=key), {"x-compact-session": session}
    agent.turn(call("read", path="large.bin"), headers=headers)
    agent.answer(secrets.token_hex(kilobytes * 1000 + 1))
    agent.turn("Done.", headers=headers)
    return agent


def test_a_running_proxy_erases_sessions_idle_for_too_long(start_on_store, clock, monkeypatch):
    monkeypatch.setattr(housekeeping, "RETENTION_SECONDS", 0.05)
    proxy = start_on_store(retention_days=7)
    talk(proxy, "old")
    clock.advance(5 * DAY)
    recent = talk(proxy, "recent")
    clock.advance(3 * DAY)
    eventually(lambda: listed(proxy) == ["recent"])
    assert is_whole(recent)


def test_zero_sets_no_limit(proxy, clock, sweep):
    talk(proxy, "old", 50)
    clock.advance(1000 * DAY)
    assert sweep() == [] and listed(proxy) == ["old"]


def test_the_sessions_idle_longest_go_until_the_rest_fit(proxy, store, clock, sweep):
    for number in range(10):
        talk(proxy, f"s{number}", 100)
        clock.advance(2 * HOUR)
    sweep(megabytes=0.4)
    assert listed(proxy) == ["s9", "s8", "s7"]
    assert store.url or len(store.raw()) < 500_000


def test_the_largest_tenants_idle_sessions_go_first(proxy, clock, sweep):
    for session in ("small0", "large0", "small1", "large1", "large2", "large3"):
        talk(proxy, session, 100 if "large" in session else 40, key=session[:-1])
        clock.advance(2 * HOUR)
    sweep(megabytes=0.35)
    assert listed(proxy) == ["large3", "large2", "small1", "small0"]


def test_one_tenants_live_session_pushes_out_nothing_of_a_small_tenant(proxy, clock, sweep):
    talk(proxy, "small", 20, key="small")
    clock.advance(2 * HOUR)
    talk(proxy, "large", 100)
    assert sweep(megabytes=0.08) == []
    clock.advance(2 * HOUR)
    sweep(megabytes=0.08)
    assert listed(proxy) == ["small"]


@pytest.mark.parametrize(("status", "tenant_by"), [(401, "credential"), (402, "credential"), (403, "single")])
def test_a_revoked_key_stores_nothing_after_its_first_refusal(start_on_store, store, sim, status, tenant_by):
    def go_on(refused_with):
        sim.rule = lambda _: Refusal(refused_with, "No.")
        agent.history.append({"role": "assistant", "content": "Go on."})
        agent.say(secrets.token_hex(20_000))  # enough for a cut, which is stored before it is sent
        assert agent.send().status_code == refused_with

    proxy = start_on_store(tenant_by=tenant_by)
    agent = proxy.agent()
    agent.work(2)
    go_on(status)
    before = store.count("pieces"), store.count("turns")
    for refused_with in (status, 529, status):
        go_on(refused_with)
    proxy.restart()
    go_on(status)
    assert (store.count("pieces"), store.count("turns")) == before

    sim.rule = None
    agent.turn("The key works again.")
    assert proxy.read(f"/sessions/{agent.session}/transcript", ADMIN)["messages"] == agent.history


def test_files_count_and_go(start_on_store, clock, sweep, tmp_path):
    proxy = start_on_store(files_dir=tmp_path / "files")
    talk(proxy, "large", 100)
    (tmp_path / "files" / "notes.txt").write_text("The agent's own.")
    clock.advance(2 * HOUR)
    assert len(sweep(megabytes=0.3)) == 1  # 0.1 in the store, and 0.4 in files
    assert [path.name for path in tmp_path.glob("files/*")] == ["notes.txt"]


def test_a_live_conversation_keeps_its_checkpoint_whatever_the_limits(proxy, sim, clock, sweep):
    agent = proxy.agent()
    agent.work(8)
    agent.work(1, headers=NOW)
    clock.advance(2 * HOUR)
    agent.work(1)
    sweep(days=1e-9, megabytes=1e-9)
    proxy.restart()
    agent.work(1)
    assert only_grew(sim.turns[-3:]) and is_whole(agent)


def test_a_session_that_waits_for_its_subagent_is_live(proxy, clock, sweep):
    main = {"x-claude-code-session-id": "main"}
    (agent := proxy.agent()).work(2, headers=main)
    clock.advance(2 * HOUR)
    proxy.agent("Explore.").work(1, headers=main | {"x-claude-code-agent-id": "explorer"})
    assert sweep(megabytes=1e-9) == [] and is_whole(agent)


def test_a_session_that_is_never_idle_loses_its_old_conversations(start_on_store, store, clock, sweep, tmp_path):
    proxy = start_on_store(files_dir=tmp_path / "files")
    for _ in range(8):
        clock.advance(0.6 * HOUR)
        agent = talk(proxy, "always", 50)
        sweep(megabytes=0.3)
    assert len(proxy.read("/sessions/always")["branches"]) == 2 and is_whole(agent)
    assert store.sql("SELECT sum(length(body)) FROM pieces")[0][0] < 150_000
    assert len(list(tmp_path.glob("files/*/*"))) == 4


def test_what_has_no_session_is_swept_up(start_on_store, store, clock, sweep, tmp_path):
    agent = start_on_store(files_dir=tmp_path / "files").agent()
    agent.work(8)
    agent.work(1, headers=NOW)
    store.sql("DELETE FROM sessions")
    sweep(days=1)
    assert store.count("summaries") and list(tmp_path.glob("files/*"))
    (the_agent_s_own := tmp_path / "files" / ("0a" * 16)).mkdir()
    clock.advance(2 * DAY)
    sweep(days=1)
    assert not store.count("summaries") and list(tmp_path.glob("files/*")) == [the_agent_s_own]
