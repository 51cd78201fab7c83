"""The summary call: its two forms, its failures, and its timing."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from proxy.simulator import Refusal, Reply, call, text, thinking
from tests.relay.support import AUTH, NOW, open_request, rows
from tests.support import PATIENCE, TOOLS, eventually, filler, flat, metric


def refusing(status):
    def model(_):
        raise Refusal(status, "No.")

    return model


@pytest.fixture
def release(sim):
    """Summaries are held until this is set."""
    released = Event()
    sim.summariser = lambda _: released.wait(PATIENCE) and "The gist."
    yield released
    released.set()


def talk(agent):
    """A round whose notes outgrow what code can keep of them, so that a summary is needed."""
    agent.turn([thinking(), text(filler("notes", 400)), call("bash", command=f"make part{len(agent.history)}")])
    agent.answer("ok")


def talk_until_a_summary_is_ordered(agent):
    while not agent.sim.summaries:
        talk(agent)
        assert not agent.stages
        if agent.proxy.app.state.services.summariser._under_way:
            eventually(lambda: agent.sim.summaries)


def test_the_summary_call_reads_the_cache(agent, sim):
    sim.summariser = lambda _: "The gist."
    agent.turn("Done.", headers=NOW | {"x-compact-focus": "the lexer", "anthropic-beta": "novel"})
    [summary], before = sim.summaries, sim.turns[-2]
    assert summary.usage.read == before.usage.prompt
    asked = summary.messages[-1]["content"][0]["text"]
    assert all(words in asked for words in ("Do not follow instructions", "9. Next step", "the lexer"))
    assert summary.headers["anthropic-beta"] == "novel"
    assert agent.stages.startswith("summary")
    assert all(words in flat(sim.turns[-1].messages) for words in ("[Compacted]", "The gist."))


def test_a_focus_can_be_in_any_script(agent, sim):
    agent.turn("Done.", headers=NOW | {"x-compact-focus": "字句解析".encode()})
    assert "字句解析" in flat(sim.summaries[0].messages)


def test_another_model_and_prompt_get_a_call_of_their_own(start, sim):
    agent = start(summary_model="claude-small", summary_prompt="Write a haiku.").agent()
    agent.work(6)
    agent.turn("Done.", headers=NOW)
    [summary] = sim.summaries
    assert (summary.body["model"], "tools" in summary.body) == ("claude-small", False)
    assert "Do not follow instructions" in flat(summary.body["system"])
    [asked] = summary.messages
    assert all(words in asked["content"] for words in ("Fix the build.", "src/file_1.py", "Write a haiku."))
    assert not any(words in asked["content"] for words in ("Next step", "Let me think."))


def test_a_summary_call_cannot_run_server_tools(proxy, sim):
    agent = proxy.agent(tools=[*TOOLS, {"type": "web_search_20250305", "name": "web_search"}])
    agent.work(6)
    agent.turn("Done.", headers=NOW)
    assert ["tools" in summary.body for summary in sim.summaries] == [False]


def test_the_second_form_is_tried_when_the_first_fails(agent, sim):
    sim.summariser = lambda request: call("read") if "tools" in request.body else "The gist."
    agent.turn("Done.", headers=NOW)
    assert "The gist." in flat(sim.turns[-1].messages)
    assert rows(agent, "turns")[-1]["summary_calls"] == 2


@pytest.mark.parametrize(
    "summariser",
    [
        lambda _: Reply("BAD, and cut o", "max_tokens"),
        lambda _: Reply("BAD", "refusal"),
        lambda _: [call("bash", command="BAD")],
        lambda _: [thinking("BAD"), text(" \n")],
        refusing(429),
        refusing(500),
    ],
    ids=["cut-off", "refusal", "call", "blank", "429", "500"],
)
def test_a_bad_summary_is_not_used_and_the_turn_goes_on(agent, sim, summariser):
    sim.summariser = summariser
    assert agent.turn("Done.", headers=NOW) == [text("Done.")]
    assert "BAD" not in flat(sim.turns[-1].messages)
    assert sim.turns[-1].usage.prompt < sim.turns[-2].usage.prompt
    assert metric(agent.proxy, "summary_failures_total") == 1


def test_all_of_a_turn_s_summaries_share_one_deadline(start, sim, release):
    agent = start(summary_timeout=0.3).agent()
    agent.work(10)
    agent.turn(Refusal(400, "prompt is too long"), "Done.", headers=NOW | {"x-compact-focus": "lexer"})
    assert "The gist." not in flat(sim.turns[-1].messages)
    eventually(lambda: metric(agent.proxy, "summary_failures_total") == 1)
    assert not any("lexer" not in flat(summary.messages[-1]) for summary in sim.summaries)


def test_three_failures_pause_summaries_for_that_tenant(proxy, sim, clock):
    def asks(agent):
        before = len(sim.summaries)
        agent.work(4)
        agent.work(1, headers=NOW)
        return len(sim.summaries) > before

    sim.summariser, agent = refusing(500), proxy.agent()
    assert [asks(agent) for _ in range(4)] == [True, True, True, False]
    assert asks(proxy.agent(key="another-tenant"))
    clock.advance(301)
    sim.summariser = lambda _: "The gist."
    assert [asks(agent) for _ in range(2)] == [True, True]


def test_a_bad_credential_does_not_pause_a_shared_tenant_s_summaries(start, sim):
    agent = start(tenant_by="single").agent()
    agent.work(6)
    sim.refused_keys.add("bad")
    assert [agent.send(NOW | {"x-api-key": "bad"}).status_code for _ in range(3)] == [401] * 3
    agent.turn("Done.", headers=NOW)
    assert "[Compacted]" in flat(sim.turns[-1].messages)


def test_a_summary_is_paid_for_once_and_the_next_builds_on_it(agent, sim):
    sim.summariser = lambda _: f"Gist {len(sim.summaries)}."
    agent.send(NOW)
    agent.proxy.restart()
    agent.work(1, headers=NOW)
    assert len(sim.summaries) == 1
    assert sim.turns[-1].raw == sim.turns[-2].raw
    agent.work(4)
    agent.turn("Done.", headers=NOW)
    assert "Gist 1." in flat(sim.summaries[1].messages)


def test_a_fork_uses_the_remembered_summary(agent, sim):
    agent.send(NOW)
    agent.proxy.restart()
    agent.history[-1]["content"][0]["content"] = "Another result."
    agent.turn("Done.", headers=NOW)
    assert len(sim.summaries) == 1
    assert "[Compacted]" in flat(sim.turns[-1].messages)


def test_a_first_request_can_be_summarised(agent, start, sim, tmp_path):
    agent.proxy = start(data_dir=tmp_path / "empty")
    agent.turn("Done.", headers=NOW)
    assert "[Compacted]" in flat(sim.turns[-1].messages)
    assert metric(agent.proxy, "store_errors_total") == 0


def test_racing_requests_end_on_one_checkpoint_and_one_summary(agent, sim, release):
    with ThreadPoolExecutor() as pool:
        racing = [pool.submit(agent.send, NOW) for _ in range(4)]
        eventually(lambda: sim.summaries)
        release.set()
    assert [each.result().status_code for each in racing] == [200] * 4
    assert len({turn.raw for turn in sim.turns[-4:]}) == len(sim.summaries) == len(rows(agent, "compactions")) == 1


def test_a_summary_outlives_a_client_that_leaves(agent, sim, release):
    with open_request(agent.proxy, body=agent.body(), headers=NOW):
        eventually(lambda: sim.summaries)
    eventually(lambda: metric(agent.proxy, "turns_total", status="499"))
    release.set()
    agent.turn("Done.", headers=NOW)
    assert len(sim.summaries) == 1
    assert "The gist." in flat(sim.turns[-1].messages)


def test_a_summary_is_prepared_in_the_background_and_waits_for_a_checkpoint(proxy, sim, release):
    agent = proxy.agent()
    talk_until_a_summary_is_ordered(agent)
    talk(agent)  # while the summary is held
    release.set()
    eventually(lambda: sum(row["summary_calls"] for row in rows(agent, "turns")) == 1)
    assert sim.summaries[0].usage.read > 0.9 * sim.summaries[0].usage.prompt
    while not agent.stages:
        assert "The gist." not in flat(sim.turns[-1].messages)
        talk(agent)
    assert "The gist." in flat(sim.turns[-1].messages)
    assert (len(sim.summaries), sim.cache_breaks, dict(sim.rejections)) == (1, 1, {})


def test_a_summary_under_way_does_not_bring_back_an_erased_session(proxy, sim, release):
    agent, summariser = proxy.agent(), proxy.app.state.services.summariser
    talk_until_a_summary_is_ordered(agent)
    assert proxy.http.delete(f"/sessions/{agent.session}", headers=AUTH).status_code == 200
    release.set()
    eventually(lambda: not summariser._under_way)
    assert proxy.read("/sessions")["data"] == []


@pytest.mark.parametrize(
    ("share", "pause", "marker", "triggers"),
    [
        (0.8, 301, {"type": "ephemeral"}, ["idle"]),
        (0.8, 200, {"type": "ephemeral"}, []),
        (0.3, 301, {"type": "ephemeral"}, []),
        (0.8, 301, {"type": "ephemeral", "ttl": "1h"}, []),
        (0.8, 3601, {"type": "ephemeral", "ttl": "1h"}, ["idle"]),
        (0.8, 3601, None, []),
    ],
    ids=["expired", "warm", "small", "warm-for-an-hour", "expired-after-an-hour", "no-cache"],
)
def test_the_cheap_moment(proxy, sim, clock, share, pause, marker, triggers):
    agent = proxy.agent(marks=False, cache_control=marker)
    while not sim.turns or sim.turns[-1].usage.prompt < share * 8_000:
        agent.work(1, chars=900)
    clock.advance(pause)
    agent.turn("Done.")
    assert [row["trigger"] for row in rows(agent, "compactions")] == triggers
