"""All that the proxy does, on Vertex's and Bedrock's routes, with the SDK's own clients for them."""

import base64
import json

import anthropic
import pytest

from proxy.relay import routes
from proxy.simulator import Refusal, call, text, thinking
from tests.relay.clouds import BEDROCK, MODELS, PATHS, VERTEX, CloudAgent, cloud_client
from tests.relay.support import AUTH, HELLO, NOW, recall, rows, tool_names
from tests.support import KEY, eventually, flat

BODY = {"anthropic_version": "2026-10-21", "max_tokens": 100, "messages": HELLO["messages"]}


@pytest.fixture(params=["vertex", "bedrock"])
def cloud(request):
    return request.param


@pytest.fixture
def working(start, cloud):
    """Starts a proxy, and an agent with this many rounds behind it. Twenty are over the budget."""

    def working(rounds, stream=True, **settings):
        agent = CloudAgent(start(**settings), cloud, stream)
        agent.work_directly(rounds)
        return agent

    return working


def test_a_cut_and_a_recall_are_one_reply_and_the_next_turn_reads_the_cache(working, sim, stream):
    agent = working(20, stream)
    first = [thinking(), text("Looking."), recall(query="file_3.py")]
    reply = agent.turn(first, [thinking(), text("Found 東京."), call("read", path="a.py")])
    assert [block.get("text", block["type"]) for block in reply] == [
        *("thinking", "Looking.", "thinking", "Found 東京.", "tool_use")
    ]
    assert "snip" in agent.stages and "line 1 of src/file_3.py" in flat(sim.turns[-1].messages[-1])
    agent.answer("ok")
    agent.turn()
    assert sim.turns[-1].usage.read >= sim.turns[-2].usage.prompt
    assert ({turn.path for turn in sim.turns}, sim.rejections) == ({agent.path}, {})


def test_a_turn_is_recorded_with_the_model_of_its_path_and_upstream_s_id(working, sim, cloud):
    (agent := working(1)).turn()
    [turn] = rows(agent, "turns")
    assert (turn["model"], turn["request_id"]) == (MODELS[cloud], sim.turns[0].request_id)
    assert agent.proxy.read(f"/sessions/{agent.session}")["savings"]["cost_usd"] > 0


def test_a_summary_goes_unstreamed_to_the_same_model_and_reads_its_cache(working, sim, cloud):
    (agent := working(6)).work(1)
    agent.turn(headers=NOW)
    [summary] = sim.summaries
    assert (summary.path, summary.status) == (PATHS[cloud, False], 200)
    assert summary.usage.read and "simulated summary" in flat(sim.turns[-1].body)


def test_another_summary_model_has_its_own_path(working, sim, cloud):
    model, path = {
        "vertex": ("claude-haiku-4-5@20251001", f"{VERTEX}/claude-haiku-4-5@20251001:rawPredict"),
        "bedrock": ("arn:aws:bedrock:::profile/a1", "/model/arn:aws:bedrock:::profile%2Fa1/invoke"),
    }[cloud]
    working(6, summary_model=model).turn(headers=NOW | {"anthropic-beta": "some-beta"})
    [summary] = sim.summaries
    assert (summary.path, summary.status) == (path, 200)
    assert summary.form.betas(summary.headers.get("anthropic-beta"), summary.raw) == "some-beta"


def test_a_prompt_that_is_too_long_is_cut_and_sent_again(working, sim, cloud, stream):
    agent = working(30, stream, budget_tokens=100_000)
    sim.api.window = 10_000
    assert agent.turn("Fits.") == [text("Fits.")]
    assert [turn.status for turn in sim.turns] == [{"vertex": 413, "bedrock": 400}[cloud], 200]


def test_throttling_is_no_overflow(working, sim, cloud):
    agent = working(6)
    with pytest.raises(anthropic.RateLimitError) as caught:
        agent.turn(Refusal(429, "Too many tokens, please wait before trying again."))
    assert len(sim.requests) == 1 and "Too many tokens" in caught.value.response.text


def test_a_refusal_of_our_tools_falls_back(working, sim):
    agent = working(20)
    sim.rule = lambda request: Refusal(400, "No.") if "recall_history" in tool_names(request) else None
    agent.turn()
    assert agent.responses[-1].headers["x-compact-fallback"] == "no-tools"


def test_a_body_over_the_cloud_s_limit_is_cut_whatever_upstream_calls_it(working, sim, monkeypatch):
    for route in (routes._Vertex, routes._Bedrock):
        monkeypatch.setattr(route, "body_limit", 30_000)
    agent = working(20, budget_tokens=100_000)
    sim.rule = lambda request: Refusal(400, "Bad value at 'body'.") if len(request.raw) > 30_000 else None
    agent.work(25)
    assert sum(turn.status != 200 for turn in sim.turns) <= 2  # the limit is learned

    sim.rule = lambda request: Refusal(400, "Bad value at 'body'.")
    agent.say("word " * 8_000)
    with pytest.raises(anthropic.BadRequestError, match="Bad value at 'body'"):
        agent.turn(headers={"x-compact": "off"})


