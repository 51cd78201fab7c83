"""A session that grows while it is read."""

import re

import pytest
from playwright.sync_api import expect

from proxy.simulator import Refusal, text, thinking, user
from tests.support import ADMIN
from tests.web.page.support import button, listed, named, poll, row, scroll, settle, top, visit


def test_a_link_keeps_its_branch_turn_and_message_as_the_session_grows(page, proxy, browser):
    agent, other = proxy.agent(), proxy.agent()
    agent.work(8)
    other.history = agent.history[:2]
    other.answer("On the other branch.")
    other.work(2)
    agent.work(1)
    visit(page, proxy, agent.session)

    page.get_by_label("Branch").select_option(index=1)
    expect(row(page, "m2")).to_contain_text("On the other branch.")
    page.get_by_role("button", name="Previous turn").click()
    row(page, "m2").get_by_role("link").click()
    expect(page).to_have_url(re.compile("&branch=10&turn=9&message=m2$"))

    other.work(1)
    with browser.new_page() as second:
        second.goto(f"{page.url}&token={ADMIN}")
        expect(second.locator("#transcript [aria-current]")).to_contain_text("On the other branch.")
        expect(second.locator("#turn")).to_contain_text("Turn 9")
        expect(second.locator("#transcript article")).to_have_count(8)


def test_a_live_session_is_followed_by_fetching_only_what_is_new(page, proxy):
    agent = proxy.agent()
    agent.work(15)
    visit(page, proxy, agent.session)
    row(page, "m2").locator("summary").click()
    page.get_by_role("button", name="Latest").click()
    page.urls.clear()

    with page.expect_response(lambda response: response.status == 304):
        poll(page)
    assert [url for url in page.urls if f"{agent.session}/" in url] == []
    agent.turn("A new reply.")
    poll(page)

    expect(row(page, "m31")).to_be_in_viewport()
    expect(page.locator("#turn")).to_contain_text("Turn 16")
    expect(row(page, "m2").locator("details")).to_have_attribute("open", "")
    assert re.findall(r"/(turns|transcript)\?.*start=(\d+)", "\n".join(page.urls)) == [
        ("turns", "14"),
        ("transcript", "29"),
    ]


def test_following_goes_on_when_the_main_line_changes_and_after_an_outage(page, start):
    proxy = start()
    agent, rewound = proxy.agent(), proxy.agent()
    agent.work(2)
    visit(page, proxy, agent.session)

    proxy.__exit__()
    poll(page)
    expect(page.get_by_role("alert")).to_contain_text("the proxy is not answering")
    proxy.__enter__()
    rewound.history = agent.history[:2]
    rewound.answer("Rewound.")
    rewound.work(2)
    poll(page)

    expect(page.locator("#transcript article")).to_have_count(6)
    expect(row(page, "m2")).to_contain_text("Rewound.")
    expect(page.locator("#done")).to_contain_text("gone on in another branch")

    agent.work(3)  # both forks are live, so the page does not change sides again
    poll(page)
    expect(button(page, "Newest branch")).to_be_visible()
    expect(row(page, "m2")).to_contain_text("Rewound.")


@pytest.mark.parametrize("how", ["interrupted", "edited"])
def test_folds_and_place_outlast_a_turn_that_was(how, page, proxy):
    agent = proxy.agent()
    agent.work_directly(20, chars=200)
    agent.turn([thinking(), text("Done.")])  # its signature proves that the edit is of the same conversation
    agent.say("Now the docs.")
    if how == "edited":
        agent.turn("The docs are done.")
    else:
        proxy.sim.script(Refusal(529, "Overloaded"))
        agent.send()
    visit(page, proxy, agent.session)
    scroll(page.locator("#transcript"), 500)
    row(page, "m16").locator("summary").click()
    before = top(row(page, "m16"))

    del agent.history[42:]
    agent.say("No, the tests.")
    agent.work(2, chars=200)
    poll(page)
    expect(button(page, "Newest branch")).to_be_visible()
    expect(row(page, "m42")).to_contain_text("Now the docs.")
    assert top(row(page, "m16")) == before
    button(page, "Newest branch").click()
    expect(row(page, "m42")).to_contain_text("No, the tests.")
    expect(row(page, "m16").locator("details")).to_have_attribute("open", "")
    assert top(row(page, "m16")) == before


