"""With no stated budget, a cut has to pay."""

import pytest

from proxy.planner.decision import FLOOR_TOKENS, RENT_TIMES_PRICE
from proxy.simulator import Refusal, Reply, call, text, user
from tests.relay.support import tool_names
from tests.support import TOOLS, filler, flat, prose

CHARS = 16_000  # a round of about 5,000 tokens
LARGE_PREFIX = filler("the system prompt", 60_000)
CLAUDE_CODE = {"x-claude-code-session-id": "one"}


@pytest.fixture
def relay(begin):
    return begin(budget_tokens=None)


def grown(agent, tokens):
    while not agent.records or agent.record.decision.size < tokens:
        agent.work(1, CHARS)
    return agent


def until_cut(agent, chars=200, headers=()):
    for _ in range(300):
        agent.work(1, chars, headers)
        if agent.record.decision.cuts:
            return agent.record.decision
    raise AssertionError("it was never cut")


def test_nothing_is_cut_under_the_floor_even_when_the_cache_is_cold(relay, api):
    agent = grown(relay.agent(), FLOOR_TOKENS - 12_000)
    api.clock.advance(3_600)
    agent.work(1)
    assert (agent.record.decision.reason, agent.went_unchanged) == ("under floor", True)


def test_a_cut_waits_for_the_rent_and_then_for_its_summary_but_no_turn_waits(relay, api):
    agent = grown(relay.agent(), 70_000)
    assert agent.record.decision.reason == "cheaper to keep"
    relay.hold_summaries()
    started = api.clock()
    while not api.summaries:
        agent.work(1, 200)
    due = agent.record.decision
    assert (due.reason, due.cuts) == ("rent paid", False)
    assert due.rent >= RENT_TIMES_PRICE * due.price
    agent.work(3, 200)
    assert not agent.compactions
    relay.release_summaries()
    agent.work(1, 200)
    [summary] = api.summaries
    assert (agent.record.decision.cuts, api.clock()) == (True, started)
    assert summary.usage.read > 0.95 * summary.usage.prompt
    assert "summary" in agent.stages
    assert agent.record.view_tokens < 21_000
    agent.work(1, 200)
    assert agent.record.decision.rent < due.rent / 20


@pytest.mark.parametrize("change", ["pause", "model", "system", "tools", "opening"])
def test_a_cold_cache_is_a_free_moment(relay, api, change):
    agent = grown(relay.agent(thinking=None), 60_000)
    api.api.binds_thinking = False
    changes = {"model": "claude-opus-5-6", "system": "Be brief.", "tools": agent.fields["tools"][:2]}
    if change == "pause":
        api.clock.advance(301)
    elif change == "opening":
        agent.history[0] = user("Fix the tests.")
    else:
        agent.fields[change] = changes[change]
    agent.work(1)
    assert (agent.record.decision.reason, agent.triggers) == ("cold cache", ["idle"])
    assert "summary" in agent.stages


def test_a_client_with_no_cache_cuts_sooner(begin):
    relay = begin(budget_tokens=None, add_cache_markers=False)
    cached, uncached = grown(relay.agent(), 52_000), grown(relay.agent("Another task.", marks=False), 45_000)
    until_cut(cached)
    until_cut(uncached, CHARS)
    assert len(uncached.records) < 16 < len(cached.records) / 2


@pytest.mark.parametrize(
    ("model", "headers", "ceiling"),
    [
        ("claude-sonnet-4-5", {}, 150_000),
        ("claude-opus-4-6", CLAUDE_CODE, 150_000),
        ("claude-opus-4-6", CLAUDE_CODE | {"anthropic-beta": "context-1m-2025-08-07"}, 300_000),
        ("claude-opus-5-6", CLAUDE_CODE, 300_000),
        ("claude-haiku-5-5", {}, 100_000),
    ],
)
def test_the_ceiling_follows_the_model_and_the_client(relay, model, headers, ceiling):
    agent = relay.agent(model=model)
    agent.work(1, headers=headers)
    assert agent.record.decision.limit == pytest.approx(ceiling, abs=500)


