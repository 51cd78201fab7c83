"""Drifting histories, with no store and no sockets. The simulator's rules judge each view."""

import json
from random import Random

import pytest

from proxy.compaction import pipeline
from proxy.compaction.checkpoint import Hidden, Summary
from proxy.compaction.draft import Limits
from proxy.compaction.policy import Policy
from proxy.messages.history import BadRef, reply_key
from proxy.messages.message import Message
from proxy.planner.drift.matching import Candidate, best_match
from proxy.planner.drift.replies import trail
from proxy.planner.known import Known, continued_turn, made_last_reply, unexplained
from proxy.planner.record import Prepared, Turn
from proxy.planner.summary_key import summary_key
from proxy.simulator import call, result, thinking, user
from proxy.simulator.api import Api
from tests.planner import drifts
from tests.planner.drifts import DRIFTS, drifted, note_as_message, some_drifts
from tests.support import MODEL, TOOLS, filler, flat, history_of

LIMITS = Limits(Policy(budget_tokens=4_000))
RECALL = {"name": "recall_history", "description": "", "input_schema": {"type": "object"}}


def text(words):
    return {"type": "text", "text": words}


class Memory:
    """Looks turns up as a store does."""

    def __init__(self):
        self.turns, self.left = [], {}

    def find(self, history):
        exact = continued_turn(history, [turn for turn in self.turns if turn.link in history.links])
        for each in [] if exact and made_last_reply(history, exact) else unexplained(history, exact):
            continued = {turn.drift.previous for turn in self.turns if turn.drift}
            alike = [Candidate(t, self.left[t.id][0], t.id in continued) for t in self.turns if t.trail == each.key]
            if match := best_match(history, each.at, alike):
                return Known.drifted(match, *self.left[match.turn.id][1:])
        return Known.after(history, exact, *self.left[exact.id][1:]) if exact else Known.after(history)

    def save(self, history, known, view, reply, hidden):
        id = f"turn{len(self.turns)}"
        turn = Turn(id=id, at=len(self.turns), model=MODEL, link=history.links[-1], depth=len(history))
        turn.session, turn.drift, turn.prepared = known.session or id, known.drift, known.turn and known.turn.prepared
        turn.reply, turn.reply_key, turn.trail = b"reply", reply_key(reply), trail(history, len(history), reply)
        self.turns.append(turn)
        self.left[id] = history, view.checkpoint, hidden
        return turn


class Talk:
    def __init__(self, *drifts, memory=None, opening="Fix the build.", tenant="tenant", binds=False):
        self.drifts, self.memory, self.tenant = drifts, memory or Memory(), tenant
        self.history, self.turns, self.api = [user(opening)], [], Api(binds_thinking=binds)

    def request(self):
        return history_of(*drifted(self.history, self.drifts, len(self.turns)), tenant=self.tenant)

    def turn(self, *reply, cut=False, summary="SUMMARY", recall=False):
        history = self.request()
        self.known = self.memory.find(history)
        self.view = view = self.known.view
        if cut:
            made = summary and Summary(len(view.history) - 2, summary)
            limits = Limits(LIMITS.policy, "manual", summary=made)
            self.view = view = pipeline.compact(view, limits, pipeline.SUMMARY_FIRST).view
        self.shown = [message.json for message in view.messages]
        hidden = None
        if recall:
            asked = self.answer(self.shown, [thinking(), call("recall_history", ref="m2")])
            rounds = [{"role": "assistant", "content": asked}, user(result(asked[-1], "RECALLED"))]
            reply = self.answer(self.shown + rounds, reply)
            hidden = Hidden([Message.of(each) for each in rounds], Message.make("assistant", reply), [])
        else:
            reply = self.answer(self.shown, reply)
        self.turns.append(self.memory.save(history, self.known, view, reply, hidden))
        self.history.append({"role": "assistant", "content": reply})

    def answer(self, messages, reply):
        body = {"model": MODEL, "max_tokens": 999, "tools": [*TOOLS, RECALL], "messages": messages}
        accepted = self.api.accept(json.dumps(body | {"thinking": {"type": "adaptive"}}).encode())
        return self.api.answer(accepted, list(reply)).message["content"]

    def work(self, rounds=1, *, tools=True, **how):
        """Every third round, or each one with no tools, ends with a person's message."""
        for _ in range(rounds):
            n = len(self.history) + 1
            if tools and n % 6:
                self.turn(thinking(), asked := call("read", path=f"f{n}.py"), **how)
                self.history.append(user(result(asked, filler(f"f{n}.py", 1200))))
            else:
                self.turn(thinking(), text(filler(f"answer {n}", 400)), **how)
                self.history.append(user(f"Now question{n}, about topic{n}."))

    def edit(self, at, words):
        self.history[at] = user(words)

    @property
    def sessions(self):
        return {turn.session for turn in self.turns}


