import re
from itertools import product

import pytest

from proxy.settings import BadSettings
from tests.support import ADMIN, KEY, stored

READ = "test-read"


@pytest.fixture
def proxy(start):
    return start(read_token=READ)


def test_it_reads_all_that_the_admin_reads(proxy):
    mine, theirs = proxy.agent(), proxy.agent("Paint the shed.", key="other-key")
    mine.turn("Done.")
    theirs.turn("Painted.")
    paths = ["/sessions", "/stats", *(f"/sessions/{theirs.session}/{end}" for end in ("transcript", "turns", "pins"))]
    for path in paths:
        assert proxy.read(path, READ) == proxy.read(path, ADMIN)
    assert len(proxy.read("/sessions", READ)["data"]) == 2


@pytest.mark.parametrize(
    "headers",
    [{"x-api-key": READ}, {"authorization": f"Bearer {READ}"}, {"api-key": READ, "x-api-key": KEY}],
    ids=["key", "bearer", "beside-the-owner's-key"],
)
def test_every_route_that_changes_something_refuses_it(proxy, headers):
    agent = proxy.agent()
    agent.turn("Done.")
    proxy.restart()  # so that all is written
    before, routes = stored(proxy), proxy.read("/openapi.json")["paths"]
    changing = [(method, path) for path, methods in routes.items() for method in methods if method != "get"]
    assert ("delete", "/tenants/{id}") in changing and ("post", "/sessions/{id}/compact") in changing
    for method, path in changing:
        response = proxy.http.request(method, re.sub("{.*?}", agent.session, path), headers=headers, json={"text": "x"})
        assert (response.status_code, response.json()["error"]["type"]) == (403, "permission_error")
    assert stored(proxy) == before


@pytest.mark.parametrize("tenant_by", ["credential", "single"])
def test_neither_token_reaches_upstream_or_makes_a_session(start, sim, tenant_by):
    proxy = start(read_token=READ, admin_token=None, tenant_by=tenant_by)
    bedrock = ["/model/m/invoke", "/inference-profiles"]
    for token in READ, proxy.settings.token_file.read_text().strip():
        assert proxy.agent(key=token).send().status_code == 403
        for method, path in product(["GET", "POST"], ["/v1/models", "/api/hello", "/projects/p", *bedrock]):
            response = proxy.http.request(method, path, headers={"x-api-key": KEY, "authorization": f"Bearer {token}"})
            assert (response.status_code, response.json()["error"]["type"]) == (403, "permission_error")
            assert (response.headers.get("x-amzn-errortype") == "AccessDeniedException") == (path in bedrock)
    assert not sim.requests and proxy.read("/sessions", READ)["data"] == []


@pytest.mark.parametrize("header", ["x-api-key", "api-key", "authorization"])
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens", "/v1/files"])
def test_an_admin_token_that_was_set_never_goes_upstream(proxy, sim, header, path):
    token = f"Bearer {ADMIN}" if header == "authorization" else ADMIN
    assert proxy.agent().send({header: token}, path).status_code == 403 and not sim.requests


def test_a_credential_can_ask_what_it_may_do(proxy):
    proxy.agent().turn("Done.")
    [session] = proxy.read("/sessions")["data"]
    assert proxy.read("/access", READ) == {"role": "reader", "tenant": None, "can_change": False}
    assert proxy.read("/access", ADMIN) == {"role": "admin", "tenant": None, "can_change": True}
    assert proxy.read("/access", KEY) == {"role": "tenant", "tenant": session["tenant"], "can_change": True}
    assert proxy.http.get("/access").status_code == 401


def test_it_may_not_be_the_admin_token_in_the_data_folder(start):
    token = start(admin_token=None).settings.token_file.read_text()
    with pytest.raises(BadSettings, match="read_token: it is the same as admin_token"):
        start(admin_token=None, read_token=token)
