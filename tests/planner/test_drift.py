"""Clients that change their history: the cut stays, and what they have removed goes. The simulator judges each view."""

import json
from random import Random

import pytest

from proxy.messages.history import BadRef
from proxy.simulator import assistant, call, text, thinking, user
from tests.compaction.histories import IMAGE
from tests.planner import drifts
from tests.planner.drifts import DRIFTS, some_drifts
from tests.planner.support import NOW
from tests.support import TOOLS, filler, flat, prose

SUMMARY = "Zxqv wvzx."  # it repeats nothing


@pytest.fixture
def relay(begin, api):
    api.summariser = SUMMARY
    return begin(budget_tokens=None)


@pytest.fixture
def talk(relay):
    """Signed thinking would not outlast most of these changes, with or without a proxy."""
    return lambda *kinds, opening="Fix the build.", **fields: relay.agent(
        opening, drifts=kinds, **{"thinking": None} | fields
    )


def work(agent, rounds=1, *, tools=True, headers=(), recall=False):
    """Every third round, or each one with no tools, ends with a person's message."""
    for _ in range(rounds):
        n, hidden = len(agent.history) + 1, [call("recall_history", query="Fix")] if recall else []
        if tools and n % 6:
            agent.turn(*hidden, call("read", path=f"f{n}.py"), headers=headers)
            agent.answer(filler(f"f{n}.py", 1200))
        else:
            agent.turn(*hidden, prose(f"answer {n}", 2_400), headers=headers)
            agent.say(f"Now question{n}, about topic{n}.")


def shown(agent):
    return flat(agent.sim.turns[-1].messages)


def sessions(agent):
    """With no user named, one reply is too little proof beside an opening that has changed."""
    return {turn.session for turn in agent.records[1:]}


def mask(agent, secret="SECRET"):
    agent.history = json.loads(flat(agent.history).replace(secret, "[masked]"))


def keeps_its_cut(agent, tools, cut_at=14):
    work(agent, cut_at, tools=tools)
    work(agent, tools=tools, headers=NOW)
    for _ in range(6):
        sent = agent.body()["messages"]
        work(agent, tools=tools)
        view = agent.sim.turns[-1].messages
        assert SUMMARY in flat(view) and (view[0], view[-1]) == (sent[0], sent[-1])
    assert len(sessions(agent)) == len(agent.sim.summaries) == len(agent.compactions) == 1 and not agent.sim.rejections


@pytest.mark.parametrize("tools", [True, False])
@pytest.mark.parametrize("drift", [*DRIFTS, drifts.window_with_a_notice, drifts.note_at_a_depth])
def test_each_drift_keeps_its_session_its_cut_and_its_summary(talk, drift, tools):
    keeps_its_cut(talk(drift), tools)


@pytest.mark.parametrize("seed", range(20))
def test_so_do_several_together(talk, seed):
    random = Random(seed)
    keeps_its_cut(talk(*some_drifts(random)), random.random() < 0.7, random.randrange(8, 20))


@pytest.mark.parametrize("seed", range(12))
def test_every_view_is_valid_through_many_cuts_and_recalls(talk, seed):
    random = Random(seed)
    agent, tools = talk(*some_drifts(random)), random.random() < 0.7
    work(agent, 6, tools=tools)
    work(agent, tools=tools, headers=NOW)
    for _ in range(24):
        work(agent, tools=tools, headers=NOW if random.random() < 0.2 else (), recall=random.random() < 0.2)
    assert len(sessions(agent)) == 1 and not agent.sim.rejections


@pytest.mark.parametrize("drift", [*DRIFTS, drifts.note_at_a_depth])
def test_a_drifting_client_pays_no_more_than_with_no_proxy_and_uses_each_summary(talk, api, drift):
    agent, direct = talk(drift), type(api)()
    for n in range(60):
        direct.respond(json.dumps(agent.body()).encode(), {})
        agent.turn([text(prose(n, 3_000)), *[call("read", path=f"f{n}.py")] * bool(n % 3)])
        (agent.answer if n % 3 else agent.say)(prose(-n - 1, 6_000))
    replies = [sum(each.usage.output for each in sim.turns) for sim in (api, direct)]
    # The 2% is for the proxy's two tools, and for a cut that the conversation ends too soon to pay for.
    assert api.bill.cost(read=0.05) - 5 * replies[0] <= 1.02 * (direct.bill.cost(read=0.05) - 5 * replies[1])
    assert len(api.summaries) <= 1 + sum("summary" in each.stages for each in agent.compactions)