def keeps_its_checkpoint(drifts, tools, cut_at=14, refs_from=0):
    talk = Talk(*drifts)
    talk.work(cut_at, tools=tools)
    talk.work(cut=True, tools=tools)
    [carried] = [entry.message.json for entry in talk.view.entries if entry.origin == "carry-over"]
    ids = set()
    for n in range(16):
        sent = talk.request()
        talk.work(tools=tools, recall=n == 3)
        assert carried in talk.shown
        assert talk.shown[0] == sent[0].json and talk.shown[-1] == sent[len(sent) - 1].json
        assert not 3 < n < 12 or "RECALLED" in flat(talk.shown)
        ids.add(talk.view.checkpoint.id)
        # A note that is a message of its own takes a number too.
        for at in [] if note_as_message in drifts else range(refs_from, len(talk.history) - 2):
            assert recalls_rightly(talk.view.history, at, talk.history[at])
    assert len(talk.sessions) == 1
    assert len(ids) <= 4  # the cut, a note taken off its newest message, the hidden round, and its thinking stripped


def recalls_rightly(history, at, original):
    try:
        blocks = history.resolve(f"m{at}")[2]
    except BadRef as why:
        return "gone" in str(why)

    def marks(blocks):
        found = [block.get("id") or block.get("tool_use_id") or block.get("text", "")[:20] for block in blocks]
        return next(filter(None, found))

    return marks(blocks).startswith(marks(original["content"]))


@pytest.mark.parametrize("tools", [True, False])
@pytest.mark.parametrize("drift", DRIFTS)
def test_each_drift_keeps_its_session_checkpoint_hidden_rounds_and_refs(drift, tools):
    keeps_its_checkpoint([drift], tools)


@pytest.mark.parametrize("seed", range(20))
def test_so_do_several_together(seed):
    random = Random(seed)
    keeps_its_checkpoint(some_drifts(random), random.random() < 0.7, random.randrange(8, 20))


@pytest.mark.parametrize("seed", range(12))
def test_every_view_is_valid_through_many_cuts_and_a_summary_stays(seed):
    random = Random(seed)
    talk, tools = Talk(*some_drifts(random)), random.random() < 0.7
    talk.work(6, tools=tools)
    talk.work(cut=True, tools=tools)
    for _ in range(24):
        talk.work(cut=random.random() < 0.2, summary=None, recall=random.random() < 0.2, tools=tools)
        assert "SUMMARY" in flat(talk.shown)
    assert len(talk.sessions) == 1


def test_a_window_may_open_with_a_text_of_the_client_s_own():
    keeps_its_checkpoint([drifts.window_with_a_notice], tools=True, refs_from=1)


def test_a_window_may_open_with_a_reply():
    talk = Talk()
    talk.work(10)
    talk.work(cut=True)
    view = talk.memory.find(history_of(*talk.history[5:])).view
    assert view.entries[0].origin == "carry-over" and view.history[10].json == talk.history[10]


def test_a_ref_that_slid_out_is_gone_and_the_others_hold():
    talk = Talk(drifts.window_after_first)
    talk.work(20)
    with pytest.raises(BadRef, match="m2 is gone"):
        talk.view.history.resolve("m2")
    assert talk.view.history.resolve("m20")[2] == talk.history[20]["content"]


@pytest.mark.parametrize("drift", [drifts.window_after_first, drifts.stripped])
def test_thinking_stays_valid_where_the_client_changes_nothing_that_it_is_bound_to(drift):
    talk = Talk(drift)
    talk.work(14)
    talk.work(cut=True)
    talk.api.binds_thinking = True
    for n in range(8):
        talk.work(recall=n == 1)
    assert "thinking" in flat(talk.shown[-2]) and not talk.api.rejections


