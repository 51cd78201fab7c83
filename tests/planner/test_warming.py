"""Keeping a five-minute cache warm through a pause."""

import pytest

from proxy.simulator import Refusal

MINUTE = 60


def working(begin, minutes=30, **fields):
    agent = begin(keep_warm=minutes, budget_tokens=None).agent(**fields)
    agent.work(6, 6_000)
    return agent


def test_a_pause_costs_pings_and_no_rewrite(begin, api):
    agent = working(begin)
    paused, cost = agent.record, agent.record.cost
    agent.proxy.pause(12 * MINUTE)
    agent.work(1)
    assert [ping.body["max_tokens"] for ping in api.pings] == [0, 0]
    assert api.turns[-1].usage.read == api.turns[-2].usage.prompt
    assert paused.pings == 2
    assert paused.cost - cost == pytest.approx(2 * 0.05 * paused.view_tokens, rel=0.02)
    assert agent.record.direct_cost > agent.record.history_tokens  # with no proxy, it would have been written again


def test_it_is_off_by_default(begin, api):
    agent = begin().agent()
    agent.work(3)
    agent.proxy.pause(12 * MINUTE)
    assert not api.pings


@pytest.mark.parametrize(("minutes", "pings"), [(10, 2), (30, 6), (1_000, 23)])
def test_pings_end_with_the_time_or_before_they_cost_a_rewrite(begin, api, minutes, pings):
    working(begin, minutes).proxy.pause(2_000 * MINUTE)
    assert len(api.pings) == pings


def test_pings_end_on_a_refusal(begin, api):
    agent = working(begin)
    api.rule = lambda _: Refusal(529, "busy")
    agent.proxy.pause(30 * MINUTE)
    assert len(api.pings) == 1


@pytest.mark.parametrize(
    "fields", [{"marks": False}, {"output_config": {"format": {"type": "json_schema", "schema": {}}}}]
)
def test_no_ping_is_sent_where_it_could_not_help(begin, api, fields):
    working(begin, **fields).proxy.pause(30 * MINUTE)
    assert not api.pings
