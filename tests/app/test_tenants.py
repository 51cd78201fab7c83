"""Tokens that rotate, under the default settings."""

import pytest

from tests.relay.clouds import PATHS
from tests.support import ADMIN

FORWARDED = {"x-forwarded-for": "192.0.2.7"}


async def across_a_rotation(proxy, first, second, headers=()):
    agent = proxy.agent(key=first)
    agent.work_directly(20)
    await agent.work(2, headers=headers)
    agent.key = second
    await agent.work(1, headers=headers)
    return agent


def sessions_of(agent):
    return {response.headers["x-compact-session"] for response in agent.responses}


@pytest.mark.parametrize("kind", ["ya29.", "eyJ", "bedrock-api-key-"])
async def test_on_loopback_a_new_token_keeps_the_session_and_its_cache(proxy, sim, caplog, kind):
    agent = await across_a_rotation(proxy, f"{kind}first", f"{kind}second")
    assert len(sessions_of(agent)) == 1
    assert sim.turns[-1].messages[:-3] == sim.turns[-2].messages[:-1]
    assert "--tenant-by" not in caplog.text


async def test_a_made_up_token_reads_nothing_of_the_shared_tenant(proxy):
    await across_a_rotation(proxy, "ya29.first", "ya29.second")
    assert (await proxy.get("/sessions", "ya29.made-up")).status_code == 401
    assert len((await proxy.read("/sessions", ADMIN))["data"]) == 1


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer eyJ-of-a-gateway"}])
async def test_keys_stay_apart(proxy, headers):
    assert len(sessions_of(await across_a_rotation(proxy, "sk-ant-api-one", "sk-ant-api-two", headers))) == 2


@pytest.mark.parametrize(
    ("settings", "headers"), [({"host": "0.0.0.0"}, {}), ({}, FORWARDED), ({"tenant_by": "credential"}, {})]
)
async def test_tokens_that_may_be_other_people_s_stay_apart_with_one_warning(start, caplog, settings, headers):
    agent = await across_a_rotation(await start(**settings), "ya29.first", "ya29.second", headers)
    assert len(sessions_of(agent)) == 2
    assert caplog.text.count("--tenant-by single") == 1
    assert "ya29." not in caplog.text


async def test_a_cloud_s_token_does_not_go_to_anthropic(start, sim):
    agent = (await start(upstream="https://api.anthropic.com")).agent(key="ya29.first")  # the transport is `sim`
    response = await agent.send(path=PATHS["vertex", False])
    assert (response.status_code, "set upstream" in response.text, sim.requests) == (400, True, [])
