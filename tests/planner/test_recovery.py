"""The two refusals that a turn can mend: a prompt that is too long, and thinking that has gone stale."""

import pytest

from proxy.simulator import Refusal, call, result, user
from tests.messages.wordings import TOO_LONG
from tests.planner.support import OFF
from tests.support import flat

DROP_CONTROLS = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}


@pytest.mark.parametrize(("status", "words"), [(status, words) for status, words, _ in TOO_LONG])
def test_every_wording_gets_a_smaller_view_and_one_retry(agent, api, status, words):
    agent.turn(Refusal(status, words), "Done.")
    refused, retried = api.turns[-2:]
    assert "reactive" in agent.stages
    assert "[Reactive compact]" in flat(retried.messages)
    assert len(flat(retried.messages)) < 0.7 * len(flat(refused.messages))


def test_a_second_refusal_is_relayed_as_it_came(agent, api):
    second = Refusal(400, "prompt is too long: still")
    api.script(Refusal(400, "prompt is too long"), second)
    response = agent.send()
    assert (response.status_code, response.json()) == (400, second.body(api.turns[-1].request_id))
    assert len(api.turns) == 6 + 2


def test_a_prompt_that_cannot_shrink_is_not_sent_again(relay, api):
    api.script(Refusal(400, "prompt is too long"))
    assert relay.agent().send().status_code == 400
    assert len(api.requests) == 1


def test_the_window_is_learned_once_for_a_tenant_and_model(begin, api):
    api.api.window = 6_000
    relay = begin(budget_tokens=80_000)
    first = relay.agent()
    first.work(25)
    relay.agent("Another task.").work(25)
    relay.restart()
    first.work(15)
    assert api.rejections == {"too_long": 1}
    relay.agent(key="another-tenant").work(15)
    relay.agent("A third.", model="claude-other").work(15)
    assert api.rejections == {"too_long": 3}


def test_one_request_s_max_tokens_does_not_shrink_the_window_for_others(agent, relay, api):
    agent.turn(Refusal(400, "input length and `max_tokens` exceed context limit: 4000 + 197500 > 200000"), "Done.")
    assert api.turns[-1].usage.prompt <= 2_500
    other = relay.agent("Another task.")
    other.work(10)
    assert not other.compactions


def test_a_window_that_is_set_is_never_hit(begin, api):
    api.api.window = 6_000
    begin(budget_tokens=80_000, window_tokens=6_000).agent().work(30)
    assert not api.rejections


def test_a_history_of_several_windows_is_summarised_within_one(agent, begin, api):
    agent.work(40, headers=OFF)
    api.api.window = 6_000
    agent.proxy = begin(budget_tokens=80_000)
    agent.turn("Done.")
    assert [summary.status for summary in api.summaries] == [200]
    assert api.rejections == {"too_long": 1}


@pytest.mark.parametrize("rounds_since", [0, 1, 4])
def test_an_aborted_call_keeps_its_pair_through_an_overflow(agent, api, rounds_since):
    (aborted,) = agent.turn([call("bash", command="make deploy")])
    agent.history.append(user(result(aborted, "Interrupted") | {"is_error": True}, "Stop, use staging."))
    agent.work(rounds_since)
    agent.turn(Refusal(400, "prompt is too long"), "Done.")
    assert [summary.status for summary in api.summaries] == [200]
    assert not api.rejections
    assert "Stop, use staging." in flat(api.turns[-1].messages)
    assert "make deploy" in flat(api.turns[-1].messages)


def test_a_reactive_compaction_needs_no_summary(agent, api):
    def refuse(_):
        raise Refusal(400, "prompt is too long")

    api.summariser = refuse
    agent.turn(Refusal(400, "prompt is too long"), "Done.")
    assert "[Reactive compact]" in flat(api.turns[-1].messages)


def test_a_reactive_compaction_can_follow_an_ordinary_one(agent, api):
    agent.work(12, headers=OFF)
    api.script(Refusal(400, "prompt is too long"))
    agent.work(3)
    assert agent.triggers == ["auto", "reactive"]
    assert not api.rejections


def test_stale_thinking_is_dropped_once_and_for_good(agent, api):
    agent.fields["system"] = "Be brief."
    agent.work(1)
    assert "thinking" in agent.stages
    agent.work(2)
    assert "thinking" not in agent.stages
    assert sum(api.rejections.values()) == 1
    assert flat(api.turns[-1].messages).count('"signature"') == 2


def test_a_client_that_asks_for_the_binding_error_gets_it(agent):
    agent.fields["system"] = "Be brief."
    agent.fields["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}
    assert "bound to a different conversation" in agent.send(DROP_CONTROLS).json()["error"]["message"]


def test_nothing_is_mended_when_compaction_is_off(agent, api):
    api.script(Refusal(400, "prompt is too long"))
    assert agent.send(OFF).status_code == 400
    assert len(api.requests) == 7
