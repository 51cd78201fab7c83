"""The proxy answers its own tools, and the client sees one ordinary message."""

import json
from threading import Event

import anthropic
import pytest

from proxy.planner import turn
from proxy.simulator import Refusal, Reply, call, text, thinking
from tests.relay.support import (
    AUTH,
    HELLO,
    OFF,
    Call,
    error_event,
    event,
    events_in,
    message,
    recall,
    rows,
    sdk,
    sdk_turn,
    sse,
    tool_names,
)
from tests.support import PATIENCE, TOOLS, filler, flat

COMPACT = {"name": "compact", "description": "Mine.", "input_schema": {"type": "object"}}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(turn, "LATER_ROUND_PAUSES", (0, 0))


@pytest.fixture
def offering(start, raw):
    return start(upstream=raw.url, own_tools="always")


def kinds(reply):
    return [getattr(block, "name", block.type) for block in reply.content]


def goes_on_unbroken(agent):
    breaks = agent.sim.cache_breaks
    agent.work(2, chars=50)
    assert (agent.sim.cache_breaks, dict(agent.sim.rejections)) == (breaks, {})


def test_the_tools_come_with_the_first_checkpoint(compacted, sim):
    assert tool_names(sim.turns[-2]) == ["read", "edit", "bash"]
    assert tool_names(sim.turns[-1]) == ["read", "edit", "bash", "recall_history", "compact"]


@pytest.mark.parametrize("fields", [{"tools": None}, {"tool_choice": {"type": "any"}, "model": "claude-other"}])
def test_no_tools_are_added_where_they_would_change_the_answer(proxy, sim, fields):
    agent = proxy.agent(**fields)
    for _ in range(3):
        agent.turn("Noted.")
        agent.say(filler("paste", 15_000))
    agent.turn("Noted.")
    assert rows(agent, "compactions")
    assert "recall_history" not in tool_names(sim.turns[-1])


def test_a_recall_alone_continues_the_same_message(compacted, sim, stream):
    first, second = [thinking(), text("Looking."), recall(ref="m4")], [thinking(), text("Found."), call("read")]
    reply = sdk_turn(compacted, first, second, stream=stream)
    assert (kinds(reply), reply.stop_reason) == (["thinking", "text", "thinking", "text", "read"], "tool_use")
    assert filler("src/file_3.py", 1500) in sim.turns[-1].messages[-1]["content"][0]["content"][0]["text"]
    compacted.answer("ok")
    goes_on_unbroken(compacted)


def test_a_recall_beside_the_client_s_tool_is_answered_on_the_next_request(compacted, sim, stream):
    calls = [call("read", path="a"), recall(ref="m4"), call("read", path="b")]
    assert kinds(sdk_turn(compacted, [thinking(), *calls], stream=stream)) == ["thinking", "read", "read"]
    compacted.answer("A", "B")
    goes_on_unbroken(compacted)
    made, answered = sim.turns[-2].messages[-2:]
    assert made["content"][1:] == calls
    assert {block["tool_use_id"] for block in answered["content"]} == {each["id"] for each in calls}


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside"])
def test_hidden_rounds_survive_a_restart_and_an_altered_echo(compacted, sim, beside):
    edit = call("edit", path="a.py", n=1.0)
    first = [thinking(), text("Looking. "), recall(ref="m4")]
    echo = compacted.turn(*([[*first, edit]] if beside else [first, [thinking(), edit, text("Edited.")]]))
    echo.sort(key=lambda block: block["type"] == "tool_use")
    echo[1]["text"], echo[-1]["input"] = "Looking.", {"n": 1, "path": "a.py", "replace_all": False}
    compacted.answer("ok")
    compacted.proxy.restart()
    goes_on_unbroken(compacted)
    assert edit in [block for each in sim.turns[-1].messages for block in each["content"]]


@pytest.mark.parametrize("blank", ["", "\n\n"])
@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside"])
def test_blank_text_is_not_sent_back(compacted, beside, blank, stream):
    first, read = [thinking(), text(blank), recall(ref="m4")], call("read")
    sdk_turn(compacted, *([[*first, read]] if beside else [first, [text(blank), read]]), stream=stream)
    echo = compacted.history[-1]
    echo["content"] = [block for block in echo["content"] if block["type"] != "text"]
    compacted.answer("ok")
    goes_on_unbroken(compacted)