@pytest.mark.parametrize("at", [0, 6, 18])
@pytest.mark.parametrize("summary", ["It has SECRET in it.", None])
@pytest.mark.parametrize("drift", [[], [drifts.time_in_first], [drifts.cleared, drifts.note_as_block]])
def test_text_that_a_person_removed_is_shown_no_more(drift, summary, at):
    talk = Talk(*drift)
    talk.work(at // 2)
    talk.edit(at, "Log in with SECRET.")
    talk.work(14 - at // 2)
    talk.work(cut=True, summary=summary)
    talk.turns[-1].prepared = Prepared(b"key", 20, 100, 0)
    talk.work(2)
    assert "SECRET" in flat(talk.shown) and talk.known.turn.prepared
    talk.edit(at, "Log in with the token.")
    talk.work()
    assert "SECRET" not in flat(talk.shown) and "with the token" in flat(talk.shown)
    assert talk.known.turn.prepared is None and len(talk.sessions) == 1


@pytest.mark.parametrize("drift", [drifts.window, drifts.window_after_first])
def test_an_edit_to_the_opening_of_a_window_is_honoured(drift):
    talk = Talk(drift, opening="Fix the build, with SECRET.")
    talk.work(3)
    talk.edit(6, "Now do the rest, with SECRET.")
    talk.work(13)
    talk.work(cut=True, summary="It has SECRET in it.")
    talk.edit(0, "Fix the build, with care.")
    talk.edit(6, "Now do the rest, with care.")
    talk.work()
    assert talk.known.view.checkpoint is None and "SECRET" not in flat(talk.shown)


def test_a_number_that_a_person_changed_is_not_taken_for_the_client_s_counter():
    talk = Talk(drifts.count_in_first, opening="Serve on port 8080.")
    talk.work(8)
    talk.work(cut=True, summary="The port is 8080.")
    talk.edit(0, "Serve on port 9090.")
    talk.work()
    assert "8080" not in flat(talk.shown)


def test_what_a_person_adds_before_the_cut_is_shown():
    talk = Talk()
    talk.work(10)
    talk.work(cut=True)
    talk.history[6]["content"].append(text("And never push."))
    talk.work()
    assert "And never push." in flat(talk.shown)


def test_a_round_that_was_deleted_from_the_middle_takes_its_text_along():
    talk = Talk()
    talk.work(12)
    talk.work(cut=True)
    assert "question12" in flat(talk.shown)
    del talk.history[11:13]
    talk.work()
    assert "question12" not in flat(talk.shown) and len(talk.sessions) == 1


def test_a_client_s_own_summary_replaces_the_carry_over():
    talk = Talk()
    talk.work(10)
    talk.work(cut=True)
    talk.history[:-4] = [user("What happened so far, in my words.")]
    talk.work()
    assert talk.shown == talk.history[:-2] and len(talk.sessions) == 1


def counted_round(talk, output, **how):
    talk.turn(asked := call("bash", id="call_0", command=f"make {len(talk.history)} " + "target " * 40), **how)
    talk.history.append(user(result(asked, output)))
    talk.turn(text("Done."))
    talk.history.append(user("Go on."))


@pytest.mark.parametrize("drift", [drifts.time_in_first, drifts.note_as_block])
def test_two_runs_of_one_task_stay_apart(drift):
    memory = Memory()
    runs = {"2 tests failed": Talk(drift, memory=memory), "all of the tests passed": Talk(drift, memory=memory)}
    for _ in range(4):
        for output, talk in runs.items():
            talk.turn(text("Done."))
            talk.history.append(user(f"See: {output}"))
    one, other = runs.values()
    assert len(one.sessions | other.sessions) == 2
    # Their first turns were the same request with the same reply, so either may be taken for the other.
    assert not {turn.session for turn in one.turns[1:]} & {turn.session for turn in other.turns[1:]}


def test_the_same_replies_with_other_results_or_another_task_or_tenant_are_a_stranger_s():
    first = Talk(drifts.time_in_first)
    counted_round(first, "2 tests failed")
    assert first.memory.find(first.request()).session == "turn0"
    first.tenant = "another"
    assert first.memory.find(first.request()).session is None
    first.tenant = "tenant"
    first.history[2]["content"][0]["content"] = "all of the tests passed"
    assert first.memory.find(first.request()).turn is not first.turns[-1]

    chat = Talk(opening="Close ticket 17.")
    chat.turn(text("Done."))
    chat.history.append(user("Thanks."))
    chat.edit(0, "Close ticket 18.")
    assert chat.memory.find(chat.request()).session is None


def test_a_summary_is_remembered_by_replies_and_by_what_was_typed():
    talk = Talk()
    talk.work(10)

    def key(history, *drifts, tenant="tenant"):
        return summary_key(history_of(*drifted(history, drifts, len(drifts)), tenant=tenant), 17, LIMITS)

    def but(at, message):
        return [*talk.history[:at], message, *talk.history[at + 1 :]]

    same = key(talk.history, drifts.time_in_first)
    assert key(talk.history, drifts.time_in_first, drifts.cleared, drifts.stripped, drifts.note_in_text) == same
    assert key(talk.history, drifts.time_in_first, tenant="another") != same
    assert key(but(6, user("Something else.")), drifts.time_in_first) != same
    forked = user(result(talk.history[15]["content"][-1], "Another outcome."))
    assert key(but(16, forked), drifts.time_in_first) != same


def test_runs_with_no_unique_reply_share_no_summary():
    keys = set()
    for output in ("2 tests failed", "all of the tests passed"):
        counted_round(talk := Talk(), output)
        keys.add(summary_key(talk.request(), 5, LIMITS))
    assert len(keys) == 2
