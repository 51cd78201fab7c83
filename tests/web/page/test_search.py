"""Finding text in one session, and across all."""

import re

import pytest
from playwright.sync_api import expect

from proxy.simulator import assistant, call, result, user
from tests.support import ADMIN, filler
from tests.web.page.support import (
    MARKUP,
    PHONE,
    button,
    compacted,
    fail,
    row,
    scroll,
    settle,
    states,
    stays_text,
    top,
    visit,
)


def highlighted(page):
    return page.evaluate("[...CSS.highlights.get('current')].map((range) => [String(range), range.startOffset])")


def with_result(page, proxy, output):
    agent = proxy.agent()
    agent.turn([call("bash", command="make")])
    agent.answer(output)
    agent.turn("Done.")
    visit(page, proxy, agent.session)


def test_search_and_links_reach_into_two_thousand_messages(page, proxy):
    agent = proxy.agent(thinking=None)
    for number in range(1000):
        read = call("read", path=f"file_{number}.py")
        output = filler(number, 400) + "\n" * 80 + ("The Needle (1+1)" if number in (300, 900) else "")
        agent.history += [assistant(f"Step {number}.\n" * (1 + number % 5), read), user(result(read, output))]
    agent.turn("Done.")
    page.goto(f"{proxy.url}/ui#token={proxy.key}&session={agent.session}&message=m1500")

    # Not `expect`: each time it has to wait, it walks the whole page, which lays out every message.
    in_sight = """([ref, count]) => {
        const row = document.querySelector(`#transcript article[data-ref=${ref}]`);
        if (!row || document.getElementById("matches").textContent !== count) return false;
        const [part] = count ? CSS.highlights.get("current") : [row];
        const [{ top, bottom }, pane] = [part, row.parentElement].map((each) => each.getBoundingClientRect());
        return top > pane.top && bottom < pane.bottom && (!count || String(part) === "Needle (1+1)");
    }"""
    page.wait_for_function(in_sight, arg=["m1500", ""])
    assert len(states(page)) == 2002
    assert page.locator("#transcript pre").count() == 0
    page.keyboard.type("/needle (1+1)")
    for match in (["m1802", "2 of 2"], ["m602", "1 of 2"], ["m1802", "2 of 2"]):
        page.keyboard.press("Enter")
        page.wait_for_function(in_sight, arg=match)


def test_typing_a_word_with_no_match_moves_nothing(page, proxy):
    agent = proxy.agent()
    agent.work_directly(18, chars=200)
    agent.work(2, chars=200)
    visit(page, proxy, agent.session)
    scroll(page.locator("#transcript"), 600)
    before = top(row(page, "m20"))
    page.keyboard.type("/fizz")
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_have_text("no match")
    assert top(row(page, "m20")) == before


def test_after_a_search_the_chart_still_moves_the_transcript(page, proxy):
    agent = proxy.agent()
    agent.work_directly(18, chars=200)
    agent.work(2, chars=200)
    visit(page, proxy, agent.session)
    page.keyboard.type("/the build")
    page.keyboard.press("Enter")
    page.locator("#find").fill("")
    button(page, "Previous turn").click()
    expect(row(page, "m36")).to_be_in_viewport()


def test_colour_codes_are_neither_shown_nor_in_the_way(page, proxy):
    with_result(page, proxy, "\x1b[1;31m3 \x1b]8;;file:///t\x1b\\tests\x1b]8;;\x07\x1b[0m failed\x1b[K")
    expect(row(page, "m2").locator("summary span")).to_have_text("3 tests failed")
    page.keyboard.type("/tests failed\n")
    assert highlighted(page) == [["tests failed", 2]]


def test_accents_match_however_they_are_written(page, proxy):
    with_result(page, proxy, "Un e\u0301te\u0301 chaud")
    page.locator("#find").fill("ÉTÉ")
    expect(page.locator("#matches")).to_contain_text(re.compile(r"\d"))
    page.keyboard.press("Enter")
    assert highlighted(page) == [["été", 3]]


def test_each_match_in_a_result_is_visited(page, proxy):
    with_result(page, proxy, "needle" + "\n" * 200 + "needle")
    page.keyboard.type("/needle\n\n")
    expect(page.locator("#matches")).to_contain_text("2 of 4")
    assert highlighted(page) == [["needle", 206]]
    settle(page)
    assert page.locator("#transcript").evaluate("(pane) => pane.scrollTop") > 2_000