def test_a_fast_session_is_cut_below_the_ceiling(relay):
    agent = relay.agent(model="claude-sonnet-4-5")
    assert until_cut(agent, 25_000).reason == "near ceiling"
    assert max(record.view_tokens for record in agent.records) < 150_000


def test_a_fast_session_orders_its_summary_several_turns_ahead(relay, api):
    agent, started = relay.agent(model="claude-sonnet-4-5"), api.clock()
    relay.hold_summaries()
    while not api.summaries:
        agent.work(1, 22_000)
    agent.work(6, 22_000)
    relay.release_summaries()
    assert (until_cut(agent).reason, api.clock()) == ("near ceiling", started)


def test_with_our_tools_from_the_start_the_prefix_is_never_written_again(begin, api):
    relay = begin(budget_tokens=None, own_tools="always")
    agent = grown(relay.agent(system=[text(LARGE_PREFIX, cache_control={"type": "ephemeral"})]), 80_000)
    assert "recall_history" in tool_names(api.turns[0])
    until_cut(agent)
    assert api.turns[-1].usage.read >= 0.9 * api.turns[0].usage.prompt


def test_our_tools_come_with_the_first_cut_and_its_price_has_their_rewrite_of_the_prefix(relay, api):
    agent = grown(relay.agent(system=[text(LARGE_PREFIX, cache_control={"type": "ephemeral"})]), 80_000)
    assert agent.went_unchanged
    first = until_cut(agent)
    assert ["recall_history" in tool_names(turn) for turn in api.turns[-2:]] == [False, True]
    assert first.price - until_cut(agent, CHARS).price > api.turns[0].usage.prompt


@pytest.mark.parametrize("form", ["appended", "flat"])
def test_a_summary_is_priced_in_the_form_that_it_takes(relay, api, form):
    api.summariser = lambda _: filler("summary", 8_000)
    search = [{"type": "web_search_20250305", "name": "web_search"}] if form == "flat" else []
    agent = relay.agent(tools=TOOLS + search)
    while not api.summaries:
        agent.work(1, 9_000)
    price, [summary] = agent.record.decision.price, api.summaries
    agent.work(1, 200)
    assert (summary.usage.read > 0) == (form == "appended")
    assert summary.usage.cost(read=0.05) + 1.2 * api.turns[-1].usage.written_5m == pytest.approx(price, rel=0.25)


def test_a_single_request_with_a_long_history_buys_no_summary(relay, api):
    agent = relay.agent(marks=False)
    agent.work_directly(12, 50_000)
    agent.turn("Done.")
    assert agent.went_unchanged and not api.summaries


@pytest.mark.parametrize("status", [403, 500])
def test_a_due_cut_goes_ahead_once_summaries_keep_failing(relay, api, status):
    api.summariser = lambda _: Refusal(status, "no summaries today")
    agent = grown(relay.agent(), 90_000)
    assert until_cut(agent).reason == "rent paid"
    assert (len(api.summaries), "summary" in agent.stages) == (3 * 2, False)  # each is tried in two forms, or twice
    assert sum(record.decision.summary_failed for record in agent.records) == 3


def test_a_later_summary_is_shown_the_earlier_one(relay, api):
    api.summariser = lambda _: "The lexer was ruled out."
    agent = relay.agent()
    until_cut(agent, 25_000)
    until_cut(agent, 25_000)
    assert "The lexer was ruled out." in flat(api.summaries[1].messages)


def test_a_budget_in_a_header_is_a_stated_budget(relay):
    decision = until_cut(relay.agent(), 3_000, {"x-compact-budget": "9000"})
    assert (decision.reason, decision.limit) == ("over budget", 9_000)


@pytest.mark.parametrize(
    ("model", "settings", "price"),
    [
        ("claude-opus-5-6", {}, 4),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", {}, 1),
        ("claude-opus-5-6", {"input_usd": 7}, 7),
        ("a-gateway-s-own", {}, None),
    ],
)
def test_dollars_follow_the_table_or_the_setting_and_are_never_guessed(begin, model, settings, price):
    agent = begin(**settings).agent(model=model)
    agent.work(2)
    assert agent.record.cost_usd == (price and pytest.approx(agent.record.cost * price / 1e6))


