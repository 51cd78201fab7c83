"""The API's finer rules, where it is the planner that has to keep them."""

import pytest

from proxy.planner.memory import Owner
from proxy.simulator import Refusal, Reply, call, thinking
from tests.planner.support import NOW
from tests.relay.support import recall
from tests.support import filler, flat

LONG_CONTEXT = {"anthropic-beta": "context-1m-2025-08-07"}


def test_a_task_budget_counts_what_was_cut_and_changes_only_at_a_cut(relay, api):
    agent = relay.agent(output_config={"task_budget": {"type": "tokens", "total": 100_000}})
    agent.work(32)
    left = [turn.body["output_config"]["task_budget"].get("remaining", 100_000) for turn in api.turns]
    changed = [now != before for before, now in zip([100_000, *left], left, strict=False)]
    assert changed == [bool(record.stages) for record in agent.records]
    assert sum(changed) >= 2
    assert 100_000 - left[-1] == pytest.approx(agent.record.history_tokens - agent.record.view_tokens, rel=0.15)


@pytest.mark.parametrize(("display", "kept"), [("updates", True), ("summarized", False)])
def test_progress_notes_can_be_recalled_but_reasoning_cannot(relay, api, display, kept):
    agent = relay.agent(thinking={"type": "adaptive", "display": display})
    agent.turn([thinking("The cache key lacks the locale."), call("read")])
    agent.answer("ok")
    agent.work_until_compacted()
    agent.turn([recall(query="locale")], "Found.")
    assert ("cache key lacks" in flat(api.turns[-1].messages[-1])) == kept


def test_with_server_tools_the_size_is_that_of_one_iteration(agent, api):
    size = api.turns[-1].usage.prompt
    iterations = [{"type": "message", "input_tokens": size + 600, "output_tokens": 10}] * 4
    totals = {"input_tokens": 4 * size, "cache_read_input_tokens": 0, "iterations": iterations}
    agent.turn(Reply([call("read")], usage=totals))
    assert agent.record.view_tokens == size + 600


@pytest.mark.parametrize(("resumption", "cuts"), [({}, True), ({"token": None}, True), ({"token": "abc"}, False)])
def test_only_a_resumption_with_a_token_holds_back_a_cut(relay, resumption, cuts):
    agent = relay.agent(resumption=resumption)
    agent.work(20)
    assert bool(agent.compactions) == cuts


@pytest.mark.parametrize(("effort", "tokens"), [("low", 4_000), ("high", 16_000), ("max", 64_000)])
def test_a_summary_leaves_room_for_thinking(relay, api, effort, tokens):
    agent = relay.agent(output_config={"effort": effort})
    agent.work(6)
    agent.turn("Done.", headers=NOW)
    assert api.summaries[0].body["max_tokens"] > tokens
    assert "summary" in agent.stages


@pytest.mark.parametrize(
    ("headers", "calls", "waited"),
    [({"retry-after": "7"}, 2, 7), ({"retry-after": "900"}, 1, 0), ({"x-should-retry": "false"}, 1, 0)],
)
def test_a_summary_is_tried_again_only_as_upstream_says(agent, api, headers, calls, waited):
    answers, started = [Refusal(429, "slow down", headers), "The gist."], api.clock()
    api.summariser = lambda _: answers.pop(0)
    agent.turn("Done.", headers=NOW)
    assert (len(api.summaries), api.clock() - started) == (calls, waited)


def test_a_summary_reads_the_cache_beside_a_toolset_that_the_client_runs(relay, api):
    agent = relay.agent()
    agent.fields["tools"] = [*agent.fields["tools"], {"type": "browser_toolset_20260801"}]
    agent.work(6)
    agent.turn("Done.", headers=NOW)
    assert api.summaries[0].usage.read == api.turns[-2].usage.prompt


def test_a_client_that_asks_again_gets_the_summary_that_was_paid_for(agent, api):
    api.summariser = lambda _: "The gist."
    api.script(Refusal(400, "prompt is too long"), Refusal(529, "busy"))
    assert agent.send().status_code == 529
    agent.proxy.memory.put(
        "turn", agent.record.id, None, Owner(b"")
    )  # as if the client had left before anything was stored
    agent.turn(Refusal(400, "prompt is too long"), "Done.")
    assert (len(api.summaries), "The gist." in flat(api.turns[-1].messages)) == (1, True)


def test_a_learned_window_ends_when_the_long_context_beta_arrives(begin, api):
    api.api.window, agent = 12_000, begin(budget_tokens=500_000).agent()
    agent.work_until_compacted()
    assert agent.record.window == 12_000
    api.api.window = 1_000_000
    agent.work(25, headers=LONG_CONTEXT)
    assert (agent.record.window, agent.triggers) == (None, ["reactive"])


def test_repeated_tool_searches_stay_within_the_budget(relay, api):
    deferred = [
        {"name": f"tool_{n}", "description": filler(n, 300), "input_schema": {"type": "object"}, "defer_loading": True}
        for n in range(4)
    ]
    agent = relay.agent()
    agent.fields["tools"] = [*agent.fields["tools"], *deferred]
    for number in range(60):
        agent.turn([call("bash", query=filler(number, 1_200))])
        agent.answer([{"type": "tool_reference", "tool_name": f"tool_{number % 4}"}])
    assert max(record.view_tokens for record in agent.records) < 9_000
    assert all(f'"tool_name": "tool_{n}"' in flat(api.turns[-1].messages) for n in range(4))
