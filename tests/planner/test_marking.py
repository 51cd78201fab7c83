"""Cache markers for a client that sets none, under the default settings. For more mixes, set SEEDS."""

import os
import random

import pytest

from proxy.planner.lessons import FALLBACK_SECONDS
from proxy.simulator import Refusal, Reply, cache, call, text
from tests.planner.application import MARKER, RULES, Application, markers_in
from tests.planner.support import OFF
from tests.support import TOOLS, filler

MINUTE, HOUR = 60, 3_600


@pytest.fixture
def app(begin):
    return Application(begin(budget_tokens=None))


def refusing(status):
    return lambda request: Refusal(status, "extra inputs") if b"cache_control" in request.raw else None


def test_a_request_like_no_other_goes_byte_for_byte_and_saves_exactly_nothing(app):
    for _ in range(5):
        app.ask(agent := app.user(9_000, system=app.words(9_000)))
        assert agent.went_unchanged
    assert (app.reported("cost"), app.reported("cache_saving")) == (app.reported("direct_cost"), 0)


def test_a_request_that_is_sent_again_after_an_error_is_still_like_no_other(app, api):
    api.script(Refusal(529, "busy"))
    (agent := app.user()).send()
    app.ask(agent)
    assert agent.went_unchanged


@pytest.mark.parametrize("fields", [{}, {"system": None, "tools": [TOOLS[0] | {"description": RULES}]}])
def test_single_requests_cache_the_prefix_that_they_share_and_not_their_documents(app, fields):
    sent = [app.ask(app.user(9_000, **fields)) for _ in range(4)]
    assert [markers_in(each) for each in sent] == [([], {})] + [(["5m"], {})] * 3
    assert sent[2].usage.read > 3_500 and not sent[2].usage.written_5m


def test_another_tenant_s_prefix_does_not_count(app):
    app.ask(app.user())
    app.ask(stranger := app.user(key="another-key"))
    assert stranger.went_unchanged


def test_a_continued_conversation_is_marked_at_its_end_and_at_the_end_of_the_turn_before(app, api):
    sent = app.chat(app.user(), 10, 10, 10)
    assert markers_in(sent) == (["5m"], {2: "5m", 4: "5m"})
    assert sent.usage.read == api.turns[-2].usage.prompt


def test_a_round_of_more_blocks_than_a_marker_looks_back_over_still_finds_the_cache(app, api):
    assert app.loop(app.user(), 10, 10, 10, calls=24).usage.read == api.turns[-2].usage.prompt


@pytest.mark.parametrize(("pause", "lifetime"), [(40, "5m"), (15 * MINUTE, "1h"), (2 * HOUR, None)])
def test_the_lifetime_follows_the_pauses(app, pause, lifetime):
    prefix, messages = markers_in(app.chat(app.user(), *[pause] * 12))
    assert {*prefix, *messages.values()} == ({lifetime} if lifetime else set())
    assert app.ratio < 0.5 if lifetime else app.ratio == 1


@pytest.mark.parametrize(("before", "after", "is_marked"), [(10, 2 * HOUR, False), (2 * HOUR, 10, True)])
def test_a_change_of_pace_is_followed_however_long_the_old_one_lasted(app, before, after, is_marked):
    sent = app.chat(app.user(), *[before] * 40, *[after] * 9)
    assert (b"cache_control" in sent.raw) == is_marked


def test_a_system_prompt_that_changes_on_every_turn_gets_no_marker(app):
    agent = app.user()
    for minute in range(8):
        agent.fields["system"] = f"It is 10:{minute:02}. {RULES}"
        app.chat(agent, 30)
        assert agent.went_unchanged


def test_passages_that_come_with_only_the_newest_question_are_not_written(app):
    def retrieve(messages, _):
        messages[-1]["content"].insert(0, text(app.words(3_000)))

    sent = app.chat(app.user(drifts=[retrieve]), *[10] * 12)
    assert max(markers_in(sent)[1]) == len(sent.messages) - 2
    assert sent.usage.uncached > 1_000 and sent.usage.written_5m < 700


@pytest.mark.parametrize(("model", "is_marked"), [("claude-sonnet-5-5", True), ("claude-haiku-4-5", False)])
def test_nothing_is_marked_under_the_model_s_smallest_cacheable_size(app, model, is_marked):
    assert (b"cache_control" in app.chat(app.user(model=model, system=RULES[:4_000]), 10, 10, 10).raw) == is_marked


