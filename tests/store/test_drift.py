"""Drifting clients through a real proxy, on both databases."""

from random import Random

import pytest
from sqlalchemy import event

from proxy.simulator import call, user
from proxy.store.erasing import trim
from proxy.store.records import session_key
from tests.planner import drifts
from tests.planner.drifts import drifted, some_drifts
from tests.store.support import NOW, erase, plain, recovered
from tests.support import KEY, filler, flat, prose


def drifting(proxy, *kinds, opening="Fix the build.", **fields):
    agent = proxy.agent(opening, thinking=None, **fields)
    body = agent.body
    agent.body = lambda: body() | {"messages": drifted(agent.history, kinds, len(agent.responses))}
    return agent


def work(agent, rounds=1, headers=()):
    """Every third round ends with a person's message."""
    for _ in range(rounds):
        n = len(agent.history) + 1
        if n % 6:
            agent.turn(call("read", path=f"f{n}.py"), headers=headers)
            agent.answer(f"OUTPUT{n}. " + filler(f"f{n}.py", 1200))
        else:
            agent.turn(prose(f"answer {n}", 400), headers=headers)
            agent.say(f"Now question{n}, about topic{n}.")


def sessions(agent):
    return {response.headers["x-compact-session"] for response in agent.responses}


def reads_as_one_line(agent):
    proxy, path, turns = agent.proxy, f"/sessions/{agent.session}", len(agent.responses)
    assert sessions(agent) == {agent.session}
    [branch] = proxy.read(path)["branches"]
    assert branch["turns"] == len(proxy.read(f"{path}/turns", branch=branch["id"])["data"]) == turns
    assert proxy.read(f"{path}/view")["messages"] == plain(agent.sim.turns[-1].messages)
    transcript = proxy.read(f"{path}/transcript")["messages"]
    replies = [[each for each in said if each["role"] == "assistant"] for said in (transcript, agent.history)]
    assert replies[0] == replies[1] and len(transcript) == branch["messages"]


@pytest.mark.parametrize("seed", range(4))
def test_drift_goes_on_across_restarts_and_replicas(start_on_store, sim, seed):
    random, replicas = Random(seed), [start_on_store(budget_tokens=50_000) for _ in range(2)]
    agent = drifting(replicas[0], *some_drifts(random))
    work(agent, 14)
    work(agent, headers=NOW)
    for n in range(6):
        agent.proxy = random.choice(replicas)
        if n == 3:
            agent.proxy.restart()
        work(agent)
        assert "# Summary up to" in flat(sim.turns[-1].messages) and not agent.stages
    reads_as_one_line(agent)
    assert agent.proxy.read(f"/sessions/{agent.session}")["summary_calls"] == 1 and not sim.rejections


def test_drift_that_starts_in_an_outage_keeps_its_view_and_is_stored_after_it(proxy, store, sim):
    kinds = []
    agent = drifting(proxy, lambda messages, n: [kind(messages, n) for kind in kinds])
    work(agent, 12)
    work(agent, headers=NOW)
    kinds += [drifts.window_after_first, drifts.time_in_first]
    with store.down():
        work(agent, 4)
        assert "[Compacted]" in flat(sim.turns[-1].messages)
    recovered(proxy)
    proxy.restart()
    work(agent)
    assert "[Compacted]" in flat(sim.turns[-1].messages)
    reads_as_one_line(agent)


def test_refs_in_a_window_name_the_same_messages_to_the_model_and_over_the_routes(proxy, sim):
    agent = drifting(proxy, drifts.window)
    work(agent, 14)
    work(agent, headers=NOW)
    work(agent, 4)
    agent.turn([call("recall_history", ref="m2"), call("recall_history", ref="m20")], "Done.")
    gone, there = sim.turns[-1].messages[-1]["content"]
    assert "m2 is gone" in flat(gone) and "OUTPUT20." in flat(there)
    for at in (2, 20):
        assert proxy.read(f"/sessions/{agent.session}/refs/m{at}")["content"] == agent.history[at]["content"]


