"""What the proxy did, why, and what it saved."""

import re

from playwright.sync_api import expect

from proxy.planner.decision import CUTS
from proxy.simulator import Refusal, call
from tests.cli.support import Running
from tests.support import ADMIN, TOOLS, eventually
from tests.web.page.support import MARKUP, PHONE, button, compacted, stays_text, visit


def test_a_cut_says_why_with_its_numbers_and_what_was_kept(page, proxy):
    agent = compacted(proxy)
    [cut] = proxy.read(f"/sessions/{agent.session}/compactions")["data"]
    agent.work(1)
    visit(page, proxy, agent.session)
    expect(page.locator("#story")).to_contain_text(re.compile(r"No cut: .* within the budget of 8k, which leaves out"))

    page.locator("#chart .compaction").click()
    expect(page.locator("#story")).to_contain_text("the messages were over the budget of 8k")
    button(page, "What was removed and kept").click()
    kept = page.locator("#view table", has_text="Kept in the carry-over").locator("td:not(:first-child)")
    expect(kept).to_have_count(3 * len({choice["part"] for choice in cut["choices"]}))
    assert sum(map(int, kept.all_text_contents())) == sum(choice["count"] for choice in cut["choices"])


def test_every_reason_to_cut_has_its_words(page, proxy):
    visit(page, proxy)
    decision = {"size": 9_000, "limit": 10_000, "rent": 3, "price": 2, "cuts": True}
    said = "async ([cut, decision]) => (await import('./ui/reasons.js')).whyCut(cut, decision)"
    texts = {
        page.evaluate(said, [{"stages": ["snip"], "trigger": each.trigger}, decision | {"reason": reason}])
        for reason, each in CUTS.items()
    }
    assert len(texts) == len(CUTS) and all(texts)
    barely = decision | {"reason": "over budget", "size": 10_012}
    assert "were over the budget of 10,000" in page.evaluate(said, [{"stages": []}, barely])


def test_recalls_refusals_fallbacks_and_failures_each_have_a_mark_and_a_sentence(page, proxy):
    agent = compacted(proxy)
    agent.turn([call("recall_history", ref="m4")], "Found.")
    agent.say("Go on.")
    proxy.sim.script(Refusal(529, f"Overloaded {MARKUP}"))
    agent.send()
    proxy.sim.rule = lambda request: Refusal(400, "Unknown tool") if request.body["tools"] != TOOLS else None
    agent.turn("Done.")
    page.set_viewport_size(PHONE)
    visit(page, proxy, agent.session)
    assert page.locator("#story").evaluate("(story) => story.scrollHeight === story.clientHeight")

    said = {
        "recall": "made 1 call to recall archived messages",
        "failure": re.compile(f"failed with 529.*Overloaded {re.escape(MARKUP)}"),
        "refusal": re.compile("refused a request with 400.*Unknown tool"),
        "fallback": "so it was sent the",
    }
    for kind, sentence in said.items():
        page.locator(f"#chart .{kind}").first.click()
        expect(page.locator("#story")).to_contain_text(sentence)
    button(page, "Events").click()
    expect(page.locator("#view .entry > a")).to_have_text(["Turn 1", "Turn 2", "Turn 3", "Turn 4"])
    assert stays_text(page)


def test_the_demos_link_opens_its_session_and_every_compaction_is_marked(page, stack):
    page.goto(stack.enter_context(Running("demo", "--serve")).wait_for(r"http://\S+"))
    expect(page.locator("#title")).to_contain_text("Some of our invoices")
    expect(page.locator("#sessions")).to_contain_text("saved about")

    expect(page.locator("#chart .recall")).to_have_count(1)
    expect(page.locator("#chart .refusal")).to_contain_text("prompt is too long")
    counted = page.locator("#figures div", has_text="Compactions").locator("b")
    expect(counted).to_have_text(str(page.locator("#chart .compaction").count()))


def test_the_summary_is_shown_and_a_loss_is_a_negative_estimate(page, proxy):
    agent = proxy.agent()
    agent.work(12)
    agent.work(1, headers={"x-compact": "now"})
    percent = round(100 * (proxy.read(f"/sessions/{agent.session}")["savings"]["ratio"] - 1))
    visit(page, proxy, agent.session, rest="&show=summary")

    expect(page.locator("#view")).to_contain_text("Next step: (simulated summary)")
    expect(page.locator("#figures > div").first).to_contain_text(f"Estimated saving−{percent}%")