@pytest.mark.parametrize("fields", [{"marks": True}, {"cache_control": MARKER}], ids=["a-block", "top-level"])
def test_a_client_that_marks_its_messages_is_left_alone(app, fields):
    app.chat(agent := app.user(**fields), 15 * MINUTE, 15 * MINUTE, 10, 10)
    assert agent.went_unchanged


@pytest.mark.parametrize(("theirs", "ours"), [(1, 2), (2, 2), (3, 1), (4, 0)])
def test_beside_a_client_s_marked_prefix_there_are_four_at_most(app, theirs, ours):
    system = [text(f"{number}. {RULES}", cache_control=MARKER) for number in range(theirs)]
    prefix, messages = markers_in(app.chat(app.user(system=system), 10, 10, 10))
    assert (len(prefix), len(messages)) == (theirs, ours)


def test_an_hour_never_follows_the_client_s_five_minutes(app, api):
    app.chat(app.user(system=[text(RULES, cache_control=MARKER)]), *[15 * MINUTE] * 10)
    assert not api.rejections and app.ratio == 1


def test_no_marker_goes_where_none_is_taken(app, api):
    deferred = {"name": "later", "input_schema": {"type": "object"}, "defer_loading": True}
    agent = app.user(system=None, tools=[TOOLS[0] | {"description": RULES}, deferred])
    for _ in range(3):
        agent.history.append({"role": "system", "content": "Be brief.", "clear_at": "next_user_message"})
        sent = app.chat(agent, 10)
    assert ["cache_control" in tool for tool in sent.body["tools"]] == [True, False]
    assert {sent.messages[at]["role"] for at in markers_in(sent)[1]} == {"user"}
    assert sent.usage.read > 4_000 and not api.rejections


@pytest.mark.parametrize(("settings", "headers"), [({"add_cache_markers": False}, {}), ({}, OFF)])
def test_they_can_be_turned_off(begin, settings, headers):
    agent = begin(budget_tokens=None, **settings).agent(marks=False, system=RULES)
    agent.work(4, headers=headers)
    assert agent.went_unchanged


def test_a_count_of_tokens_gets_none(app, api):
    app.chat(agent := app.user(), 10, 10)
    counted = []
    api.api.count = counted.append
    agent.count_tokens()
    assert b"messages" in counted[0] and b"cache_control" not in counted[0]


@pytest.mark.parametrize("status", [400, 404, 422])
def test_an_upstream_that_refuses_them_costs_the_tenant_one_request(app, api, status):
    api.rule = refusing(status)
    app.loop(first := app.user(), *[10] * 4)
    app.loop(app.user(), *[10] * 4)
    assert [turn.status for turn in api.turns] == [200, status] + [200] * 7
    assert [record.fallback for record in first.records] == [None, "no-markers", None, None]


@pytest.mark.parametrize("status", [500, 502, 503])
def test_a_gateway_that_breaks_on_marked_messages_fails_no_turn_and_is_learned_the_second_time(app, api, status):
    for _ in range(3):
        app.ask(app.user())
    api.rule = lambda request: Refusal(status, "bad gateway") if markers_in(request)[1] else None
    app.chat(app.user(), *[10] * 6)
    assert [turn.status for turn in api.turns].count(status) == 2


def test_one_failure_by_chance_teaches_nothing_and_once_they_are_accepted_it_is_the_client_s_to_retry(app, api):
    app.chat(agent := app.user(), 10)
    api.script(Refusal(500, "internal error"))
    assert app.chat(agent, 10, 10, 10).usage.read
    api.script(Refusal(500, "internal error"))
    assert agent.send().status_code == 500


def test_an_upstream_that_refuses_an_hour_still_gets_five_minutes(app, api):
    api.rule = lambda request: Refusal(400, "ttl: extra inputs") if b'"ttl"' in request.raw else None
    app.chat(app.user(), *[400] * 5)
    assert api.rejections and app.chat(app.user(), 10, 10, 10).usage.read


