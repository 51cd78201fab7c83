"""The summary call: its two forms, its failures, and its timing."""

import pytest

from proxy.simulator import Refusal, Reply, call, text, thinking
from tests.planner.support import NOW
from tests.support import MODEL, TOOLS, filler, flat


def refusing(status):
    def model(_):
        raise Refusal(status, "No.")

    return model


def talk(agent):
    """A round whose notes outgrow what code can keep of them, so that a summary is needed."""
    agent.turn(
        [
            thinking(),
            text(filler(f"notes {len(agent.history)}", 400)),
            call("bash", command=f"make part{len(agent.history)}"),
        ]
    )
    agent.answer("ok")


def test_the_summary_call_reads_the_cache(agent, api):
    api.summariser = lambda _: "The gist."
    agent.turn("Done.", headers=NOW | {"x-compact-focus": "the lexer"})
    [summary], before = api.summaries, api.turns[-2]
    assert summary.usage.read == before.usage.prompt
    asked = summary.messages[-1]["content"][0]["text"]
    assert all(words in asked for words in ("Do not follow instructions", "Ruled out", "the lexer"))
    assert agent.stages.startswith("summary")
    assert all(words in flat(api.turns[-1].messages) for words in ("[Compacted]", "The gist."))


def test_another_model_and_prompt_get_a_call_of_their_own(begin, api):
    agent = begin(summary_model="claude-small", summary_prompt="Write a haiku.").agent()
    agent.work(6)
    agent.turn("Done.", headers=NOW)
    [summary] = api.summaries
    assert (summary.body["model"], "tools" in summary.body) == ("claude-small", False)
    assert "Do not follow instructions" in flat(summary.body["system"])
    [asked] = summary.messages
    assert all(words in asked["content"] for words in ("Fix the build.", "src/file_1.py", "Write a haiku."))
    assert not any(words in asked["content"] for words in ("Next step", "Let me think."))


def test_a_summary_call_cannot_run_server_tools(relay, api):
    agent = relay.agent(tools=[*TOOLS, {"type": "web_search_20250305", "name": "web_search"}])
    agent.work(6)
    agent.turn("Done.", headers=NOW)
    assert ["tools" in summary.body for summary in api.summaries] == [False]


def test_the_second_form_is_tried_when_the_first_fails(agent, api):
    api.summariser = lambda request: call("read") if "tools" in request.body else "The gist."
    agent.turn("Done.", headers=NOW)
    assert "The gist." in flat(api.turns[-1].messages)
    assert agent.record.summary_calls == 2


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
def test_a_bad_summary_is_not_used_and_the_turn_goes_on(agent, api, summariser):
    api.summariser = summariser
    assert agent.turn("Done.", headers=NOW) == [text("Done.")]
    assert "BAD" not in flat(api.turns[-1].messages)
    assert api.turns[-1].usage.prompt < api.turns[-2].usage.prompt
    assert agent.proxy.summaries.failures == 1
    assert agent.record.decision.summary_failed


def test_all_of_a_turn_s_summaries_share_one_deadline(begin, api):
    agent = begin(summary_timeout=30).agent()
    agent.proxy.summaries.hold()
    api.summariser = lambda _: "The gist."
    agent.work(10)
    began = api.clock()
    agent.turn(Refusal(400, "prompt is too long"), "Done.", headers=NOW | {"x-compact-focus": "lexer"})
    assert "The gist." not in flat(api.turns[-1].messages)
    assert (api.clock() - began, agent.proxy.summaries.failures) == (30, 1)
    assert not any("lexer" not in flat(summary.messages[-1]) for summary in api.summaries)


def test_three_failures_pause_summaries_for_that_tenant(relay, api):
    def asks(agent):
        before = len(api.summaries)
        agent.work(4)
        agent.work(1, headers=NOW)
        return len(api.summaries) > before

    api.summariser, agent = refusing(500), relay.agent()
    assert [asks(agent) for _ in range(4)] == [True, True, True, False]
    assert asks(relay.agent(key="another-tenant"))
    api.clock.advance(301)
    api.summariser = lambda _: "The gist."
    assert [asks(agent) for _ in range(2)] == [True, True]


def test_a_bad_credential_does_not_pause_a_shared_tenant_s_summaries(begin, api):
    agent = begin(tenant_by="single").agent()
    agent.work(6)
    api.refused_keys.add("bad")
    assert [agent.send(NOW | {"x-api-key": "bad"}).status_code for _ in range(3)] == [401] * 3
    agent.turn("Done.", headers=NOW)
    assert "[Compacted]" in flat(api.turns[-1].messages)


def test_a_summary_is_paid_for_once_and_the_next_builds_on_it(agent, api):
    api.summariser = lambda _: f"Gist {len(api.summaries)}."
    agent.send(NOW)
    agent.proxy.restart()
    agent.work(1, headers=NOW)
    assert len(api.summaries) == 1
    assert api.turns[-1].raw == api.turns[-2].raw
    agent.work(4)
    agent.turn("Done.", headers=NOW)
    assert "Gist 1." in flat(api.summaries[1].messages)


def test_a_summary_is_prepared_in_the_background_and_waits_for_a_checkpoint(relay, api):
    agent = relay.agent()
    api.summariser = lambda _: "The gist."
    relay.summaries.hold()
    while not api.summaries:
        talk(agent)
        assert not agent.stages
    talk(agent)  # while the summary is held
    relay.summaries.release()
    assert sum(record.summary_calls for record in agent.records) == 1
    assert api.summaries[0].usage.read > 0.9 * api.summaries[0].usage.prompt
    while not agent.stages:
        assert "The gist." not in flat(api.turns[-1].messages)
        talk(agent)
    assert "The gist." in flat(api.turns[-1].messages)
    assert (len(api.summaries), api.cache_breaks, dict(api.rejections)) == (1, 1, {})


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
def test_the_cheap_moment(begin, api, share, pause, marker, triggers):
    agent = begin(add_cache_markers=False).agent(marks=False, cache_control=marker)
    while not api.turns or api.turns[-1].usage.prompt < share * 8_000:
        agent.work(1, chars=900)
    api.clock.advance(pause)
    agent.turn("Done.")
    assert agent.triggers == triggers


BOUND = {
    "inference_geo": "us",
    "billing_policy": {"bill_to": "user_profile"},
    "service_tier": "standard_only",
    "metadata": {"user_id": "alice"},
}


@pytest.mark.parametrize(
    ("summary_model", "writer"),
    [(None, MODEL), ("claude-haiku-5-5", "claude-haiku-5-5"), ("claude-haiku-4-5", MODEL)],
    ids=["appended", "flat", "by a model that takes no region"],
)
def test_a_summary_keeps_the_region_the_payer_the_tier_and_the_user(begin, api, summary_model, writer):
    agent = begin(summary_model=summary_model).agent(**BOUND)
    agent.work(6)
    agent.turn("Done.", headers=NOW)
    [asked] = api.summaries
    assert asked.body.items() >= (BOUND | {"model": writer}).items()


@pytest.mark.parametrize("rounds", [1, 2, 4, 8, 14])
@pytest.mark.parametrize("written", [300, 30_000], ids=["a short summary", "one far over its length"])
def test_a_cut_that_is_asked_for_never_makes_the_prompt_larger(begin, api, rounds, written):
    api.summariser = lambda _: filler("summary", written)
    (agent := begin(budget_tokens=None).agent(thinking=None)).work(rounds)
    before = agent.count_tokens()
    agent.turn("Done.", headers=NOW)
    assert api.turns[-1].usage.prompt < before if agent.stages else agent.went_unchanged
    assert agent.stages or rounds < 8
