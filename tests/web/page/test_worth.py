"""Was a cut worth it: what it cost and saved, what decided it, and what it took out."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import TOOLS, filler
from tests.web.page.support import PHONE, button, compacted, poll, visit

OFF = {"x-compact": "off"}


def amounts(text):
    return [float(each.replace(",", "")) for each in re.findall(r"\$([\d,]+\.\d+)", text)]


def turns_of(proxy, agent):
    return proxy.read(f"/sessions/{agent.session}/turns")["data"]


def test_a_cuts_account_agrees_with_the_same_conversation_without_that_cut(page, start):
    proxy = start(input_usd=1_000)
    twice, once = compacted(proxy, "Job A."), compacted(proxy, "Job B.")
    for agent, cutting in ((twice, {"x-compact": "now"}), (once, OFF)):
        agent.work(6, chars=4_000, headers=OFF)
        agent.work(1, chars=50, headers=cutting)
    visit(page, proxy, twice.session, rest="&show=events")
    expect(page.locator("#story")).to_contain_text("Not paid back yet")

    for agent in (twice, once):
        agent.work(14, chars=50, headers=OFF)
    poll(page)
    expect(page.locator("#turn")).to_contain_text("Turn 22")
    first, second = page.locator("#view .payback").all_text_contents()
    with_it, without = ([turn["savings"]["cost_usd"] for turn in turns_of(proxy, each)] for each in (twice, once))
    net, cost, saved = amounts(second)
    assert cost == pytest.approx(with_it[7] - without[7], rel=0.05)
    assert saved == pytest.approx(sum(without[8:]) - sum(with_it[8:]), rel=0.05)
    paid_at = next(turn for turn in range(8, 23) if sum(with_it[7:turn]) <= sum(without[7:turn]))
    assert int(re.search(r"Paid back at turn (\d+)", second)[1]) == pytest.approx(paid_at, abs=1)
    total = proxy.read(f"/sessions/{twice.session}")["savings"]["saved_by_cuts_usd"]
    assert first.startswith("Paid back at once")
    assert amounts(first)[0] + net == pytest.approx(total, abs=0.02)


def test_the_reason_is_in_dollars_and_names_the_condition_that_decided(page, start):
    proxy = start(budget_tokens=None, input_usd=100)
    agent = proxy.agent(system=filler("the rules", 3_000))
    agent.work_directly(6, chars=28_000)
    agent.work_until_compacted(chars=100)
    kept = [turn for turn in turns_of(proxy, agent) if turn["decision"]["reason"] == "cheaper to keep"]
    early, late = kept[0], kept[-1]
    visit(page, proxy, agent.session)
    story = page.locator("#story")

    expect(story).to_contain_text(re.compile(r"because the conversation had by now cost enough \(\$.* to risk a cut"))
    page.goto(f"{page.url}&turn={late['turn']}")
    assert late["decision"]["rent"] > 1.5 * late["decision"]["price"]
    expect(story).to_contain_text(re.compile(r"lost if the session ends now.* risks only \$"))
    page.goto(page.url.replace(f"turn={late['turn']}", f"turn={early['turn']}"))
    expect(story).to_contain_text("waits until resending old messages has cost")
    price, rent = early["decision"]["price"] / 10_000, early["decision"]["rent"] / 10_000
    assert amounts(story.text_content()) == pytest.approx([price, 1.5 * price, rent], abs=0.01)


def test_what_was_removed_names_its_files_and_adds_up(page, proxy):
    agent = compacted(proxy)
    agent.work_until_compacted()
    cut = proxy.read(f"/sessions/{agent.session}/compactions")["data"][0]
    visit(page, proxy, agent.session, rest="&turn=1&show=events")
    table = page.locator("#view .entry[aria-current] table", has_text="Removed from the view")

    expect(table).to_contain_text("src/file_11.py")
    cells = table.locator("td:last-child").all_text_contents()
    *items, total = (int(each.replace(",", "").replace("−", "-")) for each in cells)
    assert sum(items) == total == cut["pre_tokens"] - cut["post_tokens"]

    page.keyboard.press("n")
    expect(table).to_contain_text("src/file_49.py")
    expect(table).not_to_contain_text("src/file_11.py")  # the first cut took that


def test_the_pages_words_are_explained_and_none_is_the_codes(page, proxy):
    agent = proxy.agent()
    agent.work_directly(24)
    agent.work_directly(1, chars=40_000)
    agent.work(1)
    visit(page, proxy, agent.session)

    expect(page.locator("figcaption")).to_contain_text("View: what the model got")
    expect(page.locator("#view [data-state=carry-over]").first).to_contain_text("The proxy's note that stands in for")
    button(page, "What was removed and kept").click()
    expect(page.locator("#view")).to_contain_text("In all")
    ours = " ".join(page.locator(".sizes, #story, #tally, #view, #transcript footer").all_inner_texts())
    assert "shortened" in ours
    assert re.findall(r"(?i)\b(?:stub\w*|snip|spill|rent|upstream|hidden round|its share|it was read)\b", ours) == []


def test_a_turn_with_no_price_leaves_a_payback_its_priced_part(page, start):
    proxy = start(models={"claude-*": {"input_usd": 1_000}})
    agent = compacted(proxy, thinking=None)
    agent.work(2, chars=50)
    agent.fields["model"] = "house-model"
    agent.work(1, chars=50)
    priced = proxy.read(f"/sessions/{agent.session}")["savings"]["priced"]["saved_by_cuts_usd"]
    visit(page, proxy, agent.session, rest="&turn=1")

    expect(page.locator("#story .payback")).to_contain_text("That leaves out 1 turn with no known price.")
    assert amounts(page.locator("#story .payback").text_content()) == pytest.approx([priced], abs=0.01)
    expect(page.locator("#about")).to_contain_text("claude-sonnet-5-5, house-model")


def test_a_cut_with_no_price_is_told_in_tokens(page, proxy):
    visit(page, proxy, compacted(proxy, model="house-model", thinking=None).session)
    expect(page.locator("#story .payback")).to_contain_text(re.compile(r"saving of [\d.]+k input tokens' worth so far"))


def test_what_other_branches_saved_is_named_beside_a_branchs_cuts(page, start):
    proxy = start(input_usd=1_000)
    agent = compacted(proxy)
    fork = len(agent.history)
    agent.work(3, chars=50)
    del agent.history[fork:]
    agent.history[-1]["content"].append({"type": "text", "text": "Try another way."})
    agent.work(1)
    total = proxy.read(f"/sessions/{agent.session}")["savings"]["saved_by_cuts_usd"]
    visit(page, proxy, agent.session, rest="&show=events")

    expect(page.locator("#view-note")).to_contain_text("such as another branch")
    here, elsewhere = amounts(page.locator("#view-note").text_content())
    assert here == amounts(page.locator("#view .payback").first.text_content())[0]
    assert here + elsewhere == pytest.approx(total, abs=0.02)


@pytest.mark.parametrize(
    ("marks", "pause", "changes", "said"),
    [
        (True, 400, {}, "the cache had expired"),
        (True, 0, {"model": "claude-opus-5-5"}, "the model had changed"),
        (True, 0, {"tools": TOOLS[:2]}, "had changed its system prompt or tools"),
        (False, 0, {}, "had not been marked for caching yet"),
    ],
)
def test_a_cut_on_a_cold_cache_names_what_made_it_cold(page, start, marks, pause, changes, said):
    proxy = start(budget_tokens=None, summary=False, keep_warm=0)
    agent = proxy.agent(marks=marks, thinking=None)
    agent.work_directly(10, chars=28_000)
    agent.work(1)
    proxy.clock.advance(pause)
    agent.fields |= changes
    agent.work(1)
    visit(page, proxy, agent.session)
    expect(page.locator("#story")).to_contain_text(re.compile(f"Cut from .* because .*{said}"))


def test_a_client_with_no_tools_is_told_how_to_get_cuts(page, start):
    proxy = start(budget_tokens=None)
    agent = proxy.agent(tools=None)
    agent.turn("Done.")
    visit(page, proxy, agent.session)
    expect(page.locator("#story")).to_contain_text(re.compile("sends no tools.*--own-tools always"))
    expect(page.locator("#turn")).to_contain_text(re.compile(r"\$0\.00\d+"))


def test_a_cut_has_one_pair_of_sizes_and_the_figures_stand_apart(page, start):
    proxy = start(budget_tokens=None, keep_warm=0)
    agent = proxy.agent(marks=False)
    agent.work(12, chars=4_000)
    agent.work(1, headers={"x-compact": "now"})
    visit(page, proxy, agent.session)

    expect(page.locator("#story")).to_contain_text("Cut from about")
    assert len(re.findall(r"[\d.]+k\b", " ".join(page.locator("#turn, #story").all_inner_texts()))) == 2
    expect(page.locator("#story")).not_to_contain_text("marked")
    expect(page.locator("#figures dt")).to_contain_text(["Saved by caching", "Saved by cuts"])
    expect(page.locator("#figures small").first).to_have_text(re.compile("input cost .* tokens"))
    note = page.locator("#view [data-state=carry-over]").first
    assert note.locator(".caption").bounding_box()["x"] == note.locator(".blocks").bounding_box()["x"]
    page.set_viewport_size(PHONE)
    expect(page.locator("#story .payback")).to_be_in_viewport(ratio=1)
    button(page, "What was removed and kept").click()
    expect(page.locator("#view td", has_text="The summary")).to_have_text("The summary")
