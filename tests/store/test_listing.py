"""The list's filter and order, and deleting from another process, on both databases."""

import pytest

from tests.cli.support import cli
from tests.support import ADMIN, flat


def named(proxy, id, opening="Work.", **headers):
    agent = proxy.agent(opening)
    agent.turn("Done.", headers={"x-session-id": id} | {f"x-{name}-session-id": v for name, v in headers.items()})
    proxy.clock.advance(1)
    return agent


def listed(proxy, **query):
    return [(each["id"], each["depth"]) for each in proxy.read("/sessions", **query)["data"]]


def test_the_filter_forgives_case_and_accents(proxy):
    titles = {"1": "Plans pour l'ÉTÉ", "2": "ПОЧИНИ сборку", "3": "Οδός Straße", "4": "Ｗｉｄｅ 東京"}
    for id, title in titles.items():
        named(proxy, id, title)
    wanted = {"été": "1", "ete": "1", "e\u0301te\u0301": "1", "почини": "2", "οδος STRASSE": "3", "wide 東京": "4"}

    assert {q: "".join(id for id, _ in listed(proxy, q=q, limit=1)) for q in wanted} == wanted


def test_the_last_active_come_first_with_their_subagents(proxy):
    resumed = named(proxy, "old", "The first.")
    named(proxy, "lead")
    named(proxy, "new")
    named(proxy, "helper", parent="lead")
    named(proxy, "deep", parent="helper")
    named(proxy, "ring", parent="ring")
    resumed.say("Go on.")
    resumed.turn("Done.")
    query, order = (
        {"order": "active", "nested": True},
        [("old", 0), ("ring", 0), ("lead", 0), ("helper", 1), ("deep", 2)],
    )

    assert [id for id, _ in listed(proxy)] == ["ring", "deep", "helper", "new", "lead", "old"]
    assert [id for id, _ in listed(proxy, order="active", after_id="old", limit=2)] == ["ring", "deep"]
    assert listed(proxy, **query) == [*order, ("new", 0)]
    assert listed(proxy, **query, after_id="lead", limit=2) == order[3:]
    assert listed(proxy, **query, before_id="deep", limit=2) == order[2:4]


@pytest.mark.parametrize("drifts", [False, True])
def test_deleting_under_a_running_proxy(proxy, store, sim, drifts):
    agent = proxy.agent("It is 10:00. Fix the build.")
    agent.work_directly(12)
    agent.work_until_compacted()
    path, flags = f"/sessions/{agent.session}", [f"--{k.replace('_', '-')}={v}" for k, v in store.settings.items() if v]
    turns = len(agent.responses)

    cli("delete", agent.session, "--yes", *flags)

    assert proxy.get(path, ADMIN).status_code == 404
    assert proxy.read("/search", q="build")["data"] == []
    if drifts:
        agent.history[0] = proxy.agent("It is 10:01. Fix the build.").history[0]
    agent.turn("It goes on.")
    path = f"/sessions/{agent.session}"
    assert (proxy.read(path)["turns"], len(agent.responses)) == (1, turns + 1)
    assert proxy.read(f"{path}/transcript")["messages"] == agent.history
    assert "messages archived" in flat(proxy.read(f"{path}/view")["messages"])
