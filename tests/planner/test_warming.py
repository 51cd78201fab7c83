"""Keeping a five-minute cache warm through a pause."""

import pytest

from proxy.simulator import Refusal, call, text
from tests.support import filler

MINUTE = 60
SCHEMA = {"type": "json_schema", "schema": {}}


def working(begin, minutes=30, **fields):
    agent = begin(keep_warm=minutes, budget_tokens=None).agent(**fields)
    agent.work(6, 6_000)
    return agent


def test_a_pause_costs_pings_and_no_rewrite(begin, api):
    agent = working(begin)
    paused, cost = agent.record, agent.record.cost
    agent.proxy.wait(12 * MINUTE)
    agent.work(1)
    assert [ping.body["max_tokens"] for ping in api.pings] == [0, 0]
    assert api.turns[-1].usage.read == api.turns[-2].usage.prompt
    assert paused.pings == 2
    assert paused.cost - cost == pytest.approx(2 * 0.05 * paused.view_tokens, rel=0.02)
    assert agent.record.direct_cost > agent.record.history_tokens  # with no proxy, it would have been written again


@pytest.mark.parametrize("marks", [True, False])
def test_by_default_it_is_kept_warm_while_a_tool_runs_and_not_after_the_last_reply(begin, api, marks):
    agent = working(begin, None, marks=marks)
    for _ in range(3):
        agent.proxy.wait(8 * MINUTE)
        agent.work(1)
        assert api.turns[-1].usage.read == api.turns[-2].usage.prompt
    agent.turn("Done.")
    agent.proxy.wait(60 * MINUTE)
    assert len(api.pings) == 3


@pytest.mark.parametrize("seconds", [280, 3_000], ids=["back-in-time", "back-too-late"])
def test_pings_that_save_nothing_cost_a_few_percent_at_most(begin, api, seconds):
    agent = working(begin, None)
    for _ in range(20):
        agent.proxy.wait(seconds)
        agent.work(1)
    pings, turns = (sum(each.usage.cost(read=0.05, output=0) for each in calls) for calls in (api.pings, api.turns))
    assert 0 < pings <= 0.04 * turns


@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "claude-sonnet-4-6"])
def test_the_allowance_is_saved_up_for_a_tool_that_needs_several_pings(begin, api, model):
    agent = working(begin, None, model=model)
    for _ in range(6):
        agent.work(5, 300)
        agent.proxy.wait(10 * MINUTE)
    agent.work(1)
    assert api.turns[-1].usage.read == api.turns[-2].usage.prompt


def test_an_upstream_that_takes_no_ping_is_not_asked_again(begin, api):
    api.rule = lambda request: Refusal(400, "max_tokens must be positive") if request.is_ping else None
    agent = working(begin)
    for _ in range(4):
        agent.proxy.wait(6 * MINUTE)
        agent.work(1)
    assert len(api.pings) == 1


def test_pings_that_have_paid_buy_more_but_for_half_an_hour_at_most(begin, api):
    agent = working(begin, None)
    agent.proxy.wait(6 * MINUTE)
    agent.work(1)
    agent.proxy.wait(300 * MINUTE)
    assert len(api.pings) == 1 + 6


@pytest.mark.parametrize("together", [True, False], ids=["in one message", "in two"])
def test_a_call_that_is_only_a_structured_answer_is_not_pinged(begin, api, together):
    agent = begin(budget_tokens=None).agent(filler("examples", 30_000))
    agent.work_directly(2)
    for number in range(12):
        agent.say(f"And record {number}?")
        agent.turn([call("edit", value=number)])
        agent.proxy.wait(8 * MINUTE)
        agent.answer("Received.")
        if together:
            agent.history[-1]["content"].append(text("Next."))
    assert not api.pings


def test_no_ping_is_sent_with_zero_minutes_or_on_a_subscription(begin, api):
    working(begin, 0).proxy.wait(30 * MINUTE)
    (agent := working(begin)).work(1, headers={"authorization": "Bearer sk-ant-oat01-made-up"})
    agent.proxy.wait(30 * MINUTE)
    assert not api.pings


def test_pings_end_when_another_replica_has_had_the_next_turn(begin, api):
    agent, other = working(begin, None), begin(budget_tokens=None)
    first, other.memory, agent.proxy = agent.proxy, agent.proxy.memory, other
    agent.turn("Done.")
    first.wait(30 * MINUTE)
    assert not api.pings


@pytest.mark.parametrize(("minutes", "pings"), [(10, 2), (30, 6), (1_000, 23)])
def test_pings_end_with_the_time_or_before_they_cost_a_rewrite(begin, api, minutes, pings):
    working(begin, minutes).proxy.wait(2_000 * MINUTE)
    assert len(api.pings) == pings


def test_pings_end_on_a_refusal(begin, api):
    agent = working(begin)
    api.rule = lambda _: Refusal(529, "busy")
    agent.proxy.wait(30 * MINUTE)
    assert len(api.pings) == 1


@pytest.mark.parametrize("fields", [{"output_config": {"format": SCHEMA}}, {"tool_choice": {"type": "any"}}])
def test_no_ping_is_sent_that_upstream_would_refuse(begin, api, fields):
    working(begin, model="claude-opus-5", thinking=None, **fields).proxy.wait(30 * MINUTE)
    assert not api.pings


def test_no_ping_is_sent_where_upstream_has_no_cache(begin, api):
    api.api.caches = False
    working(begin).proxy.wait(30 * MINUTE)
    assert not api.pings