def test_a_ref_that_slid_out_is_gone_and_the_others_hold(talk, relay):
    agent = talk(drifts.window_after_first)
    work(agent, 20)
    history = relay.memory.sent(relay.records[-1].id).history
    with pytest.raises(BadRef, match="m2 is gone"):
        history.resolve("m2")
    assert history.resolve("m20")[2] == agent.history[20]["content"]


def test_a_change_that_does_not_show_keeps_the_checkpoint_the_cache_and_the_thinking(talk, api):
    agent = talk(thinking={"type": "adaptive"})
    agent.turn(call("bash", command="make"))
    agent.answer(f"{filler('start', 9_000)} SECRET {filler('end', 9_000)}")
    agent.work(60, chars=3_000)
    agent.work(1, headers=NOW)
    agent.work(3)
    before, breaks = agent.record.checkpoint, api.cache_breaks
    assert "SECRET" not in shown(agent)
    mask(agent)
    agent.work(1)
    assert (agent.record.checkpoint, api.cache_breaks) == (before, breaks) and '"thinking"' in shown(agent)


def test_a_change_that_shows_drops_the_thinking_after_it_with_no_refusal(talk, api):
    agent = talk(thinking={"type": "adaptive"})
    agent.work(3)
    agent.history[-1]["content"].append(text("Log in with SECRET."))
    agent.work(12)
    agent.work(1, headers=NOW)
    agent.work(3)
    mask(agent)
    agent.work(2)
    assert "Log in with [masked]" in shown(agent) and not api.rejections


