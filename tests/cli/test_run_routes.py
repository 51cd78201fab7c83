"""Which upstream `run` takes for a command, and what it points at the proxy. Nothing here opens a connection."""

import json
import os

import pytest

from proxy.cli.run.claude_settings import ClaudeSettings
from proxy.cli.run.routes import routes
from proxy.cli.terminal import Failure
from proxy.settings import Settings
from tests.cli.test_run_claude import home, write  # noqa: F401

VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "us-east5"}
AWS = {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "key"}
BEDROCK = AWS | {"CLAUDE_CODE_USE_BEDROCK": "true"}
PLAIN = {"ANTHROPIC_BASE_URL": "https://api.anthropic.com"}


@pytest.fixture
def ways(home, monkeypatch):  # noqa: F811
    """By variable, where a request to its value ends up; and the notes."""

    def ways(variables, program="claude", **settings):
        monkeypatch.setattr(os, "environ", os.environ | variables)
        notes = []
        found = routes(Settings(**settings), ClaudeSettings.of([program]), notes.append)
        return {name: url for route in found for name, url in route.pointed_at(route.upstream).items()}, notes

    return ways


@pytest.mark.parametrize(
    ("variables", "cloud", "url"),
    [
        (VERTEX, "VERTEX", "https://us-east5-aiplatform.googleapis.com/v1"),
        (VERTEX | {"CLOUD_ML_REGION": "global"}, "VERTEX", "https://aiplatform.googleapis.com/v1"),
        (VERTEX | {"CLOUD_ML_REGION": "eu"}, "VERTEX", "https://aiplatform.eu.rep.googleapis.com/v1"),
        (VERTEX | {"ANTHROPIC_VERTEX_BASE_URL": "https://gate.test/g/v1/"}, "VERTEX", "https://gate.test/g/v1"),
        (VERTEX | {"ANTHROPIC_VERTEX_BASE_URL": "https://gate.test/g"}, "VERTEX", "https://gate.test/g"),
        (BEDROCK | PLAIN, "BEDROCK", "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        (
            {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "AWS_DEFAULT_REGION": "us-west-2"},
            "BEDROCK",
            "https://bedrock-runtime.us-west-2.amazonaws.com",
        ),
        (BEDROCK | {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "https://private.test"}, "BEDROCK", "https://private.test"),
        (AWS | {"CLAUDE_CODE_USE_MANTLE": "1"}, "BEDROCK_MANTLE", "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
        (
            AWS | {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1", "ANTHROPIC_AWS_API_KEY": "key"},
            "AWS",
            "https://aws-external-anthropic.eu-west-1.api.aws",
        ),
        (
            {
                "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "1",
                "GOOGLE_CLOUD_PROJECT": "shop",
                "ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID": "w_1",
            },
            "GOOGLE_CLOUD",
            "https://claude.googleapis.com/v1/projects/shop/locations/global/workspaces/w_1/invoke",
        ),
    ],
)
def test_requests_end_up_where_they_would_have_gone(ways, variables, cloud, url):
    assert ways(variables) == ({f"ANTHROPIC_{cloud}_BASE_URL": url}, [])


def test_foundrys_resource_gives_way_to_the_base_url(ways):
    found, _ = ways({"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "shop"})
    assert found == {
        "ANTHROPIC_FOUNDRY_BASE_URL": "https://shop.services.ai.azure.com/anthropic",
        "ANTHROPIC_FOUNDRY_RESOURCE": None,
    }


def test_claude_code_needs_the_switch_and_another_program_keeps_every_way_open(ways):
    variables = VERTEX | {"CLAUDE_CODE_USE_VERTEX": "0"}
    assert ways(variables) == (PLAIN, [])
    vertex = {"ANTHROPIC_VERTEX_BASE_URL": "https://us-east5-aiplatform.googleapis.com/v1"}
    assert ways(variables, "python") == (vertex | PLAIN, [])


def test_an_upstream_setting_beats_the_clouds_own(ways):
    assert ways(VERTEX, upstream="https://gate.test") == ({"ANTHROPIC_VERTEX_BASE_URL": "https://gate.test/v1"}, [])


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        (BEDROCK | {"AWS_BEARER_TOKEN_BEDROCK": ""}, "SigV4. Give --sign-aws, or set AWS_BEARER_TOKEN_BEDROCK"),
        (BEDROCK | {"AWS_REGION": ""}, "Set AWS_REGION, or give --upstream"),
        (VERTEX | {"CLOUD_ML_REGION": "other.test/"}, "CLOUD_ML_REGION is 'other.test/'"),
        (VERTEX | {"VERTEX_REGION_CLAUDE_HAIKU_4_5": "europe-west1"}, "HAIKU_4_5 names a second region"),
    ],
)
def test_a_cloud_that_would_fail_behind_the_proxy_is_left_alone_with_a_note(ways, variables, why):
    found, (note,) = ways(variables)
    assert found == PLAIN and why in note


def test_claude_codes_settings_beat_the_environment_and_the_nearest_file_wins(ways, home):  # noqa: F811
    write(home / ".claude/settings.json", {"env": VERTEX | {"CLAUDE_CODE_USE_VERTEX": 1}})
    assert "us-east5" in ways({"CLOUD_ML_REGION": "eu"})[0]["ANTHROPIC_VERTEX_BASE_URL"]

    write(home / "project/.claude/settings.local.json", {"env": {"CLOUD_ML_REGION": "asia-east1"}})
    with pytest.raises(Failure, match="sets CLOUD_ML_REGION, and Claude Code has not been told to trust"):
        ways({})
    write(home / ".claude.json", {"projects": {str(home / "project"): {"hasTrustDialogAccepted": True}}})
    assert "asia-east1" in ways({})[0]["ANTHROPIC_VERTEX_BASE_URL"]


def test_a_base_url_that_an_administrator_has_fixed_is_named(ways, home):  # noqa: F811
    (home / "managed.json").write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": "https://gate.test"}}))
    _, (note,) = ways({})
    assert f"nothing overrides ANTHROPIC_BASE_URL in {home}/managed.json" in note
