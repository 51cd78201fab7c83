import base64
import random

from proxy.compaction.draft import Draft, Limits
from proxy.compaction.policy import Policy
from proxy.compaction.snip import over_message_limit
from proxy.compaction.view import View
from proxy.simulator import assistant, call, result, text, thinking, user
from tests.compaction.histories import IMAGE, OPENING, Compacted, history, reads, says, step
from tests.support import filler, flat

NO_SNIP = {"snip_over_messages": 1_000}


def batch(*sizes):
    calls = [call("read", path=f"big_{number}.txt") for number in range(len(sizes))]
    outputs = [result(each, filler(each["input"]["path"], size)) for each, size in zip(calls, sizes, strict=True)]
    return [assistant(*calls), user(*outputs)]


def test_a_view_under_the_budget_is_left_alone():
    done = Compacted(OPENING + reads(5))
    assert done.stages == []
    assert done.view.checkpoint is None


def test_spill_takes_the_largest_first_and_stops_when_the_batch_fits():
    done = Compacted(OPENING + batch(60_000, 150_000, 20_000), budget_tokens=200_000)
    assert done.stages == ["spill"]
    assert [len(each) for each in done.results[::2]] == [60_000, 20_000]
    assert done.results[1].startswith("<persisted-output>\nThe whole result (150,000 characters) is saved at m2.1.")
    assert filler("big_1.txt", 1_500) in done.results[1]


def test_spill_leaves_a_large_batch_of_small_results():
    assert Compacted(OPENING + batch(*[25_000] * 9), budget_tokens=200_000).stages == []


def test_base64_counts_near_a_token_a_character():
    encoded = base64.b64encode(random.Random(1).randbytes(9_000)).decode()
    assert Compacted(OPENING + step("bash", encoded, command="cat key")).stages == ["fit"]
    assert Compacted(OPENING + step("bash", "-" * len(encoded), command="cat ruler")).stages == []


def test_snip_keeps_the_head_and_the_tail_and_reaches_the_target():
    messages = OPENING + reads(30, 900)
    done = Compacted(messages)
    assert done.stages == ["snip"]
    assert done.messages[:3] == messages[:3]
    assert done.messages[-4:] == messages[-4:]
    assert done.carry_over.startswith("[54 messages archived at m3–m56]")
    assert done.tokens - 200 < 0.42 * 8_000  # less the tool's definition


def test_a_large_head_leaves_the_opening_alone():
    done = Compacted(OPENING + reads(1, 9_000, "large") + reads(20))
    assert done.messages[1]["content"][0]["text"] == done.carried("assistant")


def test_each_carry_over_replaces_the_one_before():
    messages, done = OPENING + reads(1, 9_000, "large"), None
    for number in range(4):
        messages += reads(15, name=f"part{number}")
        done = Compacted(messages, done, summary=f"Summary {number}.")
        assert done.text.count("messages archived at") == 1


def test_stub_goes_oldest_first_and_spares_the_short_the_latest_and_the_unseen():
    messages = OPENING + step("bash", "short", command="ls") + step("bash", "boom " * 400, error=True, command="make")
    done = Compacted(messages + reads(14), **NO_SNIP, target_share=0.3, fit_to="budget")
    assert done.stages == ["stub"]
    assert done.results[:3] == [
        "short",
        "[Earlier tool result saved at m4.0: bash, 2,000 characters, an error]",
        "[Earlier tool result saved at m6.0: read, 1,500 characters]",
    ]
    assert done.blocks("tool_result")[1]["is_error"] is True
    assert [len(each) for each in done.results[-4:]] == [1_500] * 4
    assert done.results[-5].startswith("[Earlier")


def test_a_stub_keeps_tool_references_unknown_blocks_and_other_fields():
    asked, staying = call("read"), [{"type": "tool_reference", "tool_name": "edit"}, {"type": "hologram", "x": 1}]
    answer = result(asked, [text(filler("a", 3_000)), IMAGE, *staying], toolset_name="files")
    done = Compacted([*OPENING, assistant(asked), user(answer), *reads(14)], **NO_SNIP, fit_to="budget")
    stub, *rest = done.results[0]
    assert stub["text"].endswith("characters, 1 image]")
    assert rest == staying
    assert done.blocks("tool_result")[0]["toolset_name"] == "files"


def test_an_unseen_result_is_cut_for_the_budget_but_not_for_the_target():
    assert filler("big_0.txt", 15_000) in Compacted(OPENING + reads(8) + batch(15_000)).results
    done = Compacted(OPENING + batch(40_000, 3_000))
    assert done.stages == ["fit"]
    assert "saved at m2.0" in done.results[0]
    assert len(done.results[1]) == 3_000


