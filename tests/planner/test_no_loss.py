"""Nothing is removed by choice unless the model can get it back."""

import re

import pytest

from proxy.simulator import Refusal, text, user
from tests.planner.support import NOW
from tests.relay.support import tool_names
from tests.support import TOOLS, filler, flat

CONTRACT = filler("the contract", 220_000)
WAYS_BACK = re.compile(r"recall_history|saved at|; see m\d")
NO_RECALL = {
    "no tools": {"tools": None},
    "a forced choice": {"tool_choice": {"type": "any"}},
    "no choice": {"tool_choice": {"type": "none"}},
}


@pytest.fixture
def relay(begin):
    return begin(budget_tokens=None)


@pytest.fixture(params=NO_RECALL.values(), ids=NO_RECALL)
def helpless(request, relay):
    """A client whose model could not call recall_history."""
    return relay.agent(model="claude-sonnet-4-5", thinking=None, **request.param)


def refuse_our_tools(request):
    return Refusal(400, "unknown tool") if "recall_history" in tool_names(request) else None


@pytest.mark.parametrize("marks", [True, False])
def test_a_pasted_contract_stays_through_any_pause_and_buys_no_summary(helpless, api, marks):
    helpless.marks = marks
    for number, said in enumerate([CONTRACT, *(f"What does clause {n} mean?" for n in range(12))]):
        helpless.turn(filler(number, 900))
        helpless.say(said)
        helpless.proxy.wait(2 * 3_600 if number % 2 else 10)
    assert flat(CONTRACT) in flat(api.turns[-1].messages) and not api.summaries
    assert helpless.record.decision.reason == "no recall"


def test_a_huge_result_stays_whole(helpless, api):
    helpless.work(2, 240_000)
    assert helpless.went_unchanged


def test_the_ceiling_still_cuts_but_less_deeply_and_names_no_way_back(helpless, api):
    for number in range(40):
        helpless.turn(filler(number, 300))
        helpless.say(filler(f"chapter {number}", 15_000))
        if helpless.stages:
            break
    assert helpless.record.decision.reason == "over ceiling" and len(api.summaries) == 1
    assert 30_000 < helpless.record.view_tokens < 75_000
    assert not WAYS_BACK.search(view := flat(api.turns[-1].body)) and "You cannot read them again" in view


def test_a_result_that_is_over_the_ceiling_is_a_preview_that_names_no_way_back(helpless, api):
    helpless.work(2, 600_000)
    assert "<persisted-output>" in (view := flat(api.turns[-1].body)) and not WAYS_BACK.search(view)


@pytest.mark.parametrize("headers", [NOW, {"x-compact-budget": "6000"}], ids=["a request", "a budget"])
def test_a_cut_that_is_asked_for_is_made_and_names_no_way_back(helpless, api, headers):
    helpless.work(20, 3_000)
    helpless.work(1, headers=headers)
    assert helpless.record.view_tokens < 0.7 * helpless.record.history_tokens
    assert not WAYS_BACK.search(flat(api.turns[-1].body))


def test_a_spill_brings_our_tools(relay, api):
    (agent := relay.agent(system=filler("rules", 60_000))).work(3, 9_000)
    agent.work(2, 240_000)
    assert agent.stages == "spill" and "recall_history" in tool_names(api.turns[-1])


def test_a_spill_is_not_made_where_our_tools_would_rewrite_more_than_it_removes(relay):
    (agent := relay.agent(system=filler("rules", 330_000))).work(3)
    agent.work(2, 210_000)
    assert agent.went_unchanged


@pytest.mark.parametrize("choice", [{"type": "tool", "name": "edit"}, {"type": "none"}])
def test_a_spill_is_taken_back_for_a_turn_on_which_the_model_cannot_recall(relay, api, choice):
    (agent := relay.agent(model="claude-opus-5")).work(1, 240_000)
    agent.work(2)
    assert "<persisted-output>" in flat(api.turns[-1].messages)
    agent.fields |= {"tool_choice": choice, "thinking": None}
    agent.turn("Done.")
    assert api.turns[-1].messages[2] == agent.history[2] and not WAYS_BACK.search(flat(api.turns[-1].body))
    agent.say("Go on.")
    agent.fields |= {"tool_choice": None, "thinking": {"type": "adaptive"}}
    agent.work(2)
    assert not api.rejections


def test_a_cut_by_choice_is_taken_back_where_upstream_refuses_our_tools(relay, api):
    api.rule, agent = refuse_our_tools, relay.agent()
    agent.work(12, 16_000)
    for _ in range(3):
        api.clock.advance(400)
        agent.work(1)
        assert agent.went_unchanged and agent.record.fallback == "no-tools"
    assert len(api.summaries) == 1


@pytest.mark.parametrize("settings", [{"budget_tokens": 20_000}, {"budget_tokens": None, "window_tokens": 100_000}])
@pytest.mark.parametrize("tools", [None, TOOLS], ids=["no tools", "tools"])
def test_no_summary_is_bought_that_no_view_uses(begin, api, settings, tools):
    api.summariser = lambda _: f"Summary number {len(api.summaries)}."
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": CONTRACT}}
    (agent := begin(**settings).agent(tools=tools)).turn("Hello.")
    agent.history.append(user(document, text("Read this.")))
    for number in range(25):
        agent.turn(filler(number, 900))
        agent.say(f"What does clause {number} mean?")
    views = flat([turn.messages for turn in api.turns])
    assert all(f"Summary number {number}." in views for number in range(1, len(api.summaries) + 1))


def test_a_dearer_rate_is_no_reason_to_cut_a_chat_that_has_no_recall(begin, api):
    agent = begin(budget_tokens=None).agent(model="claude-haiku-5-5", tools=None)
    for number in range(14):
        agent.turn(f"Answer {number}.")
        agent.say(filler(number, 30_000))
    assert (agent.record.view_tokens > 120_000, agent.compactions) == (True, [])
