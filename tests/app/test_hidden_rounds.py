"""The proxy answers its own tools, and the client sees one ordinary message."""

import anthropic
import pytest

from proxy.planner import turn
from proxy.simulator import Refusal, Reply, call, text, thinking
from tests.app.support import rows, sdk_turn
from tests.relay.support import events_in, recall
from tests.support import filler, flat


def kinds(reply):
    return [getattr(block, "name", block.type) for block in reply.content]


async def goes_on_unbroken(agent):
    breaks = agent.sim.cache_breaks
    await agent.work(2, chars=50)
    assert (agent.sim.cache_breaks, dict(agent.sim.rejections)) == (breaks, {})


async def test_a_recall_alone_continues_the_same_message(compacted, sim, stream):
    first, second = [thinking(), text("Looking."), recall(ref="m4")], [thinking(), text("Found."), call("read")]
    reply = await sdk_turn(compacted, first, second, stream=stream)
    assert (kinds(reply), reply.stop_reason) == (["thinking", "text", "thinking", "text", "read"], "tool_use")
    assert filler("src/file_3.py", 1500) in sim.turns[-1].messages[-1]["content"][0]["content"][0]["text"]
    compacted.answer("ok")
    await goes_on_unbroken(compacted)


async def test_a_recall_beside_the_client_s_tool_is_answered_on_the_next_request(compacted, sim, stream):
    calls = [call("read", path="a"), recall(ref="m4"), call("read", path="b")]
    assert kinds(await sdk_turn(compacted, [thinking(), *calls], stream=stream)) == ["thinking", "read", "read"]
    compacted.answer("A", "B")
    await goes_on_unbroken(compacted)
    made, answered = sim.turns[-2].messages[-2:]
    assert made["content"][1:] == calls
    assert {block["tool_use_id"] for block in answered["content"]} == {each["id"] for each in calls}


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside"])
async def test_hidden_rounds_survive_a_restart_and_an_altered_echo(compacted, sim, beside):
    edit = call("edit", path="a.py", n=1.0)
    first = [thinking(), text("Looking. "), recall(ref="m4")]
    echo = await compacted.turn(*([[*first, edit]] if beside else [first, [thinking(), edit, text("Edited.")]]))
    echo.sort(key=lambda block: block["type"] == "tool_use")
    echo[1]["text"], echo[-1]["input"] = "Looking.", {"n": 1, "path": "a.py", "replace_all": False}
    compacted.answer("ok")
    await compacted.proxy.restart()
    await goes_on_unbroken(compacted)
    assert edit in [block for each in sim.turns[-1].messages for block in each["content"]]


@pytest.mark.parametrize("blank", ["", "\n\n"])
@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside"])
async def test_blank_text_is_not_sent_back(compacted, beside, blank, stream):
    first, read = [thinking(), text(blank), recall(ref="m4")], call("read")
    await sdk_turn(compacted, *([[*first, read]] if beside else [first, [text(blank), read]]), stream=stream)
    echo = compacted.history[-1]
    echo["content"] = [block for block in echo["content"] if block["type"] != "text"]
    compacted.answer("ok")
    await goes_on_unbroken(compacted)


async def test_a_spilled_result_is_recalled_in_pages_after_a_restart_and_a_day(start, sim, clock):
    agent = (await start(budget_tokens=80_000)).agent()
    await agent.work(1, chars=250_000)
    await agent.work(1)
    assert agent.stages == "spill"
    await agent.proxy.restart()
    clock.advance(86_400)
    await agent.turn([recall(ref="m2.0", offset=100_000)], "Found.")
    page = sim.turns[-1].messages[-1]["content"][0]["content"][0]["text"]
    assert page.partition("\n")[2] == filler("src/file_1.py", 250_000)[100_000:120_000]


async def test_another_caller_s_ref_finds_nothing(start, sim):
    proxy, session = await start(own_tools="always"), {"x-compact-session": "shared"}
    await proxy.agent().work(3, headers=session)
    await proxy.agent(key="another").turn([recall(ref="m2"), recall(query="says little")], "No.", headers=session)
    by_ref, by_query = sim.turns[-1].messages[-1]["content"]
    assert ("there is no m2" in flat(by_ref), "No line holds" in flat(by_query)) == (True, True)


