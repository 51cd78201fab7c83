"""What a cut must leave valid: scripts, prefills, paused turns, calls larger than the window, and caps."""

import json
import random
from itertools import pairwise

import pytest

from proxy.compaction.caps import fit_caps, learned_caps, over_cap
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.policy import Policy
from proxy.compaction.summary import covered
from proxy.compaction.view import View
from proxy.messages import rounds
from proxy.messages.codec import decode, encode
from proxy.messages.errors import Overflow, overflow
from proxy.simulator import Api, Refusal, assistant, call, result, text, thinking, user
from proxy.simulator import Limits as ApiLimits
from tests.compaction.histories import OPENING, Compacted, history, reads, says, step
from tests.simulator.support import document, file, png, searched
from tests.support import filler, flat

ROOMY = {"budget_tokens": 1_000_000}


def script(*outputs):
    """A script that is still running, and has made a call for each of these outputs."""
    running = call("code_execution", code="count()") | {"type": "server_tool_use"}
    caller = {"caller": {"type": "code_execution_20260120", "tool_id": running["id"]}}
    messages = []
    for output in outputs:
        asked = call("read") | caller
        messages += [assistant(*[running] * (not messages), asked), user(result(asked, output))]
    return messages


def cuts(messages):
    return rounds.cuts(list(history(messages)))


@pytest.mark.parametrize(
    "limits", [{}, {"room": 5_000}, {"trigger": "reactive", "caps": {"bytes": 1_000, "values": 9}}]
)
def test_no_stage_touches_what_a_script_consumes(limits):
    running = script(filler("rows", 300_000), [text("one"), text("two")], filler("more", 300_000))
    done = Compacted(OPENING + reads(30) + running, limits=limits)
    assert done.stages
    assert done.messages[-6:] == running
    assert done.tokens < 5_000


def test_what_a_script_consumes_counts_as_no_tokens():
    messages = OPENING + script(filler("rows", 300_000))
    assert Compacted(messages).stages == Compacted(messages, preset="classic").stages == []
    assert View.of(history(messages)).history_tokens < 500


def test_a_result_for_the_model_is_cut_beside_one_for_a_script():
    asked, answer = script(rows := filler("rows", 300_000))
    asked["content"].append(direct := call("read") | {"caller": {"type": "direct"}})
    answer["content"].append(result(direct, filler("log", 300_000)))
    done = Compacted([*OPENING, asked, answer])
    assert done.results[0] == rows
    assert done.results[1].startswith("<persisted-output>")
    assert done.tokens < 2_000
    assert Compacted([*OPENING, asked, answer], done).tokens == done.tokens


def test_no_cut_falls_inside_a_server_call_until_it_is_given_up():
    pending = step("read")
    pending[0]["content"].insert(0, searched("https://example.com")[0])
    assert cuts(OPENING + pending + reads(2)) == [1]
    assert cuts(OPENING + pending + says("Never mind.") + reads(1)) == [1, 5]


def test_with_a_prefill_the_newest_results_are_unseen():
    calls = [call("read", path=f"new_{number}.py") for number in range(6)]
    newest = [assistant(*calls), user(*(result(each, filler(each["id"], 2_000)) for each in calls)), assistant("{")]
    for numbers in ({}, {"snip_over_messages": 1_000}, {"limits": {"trigger": "manual"}}):
        done = Compacted(OPENING + reads(15) + newest, model="claude-haiku-4-5", **numbers)
        assert done.stages
        assert done.messages[-3:] == newest


@pytest.mark.parametrize("prefill", [[], [assistant("{")]])
def test_a_call_larger_than_the_window_goes_with_its_round(prefill):
    opening = [user(filler("task", 3_000))]
    messages = opening + reads(3) + step("edit", path="dump.sql", content=filler("dump", 120_000))
    small = {"limits": {"room": 20_000}, "model": "claude-haiku-4-5"}
    done = Compacted(messages + prefill, **small)
    assert done.tokens < 8_000
    assert 'edit "dump.sql" → m' in done.carry_over
    assert done.messages[:1] == opening
    assert done.messages[len(done.messages) - len(prefill) :] == prefill
    if not prefill:
        assert Compacted(messages + reads(1), done, **small).messages[:-2] == done.messages


