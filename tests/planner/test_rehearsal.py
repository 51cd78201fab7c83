"""Counting tokens, shadow mode and replay plan a turn as the live path does."""

import pytest

from proxy.cli.replay.playing import Player
from proxy.planner.facts import RequestOptions
from proxy.simulator import call, text
from tests.planner.support import OFF
from tests.support import filler


@pytest.mark.parametrize("max_tokens", [1_000, 4_000, 16_000])
def test_a_count_leaves_the_room_for_the_reply_that_its_request_will(begin, api, max_tokens):
    agent = begin(budget_tokens=None, window_tokens=20_000, summary=False).agent(max_tokens=max_tokens)
    agent.work_directly(24)
    while not agent.compactions:
        counted = agent.count_tokens()
        agent.work(1)
        assert counted == api.turns[-1].usage.prompt
    assert len(agent.records) > 1


def test_shadow_mode_would_make_no_edits_when_compaction_is_off(begin):
    agent = begin(shadow=True).agent()
    agent.work(25, headers=OFF)
    assert (agent.compactions, agent.record.decision.reason) == ([], "edits off")
    assert agent.record.shadow_tokens == pytest.approx(agent.record.view_tokens, rel=0.01)
    agent.work(1)
    assert agent.triggers == ["auto"]


def test_shadow_mode_records_the_summary_calls_that_the_live_path_makes(begin, api):
    def summary_calls(agent):
        for number in range(100):
            agent.turn([text(filler(number, 600)), call("bash", id=f"toolu_{number}", command=f"make part{number}")])
            agent.answer("ok")
        return sum(record.summary_calls for record in agent.records)

    live = summary_calls(begin(budget_tokens=5_000).agent())
    assert summary_calls(begin(budget_tokens=5_000, shadow=True).agent()) == live == len(api.summaries) >= 3


def test_a_summary_that_was_prepared_hundreds_of_messages_ago_is_not_paid_for_again(begin, api):
    relay = begin(budget_tokens=6_000, prepare_share=0.5)
    agent, player, replayed = relay.agent(tools=None, thinking=None), Player(relay.settings, 100), []
    while not agent.compactions:
        agent.turn(filler(f"reply {len(agent.records)}", 40 if api.summaries else 800))
        player.proxy.pause(api.clock())
        replayed.append(player.turn(agent.sent, RequestOptions(), agent.history[-2]["content"]).record)
        agent.say(f"And {len(agent.records)}?")
    [ordered] = [record for record in agent.records if record.summary_calls]
    assert agent.record.depth - ordered.depth > 200
    assert "summary" in agent.stages
    assert len(api.summaries) == sum(turn.summary_calls for turn in replayed) == 1