def test_search_covers_the_view(page, proxy):
    visit(page, proxy, compacted(proxy).session)
    page.keyboard.type("/stand in for them\n")
    expect(page.locator("#matches")).to_have_text("1 of 1, 1 in the view")
    assert highlighted(page)[0][0] == "stand in for them"


def test_a_search_across_sessions_leads_to_the_match_on_its_branch(page, proxy):
    agent, fork = proxy.agent(MARKUP), proxy.agent()
    agent.work(2)
    fork.history = agent.history[:2]
    fork.answer(f"{filler('it', 9_000)}\n🦄 {MARKUP} quokka")
    fork.turn("Seen.")
    agent.work(2)
    proxy.agent("Another job.").turn("Done.")
    visit(page, proxy)

    page.get_by_label("Filter sessions").fill("quokka")
    page.keyboard.press("Enter")
    expect(page.locator("#hits mark")).to_have_text(["quokka"])
    expect(page.locator("#hits b")).to_have_text(MARKUP)
    assert stays_text(page)
    page.locator("#hits a").click()
    expect(row(page, "m3")).to_contain_text("Seen.")
    page.wait_for_function("() => CSS.highlights.has('current')")
    assert highlighted(page)[0][0] == "quokka"

    page.go_back()
    page.get_by_label("Words to find").fill("wombat")
    page.keyboard.press("Enter")
    expect(page.locator("#search-note")).to_contain_text("No message holds")


def test_hits_name_their_owner_and_more_can_be_asked_for_again(page, proxy):
    agent = proxy.agent(metadata={"user_id": "ann\u202e"})
    for number in range(31):
        agent.history += [assistant(f"Okapi {number}."), user("Go on.")]
    agent.turn("Done.")
    page.goto(f"{proxy.url}/ui#token={ADMIN}&show=search&find=okapi")
    expect(page.locator("#hits bdi").first).to_have_text(re.compile(r"^ann \(key_\w{8}\)$"))

    fail(page, "**/search?*", times=1)
    button(page, "Show more").click()
    expect(page.locator("#search-note")).to_contain_text("That failed")
    button(page, "Show more").click()
    expect(page.locator("#hits li")).to_have_count(31)


@pytest.mark.parametrize(
    ("words", "passage", "marked"),
    [
        ("severite", "La Se\u0301vérité est haute", ["Sévérité", 3]),
        ("port", "import report; open the port", ["port", 24]),
        ("timeout", "timeouts: \x1b[31mReadTime\xadoutError\x1b[0m", ["Time\xadout", 14]),
    ],
)
def test_a_hit_opens_at_the_match_that_the_search_found(words, passage, marked, page, proxy):
    before = "import os\n" * 200
    with_result(page, proxy, before + passage)
    page.goto(f"{proxy.url}/ui#show=search&find={words}")
    page.locator("#hits a").click()

    page.wait_for_function("() => CSS.highlights.has('current')")
    assert highlighted(page) == [[marked[0], len(before) + marked[1]]]
    assert page.evaluate("CSS.highlights.get('found').size") == 1
    settle(page)
    assert page.locator("#transcript").evaluate("(pane) => pane.scrollTop") > 2_000


def test_searching_the_same_words_again_finds_what_is_new(page, proxy):
    proxy.agent("A tapir.").turn("Done.")
    visit(page, proxy)
    page.get_by_label("Filter sessions").fill("tapir")
    page.locator("#search-instead").click()
    expect(page.locator("#hits li")).to_have_count(1)

    proxy.agent("Another tapir.").turn("Done.")
    page.locator("#search-instead").click()
    expect(page.locator("#hits li")).to_have_count(2)

    page.locator("#hits a").first.click()
    expect(page.locator("#title")).to_have_text("Another tapir.")
    proxy.agent("A third tapir.").turn("Done.")
    page.locator("#search-instead").click()
    expect(page.locator("#hits li")).to_have_count(3)


def test_on_a_phone_the_arrows_of_find_stay_on_the_screen(page, proxy):
    page.set_viewport_size(PHONE)
    with_result(page, proxy, "needle " * 1_500)
    page.keyboard.type("/needle\n")
    expect(page.locator("#matches")).to_contain_text("1,500 in the view")
    arrow = button(page, "Next match").bounding_box()
    assert arrow["x"] + arrow["width"] <= PHONE["width"]
