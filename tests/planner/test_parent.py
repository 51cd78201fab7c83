"""Which conversation is this? People who share a key start alike, and are one conversation only on proof."""

import copy
import json

import pytest

from proxy.simulator import Refusal, assistant, call, result, text, thinking, user
from tests.planner import drifts
from tests.support import flat, prose

HELLO = "Hello! How can I help you today?"


@pytest.fixture
def person(begin):
    relay = begin(budget_tokens=None)

    def person(name, opening="Hi", **fields):
        return relay.agent(opening, **{"metadata": name and {"user_id": name}, "thinking": None} | fields)

    return person


def exchange(agent, reply, answer):
    agent.turn(reply)
    agent.say(answer)


def sessions(agent):
    return {turn.session for turn in agent.records}


@pytest.mark.parametrize("greeting", [HELLO, prose("greeting", 600)], ids=["short", "long"])
@pytest.mark.parametrize("names", [("alice", "bob"), (None, None)])
@pytest.mark.parametrize("order", [1, -1])
def test_people_who_start_alike_never_share_a_session(person, names, order, greeting):
    people = [person(name) for name in names]
    for number, each in enumerate(people):
        exchange(each, greeting, f"My card is {number}.")
    for _ in range(3):
        for each in people[::order]:
            exchange(each, "Noted.", "Go on.")
    assert not sessions(people[0]) & sessions(people[1])
    # With no name, it cannot be told whose greeting was whose.
    assert [len(sessions(each)) for each in people] == ([1, 1] if names[0] else [2, 2])


def test_a_short_chat_that_nobody_else_has_is_one_session(person):
    agent = person(None)
    for _ in range(5):
        exchange(agent, "OK.", "Go on.")
    assert len(sessions(agent)) == 1
    assert [turn.parent for turn in agent.records[1:]] == [turn.id for turn in agent.records[:-1]]


@pytest.mark.parametrize("change", [{"metadata": {"user_id": "bob"}}, {"system": "Bob is a new customer."}])
def test_with_no_proof_the_user_and_the_system_prompt_must_be_the_same(person, change):
    agent = person("alice")
    exchange(agent, HELLO, "Help.")
    agent.fields |= change
    agent.turn("Yes.")
    assert len(sessions(agent)) == 2 and agent.record.parent is None


@pytest.mark.parametrize("answer", [HELLO, prose("answer", 600)], ids=["short", "long"])
def test_an_answer_from_the_application_s_cache_joins_no_two_people_who_go_on_from_it(person, answer):
    first, second = person(None), person(None)
    exchange(first, answer, "My card is 1.")
    first.turn("Noted.")
    second.history = [*first.history[:2], user("My card is 2.")]
    second.turn("Noted.")
    assert not sessions(first) & sessions(second)


def test_examples_that_all_are_shown_prove_nothing(person):
    asked = call("read", path="example")
    examples = [user("An example."), assistant(text(prose("a", 900)), asked), user(result(asked, "ok"))]
    people = [person(None), person(None)]
    for number, each in enumerate(people):
        each.history = [*examples, assistant(text(prose("b", 900))), user("Hi")]
        exchange(each, HELLO, f"My card is {number}.")
        each.turn("Noted.")
    assert [len(sessions(each)) for each in people] == [1, 1] and sessions(people[0]) != sessions(people[1])


PROOFS = {
    "call ids": lambda n: call("read"),
    "signatures": lambda n: [thinking(), text("OK.")],
    "long replies": lambda n: prose(n, 400),
}


@pytest.mark.parametrize("reply", PROOFS.values(), ids=PROOFS)
def test_a_group_chat_is_one_conversation(person, reply):
    agent = person(None, thinking={"type": "adaptive"})
    for n in range(9):
        agent.fields["metadata"] = {"user_id": f"member-{n % 3}"}
        called = agent.turn(reply(n))[-1]["type"] == "tool_use"
        (agent.answer if called else agent.say)("Go on.")
    assert len(sessions(agent)) == 1


@pytest.mark.parametrize("id", ["call_{}", "toolu_{:024}", "functions.getCustomerRecords:{}"])
def test_a_counted_call_id_is_no_proof(person, id):
    agent = person("alice")
    agent.turn(call("getCustomerRecords", id=id.format(0)))
    agent.answer("ok")
    agent.fields["metadata"] = {"user_id": "bob"}
    agent.turn("Done.")
    assert len(sessions(agent)) == 2


def test_short_replies_add_up_to_proof_while_the_history_drifts(person):
    agent = person(None, drifts=[drifts.time_in_first])
    for n in range(30):
        exchange(agent, f"Answer {n}.", "Go on.")
    assert len({turn.session for turn in agent.records[16:]}) == 1


def test_a_second_person_who_forks_a_shared_conversation_gets_a_session_of_their_own(person):
    alice, bob = person("alice"), person("bob")
    alice.work(2)
    bob.history = copy.deepcopy(alice.history)
    alice.work(2)
    bob.work(2)
    assert [len(sessions(each)) for each in (alice, bob)] == [1, 1] and sessions(alice) != sessions(bob)
    assert bob.records[0].parent == alice.records[1].id