def test_a_fold_in_the_newest_reply_stays_open_on_the_next_turn(page, proxy):
    agent = proxy.agent()
    agent.work(1)
    visit(page, proxy, agent.session)
    row(page, "m1").locator(".call summary").click()
    agent.work(1)
    poll(page)
    expect(row(page, "m3")).to_be_visible()
    expect(row(page, "m1").locator(".call details")).to_have_attribute("open", "")


@pytest.mark.parametrize("tab", ["carry-over", "messages"])
def test_a_compaction_keeps_the_place_in_the_carry_over(tab, page, proxy):
    agent = proxy.agent()
    agent.work_directly(4)
    agent.turn("Done.")
    agent.say("Mind these:\n" + "a rule\n" * 80)
    agent.work_directly(24)
    agent.work(1)
    visit(page, proxy, agent.session, rest=f"&show={tab}")
    if tab == "messages":
        page.locator("#view [data-state=carry-over] .more").last.click()
    rules = page.locator("#view").get_by_text("Mind these").last
    rules.evaluate("element => element.scrollIntoView()")
    settle(page)
    was, place = page.locator("#view").text_content(), rules.bounding_box()["y"]

    agent.work(2)
    agent.work(1, headers={"x-compact": "now"})
    poll(page)
    expect(page.locator("#view")).not_to_have_text(was)
    expect(page.locator("#view")).to_contain_text("a rule " * 80)
    settle(page)
    assert rules.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_the_clients_own_compaction_starts_a_part_and_leaves_the_reader_in_theirs(page, proxy):
    agent = proxy.agent()
    agent.work_directly(18, chars=200)
    agent.work(2, chars=200, headers=named("long"))
    visit(page, proxy, "long")

    agent.history = [user("This session is being continued from a previous conversation. We read twenty files.")]
    agent.work(2, headers=named("long"))
    poll(page)
    expect(page.locator("#done")).to_contain_text("begun a new history, in part 2")
    expect(page.get_by_label("Branch").locator(":checked")).to_contain_text("Part 1 of 2")
    expect(row(page, "m0")).to_contain_text("Fix the build.")
    button(page, "Latest").click()
    expect(row(page, "m0")).to_contain_text("We read twenty files.")
    expect(page.locator("#about")).to_contain_text("2 parts")
    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("Delete all 2 parts")


def test_the_keyboard_alone_gets_everywhere(page, proxy):
    agent = proxy.agent()
    agent.work(3)
    agent.work_directly(10)
    agent.work_until_compacted()
    cut = len(agent.responses)
    agent.work(2)
    visit(page, proxy)
    slider = page.get_by_role("slider")

    steps = [("J", cut + 2), ("p", cut), ("[", cut - 1), ("c", cut - 1), ("Home", 1)]
    for key, turn in [*steps, ("ArrowRight", 2), ("]", 3), ("n", cut), ("l", cut + 2), ("Home", 1)]:
        page.keyboard.press(key)
        expect(slider).to_have_attribute("aria-valuenow", str(turn))
    expect(row(page, "m0")).to_be_in_viewport()
    page.keyboard.type("jjjjko")
    expect(row(page, "m2").locator("pre")).to_contain_text("line 9 of src/file_1.py")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Previous, next compaction")


def test_a_fold_among_the_events_stays_open_in_a_session_of_several_parts(page, proxy):
    proxy.agent("The first part.").work(2, headers=named("long"))
    agent = proxy.agent()
    agent.work_directly(24)
    agent.work(2, chars=100, headers=named("long"))
    visit(page, proxy, "long", rest="&show=events")
    fold = page.locator("#view details").first
    fold.locator("summary").click()

    agent.work(1, chars=100, headers=named("long"))
    poll(page)
    expect(page.locator("#view .entry > a")).to_have_attribute("href", re.compile("branch=5"))
    expect(fold).to_have_attribute("open", "")


def test_a_session_opens_at_its_top_wherever_the_one_before_was_left(page, proxy):
    for opening in ("Alpha.", "Beta."):
        agent = proxy.agent(opening)
        agent.work_directly(20, chars=100)
        agent.work(1)
    page.set_viewport_size({"width": 1100, "height": 700})  # so that the whole screen scrolls too
    visit(page, proxy, agent.session)
    panes = page.locator("#session, #transcript, #view")
    for pane in panes.all():
        scroll(pane, 200)
    assert 0 not in panes.evaluate_all("panes => panes.map((pane) => pane.scrollTop)")

    listed(page, "Alpha.").click()
    expect(row(page, "m0", "view")).to_contain_text("Alpha.")
    settle(page)
    assert panes.evaluate_all("panes => panes.map((pane) => pane.scrollTop)") == [0, 0, 0]
