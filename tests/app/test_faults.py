"""Whichever of the proxy's own functions fails in a turn, the client gets its reply."""

import asyncio
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import proxy as package
from proxy.simulator import call, text, thinking
from tests.app.support import Background, metric, rows, sdk_turn
from tests.relay.support import NOW, OFF, events_in, recall, tool_names
from tests.support import flat

SOURCE = Path(package.__file__).parent
DECIDING = tuple(str(SOURCE / name) for name in ("relay", "planner", "tools", "compaction/pipeline.py"))
PRIVATE = "words of the conversation"
ANSWER = "The answer."


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """A profiler sees only its own thread."""

    async def inline(work, *arguments):
        return work(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", inline)


@contextmanager
def watching_calls(watch):
    """Python removes a profiler that raises, so a fault happens once."""

    def profile(frame, event, _):
        code = frame.f_code
        is_step = code.co_filename.startswith(DECIDING) and code.co_name.isidentifier()  # not a comprehension
        if event == "call" and is_step and in_turn(frame.f_back):
            watch(code)

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def in_turn(frame):
    """From the reading of the request on. Before that there are no bytes to send, and no client to answer."""
    while frame and frame.f_code.co_name not in ("_parse", "_facts", "run"):
        frame = frame.f_back
    return bool(frame) and frame.f_code.co_filename.startswith(DECIDING)


def failing_at(target, reached):
    def watch(code):
        if code is target:
            reached.append(code)
            raise KeyError(PRIVATE)

    return watching_calls(watch)


def recalls_then_answers(request):
    has_recalled = "recall_history" in flat(request.messages[-2])
    may_recall = "recall_history" in tool_names(request)
    return [thinking(), recall(ref="m2") if may_recall and not has_recalled else text(ANSWER)]


def last_words(response):
    if not (events := events_in(response.content)):
        return response.json()["content"][-1].get("text")
    is_whole = events[-1]["type"] == "message_stop"
    return is_whole and "".join(event.get("delta", {}).get("text", "") for event in events)


@pytest.mark.parametrize("shadow", [False, True], ids=["live", "shadow"])
async def test_the_client_gets_its_reply_whichever_step_fails(start, sim, caplog, shadow, stream):
    proxy, sim.model, background = await start(shadow=shadow), recalls_then_answers, Background()

    async def turn(number, watching):
        """One with a cut, a summary and a hidden round, in a conversation that the proxy knows."""
        agent = proxy.agent(key=f"key-{number}")
        agent.work_directly(3, chars=3000)
        await agent.work(1)
        with watching:
            agent.fields["stream"] = stream
            response = await agent.send(NOW)
        await background.ended()
        return response

    steps, reached, lost = {}, [], []
    await turn("first", watching_calls(steps.setdefault))
    assert {"compact", "lineage", "body", "summarise" if not shadow else "steps"} <= {code.co_name for code in steps}
    for number, code in enumerate(steps):
        response = await turn(number, failing_at(code, reached))
        if response.status_code != 200 or last_words(response) != ANSWER:
            lost.append((code.co_qualname, response.text[-200:]))
    assert lost == []
    assert len(reached) > 0.9 * len(steps)  # a few run only in a process's first turn
    assert PRIVATE not in caplog.text


def broken(*_, **__):
    raise ValueError(PRIVATE)


async def test_the_client_s_own_bytes_are_sent_and_it_is_told(agent, sim, monkeypatch, caplog):
    monkeypatch.setattr("proxy.planner.outgoing.Outgoing.body", broken)
    await agent.turn(ANSWER)
    response = agent.responses[-1]
    assert sim.turns[-1].raw == response.request.content
    assert response.headers["x-compact-fallback"] == "fault"
    assert agent.session == agent.responses[0].headers["x-compact-session"]
    assert await metric(agent.proxy, "fallbacks_total", to="fault") == 1
    assert "ValueError" in caplog.text


@pytest.mark.parametrize("step", ["recorder.Recorder.replied", "splice.joined", "recorder.describe_turn"])
async def test_a_reply_that_was_paid_for_is_not_bought_again(agent, sim, monkeypatch, stream, step):
    monkeypatch.setattr(f"proxy.relay.{step}", broken)
    before = len(sim.turns)
    reply = await sdk_turn(agent, ANSWER, stream=stream)
    assert (reply.content[-1].text, reply.stop_reason, len(sim.turns) - before) == (ANSWER, "end_turn", 1)
    assert len(await rows(agent, "turns")) == 7


async def test_a_fault_after_a_cut_is_not_refused_for_stale_thinking(compacted, sim, monkeypatch, stream):
    await compacted.work(2)
    monkeypatch.setattr("proxy.planner.outgoing.Outgoing.body", broken)
    reply = await sdk_turn(compacted, ANSWER, stream=stream)
    assert reply.content[-1].text == ANSWER
    assert "file_1.py" in flat(sim.turns[-1].messages)


async def test_a_fault_between_hidden_rounds_ends_in_one_whole_reply(compacted, sim, monkeypatch, stream):
    monkeypatch.setattr("proxy.planner.turn.UpstreamReply.read", broken)
    reply = await sdk_turn(compacted, [thinking(), recall(ref="m2")], [call("read", path="a.py")], stream=stream)
    assert [block.name for block in reply.content if block.type == "tool_use"] == ["read"]
    compacted.answer("Its text.")
    monkeypatch.undo()
    await compacted.work(1)


async def test_tokens_are_counted_in_spite_of_a_fault(agent, monkeypatch):
    monkeypatch.setattr("proxy.relay.turn.counting", broken)
    agent.fields["max_tokens"] = None
    assert (await agent.send(path="/v1/messages/count_tokens")).json()["input_tokens"] > 1000


async def test_faults_in_summaries_trip_the_breaker_and_log_no_text(proxy, sim, monkeypatch, caplog):
    monkeypatch.setattr("proxy.relay.own_calls.read_reply", broken)
    for number in range(5):
        (agent := proxy.agent(f"Task {number}.")).work_directly(6)
        await agent.turn(ANSWER, headers=NOW)
        assert (await rows(agent, "turns"))[-1]["stages"]
    assert len(sim.summaries) == await metric(proxy, "summary_failures_total") == 3
    assert PRIVATE not in caplog.text


async def test_off_works_after_the_checkpoint_is_lost(compacted, start, sim, tmp_path):
    await compacted.work(2)
    compacted.proxy = await start(data_dir=tmp_path / "empty")
    await compacted.work(1, headers=OFF)
    before = len(sim.turns)
    await compacted.work(2, headers=OFF)
    assert len(sim.turns) - before == 2
    assert "recall_history" not in tool_names(sim.turns[-1])
    assert "messages archived" not in flat(sim.turns[-1].messages)


@pytest.mark.parametrize(("settings", "key"), [({"shadow": True}, "key"), ({"preset": "balanced"}, "sk-ant-oat01-x")])
async def test_where_the_proxy_only_watches_stale_thinking_is_the_client_s(start, sim, settings, key):
    await (agent := (await start(**settings)).agent(key=key)).work(3)
    agent.history[0]["content"][0]["text"] = "Another task."
    assert ((await agent.send()).status_code, len(sim.turns)) == (400, 4)
