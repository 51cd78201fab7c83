import json

import pytest

from proxy.messages.models import MODELS, Model
from tests.cli.support import _in_this_process
from tests.cli.test_check import obliging, only_line

TOKEN = "dummy-cloud-token"
VERTEX = {"ANTHROPIC_AUTH_TOKEN": TOKEN, "ANTHROPIC_VERTEX_PROJECT_ID": "p-1", "CLOUD_ML_REGION": "us-east5"}
BEDROCK = {"AWS_BEARER_TOKEN_BEDROCK": TOKEN}


@pytest.fixture
def check(monkeypatch, sim):
    def check(variables, *flags):
        for name in [*VERTEX, *BEDROCK, "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_BEDROCK"]:
            monkeypatch.delenv(name, raising=False)
        for name, value in ({"ANTHROPIC_API_KEY": "not-for-the-cloud"} | variables).items():
            monkeypatch.setenv(name, value)
        return _in_this_process(["check", "--yes", *flags])

    sim.model, sim.api.window = obliging, 30_000
    monkeypatch.setitem(MODELS, "haiku-5-5", Model(30_000, generation=5))  # so that the long prompt is a small one
    return check


@pytest.mark.parametrize("by", ["flags", "variables"])
@pytest.mark.parametrize(("route", "variables", "path"), [("vertex", VERTEX, "/v1"), ("bedrock", BEDROCK, "")])
def test_all_holds_on_a_cloud_s_route(check, sim, upstream, route, variables, path, by):
    if by == "flags":
        done = check(variables, "--json", "--route", route, "--upstream", upstream)
    else:
        switch = {f"CLAUDE_CODE_USE_{route.upper()}": "1", f"ANTHROPIC_{route.upper()}_BASE_URL": upstream + path}
        done = check(variables | switch, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["route"], {line["result"] for line in report["checks"]}) == (0, route, {"holds"})
    assert {type(request.form).__name__.lower() for request in sim.turns + sim.summaries} == {route}
    credentials = {(each.headers["authorization"], each.headers.get("x-api-key")) for each in sim.requests}
    assert credentials == {(f"Bearer {TOKEN}", None)}


@pytest.mark.parametrize(
    ("route", "variables", "words"),
    [
        ("vertex", {}, "there is no key: set ANTHROPIC_AUTH_TOKEN"),
        ("vertex", {"ANTHROPIC_AUTH_TOKEN": TOKEN}, "needs ANTHROPIC_VERTEX_PROJECT_ID"),
        ("bedrock", {}, "there is no key: set AWS_BEARER_TOKEN_BEDROCK"),
        ("bedrock", BEDROCK, "refused the key (status 403): invalid"),
    ],
)
def test_what_is_missing_is_named(check, sim, upstream, route, variables, words):
    sim.refused_keys.add(TOKEN)
    assert words in only_line(check(variables, "--route", route, "--upstream", upstream))