def test_a_rewind_and_a_retry_stay_in_the_session_and_name_their_parent(person, api):
    agent = person(None)
    agent.work(4)
    del agent.history[4:]
    agent.answer("Another outcome.")
    api.script(Refusal(529, "Overloaded"))
    agent.send()
    agent.work(1)
    assert len(sessions(agent)) == 1 and [turn.parent for turn in agent.records[-2:]] == [agent.records[1].id] * 2


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("drift", [[], [drifts.time_in_first], [drifts.note_as_block]])
def test_people_whom_a_scripted_model_tells_the_same_stay_apart(person, drift, named):
    people = [person(f"user-{n}" if named else None, drifts=drift) for n in range(12)]
    for step in range(5):
        for number, each in enumerate(people):
            exchange(each, prose(step, 400), "Yes." if step < 2 else f"Answer {step} of person {number}.")
    told_apart = [{turn.session for turn in each.records[3:]} for each in people]
    assert sum(map(len, told_apart)) == len(set().union(*told_apart))
    assert not named or all(len(sessions(each)) == 1 for each in people)


def test_the_same_long_replies_to_other_words_of_another_user_are_a_stranger_s(person):
    alice, bob = person("alice"), person("bob")
    for step in range(4):
        exchange(alice, prose(step, 400), f"Alice says {step}.")
    bob.history = json.loads(flat(alice.history).replace("Alice", "Bob"))
    bob.turn("Noted.")
    assert bob.record.parent is None


def test_one_answer_from_a_cache_to_two_questions_joins_nobody(person):
    first, second = person(None, "My card is 1111."), person(None, "My card is 2222.")
    exchange(first, prose("answer", 600), "Thanks.")
    second.history += first.history[1:]
    second.turn("Noted.")
    assert second.record.parent is None


def test_the_asker_does_not_rejoin_another_user_who_went_on_from_a_cached_answer(person):
    alice, bob = person("alice"), person("bob")
    exchange(alice, prose("answer", 600), "My card is 1.")
    bob.history = [*alice.history[:2], user("My card is 2.")]
    bob.turn("Noted.")
    alice.turn("Noted.")
    assert alice.record.session != bob.record.session


def test_a_group_chat_may_drift(person):
    agent = person(None, drifts=[drifts.time_in_first, drifts.note_as_block])
    for n in range(14):
        agent.fields["metadata"] = {"user_id": f"member-{n % 5}"}
        exchange(agent, prose(n, 400), f"Remark {n}.")
    assert [turn.parent for turn in agent.records[4:]] == [turn.id for turn in agent.records[3:-1]]


def test_a_stock_reply_does_not_undo_the_proof_before_it(person):
    agent = person(None, drifts=[drifts.note_as_block])
    person(None, "Something else.").turn(prose("refusal", 400))
    for n in range(6):
        exchange(agent, prose("refusal" if n == 4 else n, 400), f"Question {n}.")
    assert agent.record.parent == agent.records[-2].id


def test_a_try_that_failed_is_taken_up_once(person, api):
    api.script(Refusal(529, "Overloaded"))
    person(None).send()
    people = [person(None) for _ in range(4)]
    for each in people:
        each.turn(HELLO)
    assert len({each.record.session for each in people}) == 4


def test_replies_that_recur_do_not_lead_back_to_an_older_turn(person):
    agent = person(None)
    for step in range(14):
        exchange(agent, "Done." if step in (3, 4, 12, 13) else prose(step, 400), f"Request {step}.")
    agent.history[16] = user("[masked]")
    agent.turn("Noted.")
    assert agent.record.parent == agent.records[-2].id


@pytest.mark.parametrize("name", ["alice", None])
@pytest.mark.parametrize("habit", ["a clock", "passages"])
def test_an_application_may_add_a_footer_to_each_reply(person, name, habit):
    agent = person(name, drifts=[drifts.note_as_block] if habit == "passages" else [])
    for step in range(6):
        agent.fields["system"] = f"It is 10:0{step}." if habit == "a clock" else "Be exact."
        agent.turn(prose(step, 600))[0]["text"] += "\n\nSources: the manual."
        agent.say(f"Question {step}.")
    assert len(sessions(agent)) == 1


def test_a_prefill_may_come_back_as_the_start_of_its_reply(person):
    agent = person(None, model="claude-haiku-4-5")
    for step in range(6):
        agent.history.append(assistant(text('{"answer":')))
        [completion] = agent.turn(prose(step, 600))
        agent.history[-2:] = [assistant(text('{"answer":' + completion["text"])), user(f"Question {step}.")]
    assert len(sessions(agent)) == 1 and not agent.record.gaps


def test_a_named_user_may_regenerate_in_a_short_chat(person):
    agent = person("alice")
    exchange(agent, HELLO, "Help.")
    agent.send()
    agent.send()
    assert len(sessions(agent)) == 1


def test_a_named_user_may_regenerate_and_edit_from_the_second_turn_on(person):
    agent = person("alice")
    exchange(agent, prose("first", 600), "My card is 1111.")
    agent.send()
    agent.send()
    agent.history[-1] = user("My card is masked.")
    agent.send()
    assert len(sessions(agent)) == 1


def test_another_tenant_s_copy_is_a_stranger(person):
    ours, theirs = person(None), person(None, key="another")
    ours.work(3)
    theirs.history = list(ours.history)
    theirs.work(1)
    assert theirs.record.parent is None