@pytest.mark.parametrize("at", [0, 6, 18])
@pytest.mark.parametrize("drift", [[], [drifts.time_in_first], [drifts.cleared, drifts.note_as_block]])
def test_text_that_a_person_removed_is_shown_no_more(talk, api, drift, at):
    agent, api.summariser = talk(*drift), f"It has SECRET in it.\n{SUMMARY}"
    work(agent, at // 2)
    agent.history[at] = user("Log in with SECRET.")
    work(agent, 14 - at // 2)
    work(agent, headers=NOW)
    work(agent, 2)
    assert "It has SECRET" in shown(agent)
    mask(agent)
    work(agent)
    assert "SECRET" not in shown(agent) and "with [masked]" in shown(agent) and SUMMARY in shown(agent)
    assert len(sessions(agent)) == len(api.summaries) == 1


@pytest.mark.parametrize(
    ("said", "secret", "line"),
    [
        ("The PIN is 4821.", "4821", "PIN: 4821"),
        ("Card 4111111111119876.", "4111111111119876", "A card that ends in 9876"),
        ("Call 06 12 34 56 78.", "06 12 34 56 78", "Phone: 0612345678"),
        ("See C:\\Users\\nina\\a.txt", "nina", "The user is nina"),
        ("It costs 85000.", "85000", "Price: 85,000"),
        ("Mark is at the market.", "Mark", "Customer: Mark"),
        ("Это Анна.", "Анна", "Письмо Анне"),
        ("Клиент: Иванова Ольга.", "Иванова Ольга", "Заказ Ольги отменён"),
        ("客户是李明和他的公司。", "李明", "订单属于李明"),
        ("ลูกค้าชื่อสมชายครับ", "สมชาย", "คำสั่งซื้อของสมชาย"),
        ("고객은 김민준입니다.", "김민준", "김민준의 주문"),
        ("العميل هو عبدالرحمن", "عبدالرحمن", "الطلب لعبدالرحمن"),
        ('{"name": "\\u674e\\u660e"}', "\\\\u674e\\\\u660e", "订单属于李明"),
        ("Zoë came. \x1b[31mQUINCE\x1b[0m", "QUINCE", "The word is quince"),
        ("Red is a colour, fox an animal, and the code is red fox.", "red fox", "Say red fox at the door"),
    ],
)
def test_the_summary_loses_the_lines_that_repeat_what_has_gone_in_any_script(talk, api, said, secret, line):
    agent, api.summariser = talk(), f"We fix the build.\n{line}\nThen f8.py is read."
    agent.turn(call("bash", command="lookup"))
    agent.answer(said)
    work(agent, 10)
    work(agent, headers=NOW)
    mask(agent, secret)
    work(agent)
    assert "We fix the build.\\nThen f8.py is read.\\n[Some of this summary is left out" in shown(agent)


def test_a_line_goes_when_the_last_place_that_held_its_word_does(talk, api):
    agent, api.summariser = talk(opening="Use SECRET."), "SECRET"
    work(agent, 8)
    work(agent, headers=NOW)
    work(agent, 2)
    agent.history[-1]["content"].append(text("SECRET, as I said."))
    work(agent)
    agent.history[0] = user("Use it.")
    work(agent)
    assert shown(agent).count("SECRET") == 2
    mask(agent)
    work(agent)
    assert "SECRET" not in shown(agent)


def test_what_the_system_prompt_has_lost_leaves_the_summary(talk, api):
    agent, api.summariser = talk(system="The customer's code is SECRET."), f"The code is SECRET.\n{SUMMARY}"
    work(agent, 8)
    work(agent, headers=NOW)
    agent.fields["system"] = "Be exact."
    work(agent)
    assert "SECRET" not in flat(api.turns[-1].body) and SUMMARY in shown(agent)


@pytest.mark.parametrize("where", ["a tool's description", "a document's title", "a field named type"])
def test_so_does_what_any_other_field_has_lost(talk, api, where):
    agent, api.summariser = talk(), f"The code is SECRET.\n{SUMMARY}"
    if where == "a tool's description":
        agent.fields["tools"] = [TOOLS[0] | {"description": "Reads for SECRET."}]
    elif where == "a field named type":
        agent.turn(call("bash", type="SECRET"))
        agent.answer("ok")
    else:
        source = {"type": "text", "media_type": "text/plain", "data": "Terms."}
        agent.history[0]["content"].insert(0, {"type": "document", "source": source, "title": "SECRET"})
    work(agent, 8)
    work(agent, headers=NOW)
    mask(agent)
    agent.fields["tools"] = TOOLS
    work(agent)
    assert "SECRET" not in flat(api.turns[-1].body) and SUMMARY in shown(agent)


def test_passages_that_come_and_go_order_one_summary_for_a_budget_s_cut(begin, api):
    def passages(messages, n):
        messages[-1]["content"].append(text(prose(-n - 1, 1_500)))

    agent = begin(budget_tokens=6_000).agent(drifts=[passages], tools=None, thinking=None)
    work(agent, 90, tools=False)
    assert 2 <= len(api.summaries) <= len(agent.compactions) + 1


def test_an_attachment_that_a_person_removed_takes_the_whole_summary(talk):
    agent = talk()
    work(agent, 3)
    agent.history[6]["content"].append(IMAGE)
    work(agent, 8)
    work(agent, headers=NOW)
    agent.history[6]["content"].pop()
    work(agent)
    assert SUMMARY not in shown(agent) and "messages archived" in shown(agent)


def test_a_summary_that_was_ordered_before_the_change_is_used_without_it(talk, api):
    agent, api.summariser = talk(opening="Use SECRET."), f"It has SECRET in it.\n{SUMMARY}"
    while not api.summaries:
        agent.turn(call("read"))
        agent.answer(filler(len(agent.history), 12_000))
    assert not agent.compactions
    mask(agent)
    work(agent, 2)
    assert SUMMARY in shown(agent) and "SECRET" not in shown(agent) and len(api.summaries) == 1


def test_a_spilled_result_that_changes_is_shortened_again(talk):
    agent = talk()
    agent.turn(call("read"))
    agent.answer("SECRET " + filler("log", 250_000))
    work(agent)
    assert "SECRET" in shown(agent) and len(shown(agent)) < 10_000
    mask(agent)
    work(agent)
    assert "[masked] line 0 of log" in shown(agent) and "SECRET" not in shown(agent) and len(shown(agent)) < 10_000


def test_what_a_person_adds_before_the_cut_is_shown(talk):
    agent = talk()
    work(agent, 10)
    work(agent, headers=NOW)
    agent.history[6]["content"].append(text("And never push."))
    agent.history[7:7] = [assistant(text("Noted.")), user("Nor merge.")]
    work(agent)
    assert all(words in shown(agent) for words in ("And never push.", "Nor merge.", SUMMARY))


def test_a_round_that_was_deleted_from_the_middle_takes_its_text_along(talk):
    agent = talk()
    work(agent, 12)
    work(agent, headers=NOW)
    assert "question12" in shown(agent)
    del agent.history[11:13]
    work(agent)
    assert "question12" not in shown(agent) and SUMMARY in shown(agent)


def test_a_window_that_has_slid_past_the_cut_keeps_only_the_pinned_text(begin, api):
    agent = begin(budget_tokens=None, pinned_text="Never push.").agent(
        drifts=[drifts.window_after_first], thinking=None
    )
    work(agent, 8)
    work(agent, headers=NOW)
    work(agent, 14)
    sent = agent.body()["messages"]
    work(agent)
    assert api.turns[-1].messages == [sent[0], user("Never push."), *sent[1:]]


def test_a_client_s_own_summary_replaces_ours_and_our_tools_stay(talk, api):
    agent = talk()
    work(agent, 10)
    work(agent, headers=NOW)
    agent.history[:-4] = [user("What happened so far, in my words.")]
    sent = agent.body()["messages"]
    work(agent)
    assert api.turns[-1].messages == sent and api.turns[-1].body["tools"] == api.turns[-2].body["tools"]
    assert agent.record.starts_part and len(sessions(agent)) == 1


@pytest.fixture
def recalled(talk):
    """Its last reply had a hidden round, and the client has answered it."""
    agent = talk(opening="Fix the build, with SECRET.", thinking={"type": "adaptive"})
    agent.work(6)
    agent.work(1, headers=NOW)
    asked = [thinking(), call("recall_history", query="HIDDEN")]
    agent.turn(asked, [thinking(), text("I made up PASSWORD."), call("bash", command="cd src && login TOKEN 李明")])
    agent.answer("It says OUTPUT.")
    return agent


@pytest.mark.parametrize("turns_later", [0, 2])
@pytest.mark.parametrize(
    ("secret", "stays"), [("SECRET", False), ("PASSWORD", False), ("TOKEN", False), ("李明", False), ("OUTPUT", True)]
)
def test_a_hidden_round_goes_if_text_before_it_or_in_its_reply_has_gone(recalled, api, secret, stays, turns_later):
    recalled.work(turns_later)
    mask(recalled, secret)
    recalled.work(2)
    assert secret not in shown(recalled) and ("HIDDEN" in shown(recalled)) == stays
    if secret in ("PASSWORD", "TOKEN", "李明"):  # the other edits would have left thinking stale with no proxy too
        assert not api.rejections


def test_a_hidden_round_outlasts_the_slips_of_an_echo(recalled):
    said, called = recalled.history[-2]["content"][-2:]
    said["text"], called["input"] = said["text"] + "\n", {"timeout": 5, "command": "login TOKEN 李明"}
    recalled.work(2)
    assert "HIDDEN" in shown(recalled)


@pytest.mark.parametrize("seed", range(12))
def test_a_pin_is_in_view_once_whatever_happens_and_goes_at_the_cut_after_it_is_removed(talk, seed):
    random = Random(seed)
    agent = talk(*some_drifts(random))
    work(agent, 14)
    work(agent, headers=NOW)
    for number in range(12):
        if random.random() < 0.3:
            agent.send()
            agent.proxy.pins += (f"Pin number {number}.",)
        work(agent, headers=NOW if random.random() < 0.2 else (), recall=random.random() < 0.2)
        assert [shown(agent).count(pin) for pin in agent.proxy.pins] == [1] * len(agent.proxy.pins)
    agent.proxy.pins = ()
    work(agent, 12)
    work(agent, headers=NOW)
    assert "Pin number" not in shown(agent) and not agent.sim.rejections


def test_a_new_pin_leaves_a_drifting_client_s_carry_over_as_it_is(talk, api):
    agent = talk(drifts.note_as_block)
    work(agent, 14)
    work(agent, headers=NOW)
    work(agent, 3)
    start, agent.proxy.pins = api.turns[-1].messages[:-2], ("Use tabs.",)
    work(agent, 3)
    assert api.turns[-1].messages[: len(start)] == start and "Use tabs." in shown(agent)
