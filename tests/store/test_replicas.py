import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from proxy.simulator import call, thinking
from tests.store.support import NOW, is_whole, only_grew, plain, recall, recovered
from tests.support import eventually, filler

TURNS = 70


def step(agent, number):
    """The same conversation each time, with compactions, a summary and hidden rounds."""
    recalls = [[thinking(), call("recall_history", ref="m2", id=f"toolu_own_{number}")]] * (number % 25 == 24)
    read = [thinking(), call("read", path=f"file_{number}.py", id=f"toolu_{number}")]
    agent.turn(*recalls, read, headers=NOW if number == 40 else {})
    agent.answer(filler(number, 1500))


def test_two_replicas_break_the_cache_no_more_than_one_proxy(postgres, start, sim, tmp_path):
    def converse(key, proxies):
        step(agent := proxies[0].agent(key=key), 0)
        before = sim.cache_breaks  # the simulator counts a new conversation as one
        for number in range(1, TURNS):
            agent.proxy = proxies[number % len(proxies)]
            step(agent, number)
        assert is_whole(agent)
        return sim.cache_breaks - before, [each.headers.get("x-compact-stages") for each in agent.responses]

    # Whether a summary is ready in the background depends on timing, so none is prepared.
    alone = converse("one", [start(prepare_share=1)])
    replicas = [start(database_url=postgres.url, data_dir=tmp_path / name, prepare_share=1) for name in "ab"]
    assert converse("two", replicas) == alone
    assert alone[0] >= 4 and not sim.rejections


def test_a_replica_is_killed_and_the_database_restarts(postgres, launch, sim, tmp_path):
    first, second = (each.ready() for each in [launch(postgres, data_dir=tmp_path / name) for name in "ab"])
    agent = first.agent()
    faults = {20: second.kill, 30: second.restart, 45: postgres.cluster.stop, 60: postgres.cluster.start}
    for number in range(TURNS):
        faults.get(number, lambda: None)()
        agent.proxy = second if number % 2 else first
        try:
            step(agent, number)
        except httpx.TransportError:  # the client's retry, which takes the reply that was scripted
            agent.proxy = first
            agent.turn()
            agent.answer(filler(number, 1500))
    assert recovered(first) and recovered(second) and is_whole(agent)
    assert [session["turns"] for session in first.read("/sessions")["data"]] == [TURNS]
    # With no database the replicas cannot know each other's views, and mend the thinking that upstream refuses.
    assert set(sim.rejections) <= {"stale_thinking"}
    assert all(turn.status == 200 for turn in sim.turns[:45])


def test_replicas_take_up_each_others_hidden_rounds(start_on_store, sim):
    first, second = start_on_store(), start_on_store()
    agent = first.agent()
    agent.work_until_compacted()
    for agent.proxy in (second, first, second):
        recall(agent)
    assert only_grew(sim.turns[-7:]) and not sim.rejections


def test_replicas_that_race_end_on_one_checkpoint_and_one_summary(start_on_store, store, sim, monkeypatch):
    replicas, claims = [start_on_store(), start_on_store()], []
    agent, barrier = replicas[0].agent(), threading.Barrier(2)
    agent.work(8)
    for replica in replicas:
        archive = replica.app.state.services.store.archive
        monkeypatch.setattr(archive, "claim_summary", spied(archive.claim_summary, claims))
    sim.summariser = lambda request: eventually(lambda: False in claims) and f"Summary {request.request_id}. " * 9

    def send(replica):
        twin = replica.agent()
        twin.history = agent.history
        barrier.wait()
        return twin.send(NOW).status_code

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(send, replicas)) == [200, 200]
    assert len(sim.summaries) == store.count("summaries") == store.count("compactions") == 1
    assert plain(sim.turns[-1].messages) == plain(sim.turns[-2].messages)


def spied(function, results):
    def spy(*arguments):
        results.append(result := function(*arguments))
        return result

    return spy
