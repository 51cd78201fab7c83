"""The list of sessions: it names the right one, and it holds still."""

import re

from playwright.sync_api import expect

from tests.support import ADMIN
from tests.web.page.support import PHONE, button, listed, named, poll, row, top, visit


def many(proxy, number):
    for each in range(number):
        proxy.agent(f"Job {each}.").turn("Done.")


def test_the_empty_page_says_how_to_connect_and_notices_the_first_session(page, proxy):
    visit(page, proxy)
    expect(page.locator("#home")).to_contain_text("This key or token has no sessions")
    expect(page.locator("#home")).to_contain_text(f"ANTHROPIC_BASE_URL={proxy.url} claude")

    proxy.agent().turn("Done.")
    poll(page)
    page.get_by_role("link", name="Fix the build.").click()
    expect(row(page, "m1")).to_contain_text("Done.")


def test_the_list_nests_subagents_and_filters(page, proxy):
    parent = {"x-claude-code-session-id": "cc"}
    proxy.agent("Lead the work.").turn("Done.", headers=parent)
    proxy.agent("Write the docs.").turn("Done.")
    proxy.agent("Search the docs.").turn("Done.", headers=parent | {"x-claude-code-agent-id": "a"})
    visit(page, proxy)

    expect(page.locator("#sessions > li > a")).to_contain_text(["Lead the work.", "Write the docs."])
    expect(page.locator("#sessions > li:first-child li")).to_contain_text(["Search the docs."])
    page.keyboard.type("fdocs sear")
    expect(page.locator("#sessions a")).to_have_text([re.compile("Search the docs")])
    page.keyboard.press("Enter")
    page.get_by_role("link", name="parent session").click()
    expect(page.locator("#title")).to_have_text("Lead the work.")


def test_of_two_sessions_with_one_id_the_listed_one_is_opened_downloaded_and_deleted(page, proxy):
    other = f"{proxy.key}-other"
    proxy.agent("Polish the zither.").turn("Done.", headers=named("ci"))
    proxy.agent("Tune the oboe.", key=other).turn("Done.", headers=named("ci"))
    owner = proxy.read("/sessions/ci")["owner"]
    assert owner != proxy.read("/sessions/ci", other)["owner"]
    visit(page, proxy, token=ADMIN)

    page.get_by_label("Filter sessions").fill("zither")
    expect(page.locator("#sessions a")).to_have_count(1)
    page.locator("#sessions a").click()
    expect(row(page, "m0")).to_contain_text("Polish the zither.")
    expect(page.locator("#sessions a")).to_contain_text(owner)
    expect(page.locator("#about")).to_contain_text(owner)
    button(page, "Download").click()
    with page.expect_download() as download:
        button(page, "JSON").click()
    assert download.value.suggested_filename == f"ci_{owner}.json"
    assert "zither" in download.value.path().read_text()

    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text(owner)
    button(page, "Delete for good").click()
    expect(page.locator("#sessions a")).to_have_count(0)
    assert [proxy.get("/sessions/ci", key).status_code for key in (proxy.key, other)] == [404, 200]


def test_a_link_with_no_tenant_keeps_to_the_session_that_it_opened(page, proxy):
    proxy.agent("The first.").turn("Done.", headers=named("nightly"))
    visit(page, proxy, "nightly", token=ADMIN)
    proxy.agent("The second.", key=f"{proxy.key}-other").turn("Done.", headers=named("nightly"))
    page.reload()
    expect(page.locator("#title")).to_have_text("The first.")


def test_deleting_asks_first_says_what_it_did_and_keeps_the_filter(page, proxy):
    many(proxy, 2)
    visit(page, proxy)
    page.get_by_label("Filter sessions").fill("job")
    listed(page, "Job 0.").click()

    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Enter")  # the safe answer has the focus
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert proxy.read("/stats")["sessions"] == 2
    button(page, "Delete").click()
    button(page, "Delete for good").click()
    expect(page.locator("#sessions a")).to_have_text([re.compile("Job 1")])
    expect(page.get_by_label("Filter sessions")).to_have_value("job")
    expect(page.locator("#done")).to_have_text(re.compile("Deleted .*Job 0"))


def test_the_list_keeps_its_place_when_a_session_arrives_and_on_a_reload(page, proxy):
    many(proxy, 53)
    visit(page, proxy)
    page.get_by_label("Filter sessions").fill("job")
    button(page, "Show older").click()
    expect(page.locator("#sessions a")).to_have_count(53)
    listed(page, "Job 52.").click()
    expect(page.locator("#title")).to_have_text("Job 52.")
    page.mouse.move(900, 500)
    listed(page, "Job 1.").scroll_into_view_if_needed()
    before = top(listed(page, "Job 1."))

    proxy.agent("Job 53.").turn("Done.")
    poll(page)
    expect(page.locator("#sessions a")).to_have_count(54)
    assert top(listed(page, "Job 1.")) == before

    page.reload()
    expect(page.get_by_label("Filter sessions")).to_have_value("job")
    expect(page.locator("#sessions a")).to_have_count(54)
    assert top(listed(page, "Job 1.")) == before