def test_a_preview_keeps_what_the_user_typed_while_the_tool_ran():
    typed = f"<system-reminder>The user sent the following message: {filler('wish', 900)}</system-reminder>"
    done = Compacted(OPENING + step("bash", filler("log", 40_000) + typed, command="make"))
    assert done.stages == ["fit"]
    assert typed in done.results[0]


def test_a_tool_input_is_never_shortened():
    content = filler("new.py", 30_000)
    messages = OPENING + reads(3) + step("edit", path="new.py", content=content)
    done = Compacted(messages)
    assert done.blocks("tool_use")[-1]["input"]["content"] == content
    later = Compacted(messages + reads(8), done)
    assert "line 0 of new.py" not in later.text
    assert 'edit "new.py" → m' in later.carry_over


def test_a_compaction_that_gained_little_waits_for_growth():
    messages = OPENING + reads(3) + step("edit", path="new.py", content=filler("new.py", 30_000))
    done = Compacted(messages)
    assert done.tokens > 8_000
    assert Compacted(messages + reads(1), done).stages == []
    assert Compacted(messages + reads(3), done).stages == ["snip"]


def test_the_opening_is_outside_the_budget_and_is_cut_only_for_the_window():
    opening = [user("START " + filler("spec", 90_000) + " END")]
    assert Compacted(opening + reads(3)).stages == []
    done = Compacted(opening + reads(3), limits={"room": 20_000})
    cut = done.messages[0]["content"][0]["text"]
    assert cut.startswith("START")
    assert cut.endswith("END")
    assert "cut to fit the window; see m0" in cut
    assert done.tokens < 20_000


def test_the_newest_user_text_is_cut_only_for_the_window():
    messages = OPENING + reads(3) + says(pasted := filler("paste", 60_000))
    assert Compacted(messages).messages[-1] == user(pasted)
    assert Compacted(messages, limits={"room": 10_000}).tokens < 10_000


def test_a_small_window_lowers_the_budget():
    assert Compacted(OPENING + reads(10)).stages == []
    assert Compacted(OPENING + reads(10), limits={"room": 4_000}).tokens < 2_500


def test_sizes_follow_what_upstream_reported():
    assert Compacted(OPENING + reads(10), limits={"scale": 2}).stages == ["snip"]
    assert Compacted(OPENING + reads(20), limits={"scale": 0.5}).stages == []


def test_a_summary_is_wanted_when_the_record_outgrows_its_share():
    assert not Compacted(OPENING + reads(20)).wanted_summary
    messages = OPENING + step("bash", command="git push") + reads(120, 200)
    done = Compacted(messages, summary="All is well.")
    assert done.stages == ["snip", "summary"]
    assert done.messages[1]["content"][0]["text"].startswith("[Compacted]\n")
    assert "All is well." in done.carry_over
    assert 'bash "git push" → m' in done.carry_over
    assert ' read "' not in done.carry_over


def test_with_no_summary_to_be_had_code_shortens_the_carry_over():
    done = Compacted(OPENING + reads(400, 200))
    assert done.wanted_summary
    assert done.stages == ["snip"]
    assert done.tokens < 0.5 * 8_000
    assert "Some are left out" in done.carry_over


def test_a_later_snip_keeps_the_summary():
    messages = OPENING + reads(120, 200)
    later = Compacted(messages + reads(12, name="more"), Compacted(messages, summary="All is well."))
    assert later.stages == ["snip"]
    assert "All is well." in later.carry_over


def test_nothing_to_remove_asks_for_no_summary():
    done = Compacted(OPENING + reads(1), limits={"trigger": "manual"})
    assert (done.stages, done.wanted_summary) == ([], False)


def test_a_reactive_compaction_keeps_the_last_messages_well_below_what_was_refused():
    messages = OPENING + reads(40)
    refused = Compacted(messages, budget_tokens=100_000)
    done = Compacted(messages, summary="Terse.", budget_tokens=100_000, limits={"trigger": "reactive"})
    assert done.stages == ["reactive"]
    assert done.carry_over.startswith("[Reactive compact]\n")
    assert done.messages[-4:] == messages[-4:]
    assert done.tokens < 0.6 * refused.tokens


