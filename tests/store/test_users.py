"""One key with many end users: finding one, and erasing one, on both databases."""

import asyncio
import io

import pytest

from proxy.simulator import call, user
from proxy.store.database import StoreError
from tests.app.support import App, Background, until
from tests.cli.support import cli, error, report
from tests.planner import drifts
from tests.store.support import NOW, erase, flags, recovered
from tests.store.test_drift import drifting, work
from tests.support import ADMIN, KEY, flat

SHARED = {"x-compact-session": "support"}


def person(proxy, name, opening, *kinds, **fields):
    return drifting(proxy, *kinds, opening=opening, metadata={"user_id": name}, **fields)


def listed(proxy, path, key=KEY, **query):
    return proxy.read(path, key, **query)["data"]


@pytest.fixture(params=[{}, SHARED], ids=["a session each", "one session"])
def pair(request, proxy, sim):
    """Alice has been cut, and her summary repeats her words."""
    sim.summariser = "She asked about QUINCE."
    alice, bob = (
        person(proxy, "alice", "My QUINCE order.", drifts.note_as_block),
        person(proxy, "bob", "My PEAR order."),
    )
    work(alice, 8, request.param)
    work(bob, 3, request.param)
    work(alice, 1, request.param | NOW)
    return alice, bob


def test_the_list_search_and_totals_can_be_one_user_s(proxy, store, pair):
    alice, bob = pair
    [session] = listed(proxy, "/sessions", user="bob")
    assert (session["id"], session["users"], session["turns"], session["compactions"]) == (bob.session, ["bob"], 3, 0)
    assert "QUINCE" not in flat([session, listed(proxy, "/search", q="order", user="bob")])
    assert [hit["user"] for hit in listed(proxy, "/search", q="order")] == ["bob", "alice"]
    assert not listed(proxy, "/sessions", user="bob", q="quince") and not listed(proxy, "/sessions", user="")
    totals = [proxy.read("/stats", user=name) for name in ("alice", "bob", "nobody")]
    assert [(each["turns"], each["compactions"]["total"]) for each in totals] == [(9, 1), (3, 0), (0, 0)]
    assert listed(proxy, f"/sessions/{alice.session}/turns")[-1]["user"] == "alice"
    assert proxy.read(f"/sessions/{bob.session}")["parts"][-1]["users"] == ["bob"]

    at = "--user", "bob", *flags(store)
    assert report("sessions", *at)["data"] == [session] and report("stats", *at)["turns"] == 3
    assert [hit["snippet"] for hit in report("search", "order", *at)["data"]] == ["My PEAR order."]


@pytest.mark.parametrize("by", ["route", "command"])
def test_erasing_a_user_takes_all_of_theirs_and_nothing_of_another_s(proxy, store, sim, pair, by):
    alice, bob = pair
    assert listed(proxy, "/search", q="quince") and erase(proxy, "/users/alice", "another").status_code == 404
    if by == "route":
        answer = erase(proxy, "/users/alice", KEY).json()
    else:
        answer = report("delete", "--user", "alice", "--yes", *flags(store))
    assert answer == {"id": "alice", "sessions": 1, "turns": 9}

    assert not any(word in store.text() + repr(store.sql("SELECT * FROM turns")) for word in ("QUINCE", "alice"))
    assert not listed(proxy, "/search", q="quince") and not store.count("compactions")
    assert [(each["title"], each["turns"]) for each in listed(proxy, "/sessions")] == [("My PEAR order.", 3)]
    assert proxy.read(f"/sessions/{bob.session}/transcript")["messages"] == bob.history[:-1]
    assert erase(proxy, "/users/alice", KEY).status_code == 404

    work(alice)  # memory has forgotten her summary too
    assert "She asked" not in flat(sim.turns[-1].messages)


@pytest.mark.parametrize("kinds", [[], [drifts.time_in_first]], ids=["growing", "drifting"])
def test_a_group_chat_stays_one_line_without_one_of_its_members(proxy, kinds):
    agent = person(proxy, "", "Plan the QUINCE party.", *kinds)
    for n in range(6):
        agent.fields["metadata"] = {"user_id": f"member/{n % 3}"}
        work(agent)
    path = f"/sessions/{agent.session}"
    before = proxy.read(f"{path}/transcript")
    assert proxy.read(path)["users"] == ["member/0", "member/1", "member/2"]
    assert [len(listed(proxy, "/search", q="OUTPUT2", user=f"member/{n}")) for n in range(3)] == [0, 1, 0]

    assert erase(proxy, "/users/member%2F0", KEY).json()["turns"] == 2
    session = proxy.read(path)
    assert (session["title"], [part["turns"] for part in session["parts"]]) == ("", [4])
    assert proxy.read(f"{path}/transcript") == before