def test_a_reload_keeps_the_filter(page, proxy):
    many(proxy, 2)
    visit(page, proxy)
    page.get_by_label("Filter sessions").fill("job 1.")
    expect(page.locator("#sessions a")).to_have_count(1)
    page.reload()
    expect(page.locator("#sessions a")).to_have_text([re.compile("Job 1")])


def test_rows_do_not_shift_under_the_pointer(page, proxy):
    many(proxy, 2)
    visit(page, proxy)
    listed(page, "Job 0.").hover()
    before = top(listed(page, "Job 0."))

    proxy.agent("Job 2.").turn("Done.")
    poll(page)
    expect(page.locator("nav")).to_contain_text(re.compile("1 new|Job 2"))
    assert top(listed(page, "Job 0.")) == before
    page.mouse.move(900, 500)
    expect(page.locator("#sessions a").first).to_contain_text("Job 2.")


def test_rows_do_not_shift_under_a_finger(browser, proxy):
    many(proxy, 1)
    with browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True) as page:
        visit(page, proxy)
        before = top(listed(page, "Job 0."))
        proxy.agent("Job 1.").turn("Done.")
        poll(page)
        expect(button(page, "1 new")).to_be_visible()
        assert top(listed(page, "Job 0.")) == before
        button(page, "1 new").tap()
        expect(page.locator("#sessions a")).to_contain_text(["Job 1.", "Job 0."])


def test_a_resumed_session_is_among_the_newest_and_the_next_is_still_the_next(page, proxy):
    many(proxy, 1)
    old = proxy.agent("The old one.")
    old.turn("Done.")
    proxy.agent("The new one.").turn("Done.")
    visit(page, proxy, old.session)
    old.say("Go on.")
    old.turn("Done again.")
    poll(page)
    expect(page.locator("#sessions a")).to_contain_text(["The old one.", "The new one.", "Job 0."])
    page.keyboard.press("J")
    expect(page.locator("#title")).to_have_text("Job 0.")


def test_enter_in_the_filter_waits_for_its_results(page, proxy):
    many(proxy, 2)
    visit(page, proxy)
    held = []
    page.route("**/sessions?*q=*", lambda route: held.append(route), times=1)
    with page.expect_request("**/sessions?*q=*"):
        page.get_by_label("Filter sessions").fill("job 0.")
    page.keyboard.press("Enter")
    held[0].continue_()
    expect(page.locator("#title")).to_have_text("Job 0.")


def test_the_filter_ignores_case_in_any_alphabet(page, proxy):
    proxy.agent("UN ÉTÉ CHAUD").turn("Done.")
    many(proxy, 1)
    visit(page, proxy)
    page.get_by_label("Filter sessions").fill("été")
    expect(page.locator("#sessions a")).to_have_text([re.compile("ÉTÉ")])


def test_download_is_a_few_presses_of_tab_away(page, proxy):
    many(proxy, 12)
    visit(page, proxy)
    page.keyboard.press("J")
    expect(page.locator("#title")).to_have_text("Job 11.")
    for _ in range(6):
        page.keyboard.press("Tab")
    expect(button(page, "Download")).to_be_focused()

    listed(page, "Job 11.").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#title")).to_have_text("Job 10.")


def test_on_a_phone_the_filter_and_the_id_are_whole_and_an_arrival_moves_nothing(page, proxy):
    agent = proxy.agent()
    agent.work(3)
    many(proxy, 14)
    page.set_viewport_size(PHONE)
    visit(page, proxy)
    assert page.get_by_label("Filter sessions").bounding_box()["height"] >= 28

    listed(page, "Fix the build.").click()
    expect(page.locator("#about").get_by_text(agent.session)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.locator("#view").scroll_into_view_if_needed()
    before = top(page.locator("#view"))
    proxy.agent("A newcomer.").turn("Done.")
    poll(page)
    expect(listed(page, "A newcomer.")).to_be_attached()
    assert top(page.locator("#view")) == before

    page.get_by_role("link", name="‹ Sessions").click()
    expect(listed(page, "Job 0.")).to_be_in_viewport()
    expect(listed(page, "Job 13.")).not_to_be_in_viewport()


def test_on_a_phone_the_question_counts_the_subagents_and_they_leave_the_list(browser, proxy):
    parent = {"x-claude-code-session-id": "cc"}
    many(proxy, 2)
    proxy.agent("Lead the work.").turn("Done.", headers=parent)
    for name in "ab":
        proxy.agent(f"Helper {name}.").turn("Done.", headers=parent | {"x-claude-code-agent-id": name})
    with browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True) as page:
        visit(page, proxy)
        listed(page, "Lead the work.").tap()
        button(page, "Delete").tap()
        expect(page.get_by_role("dialog")).to_contain_text("Delete this session and its 2 subagents?")
        button(page, "Delete for good").tap()
        expect(page.locator("#sessions a")).to_have_text([re.compile("Job 1"), re.compile("Job 0")])


def test_on_a_phone_a_session_that_was_erased_elsewhere_leaves_the_list(browser, proxy):
    many(proxy, 1)
    proxy.agent("Doomed.").turn("Done.", headers=named("doomed"))
    with browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True) as page:
        visit(page, proxy)
        proxy.http.delete("/sessions/doomed", headers={"x-api-key": proxy.key}).raise_for_status()
        poll(page)
        expect(page.locator("#sessions a")).to_have_text([re.compile("Job 0")])
