"""What a turn cost and would have cost, against the simulator's bills."""

import json

import pytest

from proxy.compaction.policy import Policy
from proxy.compaction.view import View
from proxy.messages.request import Request
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import Turn
from proxy.simulator import Usage, user
from tests.planner.support import OFF
from tests.support import filler


def long_task(agent, *, pauses=False, headers=()):
    for number in range(50):
        agent.proxy.clock.advance(400 * (pauses and number % 9 == 8))
        agent.work(1, headers=headers)


def bill(agent):
    """What the simulator charged for this agent's task, but for the replies that the agent got."""
    opening = agent.history[0]["content"][0]["text"].encode()
    requests = [request for request in agent.sim.requests if request.usage and opening in request.raw]
    replies = sum(request.usage.output for request in requests if not request.is_summary)
    return sum((request.usage for request in requests), Usage()).cost(read=0.05) - 5 * replies


def cost(agent):
    return sum(record.cost for record in agent.records)


def direct_cost(agent):
    return sum(record.direct_cost for record in agent.records)


@pytest.mark.parametrize(
    ("marks", "pauses", "settings"),
    [(True, False, {}), (True, True, {}), (False, False, {"add_cache_markers": False}), (False, False, {})],
    ids=["cached", "with-pauses", "uncached", "markers-added"],
)
def test_savings_agree_with_the_simulator_s_bills(begin, marks, pauses, settings):
    relay = begin(**settings)
    through, direct = relay.agent("Task one.", marks=marks), relay.agent("Task two.", marks=marks)
    long_task(through, pauses=pauses)
    long_task(direct, pauses=pauses, headers=OFF)
    assert cost(through) == pytest.approx(bill(through), abs=1)
    assert direct_cost(through) == pytest.approx(bill(direct), rel=0.05)
    assert cost(direct) == direct_cost(direct)


@pytest.mark.parametrize("marks", [True, False], ids=["cached", "markers-added"])
def test_shadow_foretells_the_cost(begin, marks):
    long_task(real := begin().agent("Task one.", marks=marks))
    long_task(shadow := begin(shadow=True).agent("Task two.", marks=marks))
    assert cost(shadow) == pytest.approx(bill(real), rel=0.1)
    assert direct_cost(shadow) == pytest.approx(bill(shadow), abs=1)


def test_a_constant_usage_does_not_lift_the_budget_for_good():
    request = Request("tenant", json.dumps({"model": "m", "messages": [user(filler("text", 300_000))]}).encode())
    outgoing = Outgoing(request, Policy(), Turn(at=0, model="m", link=b"", depth=1))
    assert outgoing.rescaled(View.of(request.history), 20_000, 0.25) == 1