def test_a_large_call_that_fits_the_window_stays():
    newest = step("edit", path="dump.sql", content=filler("dump", 45_000))
    assert Compacted(OPENING + reads(3) + newest, limits={"room": 20_000}).messages[-2:] == newest


def pauses(count, kind, pending):
    """The content of each reply of a paused turn. With `pending`, each ends with a call that the next answers."""
    blocks = []
    for number in range(count + 1):
        asked, found = searched(url := f"https://example.com/{number}", page=filler(number, 6_000))
        cited = {"citations": [{"type": "web_search_result_location", "url": url}]}
        if kind == "mcp":
            asked, cited = asked | {"type": "mcp_tool_use"}, {}
            found |= {"type": "mcp_tool_result", "content": [text(filler(number, 6_000))]}
        blocks += [thinking(f"Lead {number}."), asked, found, text(f"Lead {number} is checked.", **cited)]
    ends = [0, *range(6 if pending else 3, len(blocks), 4)]
    return [blocks[start:end] for start, end in pairwise(ends)]


@pytest.mark.parametrize("manual", [False, True])
@pytest.mark.parametrize("pending", [False, True])
@pytest.mark.parametrize("growing", [False, True])
@pytest.mark.parametrize("kind", ["server", "mcp"])
def test_a_long_paused_turn_is_compacted(kind, growing, pending, manual):
    replies, done = pauses(14, kind, pending), None
    for count, newest in enumerate(replies, 1):
        turn = [assistant(*reply) for reply in replies[:count]]
        turn = [assistant(*(block for each in turn for block in each["content"]))] if growing else turn
        done = Compacted(OPENING + turn, None if growing else done, limits={"manual_thinking": manual})
        assert done.tokens < 11_000
        assert 0 < covered(done.view) <= len(OPENING + turn)
        ending = [block for block in done.messages[-1]["content"] if block["type"] != "thinking"]
        newest = [block for block in newest if block["type"] != "thinking"]
        # Only a citation of a search that was cut may be missing.
        assert [flat(block)[:40] for block in ending[-len(newest) :]] == [flat(block)[:40] for block in newest]
        if manual:
            start = max(at for at, message in enumerate(done.messages) if message["role"] == "user") + 1
            assert done.messages[start]["content"][0]["type"] == "thinking"
    assert "archived at" in done.carry_over


CAUSES = {
    "values": ({"json_values": 3_000}, lambda: [text("row")] * 30),
    "document_text": ({"document_text": 20_000}, lambda: [document("Report", "Words. " * 100)]),
    "media": ({"media": 50}, lambda: [text("A shot."), png(), file("document", b"%PDF /Type /Page /Type /Page")]),
    "wide_images": ({}, lambda: [png(2_560)]),
}


def alone(view, caps):
    draft = Draft(view, Limits(Policy(**ROOMY), caps=json.loads(json.dumps(caps))))
    if not over_cap(draft):
        return view
    fit_caps(draft)
    assert not over_cap(draft)
    return view.checkpointed(draft.entries)


@pytest.mark.parametrize("in_results", [True, False])
@pytest.mark.parametrize("cause", CAUSES)
def test_a_cap_is_learned_from_one_refusal_and_cuts_are_far_apart(cause, in_results):
    limits, content = CAUSES[cause]
    api, messages, checkpoint, caps, cut_at = Api(limits=ApiLimits(**limits)), list(OPENING), None, {}, []

    def send(view):
        api.accept(encode({"model": "simulated", "max_tokens": 1, "messages": view.render()}))

    for turn in range(70):
        messages += step("read", content()) if in_results else [assistant("Next."), user(*content())]
        view = alone(View.of(history(messages), checkpoint), caps)
        try:
            send(view)
        except Refusal as refusal:
            caps = learned_caps(overflow(refusal.status, encode(refusal.body("req"))), view)
            send(view := alone(view, caps))
        assert decode(view.render()[-1]) == messages[-1]
        cut_at += [turn] * (view.checkpoint is not checkpoint)
        checkpoint = view.checkpoint
    assert list(caps) == [cause]
    assert api.rejections.total() == 1
    assert all(later - earlier >= 8 for earlier, later in pairwise(cut_at))


