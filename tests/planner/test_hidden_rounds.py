"""When the model has the proxy's tools, and what upstream sees of a call to one."""

import pytest

from proxy.planner import turn
from proxy.simulator import Refusal, Reply, call, text, thinking
from tests.planner.support import OFF
from tests.relay.support import recall, tool_names
from tests.support import TOOLS, filler, flat

COMPACT = {"name": "compact", "description": "Mine.", "input_schema": {"type": "object"}}


def goes_on_unbroken(agent):
    breaks = agent.sim.cache_breaks
    agent.work(2, chars=50)
    assert (agent.sim.cache_breaks, dict(agent.sim.rejections)) == (breaks, {})


def kinds(content):
    return [block.get("name", block["type"]) for block in content]


def test_the_tools_come_with_the_first_checkpoint(compacted, api):
    assert tool_names(api.turns[-2]) == ["read", "edit", "bash"]
    assert tool_names(api.turns[-1]) == ["read", "edit", "bash", "recall_history", "compact"]


@pytest.mark.parametrize("fields", [{"tools": None}, {"tool_choice": {"type": "any"}, "model": "claude-other"}])
def test_no_tools_are_added_where_they_would_change_the_answer(relay, api, fields):
    agent = relay.agent(**fields)
    for _ in range(3):
        agent.turn("Noted.")
        agent.say(filler("paste", 15_000))
    agent.turn("Noted.")
    assert agent.compactions
    assert "recall_history" not in tool_names(api.turns[-1])


@pytest.mark.parametrize("before", [[], [thinking(), text("So.")]], ids=["alone", "after-text"])
def test_thinking_that_was_cut_off_is_not_sent_back(compacted, before):
    cut_off = Reply([*before, thinking()], "max_tokens")
    compacted.turn([thinking(), text("Looking."), recall(ref="m4")], cut_off).pop()
    compacted.say("Go on.")
    goes_on_unbroken(compacted)
    assert "[m4: " in flat(compacted.sim.turns[-1].messages)


def test_the_tools_are_still_answered_when_compaction_is_off(compacted, api):
    assert compacted.turn([recall(ref="m4"), call("compact")], "Done.", headers=OFF) == [text("Done.")]
    page, refusal = api.turns[-1].messages[-1]["content"]
    assert "[m4: " in flat(page)
    assert refusal["is_error"]
    assert not api.summaries


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_the_cache_is_still_found_after_many_hidden_rounds(relay, api, ttl):
    agent = relay.agent(marks=False)
    agent.work_until_compacted()
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
    marked = agent.history[-1]["content"][0]
    marked |= marker
    agent.turn(*([thinking(), text("Again."), recall(query="absent")] for _ in range(8)), [call("read")])
    del marked["cache_control"]
    agent.answer("ok")
    agent.history[-1]["content"][0] |= marker
    agent.turn("Done.")
    for before, after in zip(api.turns[-10:], api.turns[-9:], strict=False):
        assert after.usage.read == before.usage.prompt
        assert flat(after.messages).count("cache_control") == flat(after.messages).count(f'"{ttl}"') == 1


def test_compact_waits_for_a_write_in_the_same_batch(compacted, api):
    compacted.work(3)
    write, before = call("edit", path="notes.md"), len(api.summaries)
    assert compacted.turn([call("compact"), write]) == [write]
    assert len(api.summaries) == before
    compacted.answer("Wrote notes.md")
    compacted.send()
    compacted.work(1)  # the same request again
    *_, made, answered = api.turns[-1].messages
    assert (write in made["content"], "Wrote notes.md" in flat(answered)) == (True, True)
    assert "[Compacted]" in flat(api.turns[-1].messages)
    assert len(api.summaries) == before + 1
    goes_on_unbroken(compacted)


def test_compact_with_nothing_to_gain_says_so(begin, api):
    agent = begin(own_tools="always").agent()
    agent.work(1, chars=50)
    agent.turn([call("compact")], "Fine.")
    assert "too little to gain" in flat(api.turns[-1].messages[-1])
    assert not api.summaries


@pytest.mark.parametrize(("chars", "summaries"), [(1500, 1), (20, 0)], ids=["worth-it", "nothing-to-gain"])
def test_a_client_s_own_compact_is_honoured(relay, api, chars, summaries):
    agent = relay.agent(tools=[*TOOLS, COMPACT])
    agent.work(6, chars)
    assert agent.turn([call("compact", focus="lexer")])[0]["name"] == "compact"
    agent.answer("Compacting.")
    agent.work(1)
    assert ["lexer" in flat(each.messages[-1]) for each in api.summaries] == [True] * summaries
    assert tool_names(api.turns[-1]).count("compact") == 1


def test_large_pages_are_compacted_within_the_reply_but_never_unseen(begin, api):
    agent = begin().agent()
    agent.work(6, chars=9000)
    before = len(api.turns)
    pages = [[thinking(), recall(ref="m2"), recall(ref="m4")] for _ in range(8)]
    agent.turn(*pages, [thinking(), call("read")])
    for request in api.turns[before + 1 :]:
        assert flat(request.messages[-1]).count("go on with offset") == 2
        assert request.usage.prompt < 10_000
    agent.answer("ok")
    agent.work(2)
    assert not api.rejections


def test_an_overflow_in_a_later_round_is_compacted_away(compacted, api):
    compacted.work(3)
    too_long = Refusal(400, "prompt is too long")
    reply = compacted.turn([thinking(), recall(ref="m4")], too_long, [thinking(), call("read")])
    assert kinds(reply) == ["thinking", "thinking", "read"]
    assert "[Reactive compact]" in flat(api.turns[-1].messages)
    assert "[m4: " in flat(api.turns[-1].messages[-1])
    compacted.answer("ok")
    goes_on_unbroken(compacted)


def test_compact_summarises_at_once_with_its_focus(compacted, api):
    compacted.work(3)
    reply = compacted.turn([thinking(), call("compact", focus="lexer")], [thinking(), call("read")])
    assert kinds(reply) == ["thinking", "thinking", "read"]
    assert "lexer" in flat(api.summaries[-1].messages[-1])
    assert "[Compacted]" in flat(api.turns[-1].messages)
    compacted.answer("ok")
    goes_on_unbroken(compacted)
    assert compacted.triggers == ["auto", "tool"]


def test_a_passing_fault_in_a_later_round_is_retried_after_a_pause(compacted, api):
    began, busy = api.clock(), Refusal(529, "Busy")
    assert compacted.turn([recall(ref="m4")], busy, busy, "Found.") == [text("Found.")]
    assert api.clock() - began == sum(turn.LATER_ROUND_PAUSES)
