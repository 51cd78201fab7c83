import asyncio
import copy
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from proxy.planner.record import Turn
from proxy.simulator import call
from proxy.store.archive import Archive
from tests.app.support import App, Background, until
from tests.store.support import NOW, erase, is_whole, only_grew, recall
from tests.support import ADMIN, KEY


def named(session):
    return {"x-compact-session": session}


def fork_of(agent):
    fork = agent.proxy.agent()
    fork.history = copy.deepcopy(agent.history)
    return fork


def test_erasing_a_session_takes_its_messages_summaries_and_files(start_on_store, store, sim, tmp_path):
    proxy = start_on_store(files_dir=tmp_path / "files")
    agent = proxy.agent()
    agent.work(8)
    agent.work(1, headers=NOW)
    recall(agent)
    assert store.count("summaries") and list(tmp_path.glob("files/*/*"))
    assert erase(proxy, f"/sessions/{agent.session}", "another").status_code == 404
    assert erase(proxy, f"/sessions/{agent.session}", KEY).status_code == 200
    assert store.is_empty() and not list(tmp_path.glob("files/*"))


def test_it_is_overwritten_in_the_file_compressed_or_not(sqlite, start, sim):
    sim.summariser = lambda _: "A secret summary. " * 20
    proxy = start()
    private, other = proxy.agent("A secret task."), proxy.agent("Another task.", system="Another prompt.")
    for _ in range(30):  # in turn, so that they share pages
        for agent in (private, other):
            agent.turn(call("read", path=secrets.token_hex(8)))
            agent.answer(secrets.token_hex(secrets.choice([50, 400, 1500])))
    private.work(1, headers=NOW)
    pieces = {body for (body,) in sqlite.sql("SELECT body FROM pieces")}
    before = sqlite.raw()

    erase(proxy, f"/sessions/{private.session}", KEY).raise_for_status()
    after, kept = sqlite.raw(), b"".join(body for (body,) in sqlite.sql("SELECT body FROM pieces"))
    scraps = {body[at : at + 32] for body in pieces if body not in kept for at in range(0, len(body) - 32, 128)}
    scraps = {scrap for scrap in scraps if scrap in before and scrap not in kept}
    assert len(scraps) > 100 and b"secret task" in before and b"secret summary" in before
    # SQLite leaves a few bytes behind where it moves rows between pages.
    assert sum(scrap in after for scrap in scraps) < len(scraps) / 20
    assert len(after) < len(before) and is_whole(other)


def test_a_fork_stays_whole_with_its_view(proxy, store, sim):
    agent = proxy.agent()
    agent.work(8)
    agent.work(1, headers=NOW)
    fork = fork_of(agent)
    fork.work(1, headers=named("fork"))
    last = sim.turns[-1]
    agent.turn("Only the original says this.", headers=named(agent.session))
    erase(proxy, f"/sessions/{agent.session}", KEY).raise_for_status()
    proxy.restart()
    assert is_whole(fork) and "Only the original" not in store.text()
    fork.work(1)
    assert only_grew([last, sim.turns[-1]])


def test_forks_erased_at_once_leave_nothing_that_they_shared(proxy, store):
    agent, names = proxy.agent(), [f"fork-{number}" for number in range(6)]
    agent.work(8, headers=named(names[0]))
    for name in names[1:]:
        fork_of(agent).work(1, headers=named(name))
    with ThreadPoolExecutor(len(names)) as threads:
        assert set(threads.map(lambda name: erase(proxy, f"/sessions/{name}", KEY).status_code, names)) == {200}
    assert store.is_empty()


def test_subagents_go_with_their_session(proxy, store):
    main = {"x-claude-code-session-id": "main"}
    proxy.agent().work(1, headers=main)
    proxy.agent("Explore.").work(1, headers=main | {"x-claude-code-agent-id": "explorer"})
    assert erase(proxy, "/sessions/main", KEY).json()["sessions"] == 2
    assert store.is_empty()


def test_erasing_a_tenant_leaves_the_others(proxy, store):
    ours, theirs = [proxy.agent(f"Our task {number}.") for number in range(2)], proxy.agent(key="another")
    for agent in (*ours, theirs):
        agent.work(2)
    tenant = proxy.read("/sessions")["data"][0]["tenant"]
    assert erase(proxy, f"/tenants/{tenant}", "another").status_code == 404
    assert erase(proxy, f"/tenants/{tenant}", ADMIN).json()["sessions"] == 2
    assert "Our task" not in store.text() and is_whole(theirs)


@pytest.mark.parametrize("under_way", ["reply", "summary"])
def test_a_turn_under_way_on_another_replica_does_not_bring_it_back(proxy, start_on_store, store, sim, under_way):
    agent, other = proxy.agent(), start_on_store()
    agent.work(8)

    def erase_meanwhile(_):
        erase(other, f"/sessions/{agent.session}", KEY).raise_for_status()
        return "Said after the erasure. " * 20

    if under_way == "summary":
        sim.summariser = erase_meanwhile
        agent.turn("Done.", headers=NOW)
    else:
        agent.turn(erase_meanwhile)
    assert store.is_empty()


async def test_a_background_summary_on_another_replica_does_not_bring_it_back(store, sim, clock):
    async def late(_):
        await erased.wait()
        return "A late summary. " * 20

    erased, sim.summariser, settings = asyncio.Event(), late, store.settings | {"budget_tokens": 8_000}
    async with App(sim, clock, settings | {"done_share": 0.01}) as proxy, App(sim, clock, settings) as other:
        agent, background = proxy.agent(), Background()
        while not sim.summaries:
            await agent.work(1, chars=300)
            await until(lambda: sim.summaries or not background.busy)
        assert not agent.stages
        (await erase(other, f"/sessions/{agent.session}", KEY)).raise_for_status()
        [(session_key,)] = store.sql("SELECT session_key FROM erasures")
        with store.open() as database:
            turn = Turn(session_key=session_key, at=0, model="m", link=b"", depth=1)
            assert Archive(database).claim_summary(b"as when it is renewed", turn, 0, 1)
        erased.set()
        await background.ended()
        assert sim.summaries[0].status == 200 and (await proxy.read("/readyz"))["store"] == "ok" and store.is_empty()


def test_a_client_that_goes_on_afterwards_is_stored_again(proxy):
    agent = proxy.agent()
    agent.work(2, headers=named("again"))
    erase(proxy, "/sessions/again", KEY).raise_for_status()
    agent.work(1, headers=named("again"))
    assert is_whole(agent)


def test_a_link_in_place_of_its_folder_is_not_followed(start_on_store, tmp_path):
    proxy = start_on_store(files_dir=tmp_path / "files")
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    [folder] = tmp_path.glob("files/*")
    folder.symlink_to(elsewhere := folder.rename(tmp_path / "elsewhere"))
    before = list(elsewhere.iterdir())
    erase(proxy, f"/sessions/{agent.session}", KEY).raise_for_status()
    assert not folder.is_symlink() and list(elsewhere.iterdir()) == before
