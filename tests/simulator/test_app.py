import socket
from contextlib import asynccontextmanager

import anthropic
import httpx
import pytest
from starlette.applications import Starlette

from proxy.simulator import Refusal, Reply, Simulator, call, result, serving, text, thinking, tool_loop, user
from tests.simulator.support import READ, searched

ASK = {"model": "simulated", "max_tokens": 100, "messages": [user("Hi")]}
CITATION = {
    "type": "web_search_result_location",
    "url": "https://example.com",
    "title": "Example",
    "cited_text": "Words",
    "encrypted_index": "i",
}
EVERYTHING = [
    thinking("Hmm, 한글."),
    *searched(CITATION["url"]),
    text("Found it.", citations=[CITATION]),
    thinking(""),
    call("read", path="a.py"),
    call("read"),
]


@pytest.fixture
def sim():
    sim = Simulator()
    sim.refused_keys.add("revoked")
    return sim


@pytest.fixture
def client(sim):
    with serving(sim) as url, anthropic.Anthropic(base_url=url, api_key="test", max_retries=0) as client:
        yield client


def test_the_sdk_reads_a_stream_and_its_echo_is_accepted(sim, client):
    sim.script(EVERYTHING)
    with client.messages.stream(**ASK) as stream:
        message = stream.get_final_message()
    assert message.model_dump(exclude_none=True)["content"] == sim.turns[0].reply["content"]
    assert (message.stop_reason, message.usage.output_tokens) == ("tool_use", sim.bill.output)

    echo = [user("Hi"), {"role": "assistant", "content": message.content}, user(*map(result, EVERYTHING[-2:]))]
    assert client.messages.create(**ASK | {"messages": echo}).content[0].text == "Done."


def test_the_script_comes_before_the_model(sim, client):
    async def later(request):
        return request.body["model"]

    sim.script("One", Reply("Two", "max_tokens"), later)
    replies = [client.messages.create(**ASK) for _ in range(4)]
    assert [reply.content[0].text for reply in replies] == ["One", "Two", "simulated", "Done."]
    assert replies[1].stop_reason == "max_tokens"
    assert replies[0]._request_id == sim.turns[0].request_id


def test_a_scripted_refusal_is_sent_as_given_and_not_billed(sim, client):
    sim.script(Refusal(429, "Slow down", {"retry-after": "7"}))
    with pytest.raises(anthropic.RateLimitError) as caught:
        client.messages.create(**ASK)
    assert caught.value.body["error"] == {"type": "rate_limit_error", "message": "Slow down"}
    assert caught.value.response.headers["retry-after"] == "7"
    assert (sim.turns[0].status, sim.bill.cost(), sim.rejections) == (429, 0, {})


def test_summaries_and_rejections_leave_the_script_alone(sim, client):
    sim.script("Scripted")
    summary = client.messages.create(**ASK | {"system": "Summarise"}, extra_headers={"x-compact-purpose": "summary"})
    with pytest.raises(anthropic.BadRequestError):
        client.messages.create(**ASK | {"messages": [user(" ")]})
    assert "9. Next step" in summary.content[0].text
    assert client.messages.create(**ASK).content[0].text == "Scripted"
    assert (len(sim.summaries), sim.cache_breaks, sim.rejections) == (1, 0, {"blank_text": 1})


@pytest.mark.parametrize("header", [{"x-api-key": "revoked"}, {"authorization": "Bearer revoked"}])
def test_a_refused_key(client, header):
    assert httpx.post(f"{client.base_url.join('/v1/messages')}", json=ASK, headers=header).status_code == 401


def test_the_other_routes(sim, client):
    sim.record = False
    assert client.messages.count_tokens(model="simulated", messages=[user("abcdef")]).input_tokens == 3
    assert client.models.list().data[0].max_input_tokens == sim.api.window
    with pytest.raises(anthropic.NotFoundError):
        client.messages.batches.list()
    assert sim.requests == []


def test_the_tool_loop_counts_its_calls_in_a_shortened_history(sim, client):
    sim.model = tool_loop(3)
    tool = READ | {"input_schema": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}}
    messages, inputs = ASK["messages"], []
    while (reply := client.messages.create(**ASK | {"messages": messages}, tools=[tool])).stop_reason == "tool_use":
        made = reply.content[-1]
        inputs.append(made.input)
        messages = [user("Hi"), {"role": "assistant", "content": reply.content}, user(result({"id": made.id}))]
    assert inputs == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_serving_runs_the_lifespan_and_frees_the_port():
    seen = []

    @asynccontextmanager
    async def lifespan(app):
        seen.append("start")
        yield
        seen.append("stop")

    with serving(Starlette(lifespan=lifespan)) as url:
        assert seen == ["start"]
    assert seen == ["start", "stop"]
    with socket.create_server(("127.0.0.1", httpx.URL(url).port)) as again:
        assert again.getsockname()[1] == httpx.URL(url).port


def test_serving_says_when_the_app_does_not_start():
    def lifespan(app):
        raise OSError("no store")

    with pytest.raises(RuntimeError, match="did not start"), serving(Starlette(lifespan=lifespan)):
        pass
