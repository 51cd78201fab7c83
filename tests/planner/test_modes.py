"""What a header, a setting or a server-side feature changes about a turn."""

import pytest

from proxy.simulator import Refusal, user
from tests.planner.support import NOW, OFF
from tests.support import filler, flat


def busy(_):
    """For requests with features that the simulator lacks: it keeps them, and does not read them."""
    return Refusal(529, "Overloaded")


def test_off_makes_no_edits(relay):
    agent = relay.agent()
    agent.work(25, headers=OFF)
    assert agent.went_unchanged
    agent.work(1)
    assert agent.stages


def test_off_still_applies_earlier_checkpoints(compacted, api):
    compacted.work(20, headers=OFF)
    assert (api.cache_breaks, dict(api.rejections)) == (1, {})


def test_now_with_nothing_to_summarise_calls_no_model(relay, api):
    agent = relay.agent()
    agent.work(2, headers=NOW)
    assert agent.went_unchanged
    assert not api.summaries


@pytest.mark.parametrize(
    "field", [{"compaction": {"type": "summarize"}}, {"resumption": {"token": "t"}}, {"fallback_credit_token": "t"}]
)
def test_a_request_that_the_server_checks_gets_old_edits_and_no_new_ones(compacted, api, field):
    compacted.work(15, headers=OFF)
    compacted.send(OFF)
    compacted.proxy.restart()
    api.rule, before = busy, len(api.requests)
    compacted.fields |= field
    compacted.send(NOW)
    assert [each.body for each in api.requests[before:]] == [api.requests[before - 1].body | field]


def test_a_server_s_compaction_block_stays_first_and_its_settings_pass(agent, api):
    agent.work(20, headers=OFF)
    block = {"role": "assistant", "content": [{"type": "compaction", "content": "Earlier.", "signature": "c2ln"}]}
    agent.history[:1] = [block, user("Go on.")]
    agent.fields["context_management"] = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    api.rule = busy
    agent.send()
    sent = api.turns[-1].body
    assert agent.stages
    assert (sent["messages"][0], sent["context_management"]) == (block, agent.fields["context_management"])


def test_the_proxy_s_marker_on_the_prefix_outlives_a_cut(begin, api):
    agent = begin().agent(marks=False, system=filler("rules", 6000))
    agent.work_until_compacted()
    agent.work_until_compacted()
    assert api.turns[-1].usage.read > 1024 and not api.rejections


def test_shadow_forwards_unchanged_and_records_what_it_would_have_done(begin, api):
    agent = begin(shadow=True).agent()
    for _ in range(35):
        agent.work(1)
        assert agent.went_unchanged
        assert not agent.stages
    agent.work(1, headers=NOW)
    compactions, last = agent.compactions, agent.record
    assert 2 <= len(compactions) <= 6
    assert all(each.shadow for each in compactions)
    assert last.shadow_tokens < 8_000 < last.view_tokens
    assert not api.summaries
    api.script(Refusal(400, "prompt is too long"))
    assert agent.send().status_code == 400


def test_an_edit_inside_a_person_s_own_tags_is_honoured(relay, api):
    api.api.binds_thinking, agent = False, relay.agent()
    agent.work(3)
    agent.turn("Which database?")
    agent.say("Use this: <db_config>password=HUNTER2</db_config> and go on.")
    agent.work_until_compacted()
    agent.history[8] = user("Use this: <db_config>password=redacted</db_config> and go on.")
    agent.work(1)
    assert "redacted" in flat(api.turns[-1].messages) and "HUNTER2" not in flat(api.turns[-1].messages)
