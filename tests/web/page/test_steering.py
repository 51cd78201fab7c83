"""Pins, and the request to compact."""

from playwright.sync_api import expect

from tests.web.page.support import MARKUP, button, poll, stays_text, visit


def test_a_pin_reaches_the_carry_over_and_can_be_removed(page, proxy):
    agent = proxy.agent()
    agent.work(1)
    visit(page, proxy, agent.session, rest="&show=carry-over")
    button(page, "Pins").click()
    page.get_by_label("Text to pin").fill("x" * 1_001)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("up to 1,000 characters")
    page.get_by_label("Text to pin").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#pin-list p")).to_have_text([MARKUP])

    agent.work_directly(24)
    agent.work(1)
    poll(page)
    expect(page.locator("#view")).to_contain_text(MARKUP)
    assert stays_text(page)
    button(page, "Remove").click()
    expect(page.locator("#pin-list p")).to_have_count(0)
    assert proxy.read(f"/sessions/{agent.session}/pins")["data"] == []


def test_compact_now_cuts_on_the_next_turn_with_its_focus(page, proxy):
    agent = proxy.agent()
    agent.work_directly(10)
    agent.work(1)
    visit(page, proxy, agent.session)
    button(page, "Compact now").click()
    page.get_by_label("What should the summary attend to?").fill("the flaky mailer")
    page.keyboard.press("Enter")
    expect(button(page, "Compaction requested")).to_be_visible()

    agent.work(1)
    poll(page)
    expect(page.locator("#story")).to_contain_text("because it was asked for")
    expect(button(page, "Compact now")).to_be_visible()
    assert b"the flaky mailer" in proxy.sim.summaries[-1].raw