@pytest.mark.parametrize("before", [[], [thinking(), text("So.")]], ids=["alone", "after-text"])
def test_thinking_that_was_cut_off_is_not_sent_back(compacted, before):
    cut_off = Reply([*before, thinking()], "max_tokens")
    compacted.turn([thinking(), text("Looking."), recall(ref="m4")], cut_off).pop()
    compacted.say("Go on.")
    goes_on_unbroken(compacted)
    assert "[m4: " in flat(compacted.sim.turns[-1].messages)


def test_a_spilled_result_is_recalled_in_pages_after_a_restart_and_a_day(start, sim, clock):
    agent = start(budget_tokens=80_000).agent()
    agent.work(1, chars=250_000)
    agent.work(1)
    assert agent.stages == "spill"
    agent.proxy.restart()
    clock.advance(86_400)
    agent.turn([recall(ref="m2.0", offset=100_000)], "Found.")
    page = sim.turns[-1].messages[-1]["content"][0]["content"][0]["text"]
    assert page.partition("\n")[2] == filler("src/file_1.py", 250_000)[100_000:120_000]


def test_another_caller_s_ref_finds_nothing(start, sim):
    proxy, session = start(own_tools="always"), {"x-compact-session": "shared"}
    proxy.agent().work(3, headers=session)
    proxy.agent(key="another").turn([recall(ref="m2"), recall(query="says little")], "No.", headers=session)
    by_ref, by_query = sim.turns[-1].messages[-1]["content"]
    assert ("there is no m2" in flat(by_ref), "No line holds" in flat(by_query)) == (True, True)


def test_a_reply_of_text_alone_is_known_too(compacted, stream):
    sdk_turn(compacted, [thinking(), recall(ref="m0")], [thinking(), text("It was the build.")], stream=stream)
    compacted.say("Thanks.")
    goes_on_unbroken(compacted)


def test_of_two_replies_to_one_request_the_echoed_one_is_put_back(compacted, sim):
    compacted.turn([thinking(), recall(ref="m4")], [thinking(), call("read")])
    kept = compacted.history.pop()
    compacted.turn([thinking(), recall(ref="m6")], [thinking(), call("read")])
    compacted.history[-1] = kept
    compacted.answer("ok")
    compacted.work(1)
    assert "[m4: " in flat(sim.turns[-1].messages)
    assert "[m6: " not in flat(sim.turns[-1].messages)
    assert not sim.rejections


def test_the_tools_are_still_answered_when_compaction_is_off(compacted, sim):
    assert compacted.turn([recall(ref="m4"), call("compact")], "Done.", headers=OFF) == [text("Done.")]
    page, refusal = sim.turns[-1].messages[-1]["content"]
    assert "[m4: " in flat(page)
    assert refusal["is_error"]
    assert not sim.summaries


def test_a_stream_has_one_start_one_end_and_no_gap(compacted, sim):
    compacted.fields["stream"] = True
    sim.script([recall(ref="m2"), text("One.")], [text("Two."), recall(ref="m0")], [text("Three.")])
    events = events_in(compacted.send().content)
    assert [e["type"] for e in events if e["type"].startswith("message")] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    assert [e["index"] for e in events if e["type"] == "content_block_stop"] == [0, 1, 2]
    assert "recall_history" not in flat(events)


def test_text_before_a_hidden_round_is_not_held_back(compacted, sim):
    heard = Event()
    sim.script([text("Looking."), recall(ref="m4")], lambda _: "Found." if heard.wait(PATIENCE) else "Late.")
    said = ""
    with sdk(compacted.proxy) as client, client.messages.stream(**compacted.body()) as stream:
        for piece in stream.text_stream:
            if (said := said + piece) == "Looking.":
                heard.set()
    assert said == "Looking.Found."