async def test_of_two_replies_to_one_request_the_echoed_one_is_put_back(compacted, sim):
    await compacted.turn([thinking(), recall(ref="m4")], [thinking(), call("read")])
    kept = compacted.history.pop()
    await compacted.turn([thinking(), recall(ref="m6")], [thinking(), call("read")])
    compacted.history[-1] = kept
    compacted.answer("ok")
    await compacted.work(1)
    assert "[m4: " in flat(sim.turns[-1].messages)
    assert "[m6: " not in flat(sim.turns[-1].messages)
    assert not sim.rejections


async def test_a_stream_has_one_start_one_end_and_no_gap(compacted, sim):
    compacted.fields["stream"] = True
    sim.script([recall(ref="m2"), text("One.")], [text("Two."), recall(ref="m0")], [text("Three.")])
    events = events_in((await compacted.send()).content)
    assert [e["type"] for e in events if e["type"].startswith("message")] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    assert [e["index"] for e in events if e["type"] == "content_block_stop"] == [0, 1, 2]
    assert "recall_history" not in flat(events)


async def test_usage_is_the_last_round_s_and_the_record_has_them_all(compacted, sim, stream):
    usage = (await sdk_turn(compacted, [recall(ref="m4")], "Found.", stream=stream)).usage
    first, last = (each.usage for each in sim.turns[-2:])
    assert usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens == last.prompt
    row, both = (await rows(compacted, "turns"))[-1], first + last
    assert row["hidden_rounds"] == 1
    assert (row["usage"]["cache_read"], row["usage"]["output"]) == (both.read, both.output)
    assert row["savings"]["cost"] == pytest.approx(both.cost(read=0.05) - 5 * last.output, abs=0.1)
    assert "[m4: " in flat((await compacted.proxy.read(f"/sessions/{compacted.session}/view"))["messages"][-1])


async def test_a_model_that_only_recalls_is_warned_and_then_stopped(compacted, sim, stream):
    before = len(sim.turns)
    reply = await sdk_turn(compacted, *([thinking(), recall(query="absent")] for _ in range(9)), stream=stream)
    assert len(sim.turns) - before == 9
    assert "last use of these tools" in flat(sim.turns[-1].messages[-1])
    assert (reply.stop_reason, set(kinds(reply))) == ("end_turn", {"thinking", "text"})
    assert "after 8 rounds" in reply.content[-1].text
    compacted.say("Go on.")
    await goes_on_unbroken(compacted)


async def test_a_call_that_was_cut_off_is_neither_answered_nor_shown(compacted, stream):
    reply = await sdk_turn(compacted, Reply([thinking(), "Looking.", recall()], "max_tokens"), stream=stream)
    assert (kinds(reply), reply.stop_reason) == (["thinking", "text"], "max_tokens")
    compacted.say("Go on.")
    await goes_on_unbroken(compacted)


async def test_after_a_lasting_error_in_a_later_round_the_request_can_be_sent_again(compacted, stream, monkeypatch):
    monkeypatch.setattr(turn, "LATER_ROUND_PAUSES", (0, 0))
    with pytest.raises(anthropic.APIStatusError, match="Busy"):
        await sdk_turn(compacted, [thinking(), recall(ref="m4")], *[Refusal(529, "Busy")] * 3, stream=stream)
    await compacted.work(2)
    assert not compacted.sim.rejections


async def test_a_reply_of_text_alone_is_known_too(compacted, stream):
    await sdk_turn(compacted, [thinking(), recall(ref="m0")], [thinking(), text("It was the build.")], stream=stream)
    compacted.say("Thanks.")
    await goes_on_unbroken(compacted)


@pytest.mark.parametrize(
    ("first", "trigger"),
    [
        ([[thinking(), call("compact", focus="lexer")]], "tool"),
        ([[thinking(), recall(ref="m4")], Refusal(400, "prompt is too long")], "reactive"),
    ],
    ids=["compact", "overflow"],
)
async def test_a_compaction_between_rounds_does_not_show_in_the_message(compacted, first, trigger, stream):
    await compacted.work(3)
    reply = await sdk_turn(compacted, *first, [thinking(), call("read")], stream=stream)
    assert kinds(reply) == ["thinking", "thinking", "read"]
    compacted.answer("ok")
    await goes_on_unbroken(compacted)
    assert [row["trigger"] for row in await rows(compacted, "compactions")] == ["auto", trigger]