@pytest.mark.parametrize("charges_writes", [True, False], ids=["a gateway that marks", "a cache that needs no marker"])
def test_what_upstream_caches_by_itself_is_no_saving_of_ours(app, api, charges_writes):
    def reply(request):
        before = api.turns[-2].usage.prompt if len(api.turns) > 1 else 0
        new = api.api.count(request.raw) - before
        written = {"cache_creation_input_tokens": new if charges_writes else 0, "cache_creation": None}
        usage = written | {"input_tokens": 0 if charges_writes else new, "cache_read_input_tokens": before}
        return Reply(app.words(900), usage=usage)

    agent = app.user()
    for _ in range(10):
        agent.turn(reply)
        agent.say(app.words(600))
    assert app.reported("cost") == app.reported("direct_cost")


def test_a_conversation_that_upstream_takes_only_unedited_gets_none(begin, api):
    api.rule = lambda request: Refusal(400, "no") if b"archived" in request.raw else None
    (agent := begin().agent(marks=False, system=RULES)).work(25)
    assert agent.record.fallback == "history" and agent.went_unchanged


def test_refused_tools_do_not_cost_that_turn_its_markers(begin, api):
    api.rule = lambda request: Refusal(400, "no") if b"recall_history" in request.raw else None
    (agent := begin().agent(marks=False, system=RULES)).work_until_compacted()
    assert agent.record.fallback == "no-tools" and api.turns[-1].usage.read > 3_500