def test_a_user_s_turns_that_wait_for_the_store_do_not_come_back(proxy, start_on_store, store, monkeypatch):
    def full():
        raise StoreError("full")

    alice, bob = person(proxy, "alice", "My QUINCE order."), person(proxy, "bob", "My PEAR order.")
    work(bob, 1, SHARED)
    work(alice, 1, SHARED)
    other = start_on_store()
    with monkeypatch.context() as outage:
        outage.setattr(proxy.app.state.services.database, "require_room", full)
        work(alice, 1, SHARED)
        work(bob, 1, SHARED)
        erase(other, "/users/alice", KEY).raise_for_status()
    recovered(proxy)
    assert "QUINCE" not in store.text() and proxy.read("/stats")["turns"] == 2


def test_an_id_that_two_tenants_use_is_never_read_or_erased_on_a_guess(proxy, store):
    for key in "one", "two":
        work(person(proxy, "alice", "Hi", key=key), 1, SHARED)
    tenants = [each["tenant"] for each in listed(proxy, "/sessions", ADMIN)]
    asked = [erase(proxy, path, ADMIN) for path in ("/users/alice", "/sessions/support")]
    asked += [proxy.get(f"/sessions/support{route}", ADMIN) for route in ("", "/transcript", "/pins")]
    asked += [proxy.get(path, ADMIN, user="alice", q="hi") for path in ("/sessions", "/search", "/stats")]
    assert all(each.status_code == 409 and all(name in each.text for name in tenants) for each in asked)
    assert "2 tenants have a user 'alice'" in error("delete", "--user", "alice", "--yes", *flags(store))

    cli("delete", "--user", "alice", "--tenant", tenants[0], "--yes", *flags(store))
    assert [each["tenant"] for each in listed(proxy, "/sessions", ADMIN)] == tenants[1:]


def test_delete_wants_one_thing_to_erase_and_a_yes(proxy, store, monkeypatch):
    work(person(proxy, "alice", "Hi"))
    assert "either a session's ID or --user" in error("delete", *flags(store), status=2)
    assert "there is no user 'bob'" in error("delete", "--user", "bob", "--yes", *flags(store))
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    asked = cli("delete", "--user", "alice", *flags(store), status=1).stderr
    assert "(1 turn in 1 session)" in asked and store.count("turns") == 1


@pytest.mark.parametrize("path", ["/users/alice", "/sessions/support", None])
async def test_pings_stop_when_another_replica_erases(store, sim, clock, monkeypatch, path):
    due, sleep = asyncio.Event(), asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: due.wait() if 200 < seconds < 600 else sleep(seconds))
    settings = store.settings | {"keep_warm": 5}
    async with App(sim, clock, settings) as proxy, App(sim, clock, settings) as other:
        agent, background = proxy.agent("x " * 5_000, metadata={"user_id": "alice"}), Background(pings=True)
        await agent.turn(call("read"), headers=SHARED)
        await until(lambda: background.busy)
        if path:
            (await erase(other, path, KEY)).raise_for_status()
        due.set()
        await background.ended()
    assert len(sim.requests) == (1 if path else 2)


@pytest.mark.parametrize(
    "form", ["anon_session_7c9e6679-7425-40de-944b-e07fc1f90ae{}", '{{"account_uuid": "acme", "user_id": "{}"}}']
)
def test_ids_that_only_look_like_claude_code_s_stay_whole(start, form):
    proxy = start()
    for number in range(2):
        work(person(proxy, form.format(number), "Hi"))
    assert erase(proxy, f"/users/{form.format(0)}", KEY).json()["turns"] == 1
    assert [each["users"] for each in listed(proxy, "/sessions")] == [[form.format(1)]]


async def test_two_people_who_go_on_from_one_greeting_at_the_same_moment_stay_apart(store, sim, clock):
    async with App(sim, clock, store.settings) as proxy:
        people = [proxy.agent("Hi", thinking=None) for _ in range(3)]
        await people[0].turn("Hello!")
        for number, each in enumerate(people):
            each.history = [*people[0].history[:2], user(f"My card is {number}.")]
        await asyncio.gather(*(each.send() for each in people))
    assert len({each.session for each in people}) == 3
