from playwright.sync_api import expect

from tests.support import KEY

READER = "test-reader-token"
DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MARKUP = "<img src=x onerror='window.ran=1'><script>window.ran=1</script><a href='javascript:ran=1'>&amp;</a>"


def visit(page, proxy, session=None, token=None, rest=""):
    token = token or getattr(proxy, "key", KEY)
    page.goto(f"{proxy.url}/ui#token={token}" + (f"&session={session}" if session else "") + rest)
    expect(page.locator("#view > *" if session else "#home").first).to_be_visible()


def poll(page):
    """Has the page ask for news now, as it does when its tab comes into sight."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def settle(page):
    """Lets any scrolling that the page has begun come to its end."""
    page.evaluate("async () => { for (let n = 0; n < 8; n++) await new Promise(requestAnimationFrame) }")


def top(locator):
    settle(locator.page)
    return round(locator.bounding_box()["y"])


def scroll(locator, pixels):
    locator.evaluate("(pane, pixels) => pane.scrollTo(0, pixels)", pixels)
    settle(locator.page)


def row(page, ref, pane="transcript"):
    return page.locator(f"#{pane} article[data-ref={ref}]")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def states(page):
    return page.locator("#transcript article > footer").all_text_contents()


def image(media_type="image/png", data=PIXEL):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def named(id):
    return {"x-compact-session": id}


def compacted(proxy, *opening, **fields):
    """An agent whose first turn through the proxy was cut."""
    agent = proxy.agent(*opening, **fields)
    agent.work_directly(24)
    agent.work(1)
    assert "snip" in agent.stages
    return agent


def stays_text(page):
    return page.locator("body script, [onerror], [href^=javascript]").count() == 0 and not page.evaluate("window.ran")


def listed(page, title):
    return page.locator("#sessions a", has_text=title)


def hold(page, pattern):
    """These requests get no answer."""
    page.route(pattern, lambda _: None)


def fail(page, pattern, status=503, times=None):
    page.route(pattern, lambda route: route.fulfill(status=status, body="{}"), times=times)
