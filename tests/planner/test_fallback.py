"""Upstream refuses our edits for a reason that we do not know."""

import os
import random

import pytest

from proxy.planner.lessons import FALLBACK_SECONDS
from proxy.simulator import Refusal, call, thinking
from tests.planner.drifts import note_as_message, some_drifts, window_after_first
from tests.relay.support import recall, tool_names
from tests.support import filler, flat

UNKNOWN = "a rule that nobody has heard of"


def refuses_our_tools(request):
    return Refusal(400, UNKNOWN) if "recall_history" in tool_names(request) else None


def refuses_edits(agent):
    return lambda request: None if request.raw == agent.sent else Refusal(400, UNKNOWN)


def without_thinking(body):
    contents = [[block for block in each["content"] if block["type"] != "thinking"] for each in body["messages"]]
    return body | {"messages": contents}


def requests_for(agent, rounds=1):
    before = len(agent.sim.turns)
    agent.work(rounds)
    return len(agent.sim.turns) - before


def test_refused_tools_are_taken_back_and_the_cut_stays(relay, api):
    api.rule, agent = refuses_our_tools, relay.agent()
    agent.work_until_compacted()
    assert agent.record.fallback == "no-tools"
    assert [(each.status, each.reason) for each in agent.record.refusals] == [(400, UNKNOWN)]
    assert "messages archived" in flat(api.turns[-1].messages)
    assert "recall_history" not in flat(api.turns[-1].body)
    assert requests_for(agent, 25) == 25


def test_refused_tools_are_not_offered_to_the_tenant_s_other_conversations(relay, api):
    api.rule = refuses_our_tools
    relay.agent().work_until_compacted()
    assert requests_for(relay.agent("Another task."), 20) == 20
    assert requests_for(relay.agent("A stranger's task.", key="other"), 20) == 21


@pytest.mark.parametrize("drift", [note_as_message, window_after_first])
def test_a_history_with_gaps_falls_back_like_any_other(begin, api, drift):
    api.rule, api.api.binds_thinking = refuses_our_tools, False
    agent = begin(budget_tokens=3_000).agent(drifts=[drift])
    agent.work(30)
    assert [each.reason for record in agent.records for each in record.refusals] == [UNKNOWN]


def test_a_fallback_in_a_hidden_round_costs_the_next_turn_and_other_conversations_nothing(compacted, relay, api):
    compacted.turn([thinking(), recall(ref="m2")], Refusal(400, UNKNOWN), [thinking(), call("read")])
    compacted.answer("ok")
    assert (compacted.record.fallback, requests_for(compacted)) == ("no-tools", 1)
    relay.agent("Another task.").work_until_compacted()
    assert "recall_history" in tool_names(api.turns[-1])


def test_the_history_itself_goes_last_and_that_outlasts_a_restart(relay, api):
    agent = relay.agent()
    api.rule = refuses_edits(agent)
    while not (agent.records and agent.record.fallback):
        made = requests_for(agent)
    assert (agent.record.fallback, agent.stages, agent.went_unchanged, made) == ("history", "", True, 3)
    relay.restart()
    assert requests_for(agent, 3) == 3
    assert agent.record.fallback == "history"


def test_our_edits_are_tried_again_after_a_while(relay, api):
    agent = relay.agent()
    api.rule = refuses_edits(agent)
    agent.work(20)
    api.rule = None
    api.clock.advance(FALLBACK_SECONDS + 1)
    agent.work(1)
    assert agent.record.fallback is None
    assert "messages archived" in flat(api.turns[-1].messages)


def test_the_client_s_own_400_reaches_it_and_teaches_nothing(compacted, api):
    compacted.work(2)
    api.rule, before = lambda _: Refusal(400, "temperature: too hot"), len(api.turns)
    response = compacted.send()
    assert (response.status_code, response.json()["error"]["message"]) == (400, "temperature: too hot")
    assert len(api.turns) - before <= 3
    api.rule, last_view = None, api.turns[before].messages
    assert requests_for(compacted) == 1
    assert (compacted.record.fallback, api.turns[-1].messages) == (None, last_view)


def test_a_request_with_no_edits_is_sent_once(agent, api):
    api.rule, before = lambda _: Refusal(400, UNKNOWN), len(api.turns)
    assert (agent.send().status_code, len(api.turns) - before) == (400, 1)


@pytest.mark.parametrize("status", [401, 404, 429, 500, 529])
def test_an_error_that_is_not_about_the_body_is_relayed_at_once(compacted, api, status):
    api.rule, before = lambda _: Refusal(status, "no"), len(api.turns)
    assert (compacted.send().status_code, len(api.turns) - before) == (status, 1)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 16))))
def test_every_turn_that_would_have_worked_works_however_edits_are_refused(begin, api, seed):
    chance, api.api.binds_thinking = random.Random(seed), seed % 2 == 0  # a client that drifts makes its own stale
    relay = begin(budget_tokens=3_000)
    agent = relay.agent(drifts=some_drifts(chance) if seed % 2 else ())
    share = chance.choice([0.2, 0.4, 0.7])

    def rule(request):
        if request.is_summary:
            return None
        # Thinking that was made under our edits is stale without them, so there the least edit is to drop it.
        sent, got = (without_thinking(body) for body in (agent.body(), request.body))
        edited = got != sent
        return Refusal(chance.choice([400, 400, 403, 422]), UNKNOWN) if edited and chance.random() < share else None

    def model(request):
        recalls = "recall_history" in tool_names(request) and chance.random() < 0.1
        return [thinking(), recall(ref="m2") if recalls else call("read", path=f"file_{len(agent.history)}")]

    api.rule, api.model = rule, model
    for number in range(30):
        agent.turn()
        assert len(agent.record.refusals) <= 4
        agent.answer(filler(number, 2_000))
        api.clock.advance(chance.choice([1, 1, 1, FALLBACK_SECONDS + 1]))
        if chance.random() < 0.1:
            relay.restart()
    assert any(record.fallback for record in agent.records)