def test_a_body_refused_for_its_bytes_loses_its_largest_image_and_one_refused_for_tokens_does_not():
    large, small = (IMAGE | {"source": IMAGE["source"] | {"data": "A" * size}} for size in (900_000, 50_000))
    messages = [*OPENING, *reads(40), assistant("Show me."), user(small, large, "These.")]
    refused = {"trigger": "reactive"}
    assert Compacted(messages, budget_tokens=100_000, limits=refused).blocks("image") == [small, large]
    done = Compacted(messages, budget_tokens=100_000, limits=refused | {"caps": {"bytes": 900_000}})
    assert done.messages[-1] == user(small, "[This image was removed to fit the window; see m82]", "These.")


def test_thinking_goes_from_the_first_change_on():
    messages = list(OPENING)
    for asked, answer in zip(*[iter(reads(30, 900))] * 2, strict=True):
        messages += [assistant(thinking("why"), *asked["content"]), answer]
    assert Compacted(messages).blocks("thinking") == []  # adding the tools is a change at position 0
    done = Compacted(messages, limits={"tools": []})
    assert done.blocks("thinking") == [messages[1]["content"][0]]


def test_with_manual_thinking_the_open_turn_still_starts_with_its_own():
    first = call("read", path="first.py")
    messages = [*OPENING, *says("Now the tests."), assistant(thinking("the plan"), first), user(result(first))]
    done = None
    for number in range(3):
        messages += reads(20, name=f"part{number}")
        done = Compacted(messages, done, limits={"manual_thinking": True})
        after = done.messages[2 + next(n for n, m in enumerate(done.messages) if "archived at" in flat(m))]
        assert after["content"] == [thinking("the plan"), first]


def test_a_server_compaction_block_stays_first_and_what_precedes_it_weighs_nothing():
    block = {"type": "compaction", "content": "Earlier work."}
    messages = [assistant(block, "Going on."), user("Good."), *reads(30)]
    done = Compacted(messages)
    assert done.stages == ["snip"]
    assert done.messages[:2] == messages[:2]
    assert Compacted(OPENING + reads(30) + messages[:6]).stages == []


def test_no_cut_falls_between_a_server_call_and_its_result():
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    first, second = step("read", filler("a", 4_000), path="a.py"), step("read", filler("b", 4_000), path="b.py")
    first[0]["content"].insert(0, search)
    second[0]["content"].insert(0, found)
    assert Compacted(OPENING + reads(20) + first + second).messages[-4:] == first + second


def test_classic_snips_by_count_and_measures_characters():
    small = OPENING + reads(1, 50, "head") + reads(1, 9_000, "large") + reads(23, 50)
    assert Compacted(small[:49], preset="classic").stages == []
    assert Compacted(OPENING + reads(25, 50), preset="classic").stages == []  # the view would grow
    done = Compacted(small, preset="classic", working_files=0)
    assert done.stages == ["snip"]
    assert done.messages[:3] + done.messages[-46:] == small[:3] + small[-46:]
    stubbed = Compacted(OPENING + reads(10, 6_000), preset="classic")
    assert stubbed.stages == ["stub"]
    assert 30_000 < len(stubbed.text) < 41_000


def test_classic_lets_the_model_see_a_screenshot():
    screenshot = IMAGE | {"source": IMAGE["source"] | {"data": "A" * 80_000}}
    assert Compacted(OPENING + step("screenshot", [screenshot]), preset="classic").results == [[screenshot]]


def test_a_summary_that_was_made_is_used_however_small_the_budget():
    talk = [message for number in range(20) for message in (assistant(filler(number, 1_500)), user(f"And {number}?"))]
    done = Compacted(OPENING + talk, summary="We talked. " * 30, budget_tokens=5_000, limits={"tools": []})
    assert done.carry_over.startswith("[Compacted]")


def test_classic_summarises_talk_that_no_other_stage_can_shrink():
    talk = [message for number in range(10) for message in says(filler(f"talk {number}", 6_000))]
    assert Compacted(OPENING + talk, preset="classic", summary="We talked.").stages == ["summary"]
    assert len(Compacted(OPENING + talk, preset="classic").text) < 50_000


def test_the_settings_of_a_budget_apply_only_where_one_is_stated():
    policy = Policy(target_share=0.8, snip_over_messages=4)
    view = View.of(history(OPENING + reads(5)))
    unstated = Draft(view, Limits(policy, budget=100_000))
    assert not policy.states_budget and not over_message_limit(unstated)
    assert unstated.target == Draft(view, Limits(Policy(), budget=100_000)).target
    stated = Draft(view, Limits(policy.with_budget(100_000)))
    assert stated.target == 80_000 and over_message_limit(stated)