def test_the_oldest_images_go_and_the_text_beside_them_stays():
    messages = OPENING + [each for n in range(12) for each in step("read", [text(f"Shot {n}."), png()])]
    done = Compacted(messages, limits={"caps": {"media": 10}}, **ROOMY)
    assert [parts[1]["type"] for parts in done.results] == ["text"] * 7 + ["image"] * 5
    assert done.results[0] == [text("Shot 0."), text("[This image was removed to fit the window; see m2]")]


def test_the_newest_round_loses_only_what_is_over_the_cap():
    done = Compacted(OPENING + step("read", [png()] * 13), limits={"caps": {"media": 10}}, **ROOMY)
    assert [part["type"] for part in done.results[0]] == ["text"] * 3 + ["image"] * 10


def test_web_results_go_with_their_rounds():
    talk = [m for n in range(20) for m in (assistant(*searched(str(n), page="x" * 1_000), "Found."), user("More."))]
    done = Compacted(OPENING + talk, limits={"caps": {"document_text": 15_000}}, **ROOMY)
    assert 1 <= len(done.blocks("web_search_tool_result")) <= 7
    assert done.messages[-2:] == talk[-2:]


def jpeg(width):
    return file("image", b"\xff\xd8\xff\xe0\0\4ab\xff\xc0\0\x11\x08\0\x08" + width.to_bytes(2) + bytes(9))


@pytest.mark.parametrize("image", [png, jpeg])
@pytest.mark.parametrize(("width", "count", "over"), [(2_000, 30, False), (2_001, 20, False), (2_001, 21, True)])
def test_only_wide_images_past_twenty_are_over_their_cap(image, width, count, over):
    view = View.of(history([user(*[image(width)] * count)]))
    assert over_cap(Draft(view, Limits(Policy(), caps={"wide_images": 2_000}))) == over


def test_a_refusal_that_the_messages_do_not_explain_teaches_nothing():
    view = View.of(history(OPENING + reads(3)))
    for cause in (None, "document_text", "media", "wide_images"):
        assert learned_caps(Overflow(cause=cause), view) == {}


def test_the_cap_allows_for_pages_that_only_upstream_can_count():
    view = View.of(history([user(*[file("document", b"%PDF")] * 12)]))
    assert learned_caps(Overflow(cause="media", amount=120, limit=100), view) == {"media": 10}


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_these_gives_valid_views_that_only_grow_between_cuts(seed):
    chance, messages, done = random.Random(seed), list(OPENING), None
    limits = {"room": 12_000, "caps": {"media": 6, "values": 900, "document_text": 15_000}}
    for _ in range(25):
        match chance.randrange(6):
            case 0:
                messages += reads(2, chance.choice([200, 6_000]))
            case 1:
                messages += step("read", [png()] * chance.randint(1, 4) + [document("D", filler("d", 2_000))])
            case 2:
                messages += step("edit", path="a.py", content=filler("a", chance.choice([500, 60_000])))
            case 3:
                messages += [*(assistant(*each) for each in pauses(chance.randint(1, 6), "server", False)), user("On.")]
            case 4:
                running = script(*[filler("rows", 50_000)] * chance.randint(1, 3))
                ended = {"type": "code_execution_tool_result", "tool_use_id": running[0]["content"][0]["id"]}
                messages += [*running, assistant(ended, "Counted."), user("Good.")]
            case 5:
                messages += says(filler("wish", chance.choice([50, 5_000])))
        before, done = done, Compacted(messages, done, limits=limits)
        assert done.tokens <= 12_000
        if before and not done.stages:
            assert done.messages[: len(before.messages)] == before.messages
