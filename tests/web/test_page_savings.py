"""Dollars on the page, in real Chromium."""

from playwright.sync_api import expect

from tests.web.test_page import browser, page, visit  # noqa: F401


def test_dollars_are_shown_only_where_the_price_is_known(page, start):  # noqa: F811
    proxy = start(models={"priced": {"input_usd": 1_000}})
    priced, unpriced = proxy.agent(model="priced"), proxy.agent("Paint the shed.", model="house-model")
    priced.work_until_compacted(chars=6_000)
    unpriced.turn("Done.")
    saved = proxy.read(f"/sessions/{priced.session}")["savings"]["saved_usd"]
    figures = page.locator(".figures:visible")

    visit(page, proxy, priced.session)
    expect(figures.locator(".dollars b")).to_have_text(f"{'−' * (saved < 0)}${abs(saved):,.2f}")
    expect(figures).to_contain_text("At list prices. On a subscription you save quota, not dollars.")

    page.get_by_role("link", name="Paint the shed.").click()
    expect(figures).to_contain_text("Compactions0")
    expect(figures).not_to_contain_text("$")