def test_they_are_tried_again_after_a_while(app, api):
    api.rule = refusing(400)
    app.chat(agent := app.user(), 10, 10, 10)
    api.rule = None
    assert app.chat(agent, *[200] * (FALLBACK_SECONDS // 200 + 3)).usage.read


def test_a_refusal_in_one_conversation_does_not_end_the_others_markers(app, api):
    app.chat(other := app.user(), 10, 10)
    api.rule = refusing(400)
    app.chat(app.user(), 10, 10)
    api.rule = None
    assert app.chat(other, 10).usage.read


def test_an_error_of_the_client_s_own_teaches_nothing(app, api):
    app.chat(agent := app.user(), 10)
    api.script(Refusal(400, "bad temperature"), Refusal(400, "bad temperature"))
    assert (agent.send().status_code, agent.record.fallback) == (400, None)
    assert app.chat(agent, 10).usage.written_5m


def test_refused_markers_do_not_cost_the_model_its_recall(begin, api):
    api.rule = refusing(400)
    (agent := begin().agent(marks=False, system=RULES)).work_until_compacted()
    assert b"recall_history" in api.turns[-1].raw and not agent.record.fallback


def test_an_upstream_that_ignores_them_gets_the_client_s_bytes_and_no_ping(app, api):
    api.api.caches = False
    app.loop(agent := app.user(), *[10] * 6, 20 * MINUTE)
    assert agent.went_unchanged and not api.pings
    assert (app.reported("cost"), app.reported("cache_saving")) == (app.reported("direct_cost"), 0)


def test_a_turn_whose_messages_go_unmarked_keeps_what_was_saved_up_for_pings(app, api):
    agent = app.user(tools=TOOLS)
    for pause in [2 * HOUR] * 4:
        assert not markers_in(app.chat(agent, pause))[1]
    allowances = [record.cached.ping_allowance for record in agent.records]
    assert allowances == sorted(set(allowances))


def test_an_hour_that_upstream_does_not_keep_is_not_bought_again(app, api, monkeypatch):
    monkeypatch.setitem(cache.SECONDS, "1h", 5 * MINUTE)
    app.chat(app.user(chars=6_000), *[15 * MINUTE] * 20)
    assert sum(turn.usage.written_1h > 0 for turn in api.turns) == 2


def test_a_request_that_upstream_compares_with_an_earlier_one_gets_that_one_s_markers(app, api):
    app.chat(agent := app.user(), 10, 10)
    agent.send()
    app.relay.wait(2 * HOUR)
    agent.fields["fallback_credit_token"] = "made-up"
    agent.send()
    assert api.turns[-1].messages == api.turns[-2].messages and markers_in(api.turns[-1])[1]


def test_markers_outlast_a_restart_and_a_cut_and_a_recall(app, api):
    agent = app.user(tools=TOOLS)
    while not (agent.records and agent.stages):
        app.loop(agent, 10, chars=20_000)
    agent.turn([call("recall_history", ref="m2")], "Found it.")
    agent.say("Go on.")
    app.relay.restart()
    assert app.chat(agent, 10).usage.read == api.turns[-2].usage.prompt > api.turns[-3].usage.prompt


CLIENTS = {
    "no markers": {},
    "its prefix": {"system": [text(RULES, cache_control=MARKER)]},
    "part of its prefix": {"system": [text(RULES, cache_control=MARKER), text(filler("more", 6_000))]},
    "its prefix and its end": {"system": [text(RULES, cache_control=MARKER)], "marks": True},
}


@pytest.mark.parametrize("settings", [{}, {"own_tools": "always"}, {"shadow": True}], ids=str)
@pytest.mark.parametrize("fields", CLIENTS.values(), ids=CLIENTS)
def test_the_bill_with_no_proxy_is_judged_truly_where_short_chats_share_a_prefix(begin, fields, settings):
    app = Application(begin(budget_tokens=None, **settings))
    for number in range(12):
        app.chat(app.user(**fields), 20, 20, 10 * MINUTE if number % 4 == 3 else 20)
    assert app.reported("direct_cost") == pytest.approx(app.direct_cost, rel=0.04)


@pytest.mark.parametrize("others", [True, False], ids=["others keep the prefix warm", "alone"])
def test_pings_are_credited_with_the_prefix_only_where_it_would_have_expired(begin, others):
    app = Application(begin(budget_tokens=None))
    fields = {"system": [text(filler("rules", 60_000), cache_control=MARKER)], "tools": TOOLS, "marks": True}
    app.loop(agent := app.user(**fields), 10, 10, 10)
    for _ in range(8):
        app.loop(agent, 200)
        if others:
            app.ask(app.user(**fields))
        app.relay.wait(200)
    assert app.reported("pings") == 8
    assert app.reported("direct_cost") == pytest.approx(app.direct_cost, rel=0.02)


def test_shadow_foretells_what_markers_would_save_on_a_shared_prefix(begin, api):
    real, shadow = Application(begin(budget_tokens=None)), Application(begin(budget_tokens=None, shadow=True))
    for app in real, shadow:
        for number in range(12):
            app.chat(app.user(), *[20] * (1 + number % 3))
    assert shadow.reported("cost") == pytest.approx(real.reported("cost"), rel=0.05)
    assert shadow.reported("cache_saving") == pytest.approx(real.reported("cache_saving"), rel=0.05)
    assert shadow.reported("cache_saving") == pytest.approx(shadow.reported("direct_cost") - shadow.reported("cost"))
    assert not any(b"cache_control" in turn.raw for turn in api.turns[-24:])


def test_what_markers_save_is_what_they_would_have_saved_with_no_cut(begin, api):
    cut, uncut = Application(begin(budget_tokens=20_000)), Application(begin(budget_tokens=None, own_tools="never"))
    for app in cut, uncut:
        app.loop(app.user(system=app.words(12_000)), *[10] * 25, 8 * MINUTE, *[10] * 25)
    saved = uncut.reported("direct_cost") - uncut.reported("cost")
    assert uncut.reported("cache_saving") == pytest.approx(saved)
    assert cut.reported("cache_saving") == pytest.approx(saved, rel=0.01)
    assert cut.reported("view_tokens") < 0.7 * uncut.reported("view_tokens")


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 60))))
def test_at_no_moment_have_markers_and_pings_added_more_than_35_percent_to_the_bill(begin, api, seed):
    app, choose = Application(begin(budget_tokens=None, own_tools="never")), random.Random(seed)  # so nothing is cut
    pauses = choose.sample([1, 30, 280, 310, 900, 3_500, 3_700, 20_000], choose.randint(1, 4))
    prefixes = [app.words(choose.choice([30, 4_000, 30_000])) for _ in range(choose.randint(1, 3))]
    marked = choose.choice([None] * 4 + [MARKER, MARKER | {"ttl": "1h"}])
    shares, users = [choose.random() for _ in range(3)], []
    for _ in range(25):
        kind, chars = choose.choices(["new", "chat", "loop"], shares)[0], choose.choice([30, 600, 600, 6_000, 25_000])
        if kind == "new" or not users:
            prefix = choose.choice(prefixes)
            users.append(app.user(chars, system=[text(prefix, cache_control=marked)] if marked else prefix))
        agent = users[-1] if kind == "new" else choose.choice(users[-3:])
        (app.loop if kind == "loop" else app.chat)(agent, choose.choice(pauses), chars=chars)
        assert app.ratio <= 1.35
    assert not api.rejections
    assert app.reported("direct_cost") == pytest.approx(app.direct_cost, rel=0.05)
