"""Listing, counting and erasing sessions, and who may."""

import pytest
from pydantic import TypeAdapter

from proxy.simulator import Refusal
from proxy.web import public, routes, shapes
from tests.support import ADMIN, KEY, flat

ROUTES = ["", "/transcript", "/turns", "/view", "/compactions", "/refs/m0"]


def named(proxy, id, opening=None, key=KEY, headers=()):
    agent = proxy.agent(opening or f"Work on {id}.", key=key)
    agent.turn("Done.", headers={"x-compact-session": id, **dict(headers)})
    proxy.clock.advance(1)
    return agent


def ids(page):
    return [session["id"] for session in page["data"]]


def delete(proxy, path, key=KEY):
    return proxy.http.delete(path, headers={"x-api-key": key})


def test_sessions_page_both_ways_newest_first(proxy):
    for id in "abcde":
        named(proxy, id)

    def page(**cursor):
        found = proxy.read("/sessions", limit=2, **cursor)
        assert [found["first_id"], found["last_id"]] == [ids(found)[0], ids(found)[-1]]
        return "".join(ids(found)), found["has_more"]

    assert [page(), page(after_id="d"), page(after_id="b")] == [("ed", True), ("cb", True), ("a", False)]
    assert [page(before_id="a"), page(before_id="c")] == [("cb", True), ("ed", False)]
    assert proxy.read("/sessions", after_id="a") == {"data": [], "has_more": False, "first_id": None, "last_id": None}


def test_the_admin_pages_through_tenants_that_use_one_id(proxy):
    for key in ("one", "two", "three"):
        named(proxy, "same", f"From {key}.", key)

    pages = [proxy.read("/sessions", ADMIN, limit=1)]
    for _ in range(2):
        pages.append(proxy.read("/sessions", ADMIN, limit=1, after_id=pages[-1]["last_id"]))

    assert [page["data"][0]["title"] for page in pages] == ["From three.", "From two.", "From one."]
    assert not pages[-1]["has_more"]
    assert proxy.read("/sessions/same", ADMIN, tenant=pages[1]["data"][0]["tenant"])["title"] == "From two."
    assert proxy.get("/sessions", "one", after_id=pages[0]["last_id"]).status_code == 404


@pytest.mark.parametrize(
    ("q", "found"),
    [("BUILD", ["b", "a"]), ("build fix", ["a"]), ("%", ["b"]), ("sonnet", ["b", "a"]), ("nothing", [])],
)
def test_the_filter_needs_every_word(proxy, q, found):
    named(proxy, "a", "Fix the build.")
    named(proxy, "b", "The build is 50% slower.")
    assert ids(proxy.read("/sessions", q=q)) == found


@pytest.mark.parametrize(
    ("path", "query", "status", "cause"),
    [
        ("/sessions", {"limit": 0}, 400, "limit"),
        ("/sessions", {"q": "\0"}, 400, "q"),
        ("/sessions", {"after_id": "gone"}, 404, "gone"),
        ("/sessions/gone", {}, 404, "gone"),
        ("/sessions/a/transcript", {"format": "pdf"}, 400, "format"),
        ("/sessions/a/transcript", {"branch": "turn_x"}, 404, "turn_x"),
        ("/sessions/a/transcript", {"part": 2}, 404, "no part 2"),
        ("/sessions/a/transcript", {"part": 1, "branch": 1}, 400, "not both"),
        ("/sessions/a/refs/p0:m0", {}, 404, "no part 0"),
        ("/sessions", {"order": "size"}, 400, "order"),
        ("/sessions/a/turns", {"start": -1}, 400, "start"),
        ("/sessions/a/view", {"turn": 2}, 404, "turns 1 to 1"),
        ("/sessions/a/refs/m2", {}, 404, "m0 to m1"),
        ("/sessions/a/refs/m0.1", {}, 404, "m0.1"),
        ("/sessions/a/refs/first", {}, 404, "looks like m41"),
    ],
)
def test_a_bad_request_is_told_its_cause(proxy, path, query, status, cause):
    named(proxy, "a")
    response = proxy.get(path, **query)
    assert response.status_code == status
    assert cause in shapes.Error(**response.json()).error.message


def test_a_session_is_not_sent_again_until_it_changes(proxy):
    agent = named(proxy, "a")
    agent.say("Go on.")

    def ask(etag):
        return proxy.http.get("/sessions/a", headers={"x-api-key": KEY, "if-none-match": etag})

    etag = proxy.get("/sessions/a").headers["etag"]
    assert (ask(etag).status_code, ask(etag).content) == (304, b"")
    proxy.sim.script(Refusal(529, "Overloaded"))
    agent.send()
    assert ask(etag).json()["turns"] == 2


def test_stats_agree_with_the_bill_and_the_compactions(proxy, sim):
    agent = proxy.agent()
    agent.work_until_compacted()
    agent.work_until_compacted()
    agent.work(1, headers={"x-compact": "now"})
    proxy.restart()  # lets any summary in the background be charged
    named(proxy, "other", key="another")

    stats, rows = proxy.read("/stats"), proxy.read(f"/sessions/{agent.session}/compactions")["data"]
    before = sorted(row["pre_tokens"] for row in rows)
    ratios = sorted(round(row["post_tokens"] / row["pre_tokens"], 3) for row in rows)
    assert (stats["sessions"], stats["turns"]) == (1, len(agent.responses))
    assert stats["compactions"] == {
        "total": 3,
        "by_trigger": {"auto": 2, "manual": 1},
        "pre_tokens": dict(zip(("min", "median", "max"), before, strict=True)),
        "ratio": dict(zip(("min", "median", "max"), ratios, strict=True)),
    }
    assert stats["savings"]["estimate"] is True
    everyone = proxy.read("/stats", ADMIN)
    assert everyone["sessions"] == 2
    assert everyone["tokens"]["cache_read"] == sim.bill.read
    assert everyone["tokens"]["output"] == sim.bill.output


