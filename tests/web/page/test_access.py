"""Signing in, what each credential may do, and the policy that keeps a conversation as text."""

import re
from graphlib import TopologicalSorter

import pytest
from playwright.sync_api import expect
from pydantic import SecretStr

from proxy.simulator import call, text, thinking
from proxy.web.public import FOLDER
from tests.support import ADMIN, KEY
from tests.web.page.support import MARKUP, READER, button, image, poll, row, stays_text, visit


def test_the_files_come_under_a_strict_policy(proxy):
    for path, kind in (("/ui", "text/html"), ("/ui/app.js", "text/javascript"), ("/ui/base.css", "text/css")):
        headers = proxy.http.get(path).raise_for_status().headers
        assert headers["content-type"].startswith(kind)
        assert headers["content-security-policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["content-security-policy"]
    assert proxy.http.get("/ui/", follow_redirects=True).url.path == "/ui"
    assert proxy.http.get("/", follow_redirects=True).url.path == "/ui"
    assert {proxy.http.get(f"/ui/{name}").status_code for name in ("page.py", "..%2Fpage.py")} == {404}


def test_the_browser_enforces_the_policy(browser, proxy):
    with browser.new_page() as page:
        visit(page, proxy)
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>markup</b>'")


def test_signing_in_and_out(page, start):
    proxy = start(tenant_by="single")
    agent = proxy.agent()
    agent.turn("Done.")
    page.goto(f"{proxy.url}/ui#session={agent.session}")

    for given, refusal in ((KEY, "only the admin token"), ("ключ", "printable ASCII"), (ADMIN, None)):
        page.get_by_label("Admin token or API key").fill(given)
        page.keyboard.press("Enter")
        if refusal:
            expect(page.locator("#refusal")).to_contain_text(refusal)
    expect(page.locator("#title")).to_have_text("Fix the build.")
    page.reload()
    expect(page.locator("#title")).to_have_text("Fix the build.")

    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#sign-in")).to_be_visible()
    assert "Fix the build" not in page.content()
    assert ADMIN not in page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")


def test_a_sign_in_link_leaves_the_address(page, start):
    proxy = start(admin_token="a+b/c=")
    proxy.agent().turn("Done.", headers={"x-compact-session": "a"})
    visit(page, proxy, "a", token="a+b/c=")
    assert re.fullmatch(rf"{proxy.url}/ui#session=a&tenant=\w+", page.url)


def test_a_mistyped_credential_on_a_shared_link_is_not_taken_for_an_erased_session(page, proxy):
    agent = proxy.agent()
    agent.turn("Done.")
    page.goto(f"{proxy.url}/ui#token=mistyped&session={agent.session}")
    expect(page.locator("main:visible")).to_contain_text("typing mistake")
    expect(page.locator("main:visible")).not_to_contain_text("erased")

    button(page, "Sign in again").click()
    page.get_by_label("Admin token or API key").fill(ADMIN)
    page.keyboard.press("Enter")
    expect(row(page, "m1")).to_contain_text("Done.")
    page.goto(f"{proxy.url}/ui#session=gone")
    expect(page.locator("main:visible")).to_contain_text("It was erased")


def test_a_read_token_sees_no_button_that_it_cannot_use(page, proxy):
    agent = proxy.agent()
    agent.turn("Done.")
    proxy.http.post(f"/sessions/{agent.session}/pins", json={"text": "Be brief."}, headers={"x-api-key": proxy.key})
    visit(page, proxy, agent.session, token=READER)

    expect(page.locator("#session > header button:visible")).to_have_text(["Pins (1)", "Download"])
    button(page, "Pins (1)").click()
    expect(page.get_by_role("dialog")).to_contain_text("Be brief.")
    expect(page.get_by_role("dialog").locator("button:visible, input:visible")).to_have_text(["Close"])


def test_markup_stays_text(page, proxy):
    id = '<b id="x">\'&#?% +'
    agent = proxy.agent(MARKUP, system=MARKUP, tools=[{"name": "read", "description": MARKUP, "input_schema": {}}])
    agent.history[0]["content"].insert(0, image())
    agent.turn(
        [thinking(MARKUP), text(f"**{MARKUP}** `{MARKUP}`"), call("read", {MARKUP: MARKUP})],
        headers={"x-compact-session": id},
    )
    elsewhere = {"type": "image", "source": {"type": "url", "url": f"{proxy.url}/beacon.png"}}
    agent.answer([text(MARKUP), elsewhere, image("image/svg+xml")])
    agent.send()  # whether or not upstream takes that image, it is recorded
    visit(page, proxy)
    page.locator("#sessions a").click()

    expect(page.locator("#title")).to_have_text(MARKUP)
    expect(page.locator("#about")).to_contain_text(id)
    for summary in page.locator("#transcript summary").all():
        summary.click()
    expect(page.locator("#transcript pre")).to_contain_text([MARKUP, f"{MARKUP}: {MARKUP}", MARKUP])
    expect(row(page, "m1").locator(".words")).to_have_text(f"**{MARKUP}** `{MARKUP}`")
    expect(row(page, "m2")).to_contain_text("[image/svg+xml, not shown]")
    expect(page.locator("#transcript img")).to_have_js_property("naturalWidth", 1)
    page.get_by_role("button", name="System").click()
    expect(page.locator("#view .words")).to_have_text(MARKUP)
    assert stays_text(page)
    assert page.locator("#x").count() == 0
    assert [url for url in page.urls if "beacon" in url] == []


def test_the_theme_follows_the_system_until_one_is_chosen(page, proxy):
    light, dark = "rgb(255, 255, 255)", "rgb(21, 24, 28)"
    visit(page, proxy)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_token_that_was_changed_asks_for_the_new_one(page, start):
    proxy = start()
    agent = proxy.agent()
    agent.turn("Done.")
    visit(page, proxy, agent.session, token=ADMIN)

    proxy.settings = proxy.settings.model_copy(update={"admin_token": SecretStr("another-token")})
    proxy.restart()
    poll(page)
    expect(page.locator("#refusal")).to_contain_text("token has been changed")
    page.get_by_label("Admin token or API key").fill("another-token")
    page.keyboard.press("Enter")
    expect(row(page, "m1")).to_contain_text("Done.")


def test_the_pages_scripts_import_in_no_circle():
    imports = {path.name: re.findall(r'from "\./(.+)";', path.read_text()) for path in FOLDER.glob("*.js")}
    assert set(TopologicalSorter(imports).static_order()) == set(imports)
