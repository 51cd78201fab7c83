"""Dollars and reasons, as the commands print them."""

import re

import pytest

from proxy.cli.display import WHY_CUT
from proxy.cli.run import Traffic, account
from proxy.cli.terminal import LIST_PRICES, Costs, verdict
from proxy.planner.decision import CUTS
from tests.cli.support import cli, report


@pytest.mark.parametrize(
    ("costs", "words"),
    [
        (Costs(60, 100, 1_851.75, 3_086.25), "saved about 40% ($1,234.50)"),
        (Costs(104, 100, 6.5, 6.25), "cost about 4% more ($0.25)"),
        (Costs(100.1, 100, 1.001, 1), "saved about 0% ($0.00)"),
        (Costs(53, 100, 1.85, 2.67), "saved about 31% ($0.82)"),
        (Costs(60, 100, None, None), "saved about 40%"),
    ],
)
def test_a_verdict_has_dollars_where_they_are_known_and_then_the_share_is_theirs(costs, words):
    assert verdict(costs) == words


def printed(proxy, agent):
    """By `sessions`, `stats`, `show` and `run`."""
    store = "--data-dir", proxy.settings.data_dir
    commands = ["sessions"], ["stats"], ["show", agent.session]
    ending = account(proxy.settings, Traffic({agent.session}, 200), since=0, variables=[])
    return [*(cli(*command, *store).stdout for command in commands), "\n".join(ending)]


def test_every_account_has_the_dollars_and_show_says_why_it_cut(start):
    proxy = start(tenant_by="single", input_usd=1_000)
    agent = proxy.agent()
    agent.work_until_compacted(chars=6_000)
    saved = report("stats", "--data-dir", proxy.settings.data_dir)["savings"]["saved_usd"]
    outputs = printed(proxy, agent)

    assert abs(saved) > 0.01
    for output in outputs:
        assert f"(${abs(saved):,.2f})" in output
        assert LIST_PRICES in output
    assert re.search(r"the messages had [\d,]+ tokens, and the budget is [\d,]+", outputs[2])


def test_every_reason_to_cut_has_everyday_words():
    assert WHY_CUT.keys() == CUTS.keys()


def test_one_unpriced_turn_leaves_the_dollars_of_the_others(start):
    proxy = start(models={"priced": {"input_usd": 1_000}})
    agent = proxy.agent(model="priced", thinking=None)
    agent.work(2)
    agent.fields["model"] = "house-model"
    agent.turn("Done.")
    priced = proxy.read(f"/sessions/{agent.session}")["savings"]["priced"]
    commands = ["stats"], ["stats", "--by", "day"], ["show"], ["sessions"]
    *costs, listed = (cli(*command, "--data-dir", proxy.settings.data_dir).stdout for command in commands)

    for output in costs:
        assert f"${priced['cost_usd']:.2f}" in output and "leave out 1 turn with no price" in output
    assert f"${abs(priced['saved_usd']):.2f} saved, dollars leave out 1 turn with no price" in listed


def test_an_unknown_price_gives_no_dollars(start):
    proxy = start(tenant_by="single")
    agent = proxy.agent(model="house-model")
    agent.turn("Done.")

    for output in printed(proxy, agent):
        assert "saved about 0%" in output
        assert "$" not in output and "list prices" not in output
