import argparse
import inspect

import pytest

from proxy.simulator import call, thinking
from tests.store.support import NOW, health, is_whole, only_grew, plain, recall, transcript
from tests.support import ADMIN, KEY, flat


def test_every_route_reads_a_compacted_conversation_after_a_restart(proxy, sim):
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    agent.work(1, headers=NOW)
    recall(agent)
    proxy.restart()
    agent.work(1)
    assert only_grew(sim.turns[-4:]) and not sim.rejections

    path, turns = f"/sessions/{agent.session}", len(agent.responses)
    assert is_whole(agent)
    assert proxy.read(f"{path}/view")["messages"] == plain(sim.turns[-1].messages)
    assert proxy.read(f"{path}/refs/m2")["content"] == agent.history[2]["content"]
    assert [row["turn"] for row in proxy.read(f"{path}/turns")["data"]] == list(range(1, turns + 1))
    assert [row["trigger"] for row in proxy.read(f"{path}/compactions")["data"]] == ["auto", "manual"]
    detail = proxy.read(path)
    assert (detail["turns"], detail["hidden_rounds"], len(detail["branches"])) == (turns, 1, 1)
    assert proxy.read("/stats")["compactions"]["by_trigger"] == {"auto": 1, "manual": 1}
    assert "Fix the build." in proxy.get(f"{path}/transcript", format="markdown").text


def test_sessions_are_paged_searched_and_closed_to_other_tenants(proxy):
    for name in ("one", "two", "100%"):
        proxy.agent(f"Task {name}").turn("Done.", headers={"x-compact-session": name.strip("%")})
    proxy.agent(key="another").turn("Done.", headers={"x-compact-session": "theirs"})

    def listed(key=KEY, **query):
        return [row["id"] for row in proxy.read("/sessions", key, **query)["data"]]

    assert listed(limit=2) == ["100", "two"]
    assert listed(after_id="two") == ["one"]
    assert listed(before_id="two") == listed(q="%") == listed(q="TASK 100") == ["100"]
    assert listed(ADMIN) == ["theirs", "100", "two", "one"]
    assert proxy.get("/sessions/theirs/transcript").status_code == 404


def test_one_long_history_is_stored_in_one_turn(proxy):
    agent = proxy.agent()
    for number in range(600):
        agent.history.append({"role": "assistant", "content": f"Answer {number}"})
        agent.say(f"Question {number}")
    agent.turn("Done.")
    assert is_whole(agent)


def test_text_that_a_database_dislikes_is_stored(proxy):
    agent = proxy.agent("A NUL \0, a quote ' and 日本語", model="claude-\0" + "x" * 2_000)
    agent.turn("Also \0 here.")
    assert is_whole(agent) and health(proxy) == "ok"


def test_a_rewind_adds_a_branch_and_only_its_own_messages(proxy, store):
    agent = proxy.agent()
    agent.work(12)
    main, before = agent.history[:-1], store.count("pieces")
    agent.history = agent.history[:4]
    agent.answer("Another outcome.")
    agent.turn("Done.")
    assert store.count("pieces") == before + 2
    assert transcript(agent) == main


@pytest.mark.parametrize("tenant_by", ["header", "single"])
def test_a_rotated_credential_keeps_its_view_where_tenants_go_by_something_else(start_on_store, sim, tenant_by):
    proxy, team = start_on_store(tenant_by=tenant_by), {"x-compact-tenant": "team"}
    agent = proxy.agent()
    agent.work(8, headers=team)
    agent.work(1, headers=team | NOW)
    agent.key = "rotated"
    agent.work(1, headers=team)
    assert only_grew(sim.turns[-2:])
    assert proxy.get("/sessions", "rotated").status_code == 401
    [session] = proxy.read("/sessions", ADMIN)["data"]
    assert session["tenant"] == {"header": "team", "single": "default"}[tenant_by]


def test_no_credential_is_stored(sqlite, start):
    start().agent(key="sk-never-stored").work(2)
    assert b"sk-never-stored" not in sqlite.raw() and "sk-never-stored" not in sqlite.text()


def test_the_store_grows_with_new_content_only(sqlite, start, sim):
    sim.record, code = False, inspect.getsource(argparse)  # it compresses as real results do
    proxy = start(budget_tokens=10_000)
    agent = proxy.agent(system=code[:20_000], marks=False)
    agent.body = lambda: agent.fields | {"messages": agent.history}
    for number in range(120):
        agent.turn([thinking(), call("read", path=f"src/file_{number}.py")])
        agent.answer(code[number * 150 :][:2_500])
    assert proxy.read("/stats")["compactions"]["total"] > 10
    assert sqlite.file.with_name(f"{sqlite.file.name}-wal").stat().st_size < 700_000  # it is used over and over
    proxy.restart()  # which empties that log into the file
    log_index = sqlite.file.with_name(f"{sqlite.file.name}-shm").stat().st_size  # of a fixed size, and gone at the end
    assert len(sqlite.raw()) - log_index < 1.7 * len(flat(agent.history))