def test_usage_is_the_last_round_s_and_the_record_has_them_all(compacted, sim, stream):
    usage = sdk_turn(compacted, [recall(ref="m4")], "Found.", stream=stream).usage
    first, last = (each.usage for each in sim.turns[-2:])
    assert usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens == last.prompt
    row, both = rows(compacted, "turns")[-1], first + last
    assert row["hidden_rounds"] == 1
    assert (row["usage"]["cache_read"], row["usage"]["output"]) == (both.read, both.output)
    assert row["savings"]["cost"] == pytest.approx(both.cost(read=0.05) - 5 * last.output, abs=0.1)
    assert "[m4: " in flat(compacted.proxy.read(f"/sessions/{compacted.session}/view")["messages"][-1])


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_the_cache_is_still_found_after_many_hidden_rounds(proxy, sim, ttl):
    agent = proxy.agent(marks=False)
    agent.work_until_compacted()
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
    marked = agent.history[-1]["content"][0]
    marked |= marker
    agent.turn(*([thinking(), text("Again."), recall(query="absent")] for _ in range(8)), [call("read")])
    del marked["cache_control"]
    agent.answer("ok")
    agent.history[-1]["content"][0] |= marker
    agent.turn("Done.")
    for before, after in zip(sim.turns[-10:], sim.turns[-9:], strict=False):
        assert after.usage.read == before.usage.prompt
        assert flat(after.messages).count("cache_control") == flat(after.messages).count(f'"{ttl}"') == 1


def test_a_model_that_only_recalls_is_warned_and_then_stopped(compacted, sim, stream):
    before = len(sim.turns)
    reply = sdk_turn(compacted, *([thinking(), recall(query="absent")] for _ in range(9)), stream=stream)
    assert len(sim.turns) - before == 9
    assert "last use of these tools" in flat(sim.turns[-1].messages[-1])
    assert (reply.stop_reason, set(kinds(reply))) == ("end_turn", {"thinking", "text"})
    assert "after 8 rounds" in reply.content[-1].text
    compacted.say("Go on.")
    goes_on_unbroken(compacted)


def test_large_pages_are_compacted_within_the_reply_but_never_unseen(start, sim, stream):
    agent = start().agent()
    agent.work(6, chars=9000)
    before = len(sim.turns)
    pages = [[thinking(), recall(ref="m2"), recall(ref="m4")] for _ in range(8)]
    sdk_turn(agent, *pages, [thinking(), call("read")], stream=stream)
    for request in sim.turns[before + 1 :]:
        assert flat(request.messages[-1]).count("go on with offset") == 2
        assert request.usage.prompt < 10_000
    agent.answer("ok")
    agent.work(2)
    assert not sim.rejections


def test_a_call_that_was_cut_off_is_neither_answered_nor_shown(compacted, stream):
    reply = sdk_turn(compacted, Reply([thinking(), "Looking.", recall()], "max_tokens"), stream=stream)
    assert (kinds(reply), reply.stop_reason) == (["thinking", "text"], "max_tokens")
    compacted.say("Go on.")
    goes_on_unbroken(compacted)


@pytest.mark.parametrize(
    "fault",
    [
        lambda call: call.reply(b"{}", 529),
        lambda call: call.stream(error_event("overloaded_error", "Overloaded")),
        Call.reset,
    ],
    ids=["status", "event", "reset"],
)
def test_a_passing_fault_in_a_later_round_is_retried(offering, raw, fault):
    raw.script += [lambda call: call.stream(*sse(text("Looking."), recall(ref="m0"))), fault]
    raw.default = lambda call: call.stream(*sse(text("Found.")))
    with sdk(offering) as client, client.messages.stream(**HELLO) as stream:
        assert stream.get_final_text() == "Looking.Found."


def test_a_later_round_that_breaks_midway_is_not_said_twice(offering, raw):
    raw.script += [lambda call: call.stream(*sse(recall(ref="m0"))), lambda call: call.stream(*sse()[:4])]
    assert events_in(offering.http.post("/v1/messages", json=HELLO, headers=AUTH).content)[-1]["type"] == "error"
    assert len(raw.calls) == 2


