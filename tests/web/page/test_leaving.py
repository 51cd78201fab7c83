"""Nothing of one session, or one credential, is left to be taken for another's."""

from playwright.sync_api import expect

from tests.web.page.support import button, fail, hold, listed, named, poll, visit


def two_sessions(proxy):
    proxy.agent("Alpha zebra.").work(2, headers=named("A"))
    proxy.agent("Beta zebra.").work(2, headers=named("B"))


def erase(proxy, id):
    proxy.http.delete(f"/sessions/{id}", headers={"x-api-key": proxy.key}).raise_for_status()


def ask_to_delete(page):
    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_be_visible()


def test_leaving_waits_for_no_request(page, proxy):
    two_sessions(proxy)
    visit(page, proxy, "A")
    hold(page, "**/sessions/A?*")
    fail(page, "**/sessions/B?*")
    with page.expect_request("**/sessions/A?*"):
        poll(page)
    with page.expect_event("requestfailed"):
        listed(page, "Beta").click()
    expect(page.locator("main:visible")).to_contain_text("This session could not be read")

    page.unroute("**/sessions/B?*")
    poll(page)
    expect(page.locator("#title:visible")).to_have_text("Beta zebra.")
    hold(page, "**/stats?*")
    page.get_by_role("link", name="compact-proxy").click()
    expect(page.locator("#session")).to_be_hidden()


def test_a_dialog_names_its_session_and_does_not_outlast_it(page, proxy):
    two_sessions(proxy)
    proxy.http.post("/sessions/A/pins", json={"text": "Of A."}, headers={"x-api-key": proxy.key})
    owner, dialog = proxy.read("/sessions/A")["owner"], page.get_by_role("dialog")
    visit(page, proxy, "B")

    for opener, field in (("#show-pins", "#pin-text"), ("#show-compact", "#focus")):
        listed(page, "Alpha").click()
        expect(button(page, "Pins (1)")).to_be_visible()
        page.click(opener)
        expect(dialog).to_contain_text(f"Alpha zebra.Owner {owner}Session A")
        page.fill(field, "Meant for A.")
        page.go_back()
        expect(dialog).to_be_hidden()
        page.click(opener)
        expect(dialog).to_contain_text("Beta zebra.")
        expect(page.locator(field)).to_have_value("")
        expect(page.locator("#pin-list li")).to_have_count(0)
        page.keyboard.press("Escape")


def test_delete_erases_only_what_its_question_named(page, proxy):
    two_sessions(proxy)
    visit(page, proxy, "A")
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")  # no polls
    ask_to_delete(page)
    proxy.agent("A helper.").work(1, headers={"x-claude-code-session-id": "A", "x-claude-code-agent-id": "1"})
    button(page, "Delete for good").click()
    expect(page.locator("#trouble")).to_contain_text("has started another subagent")

    ask_to_delete(page)
    proxy.agent("Another run.").work(1, headers=named("A"))
    button(page, "Delete for good").click()
    expect(page.locator("#trouble")).to_contain_text("Nothing was deleted: the session has begun another part")

    ask_to_delete(page)
    erase(proxy, "A")
    proxy.agent("A stranger.").work(1, headers=named("A"))
    button(page, "Delete for good").click()
    expect(page.locator("#trouble")).to_contain_text("another now has its id")
    assert proxy.read("/sessions/A")["title"] == "A stranger."

    ask_to_delete(page)
    page.evaluate("delete document.hidden")
    poll(page)
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator("#trouble")).to_contain_text("has been erased")


def test_hits_outlast_neither_their_session_nor_the_credential(page, proxy):
    two_sessions(proxy)
    proxy.agent("Gamma zebra.").turn("Done.")
    page.goto(f"{proxy.url}/ui#token={proxy.key}&show=search&find=zebra")
    hits = page.locator("#hits b")
    hits.get_by_text("Alpha").click()
    button(page, "Delete").click()
    button(page, "Delete for good").click()
    expect(page.locator("#home")).to_be_visible()
    page.go_back()
    expect(hits).to_have_text(["Gamma zebra.", "Beta zebra."])

    erase(proxy, "B")
    hits.get_by_text("Beta").click()
    expect(page.locator("main:visible")).to_contain_text("It was erased")
    page.go_back()
    expect(hits).to_have_text(["Gamma zebra."])

    fail(page, "**/sessions?*", 401, times=1)
    poll(page)
    expect(page.locator("#refusal")).to_contain_text("Refused")
    assert "Gamma" not in page.content()