def test_stats_of_nothing(proxy):
    stats = proxy.read("/stats")
    assert (stats["turns"], stats["savings"]["ratio"], stats["compactions"]["ratio"]) == (0, None, None)


def test_delete_takes_subagents_and_leaves_what_a_fork_shares(proxy):
    agent = named(proxy, "a", "The shared opening.")
    named(proxy, "a", headers={"x-claude-code-agent-id": "helper"})
    agent.say("Now in a fork.")
    agent.turn("Forked.", headers={"x-compact-session": "fork"})

    assert delete(proxy, "/sessions/a").json() == {"id": "a", "sessions": 2}

    assert ids(proxy.read("/sessions")) == ["fork"]
    assert proxy.read("/sessions/fork/transcript")["messages"] == agent.history
    assert {proxy.get(f"/sessions/a{route}").status_code for route in ROUTES} == {404}
    assert delete(proxy, "/sessions/a").status_code == 404


def test_a_tenant_is_deleted_by_itself_or_the_admin(proxy):
    for id, key in (("a", "one"), ("b", "one"), ("c", "two")):
        named(proxy, id, key=key)
    one, two = (proxy.read("/sessions", key)["data"][0]["tenant"] for key in ("one", "two"))

    assert delete(proxy, f"/tenants/{one}", "two").status_code == 404
    assert delete(proxy, f"/tenants/{one}", "one").json()["sessions"] == 2
    assert ids(proxy.read("/sessions", ADMIN)) == ["c"]
    assert delete(proxy, f"/tenants/{two}", ADMIN).json()["sessions"] == 1


@pytest.mark.parametrize("route", ROUTES)
def test_a_session_is_read_by_its_key_and_the_admin_only(proxy, route):
    path = f"/sessions/a{route}"
    absent = proxy.get(path, "another")
    named(proxy, "a")
    tenant = proxy.read("/sessions/a")["tenant"]

    assert proxy.get(path).headers["cache-control"] == "no-store"
    assert proxy.read(path) == proxy.read(path, ADMIN)
    assert proxy.http.get(path, headers={"authorization": f"Bearer {KEY}"}).json() == proxy.read(path)
    assert proxy.http.get(path).status_code == 401
    assert (proxy.get(path, "another").status_code, proxy.get(path, "another").json()) == (404, absent.json())
    assert proxy.get(path, "another", tenant=tenant).status_code == 404


def test_another_tenant_neither_lists_nor_deletes(proxy):
    named(proxy, "a")
    assert ids(proxy.read("/sessions", "another")) == []
    assert delete(proxy, "/sessions/a", "another").status_code == 404
    assert ids(proxy.read("/sessions")) == ["a"]


def test_with_tenants_by_header_only_the_admin_reads(start):
    proxy = start(tenant_by="header")
    named(proxy, "a", headers={"x-compact-tenant": "red"})
    named(proxy, "b", headers={"x-compact-tenant": "blue"})

    assert proxy.http.get("/sessions", headers={"x-api-key": KEY, "x-compact-tenant": "red"}).status_code == 401
    assert ids(proxy.read("/sessions", ADMIN)) == ["b", "a"]
    assert ids(proxy.read("/sessions", ADMIN, tenant="red")) == ["a"]
    assert proxy.get("/sessions/a", ADMIN, tenant="blue").status_code == 404


def test_with_a_single_tenant_a_session_outlives_its_key(start):
    proxy = start(tenant_by="single")
    agent = named(proxy, "a")
    agent.key = "rotated"
    agent.say("Go on.")
    agent.turn("Done.")

    assert proxy.get("/sessions/a", "rotated").status_code == 401
    assert proxy.read("/sessions/a", ADMIN)["turns"] == 2


def test_an_admin_token_is_made_and_kept(start):
    proxy = start(admin_token=None)
    named(proxy, "a")
    token = (proxy.settings.data_dir / "admin-token").read_text().strip()
    proxy.restart()
    assert ids(proxy.read("/sessions", token)) == ["a"]


def test_every_route_is_typed_and_answers_as_typed(proxy):
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work_until_compacted()
    paths = proxy.read("/openapi.json")["paths"]
    del paths["/metrics"]
    routers = (routes.router, public.router)
    typed = {route.path: route.response_model for each in routers for route in each.routes if "GET" in route.methods}

    assert {f"/sessions/{{id}}{route}".replace("m0", "{ref}") for route in ROUTES} < set(paths)
    for path, methods in paths.items():
        for operation in methods.values():
            [success] = [answer for status, answer in operation["responses"].items() if status.startswith("2")]
            assert "#/components/schemas/" in flat(success["content"]["application/json"]["schema"]), path
        if "get" in methods:
            answer = proxy.get(path.format(id=agent.session, ref="m1"), q="build", speech=True).content
            TypeAdapter(typed[path]).validate_json(answer, extra="forbid", strict=True)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1", 307),
        ("GET", "/healthz/", 307),
        ("GET", "/sessions/", 307),
        ("POST", "/readyz", 405),
        ("GET", "/no", 404),
    ],
)
def test_near_misses_of_routes(proxy, method, path, status):
    response = proxy.http.request(method, path)
    assert response.status_code == status
    assert status == 307 or response.json()["type"] == "error"
