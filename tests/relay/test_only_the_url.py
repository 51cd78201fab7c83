"""Real clients with only their base URL changed, in front of a proxy with the default settings."""

import anthropic
import pytest

from proxy.simulator import tool_loop
from tests.relay.clouds import CloudAgent
from tests.support import KEY, MODEL, filler

RULES, TASK = filler("the rules", 6_000), "Review this project."


def read_file(path: str) -> str:
    """Read a text file."""
    return filler(path, 3_000)


def with_the_sdk(url):
    with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
        messages, tools = [{"role": "user", "content": TASK}], [anthropic.beta_tool(read_file)]
        client.beta.messages.tool_runner(
            model=MODEL, max_tokens=1_000, system=RULES, tools=tools, messages=messages
        ).until_done()


def with_langchain(url):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.tools import tool

    reader, messages = tool(read_file), [("system", RULES), ("user", TASK)]
    model = ChatAnthropic(model=MODEL, max_tokens=1_000, base_url=url, api_key=KEY).bind_tools([reader])
    while (reply := model.invoke(messages)).tool_calls:
        messages += [reply, *map(reader.invoke, reply.tool_calls)]


def with_pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    model = AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url, api_key=KEY))
    Agent(model, instructions=RULES, tools=[read_file]).run_sync(TASK)


@pytest.mark.parametrize("run", [with_the_sdk, with_langchain, with_pydantic_ai])
def test_the_third_turn_reads_the_cache_and_the_saving_is_put_down_to_markers(start, sim, run):
    proxy, sim.model = start(budget_tokens=None), tool_loop(4)
    run(proxy.url)
    first, *later = sim.turns
    assert b"cache_control" not in first.raw and not sim.rejections
    assert [turn.usage.read for turn in later[1:]] == [turn.usage.prompt for turn in later[:-1]] != []
    savings = proxy.read("/stats")["savings"]
    assert savings["direct_cost"] == sum(turn.usage.prompt for turn in sim.turns)
    assert (savings["saved_by_markers_usd"], savings["saved_by_cuts_usd"]) == (savings["saved_usd"], 0)
    assert savings["ratio"] < 0.6


@pytest.mark.parametrize("cloud", ["vertex", "bedrock"])
def test_so_it_does_on_a_cloud_where_a_regional_endpoint_costs_a_tenth_more(start, sim, cloud):
    proxy = start(budget_tokens=None)
    (agent := CloudAgent(proxy, cloud, stream=True, marks=False, system=RULES)).work(3)
    assert sim.turns[2].usage.read == sim.turns[1].usage.prompt
    last = proxy.read(f"/sessions/{agent.session}/turns")["data"][-1]
    assert last["markers"] == {"prefix": 300, "messages": 300}
    assert last["savings"]["direct_cost_usd"] == pytest.approx(sim.turns[2].usage.prompt * 2.2 / 1e6, abs=1e-6)


def test_a_share_beside_dollars_is_the_share_of_those_dollars(start):
    proxy = start(budget_tokens=None)
    proxy.agent(marks=False, system=RULES, model="claude-haiku-5-5").work(12)
    proxy.agent(marks=False, system=RULES, model="claude-fable-5-1").work(1)
    savings = proxy.read("/stats")["savings"]
    assert savings["ratio"] == pytest.approx(savings["cost_usd"] / savings["direct_cost_usd"], abs=0.001)
    assert savings["ratio"] > 2 * savings["cost"] / savings["direct_cost"]