def test_dollars_are_shown_only_where_the_price_is_known(page, start):
    proxy = start(models={"priced": {"input_usd": 1_000}})
    priced, unpriced = proxy.agent(model="priced"), proxy.agent("Paint the shed.", model="house-model")
    priced.work_until_compacted(chars=6_000)
    unpriced.turn("Done.")
    saved = proxy.read(f"/sessions/{priced.session}")["savings"]["saved_usd"]
    figures = page.locator(".figures:visible")

    visit(page, proxy, priced.session)
    expect(figures.locator("div", has_text="Dollars saved").locator("b")).to_have_text(
        f"{'−' * (saved < 0)}${abs(saved):,.2f}"
    )
    expect(figures).to_contain_text("Dollars are at list prices.")
    expect(figures).not_to_contain_text("quota")

    page.get_by_role("link", name="Paint the shed.").click()
    expect(figures).to_contain_text("Compactions0")
    expect(figures).not_to_contain_text("$")
    expect(figures).to_contain_text("No dollars for 1 turn with no known price")


def test_totals_by_day_user_and_model(page, proxy):
    proxy.agent(metadata={"user_id": MARKUP}).work(2, chars=20_000)
    proxy.agent("Paint the shed.", model="house-model").turn("Done.")
    [day] = proxy.read("/stats", by="day")["data"]
    cost = proxy.read("/stats", by="model")["data"][0]["savings"]["cost_usd"]
    visit(page, proxy)
    cells = page.locator("#totals tbody td")

    expect(cells).to_contain_text([day["day"], "2", "3"])
    button(page, "By user").click()
    expect(cells).to_contain_text([MARKUP, "1", "2", "(not named)", "1", "1"])
    assert stays_text(page)
    button(page, "By model").click()
    page.reload()
    expect(cells).to_contain_text(["claude-sonnet-5-5", f"${cost:.2f}", "house-model", "–"])


def test_a_summary_that_failed_has_a_mark(page, start):
    proxy = start()
    agent = proxy.agent()
    agent.work_directly(12)
    agent.work(1, headers={"x-compact": "now"})
    agent.work(3, chars=6_000, headers={"x-compact": "off"})
    proxy.sim.summariser = lambda _: " "
    agent.work(1, headers={"x-compact": "now"})
    visit(page, proxy, agent.session)

    expect(page.locator("#chart .compaction")).to_have_count(2)
    expect(page.locator("#chart .unsummarised")).to_have_text([re.compile("Turn 5: The summary failed")])


def test_markers_and_pings_are_among_the_events(page, start, monkeypatch):
    monkeypatch.setattr("proxy.planner.warming.MARGIN_SECONDS", 299.9)
    proxy = start(keep_warm=5, budget_tokens=None)
    agent = proxy.agent(marks=False)
    agent.work(4, chars=9_000)
    eventually(lambda: proxy.read(f"/sessions/{agent.session}/turns")["data"][-1]["pings"])
    visit(page, proxy, agent.session, rest="&show=events")

    expect(page.locator("#view .event")).to_contain_text(["marked the conversation to be cached", "kept the cache"])
    expect(page.locator("#mark-keys > *")).to_have_text(["Cache marker", "Kept warm"])


def test_a_subscription_login_is_told_what_saving_needs(page, start):
    proxy = start(budget_tokens=None)
    agent = proxy.agent(key="sk-ant-oat01-dummy")
    agent.work(2)
    visit(page, proxy, agent.session, token=ADMIN)
    expect(page.locator("#story")).to_contain_text("No cut: a subscription login is only forwarded")
    expect(page.locator(".banner:visible")).to_contain_text("Saving needs an API key or a cloud")


def test_a_fault_of_the_proxys_is_not_taken_for_an_error_of_the_apis(page, proxy, monkeypatch):
    agent = proxy.agent()
    agent.work(1)
    session = agent.session
    proxy.sim.script(Refusal(500, "Internal error"))
    agent.send()
    monkeypatch.setattr("proxy.planner.turn.Planner._answer_own_calls", None)
    assert agent.send().headers["x-compact-fallback"] == "fault"
    visit(page, proxy, session, rest="&show=events")
    expect(page.locator("#view .event")).to_contain_text(["failed with 500", "The proxy's own code failed"])