def test_a_count_is_that_of_the_view(working, sim):
    agent = working(20)
    counted = agent.count()
    agent.turn()
    assert agent.stages and counted == sim.turns[-1].usage.prompt


def test_the_cache_is_kept_warm(working, sim, cloud, monkeypatch):
    monkeypatch.setattr("proxy.planner.warming.MARGIN_SECONDS", 299.9)
    working(12, keep_warm=5).turn()
    ping = eventually(lambda: next((ping for ping in sim.pings if ping.status), None))
    assert (ping.path, ping.status) == (PATHS[cloud, False], 200) and ping.usage.read


def test_the_long_context_beta_lifts_the_ceiling_wherever_the_route_has_it(start, cloud):
    proxy = start(preset="balanced")

    def limit(**headers):
        agent = CloudAgent(proxy, cloud, True, model="claude-sonnet-4-5")
        agent.turn(headers=headers)
        return rows(agent, "turns")[-1]["decision"]["limit"]

    assert limit() < 200_000 < limit(**{"anthropic-beta": "context-1m-2025-08-07"})


def test_our_own_errors_are_in_the_route_s_shape(start, cloud):
    proxy = start(upstream="http://127.0.0.1:1")
    with cloud_client(cloud, proxy.url) as client:
        for status, headers in {400: {"x-compact": "maybe"}, 502: {}}.items():
            with pytest.raises(anthropic.APIStatusError) as caught:
                client.messages.create(**HELLO, extra_headers=headers)
            response = caught.value.response
            said = response.json() if cloud == "bedrock" else response.json()["error"]
            assert response.status_code == status and said["message"].startswith("compact-proxy: ")
            assert ("x-amzn-errortype" in response.headers) == (cloud == "bedrock")


def test_sigv4_is_refused_with_the_remedy(proxy, sim):
    keys = {"aws_access_key": "AKIDEXAMPLE", "aws_secret_key": "dummy", "aws_region": "us-east-1"}
    client = anthropic.AnthropicBedrock(base_url=proxy.url, **keys)
    with client, pytest.raises(anthropic.BadRequestError) as caught:
        client.messages.create(**HELLO)
    assert "SigV4" in caught.value.body["message"] and "AWS_BEARER_TOKEN_BEDROCK" in caught.value.body["message"]
    assert not sim.requests


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/model/us.anthropic.claude-haiku-4-5-20251001-v1%3A0/invoke?x=%2F", BODY),
        (
            f"{BEDROCK}/count-tokens",
            {"input": {"invokeModel": {"body": base64.b64encode(flat(BODY).encode()).decode()}}},
        ),
        (PATHS["vertex", False].removeprefix("/v1"), BODY),
        (f"{BEDROCK}/converse", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
        (f"{BEDROCK}/count-tokens", {"input": {"converse": {}}}),
        ("/model/amazon.nova-pro-v1:0/invoke", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
        ("/model/amazon.titan-embed-text-v2:0/invoke", {"inputText": "Hi"}),
        ("/v1/projects/p/locations/l/publishers/google/models/gemini:generateContent", {"contents": []}),
        ("/inference-profiles?type=SYSTEM_DEFINED", {}),
    ],
    ids=["escapes", "count", "no-v1", "converse", "converse-count", "nova", "embedding", "gemini", "profiles"],
)
def test_what_needs_no_change_or_is_not_ours_goes_byte_for_byte(bare, raw, path, body):
    sent = json.dumps(body, indent=1).encode()
    assert bare.http.post(path, content=sent, headers=AUTH).status_code == 200
    assert [(each.path, each.body) for each in raw.calls] == [(path, sent)]


def test_bare_messages_is_v1_messages(proxy, sim):
    (agent := proxy.agent()).work_directly(20)
    assert agent.send(path="/messages/count_tokens").json()["input_tokens"] < 8_000
    assert "snip" in agent.send(path="/messages?beta=true").headers["x-compact-stages"]
    assert (sim.turns[-1].path, sim.turns[-1].query) == ("/v1/messages", "beta=true")


@pytest.mark.parametrize(
    ("client", "options"),
    [
        (anthropic.AnthropicBedrockMantle, {"api_key": KEY, "aws_region": "us-east-1"}),
        (anthropic.AnthropicAWS, {"api_key": KEY, "aws_region": "us-east-1", "workspace_id": "w-1"}),
        (anthropic.AnthropicGoogleCloud, {"token_provider": lambda: KEY, "project": "p-1", "workspace_id": "w-1"}),
        (anthropic.AnthropicFoundry, {"api_key": KEY}),
    ],
    ids=["mantle", "aws", "google", "foundry"],
)
def test_the_routes_that_are_messages_already_need_only_the_upstream(start, raw, client, options):
    (agent := start(upstream=f"{raw.url}/anthropic").agent()).work_directly(20)
    with client(base_url=agent.proxy.url, max_retries=0, **options) as made:
        response = made.messages.with_raw_response.create(**agent.body())
    assert "snip" in response.headers["x-compact-stages"]
    assert raw.calls[-1].path == "/anthropic/v1/messages" and KEY in str(raw.calls[-1].headers)
