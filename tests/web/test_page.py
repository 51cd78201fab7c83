"""The page, in real Chromium."""

import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from proxy.simulator import assistant, call, result, text, thinking, user
from tests.cli.support import Running
from tests.support import ADMIN, KEY, filler

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]
POLL_MS = 5_000  # the page asks for news at least this often
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MARKUP = "<img src=x onerror='window.ran=1'><script>window.ran=1</script><a href='javascript:ran=1'>&amp;</a>"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("the page's tests need `chromium` on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        root = hasattr(os, "geteuid") and os.geteuid() == 0  # as root, Chromium starts only without its sandbox
        yield playwright.chromium.launch(executable_path=path, args=QUIET, chromium_sandbox=not root)


@pytest.fixture
def page(browser):
    """Every test also fails on a script error, a breach of the policy, or a credential in a URL."""
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.urls = []
    page.on("request", lambda request: page.urls.append(request.url))
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
    yield page
    page.close()
    assert faults == []
    assert [url for url in page.urls if ADMIN in url or KEY in url] == []
    assert [url for url in page.urls if not url.startswith(("http://127.0.0.1:", "data:image/png", "blob:"))] == []


def visit(page, proxy, session=None, token=KEY, rest=""):
    page.goto(f"{proxy.url}/ui#token={token}" + (f"&session={session}" if session else "") + rest)
    expect(page.locator("#view > *" if session else "#home").first).to_be_visible()


def row(page, ref, pane="transcript"):
    return page.locator(f"#{pane} article[data-ref={ref}]")


def states(page):
    return page.locator("#transcript article > footer").all_text_contents()


def image(media_type="image/png"):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": PIXEL}}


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
    assert page.url == f"{proxy.url}/ui#session=a"

    page.goto(f"{proxy.url}/ui#token=another&session=a")
    expect(page.get_by_role("heading", name="No such session")).to_be_visible()
    assert page.url == f"{proxy.url}/ui#session=a"


def test_the_empty_page_says_how_to_connect_and_notices_the_first_session(page, proxy):
    page.clock.install()
    visit(page, proxy)
    expect(page.locator("#home")).to_contain_text("This key or token has no sessions")
    expect(page.locator("#home")).to_contain_text(f"ANTHROPIC_BASE_URL={proxy.url} claude")

    proxy.agent().turn("Done.")
    page.clock.fast_forward(POLL_MS)
    page.get_by_role("link", name="Fix the build.").click()
    expect(row(page, "m1")).to_contain_text("Done.")


def test_the_list_nests_subagents_and_filters(page, proxy):
    parent = {"x-claude-code-session-id": "cc"}
    proxy.agent("Lead the work.").turn("Done.", headers=parent)
    proxy.agent("Write the docs.").turn("Done.")
    proxy.agent("Search the docs.").turn("Done.", headers=parent | {"x-claude-code-agent-id": "a"})
    visit(page, proxy)

    expect(page.locator("#sessions > li > a")).to_contain_text(["Write the docs.", "Lead the work."])
    expect(page.locator("#sessions > li:nth-child(2) li")).to_contain_text(["Search the docs."])
    page.keyboard.type("fdocs sear")
    expect(page.locator("#sessions a")).to_have_text([re.compile("Search the docs")])
    page.keyboard.press("Enter")
    page.get_by_role("link", name="parent session").click()
    expect(page.locator("#title")).to_have_text("Lead the work.")


def test_the_admin_tells_apart_tenants_that_use_one_id(page, proxy):
    for key in ("one", "two"):
        proxy.agent(f"From {key}.", key=key).turn("Done.", headers={"x-compact-session": "same"})
    visit(page, proxy, token=ADMIN)
    for title in ("From one.", "From two."):
        page.get_by_role("link", name=title).click()
        expect(row(page, "m0")).to_contain_text(title)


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
    assert page.locator("body script, [onerror], [href^=javascript], #x").count() == 0
    assert page.evaluate("window.ran") is None
    assert [url for url in page.urls if "beacon" in url] == []


def test_a_request_that_upstream_refused_is_shown(page, proxy):
    agent = proxy.agent()
    agent.turn("Done.")
    agent.history.append(user({"type": "novel", "what": [1]}, {"type": "tool_result", "tool_use_id": "x"}))
    assert agent.send().status_code == 400
    visit(page, proxy, agent.session)

    expect(page.locator("#turn")).to_contain_text("failed with 400")
    expect(row(page, "m2").locator("summary b")).to_have_text(["novel", "result"])


def test_each_turn_shows_what_the_model_saw(page, proxy, sim):
    agent = proxy.agent()
    agent.work_until_compacted()
    compacted, seen = len(agent.responses), sim.turns[-1].messages
    agent.work(2)
    marks = proxy.read(f"/sessions/{agent.session}/view", turn=compacted)["states"]
    visit(page, proxy, agent.session)

    page.locator("#chart .compaction").click()
    expect(page.locator("#turn > b")).to_have_text(f"Turn {compacted}")
    expect(page.locator("#turn")).to_contain_text("auto compaction (snip")
    expect(page.locator("#view article")).to_have_count(len(seen))
    assert states(page) == [*marks, "reply", *["later"] * 4]

    row(page, f"m{marks.index('archived')}").get_by_role("link").click()
    expect(page.locator("#view [aria-current]")).to_contain_text("messages archived at")
    page.get_by_role("button", name="Carry-over").click()
    expect(page.locator("#view .sheet")).to_contain_text("What was done")

    page.get_by_role("button", name="Previous turn").click()
    expect(page.locator("#view")).to_contain_text("no carry-over")
    expect(page.locator("#tally")).to_have_text(f"{len(marks) - 2} kept")


def test_the_summary_is_shown_and_a_loss_is_a_negative_estimate(page, proxy):
    agent = proxy.agent()
    agent.work(12)
    agent.work(1, headers={"x-compact": "now"})
    percent = round(100 * (proxy.read(f"/sessions/{agent.session}")["savings"]["ratio"] - 1))
    visit(page, proxy, agent.session, rest="&show=summary")

    expect(page.locator("#view")).to_contain_text("Next step: (simulated summary)")
    expect(page.locator("#figures > div").first).to_contain_text(f"Estimated saving−{percent}%")


def test_a_shadow_session_shows_what_would_have_been_done(page, start):
    proxy = start(shadow=True)
    agent = proxy.agent()
    agent.work(30)
    last = proxy.read(f"/sessions/{agent.session}/turns")["data"][-1]
    visit(page, proxy, agent.session)

    expect(page.locator("#shadow-note")).to_be_visible()
    expect(page.locator("#view-title")).to_have_text("What it would have seen")
    expect(page.locator("#view")).to_contain_text("messages archived at")
    expect(page.get_by_role("slider")).to_have_attribute(
        "aria-valuetext", re.compile(f"view {last['shadow_tokens']:,}$")
    )


def test_a_link_keeps_its_branch_turn_and_message_as_the_session_grows(page, proxy, browser):
    agent, other = proxy.agent(), proxy.agent()
    agent.work(8)
    other.history = agent.history[:2]
    other.answer("On the other branch.")
    other.work(2)
    visit(page, proxy, agent.session)

    page.get_by_label("Branch").select_option(index=1)
    expect(row(page, "m2")).to_contain_text("On the other branch.")
    page.get_by_role("button", name="Previous turn").click()
    row(page, "m2").get_by_role("link").click()
    expect(page).to_have_url(f"{proxy.url}/ui#session={agent.session}&branch=10&turn=9&message=m2")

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

    page.wait_for_event("response", lambda response: response.status == 304)
    assert [url for url in page.urls if f"{agent.session}/" in url] == []
    agent.turn("A new reply.")

    expect(row(page, "m31")).to_be_in_viewport()
    expect(page.locator("#turn")).to_contain_text("Turn 16")
    expect(row(page, "m2").locator("details")).to_have_attribute("open", "")
    assert re.findall(r"/(turns|transcript)\?.*start=(\d+)", "\n".join(page.urls)) == [
        ("turns", "14"),
        ("transcript", "29"),
    ]


def test_following_goes_on_when_the_main_line_changes_and_after_an_outage(page, proxy):
    agent, rewound = proxy.agent(), proxy.agent()
    agent.work(2)
    page.clock.install()
    visit(page, proxy, agent.session)

    proxy.__exit__()
    page.clock.fast_forward(POLL_MS)
    expect(page.get_by_role("alert")).to_contain_text("the proxy is not answering")
    proxy.__enter__()
    rewound.history = agent.history[:2]
    rewound.answer("Rewound.")
    rewound.work(2)
    page.clock.fast_forward(POLL_MS)

    expect(page.locator("#transcript article")).to_have_count(6)
    expect(row(page, "m2")).to_contain_text("Rewound.")


def test_the_keyboard_alone_gets_everywhere(page, proxy):
    agent = proxy.agent()
    agent.work_until_compacted()
    compacted = len(agent.responses)
    agent.work(2)
    visit(page, proxy)
    slider = page.get_by_role("slider")

    steps = [("J", compacted + 2), ("p", compacted), ("[", compacted - 1), ("c", compacted - 1), ("Home", 1)]
    for key, turn in [*steps, ("ArrowRight", 2), ("]", 3), ("n", compacted), ("l", compacted + 2), ("Home", 1)]:
        page.keyboard.press(key)
        expect(slider).to_have_attribute("aria-valuenow", str(turn))
    expect(row(page, "m0")).to_be_in_viewport()
    page.keyboard.type("jjjjko")
    expect(row(page, "m2").locator("pre")).to_contain_text("line 9 of src/file_1.py")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Previous, next compaction")


def test_search_and_links_reach_into_two_thousand_messages(page, proxy):
    agent = proxy.agent(thinking=None)
    for number in range(1000):
        read = call("read", path=f"file_{number}.py")
        output = filler(number, 400) + "\n" * 80 + ("The Needle (1+1)" if number in (300, 900) else "")
        agent.history += [assistant(f"Step {number}.\n" * (1 + number % 5), read), user(result(read, output))]
    agent.turn("Done.")
    page.goto(f"{proxy.url}/ui#token={KEY}&session={agent.session}&message=m1500")

    # Not `expect`: each time it has to wait, it walks the whole page, which lays out every message.
    in_sight = """([ref, count]) => {
        const row = document.querySelector("#transcript [aria-current]");
        if (row?.dataset.ref !== ref || document.getElementById("matches").textContent !== count) return false;
        const [part] = count ? CSS.highlights.get("found") : [row];
        const [{ top, bottom }, pane] = [part, row.parentElement].map((each) => each.getBoundingClientRect());
        return top > pane.top && bottom < pane.bottom && (!count || String(part) === "Needle (1+1)");
    }"""
    page.wait_for_function(in_sight, arg=["m1500", ""])
    assert len(states(page)) == 2002
    assert page.locator("#transcript pre").count() == 0
    page.keyboard.type("/needle (1+1)")
    for match in (["m602", "1 of 2"], ["m1802", "2 of 2"], ["m602", "1 of 2"]):
        page.wait_for_function(in_sight, arg=match)
        page.keyboard.press("Enter")


def test_download_and_delete(page, proxy):
    agent = proxy.agent()
    agent.turn("Done.")
    visit(page, proxy, agent.session)

    page.get_by_role("button", name="Download").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="JSON", exact=True).click()
    assert download.value.suggested_filename == f"{agent.session}.json"
    assert json.loads(download.value.path().read_text())["messages"] == agent.history

    page.get_by_role("button", name="Delete", exact=True).click()
    page.keyboard.press("Enter")  # the safe answer has the focus
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert proxy.get(f"/sessions/{agent.session}").status_code == 200
    page.get_by_role("button", name="Delete", exact=True).click()
    page.get_by_role("button", name="Delete for good").click()
    expect(page.get_by_role("heading", name="This key or token has no sessions")).to_be_visible()
    assert proxy.get(f"/sessions/{agent.session}").status_code == 404


def test_the_theme_follows_the_system_until_one_is_chosen(page, proxy):
    light, dark = "rgb(255, 255, 255)", "rgb(21, 24, 28)"
    visit(page, proxy)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_the_demos_link_opens_its_session_and_every_compaction_is_marked(page, stack):
    page.goto(stack.enter_context(Running("demo", "--serve")).wait_for(r"http://\S+"))
    expect(page.locator("#title")).to_contain_text("Some of our invoices")
    expect(page.locator("#sessions")).to_contain_text("saved about")

    expect(page.locator("#chart .times")).to_have_text("2×")
    counted = page.locator("#figures div", has_text="Compactions").locator("b")
    expect(counted).to_have_text(str(page.locator("#chart .compaction").count() + 1))
