"""The official SDK, against an upstream that binds thinking."""

import pytest
from anthropic import beta_tool

from proxy.simulator import call, text, thinking
from tests.relay.support import recall, sdk, sdk_turn, tool_names
from tests.support import MODEL, filler, flat


def long_task():
    """A model's replies: reads enough for several compactions, with each use of the proxy's tools among them."""
    reads = [[thinking(), call("read", path=f"file_{number}.py")] for number in range(60)]
    alone = [thinking(), text("Looking back."), recall(ref="m2")]
    beside = [thinking(), recall(query="file_1.py"), call("read", path="beside.py")]
    compact = [thinking(), call("compact", focus="the parser")]
    return [*reads[:25], alone, *reads[25:30], beside, *reads[30:36], compact, *reads[36:], [thinking(), text("Done.")]]


def check_upstream(sim):
    assert not sim.rejections
    assert any("the parser" in flat(summary.messages[-1]) for summary in sim.summaries)
    assert any("[m2: tool result of read" in flat(turn.messages[-1]) for turn in sim.turns)
    assert any("[Matches 1" in flat(turn.messages[-1]) for turn in sim.turns)
    assert max(turn.usage.prompt for turn in sim.turns) < 10_000


def test_a_long_task(proxy, sim, stream):
    agent = proxy.agent()
    sim.script(*long_task())
    while (reply := sdk_turn(agent, stream=stream)).stop_reason == "tool_use":
        agent.answer(filler(reply.content[-1].input["path"], 1500))
    assert reply.content[-1].text == "Done."
    assert {block.get("name") for each in agent.history for block in each["content"]} == {None, "read"}
    check_upstream(sim)
    [session] = proxy.read("/sessions")["data"]
    assert session["compactions"] >= 3
    assert proxy.read(f"/sessions/{session['id']}/transcript")["messages"] == agent.history


def test_the_tool_runner_gives_up_its_thread_and_goes_on(proxy, sim, stream):
    paths = []

    @beta_tool
    def read(path: str) -> str:
        """Read a file."""
        paths.append(path)
        return filler(path, 1500)

    sim.script(*long_task())
    with sdk(proxy) as client:
        runner = client.beta.messages.tool_runner(
            model=MODEL,
            max_tokens=1000,
            thinking={"type": "adaptive"},
            tools=[read],
            messages=[{"role": "user", "content": "Read it all."}],
            stream=stream,
        )
        replies = [reply.get_final_message() if stream else reply for reply in runner]
    assert replies[-1].content[-1].text == "Done."
    assert {block.name for reply in replies for block in reply.content if block.type == "tool_use"} == {"read"}
    assert len(paths) == len(set(paths)) == 61
    assert not any("thread" in turn.body for turn in sim.turns)
    check_upstream(sim)


def test_a_stream_is_rebuilt_exactly(compacted, sim):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "naïve 漢字"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    redacted = {"type": "redacted_thinking", "data": ""}
    first, second = [thinking(), search, found, recall(ref="m0")], [thinking(), redacted, text("So."), call("read")]
    sdk_turn(compacted, first, second, stream=True)
    first, second = (turn.reply["content"] for turn in sim.turns[-2:])
    assert compacted.history[-1]["content"] == first[:-1] + second
    assert sim.turns[-1].messages[-2]["content"] == first
    compacted.answer("ok")
    compacted.work(1)
    assert not sim.rejections


def test_count_tokens_counts_the_view(compacted, sim):
    body = compacted.body()
    del body["max_tokens"]
    with sdk(compacted.proxy) as client:
        counted = client.messages.count_tokens(**body).input_tokens
    assert "recall_history" in tool_names(sim.requests[-1])
    compacted.work(1)
    assert counted == sim.turns[-1].usage.prompt


@pytest.mark.parametrize("headers", [{}, {"x-compact": "now"}])
def test_count_tokens_stores_nothing_and_calls_no_summariser(agent, sim, headers):
    agent.history[-1]["content"][0]["content"] = filler("big", 90_000)
    before = agent.proxy.read("/stats")
    assert agent.send(headers, path="/v1/messages/count_tokens").json()["input_tokens"] < 8_000
    assert agent.proxy.read("/stats") == before
    assert not sim.summaries