@pytest.mark.parametrize(
    ("asked", "reply", "price"),
    [
        ("claude-opus-5-5", Reply("Hi.", usage={"speed": "fast"}), 8),
        ("claude-opus-5-5", Reply("Hi.", usage={"speed": "standard", "inference_geo": "global"}), 4),
        ("claude-opus-5-5", Reply("Hi.", usage={"inference_geo": "us"}), 4.4),
        ("claude-opus-5-5", Reply("Hi.", usage={"speed": "fast", "inference_geo": "us"}), 8.8),
        ("our-deployment", Reply("Hi.", fields={"model": "claude-fable-5-2"}), 8),
    ],
)
def test_dollars_follow_what_the_reply_says_was_served(relay, asked, reply, price):
    (agent := relay.agent(model=asked)).turn(reply)
    assert agent.record.cost_usd == agent.record.direct_cost_usd == pytest.approx(agent.record.cost * price / 1e6)


def test_the_client_s_own_cache_breaks_are_no_saving_of_ours(compacted):
    compacted.work(1)
    assert compacted.record.direct_cost < 0.3 * compacted.record.history_tokens
    compacted.fields["model"] = "claude-opus-5-6"
    compacted.work(1)
    assert compacted.record.direct_cost == pytest.approx(1.25 * compacted.record.history_tokens, rel=0.02)


def test_a_turn_with_edits_off_keeps_the_account(relay):
    agent = grown(relay.agent(), 40_000)
    before = agent.record.decision
    agent.work(1, headers={"x-compact": "off"})
    agent.work(1)
    assert agent.records[-2].decision.reason == "edits off"
    assert agent.record.decision.rent > before.rent > 0
    assert agent.record.decision.direct_cost > before.direct_cost


def test_a_window_that_opens_with_a_reply_is_not_cut_on_every_turn(begin, api):
    def last_24(messages, _):
        del messages[:-24]

    api.api.binds_thinking, agent = False, begin(budget_tokens=3_000).agent(drifts=[last_24])
    agent.work(30)
    assert 3 <= len(agent.compactions) <= 10


def note_five_back(messages, number):
    if len(messages) > 7:
        messages[-5]["content"].append(text("Keep it brief."))
        messages[-6]["content"][-1]["cache_control"] = {"type": "ephemeral"}


def changing_note_five_back(messages, number):
    note_five_back(messages, number)
    if len(messages) > 7:
        messages[-5]["content"][-1]["text"] += f" Mood: {'abcdefg'[number % 7]}."


def changing_note_on_the_first(messages, number):
    messages[0]["content"].append(text(f"Open in the editor: {'abcdefg'[number % 7]}.py"))
    messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}


@pytest.mark.parametrize("drift", [note_five_back, changing_note_five_back, changing_note_on_the_first])
def test_a_note_in_an_old_message_buys_no_summary_that_is_thrown_away(relay, api, drift):
    api.api.binds_thinking, agent = False, relay.agent(drifts=[drift], marks=False, model="claude-opus-5")
    agent.work(42, 12_000)
    assert 1 <= len(agent.compactions) <= len(api.summaries) <= min(4, len(agent.compactions) + 1)


def test_a_cut_is_no_cache_miss_of_the_client_s_where_its_marked_prefix_is_too_short_to_cache(begin):
    agent = begin().agent(system=[text("Be exact.", cache_control={"type": "ephemeral"})], tools=None)
    for number in range(30):
        agent.turn(filler(number, 1_500))
        agent.say(f"And number {number}?")
    cut = next(record for record in agent.records if record.stages)
    assert cut.direct_cost < 0.3 * cut.history_tokens


def test_no_cut_is_bought_that_would_remove_next_to_nothing(relay, api):
    agent = relay.agent()
    for number in range(45):  # text beside a result belongs to the current request, which a cut keeps
        agent.turn([call("read", path=f"{number}.py")])
        agent.answer("ok")
        agent.history[-1]["content"].append(text(prose(number, 12_000)))
    assert agent.record.view_tokens > 150_000
    assert (agent.compactions, api.summaries) == ([], [])