def test_a_person_s_edit_shows_at_once(start_on_store, sim):
    agent = drifting(start_on_store(budget_tokens=3_000), drifts.time_in_first)
    work(agent, 3)
    agent.history[6] = user("Log in with SECRET.")
    work(agent, 14)
    assert "SECRET" in flat(sim.turns[-1].messages) and "messages archived" in flat(sim.turns[-1].messages)
    agent.history[6] = user("Log in with the token.")
    work(agent)
    assert "with the token" in flat(sim.turns[-1].messages) and "SECRET" not in flat(sim.turns[-1].messages)
    reads_as_one_line(agent)


def test_rows_grow_in_step(start_on_store, store):
    agent = drifting(start_on_store(budget_tokens=50_000), drifts.window_after_first, drifts.time_in_first)
    work(agent, 8)
    work(agent, headers=NOW)
    work(agent, 21)
    held = store.text()
    assert all(held.count(f"OUTPUT{n}.") == 1 for n in (38, 44, 56))
    assert store.count("pieces") <= 5 * 30  # for each turn: the opening, a checkpoint, the reply, its echo, the answer
    assert store.sql("SELECT max(length(messages)) FROM layouts")[0][0] < 120


def test_erasing_leaves_a_fork_and_another_tenant_whole_and_then_nothing(proxy, store):
    agent = drifting(proxy, drifts.time_in_first)
    work(agent, 5)
    original, theirs = agent.session, drifting(proxy, drifts.time_in_first, key="another")
    theirs.history, theirs.fields["metadata"] = list(agent.history), {"user_id": "another"}
    work(theirs, 2)
    work(agent, 2, headers={"x-compact-session": "fork"})
    assert original not in sessions(theirs) and store.text().count("OUTPUT8.") == 2
    erase(proxy, f"/sessions/{original}", KEY).raise_for_status()
    for each in (agent, theirs):
        assert proxy.read(f"/sessions/{each.session}/transcript", each.key)["messages"][1:] == each.history[1:-1]
        erase(proxy, f"/sessions/{each.session}", each.key).raise_for_status()
    assert store.is_empty() and not store.count("layouts")
    work(agent)
    assert proxy.read(f"/sessions/{agent.session}")["turns"] == 1


def test_a_trim_removes_what_slid_out_and_keeps_what_later_turns_need(start_on_store, store, sim, clock, tmp_path):
    proxy = start_on_store(budget_tokens=50_000, files_dir=tmp_path / "files")
    agent = drifting(proxy, drifts.window_after_first, drifts.time_in_first)
    work(agent, 14)
    work(agent, headers=NOW)
    work(agent, 5)
    clock.advance(100)
    work(agent, 2)
    tenant = proxy.read(f"/sessions/{agent.session}")["tenant"]
    with store.open() as database:
        trim(database, tmp_path / "files", session_key(tenant, agent.session), clock() - 50)
    assert "OUTPUT2." not in store.text() and "It is 9:30" not in store.text()
    [transcript] = tmp_path.glob("files/*/transcript-*.md")
    assert transcript.name in flat(sim.turns[-1].messages)
    proxy.restart()
    work(agent)
    path = f"/sessions/{agent.session}"
    assert "[Compacted]" in flat(sim.turns[-1].messages) and len(proxy.read(path)["branches"]) == 1
    assert proxy.read(f"{path}/transcript")["messages"][17:] == agent.history[17:-1]
    assert proxy.get(f"{path}/refs/m2").status_code == 404


def test_a_client_that_only_appends_needs_no_lookup_and_no_layout(proxy, store):
    agent, asked = proxy.agent(), []
    agent.work(3)
    engine = proxy.app.state.services.database.engine
    event.listen(engine, "before_cursor_execute", lambda _, __, statement, *___: asked.append(statement))
    agent.work(2)
    assert asked and not [each for each in asked if "layouts" in each or "FROM turns JOIN" in each]
    agent.history += [{"role": "assistant", "content": "A reply of the client's own."}, user("Go on.")]
    agent.work(2)
    assert not store.count("layouts") and len(sessions(agent)) == 1
