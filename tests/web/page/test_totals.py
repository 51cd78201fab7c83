"""The totals are true, and lead to what they count."""

import re

from playwright.sync_api import expect

from proxy.cli.terminal import Costs, saving
from tests.cli.support import Running
from tests.support import ADMIN
from tests.web.page.support import MARKUP, READER, button, stays_text, visit


def test_shadow_turns_show_what_they_really_cost(page, start):
    proxy = start(shadow=True, input_usd=1_000)
    agent = proxy.agent()
    agent.work_directly(24)
    agent.work(2)
    paid = proxy.read("/stats")["shadow_savings"]["direct_cost_usd"]
    last = proxy.read(f"/sessions/{agent.session}/turns")["data"][-1]["savings"]["direct_cost_usd"]
    visit(page, proxy)

    expect(page.locator("#totals tbody td")).to_contain_text(["Shadow turns would save", f"${paid:.2f}", "$0.00"])
    page.locator("#sessions a").click()
    expect(page.locator("#turn")).to_contain_text(f"${last:.2f}")


def test_one_unpriced_turn_leaves_the_dollars_of_the_others(page, start):
    proxy = start(models={"priced": {"input_usd": 1_000}})
    proxy.agent(model="priced").work(2)
    cost = proxy.read("/stats")["savings"]["cost_usd"]
    proxy.agent("Paint the shed.", model="house-model").turn("Done.")
    visit(page, proxy)

    for part in ("#all-figures", "#totals"):
        expect(page.locator(part)).to_contain_text(f"${cost:.2f}")
        expect(page.locator(part)).to_contain_text("leave out 1 turn with no known price")


def test_a_user_leads_to_their_sessions_and_can_be_erased_there(page, start):
    proxy, ann = start(read_token=READER), f"../ann {MARKUP}"
    for opening, user, key in (("One.", ann, "a"), ("Two.", ann, "a"), ("Three.", "bob", "a"), ("Four.", ann, "b")):
        proxy.agent(opening, key=key, metadata={"user_id": user}).turn("Done.")
    visit(page, proxy, token=ADMIN, rest="&by=user")

    page.locator("#totals").get_by_role("link", name=f"ann {MARKUP} of {proxy.read('/access', 'a')['tenant']}").click()
    expect(page.locator("#user-sessions a")).to_have_text(["Two.", "One."])
    button(page, "Delete this user").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"{re.escape(ann)}.*2 turns in 2 sessions"))
    assert stays_text(page)
    button(page, "Delete for good").click()
    expect(page.locator("#sessions a")).to_contain_text(["Four.", "Three."])
    expect(page.locator("#sessions a")).to_have_count(2)

    page.goto(f"{proxy.url}/ui#token={READER}&user=bob")
    expect(page.locator("#user-sessions a")).to_have_text(["Three."])
    expect(button(page, "Delete this user")).to_be_hidden()


def test_the_page_rounds_a_saving_as_the_commands_do(page, proxy):
    visit(page, proxy)
    costs = Costs(50_530, 100_000, 0.10106, 0.2)
    shown = "async (savings) => (await import('./ui/format.js')).saving(savings).text"
    assert page.evaluate(shown, costs._asdict() | {"ratio": 0.505}) == saving(costs) == "49%"


def test_the_demo_has_one_figure_in_the_terminal_and_on_the_page(page, stack):
    demo = stack.enter_context(Running("demo", "--serve"))
    percent, dollars = re.findall(r"\d+%|\$[\d.]+", demo.wait_for(r"saved about .*"))
    page.goto(demo.wait_for(r"http://\S+"))
    expect(page.locator("#figures b")).to_contain_text([percent, dollars])