@pytest.mark.parametrize(
    "body", [b"<html>\n\nNo.</html>", json.dumps({"error": {"message": "No."}}, indent=1).encode()]
)
@pytest.mark.parametrize("status", [200, 400])
def test_any_error_in_a_later_round_becomes_an_event(offering, raw, body, status):
    raw.script += [lambda call: call.stream(*sse(recall(ref="m0"))), lambda call: call.reply(body, status)]
    with sdk(offering) as client, pytest.raises(anthropic.APIStatusError), client.messages.stream(**HELLO) as stream:
        stream.get_final_message()


def test_blocks_that_come_with_a_later_start_reach_the_client(offering, raw):
    later = [event(type="message_start", message=message(text("Found."))), *sse()[-2:]]
    raw.script += [lambda call: call.stream(*sse(text("So."), recall(ref="m0"))), lambda call: call.stream(*later)]
    with sdk(offering) as client, client.messages.stream(**HELLO) as stream:
        assert stream.get_final_text() == "So.Found."


def test_after_a_lasting_error_in_a_later_round_the_request_can_be_sent_again(compacted, stream):
    with pytest.raises(anthropic.APIStatusError, match="Busy"):
        sdk_turn(compacted, [thinking(), recall(ref="m4")], *[Refusal(529, "Busy")] * 3, stream=stream)
    compacted.work(2)
    assert not compacted.sim.rejections


def test_an_overflow_in_a_later_round_is_compacted_away(compacted, sim, stream):
    compacted.work(3)
    too_long = Refusal(400, "prompt is too long")
    reply = sdk_turn(compacted, [thinking(), recall(ref="m4")], too_long, [thinking(), call("read")], stream=stream)
    assert kinds(reply) == ["thinking", "thinking", "read"]
    assert "[Reactive compact]" in flat(sim.turns[-1].messages)
    assert "[m4: " in flat(sim.turns[-1].messages[-1])
    compacted.answer("ok")
    goes_on_unbroken(compacted)


def test_compact_summarises_at_once_with_its_focus(compacted, sim, stream):
    compacted.work(3)
    reply = sdk_turn(compacted, [thinking(), call("compact", focus="lexer")], [thinking(), call("read")], stream=stream)
    assert kinds(reply) == ["thinking", "thinking", "read"]
    assert "lexer" in flat(sim.summaries[-1].messages[-1])
    assert "[Compacted]" in flat(sim.turns[-1].messages)
    compacted.answer("ok")
    goes_on_unbroken(compacted)
    assert [row["trigger"] for row in rows(compacted, "compactions")] == ["auto", "tool"]


def test_compact_waits_for_a_write_in_the_same_batch(compacted, sim):
    compacted.work(3)
    write, before = call("edit", path="notes.md"), len(sim.summaries)
    assert compacted.turn([call("compact"), write]) == [write]
    assert len(sim.summaries) == before
    compacted.answer("Wrote notes.md")
    compacted.send()
    compacted.work(1)  # the same request again
    *_, made, answered = sim.turns[-1].messages
    assert (write in made["content"], "Wrote notes.md" in flat(answered)) == (True, True)
    assert "[Compacted]" in flat(sim.turns[-1].messages)
    assert len(sim.summaries) == before + 1
    goes_on_unbroken(compacted)


def test_compact_with_nothing_to_gain_says_so(start, sim):
    agent = start(own_tools="always").agent()
    agent.work(1, chars=50)
    agent.turn([call("compact")], "Fine.")
    assert "too little to gain" in flat(sim.turns[-1].messages[-1])
    assert not sim.summaries


@pytest.mark.parametrize(("chars", "summaries"), [(1500, 1), (20, 0)], ids=["worth-it", "nothing-to-gain"])
def test_a_client_s_own_compact_is_honoured(proxy, sim, chars, summaries):
    agent = proxy.agent(tools=[*TOOLS, COMPACT])
    agent.work(6, chars)
    assert agent.turn([call("compact", focus="lexer")])[0]["name"] == "compact"
    agent.answer("Compacting.")
    agent.work(1)
    assert ["lexer" in flat(each.messages[-1]) for each in sim.summaries] == [True] * summaries
    assert tool_names(sim.turns[-1]).count("compact") == 1
