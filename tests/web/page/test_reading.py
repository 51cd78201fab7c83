"""The transcript, and what the model saw of it."""

import base64
import gzip
import re
import struct
import zlib

from playwright.sync_api import expect

from proxy.simulator import call, text, user
from proxy.store.sqlite_file import FILE_NAME
from tests.store.formats import FOLDER, SESSION
from tests.support import ADMIN
from tests.web.page.support import (
    DESKTOP,
    button,
    compacted,
    fail,
    image,
    named,
    poll,
    row,
    scroll,
    states,
    visit,
)


def test_a_request_that_upstream_refused_is_shown(page, proxy):
    agent = proxy.agent()
    agent.turn("Done.")
    agent.history.append(user({"type": "novel", "what": [1]}, {"type": "tool_result", "tool_use_id": "x"}))
    assert agent.send().status_code == 400
    visit(page, proxy, agent.session)

    expect(page.locator("#story")).to_contain_text("failed with 400")
    expect(row(page, "m2").locator("summary b")).to_have_text(["novel", "result"])


def test_each_turn_shows_what_the_model_saw(page, proxy):
    agent = proxy.agent()
    agent.work_directly(10)
    agent.work_until_compacted()
    cut, seen = len(agent.responses), proxy.sim.turns[-1].messages
    agent.work(2)
    view = proxy.read(f"/sessions/{agent.session}/view", turn=cut)
    marks, first, gone = view["states"], int(view["archived"]["first"][1:]), view["archived"]["count"]
    marks[first : first + gone] = ["archived"] * gone
    visit(page, proxy, agent.session)

    page.locator("#chart .compaction").click()
    expect(page.locator("#turn > b")).to_have_text(f"Turn {cut}")
    expect(page.locator("#view article")).to_have_count(len(seen))
    assert states(page) == [*marks, "reply", *["later"] * 4]

    row(page, f"m{marks.index('archived')}").get_by_role("link").click()
    expect(page.locator("#view [aria-current]")).to_contain_text("messages archived at")
    page.get_by_role("button", name="Carry-over").click()
    expect(page.locator("#view .sheet")).to_contain_text("What you looked at that is now out of view")

    page.get_by_role("button", name="Previous turn").click()
    expect(page.locator("#view")).to_contain_text("no carry-over")
    expect(page.locator("#tally")).to_have_text(f"{len(marks) - 2} kept")


def test_the_tally_agrees_with_the_carry_over(page, proxy):
    visit(page, proxy, compacted(proxy).session)
    archived = re.search(r"\[(\d+) messages archived", page.locator("#view").text_content())[1]
    expect(page.locator("#tally")).to_contain_text(f"{archived} archived")


def test_refs_in_the_carry_over_summary_and_recall_results_lead_to_their_blocks(page, proxy, monkeypatch):
    monkeypatch.setattr(proxy.sim, "summariser", lambda _: "The cause is in m6.0.")
    agent = proxy.agent("Build it on my m1 laptop.")
    agent.work_directly(24)
    agent.turn([call("recall_history", ref="m4.0")], "Found it.", headers={"x-compact": "now"})
    visit(page, proxy, agent.session)
    assert row(page, "m0", "view").locator(".blocks a").count() == 0

    page.locator("#view [data-state=hidden] .blocks").get_by_role("link", name="m4.0").last.click()
    expect(row(page, "m4").locator("pre")).to_be_in_viewport()
    for tab in ("Summary", "Carry-over"):
        button(page, tab).click()
        scroll(page.locator("#transcript"), 9_000)
        page.locator("#view .sheet").get_by_role("link", name="m6.0").first.click()
        expect(row(page, "m6").locator("pre")).to_be_in_viewport()
        expect(page).to_have_url(re.compile(r"message=m6\.0"))


def test_a_stub_leads_to_its_result(page, proxy):
    agent = proxy.agent()
    agent.work_directly(1, chars=40_000)
    agent.work_directly(6, chars=100)
    agent.turn("Done.")
    visit(page, proxy, agent.session)
    row(page, "m2", "view").locator(".blocks").get_by_role("link", name="m2.0").click()
    expect(row(page, "m2").locator("pre")).to_contain_text("line 800 of")


def test_the_ref_of_a_block_in_the_address_selects_and_unfolds_it(page, proxy):
    agent = proxy.agent()
    agent.work(3)
    visit(page, proxy, agent.session, rest="&message=m3.1")
    expect(row(page, "m3")).to_have_attribute("aria-current", "true")
    expect(row(page, "m3").locator("details[open]")).to_contain_text("path: src/file_3.py")


def test_what_is_missing_or_cannot_be_read_is_not_passed_off_as_something_else(page, proxy):
    agent = proxy.agent()
    agent.work(3)
    visit(page, proxy, agent.session, rest="&branch=77&turn=999&message=m3.9")
    expect(page.locator("#not-found")).to_contain_text(re.compile("no branch .*77.* no turn .*999"))
    expect(page.locator("#fate")).to_contain_text(re.compile(r"no block .*m3\.9"))

    fail(page, "**/view?*")
    button(page, "Previous turn").click()
    expect(page.locator("#view")).to_have_text("This turn could not be read. Trying again…")
    expect(page.locator("#view")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#not-found")).to_be_hidden()
    page.unroute("**/view?*")
    poll(page)
    expect(page.locator("#view article")).to_have_count(3)


def test_only_refs_that_the_proxy_wrote_and_that_lead_somewhere_are_links(page, proxy, monkeypatch):
    monkeypatch.setattr(proxy.sim, "summariser", lambda _: "See m4.0, m4.7, m900 and p8:m2.")
    agent = proxy.agent()
    agent.work_directly(3)
    agent.turn("Done.")
    agent.say("Use an m5.1 instance.")
    agent.work_directly(24)
    agent.work(1, headers={"x-compact": "now"})
    visit(page, proxy, agent.session, rest="&show=carry-over")
    expect(page.locator("#view")).to_contain_text("Use an m5.1 instance.")
    assert not [
        each for each in page.locator("#view a").all() if "instance" in each.evaluate("a => a.nextSibling?.data ?? ''")
    ]
    button(page, "Summary").click()
    expect(page.locator("#view a")).to_have_text(["m4.0"])


def test_an_archived_message_shows_what_was_left_of_it(page, proxy):
    agent = proxy.agent()
    agent.work_directly(6)
    agent.turn([call("bash", command="git push origin fix")])
    agent.answer("fix -> fix")
    agent.work_directly(24)
    agent.work(1)
    page.set_viewport_size({"width": 1280, "height": 620})
    visit(page, proxy, agent.session, rest="&message=m13")
    expect(page.locator("#fate")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#fate")).to_contain_text("m13 was archived")
    expect(page.locator("#fate blockquote")).to_contain_text('"git push origin fix" → m')
    page.keyboard.press("Escape")
    expect(page.locator("#fate")).to_be_hidden()
    expect(page.locator("#transcript [aria-current]")).to_have_count(0)


def test_only_what_the_client_never_got_is_marked_hidden(page, proxy):
    agent = compacted(proxy)
    agent.turn([call("recall_history", ref="m4")], "The answer is 42.")
    agent.say("Thanks.")
    agent.turn("Welcome.")
    visit(page, proxy, agent.session)
    expect(page.locator("#view article", has_text="The answer is 42.").locator("footer")).to_have_text("kept")
    expect(page.locator("#view [data-state=hidden] summary b")).to_have_text(["recall_history", "result"])


def test_a_persons_words_after_a_reminder_are_not_folded_away(page, proxy):
    agent = proxy.agent("<system-reminder>It is Monday.</system-reminder>\nPlease mend the gate.")
    agent.turn("Done.")
    visit(page, proxy, agent.session)
    expect(row(page, "m0").locator(".words")).to_have_text("Please mend the gate.")
    expect(row(page, "m0").locator("summary")).to_contain_text("It is Monday.")


def test_commands_and_notifications_are_not_raw_xml(page, proxy):
    command = "<command-message>review</command-message>\n<command-name>/review</command-name>\n"
    agent = proxy.agent(f"{command}<command-args>12</command-args>")
    agent.history[0]["content"].append(text("# Review\n" + "Look at each change with care. " * 8))
    agent.turn("Started.")
    agent.say("<task-notification><task-id>b7</task-id><summary>The build has ended</summary></task-notification>")
    agent.turn("Done.")
    visit(page, proxy, agent.session)
    expect(row(page, "m0")).to_contain_text("/review 12")
    expect(row(page, "m2")).to_contain_text("The build has ended")
    expect(row(page, "m2").locator(".role")).to_have_text("client")
    expect(page.locator("#title")).to_contain_text("/review")
    assert "<" not in page.locator("#app").inner_text()


def test_a_screenshot_can_be_enlarged(page, proxy):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1800, 900, 8, 0, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1801 * 900))) + chunk(b"IEND", b"")
    agent = proxy.agent()
    agent.history[0]["content"].append(image(data=base64.b64encode(png).decode()))
    agent.turn("Done.")
    visit(page, proxy, agent.session)

    page.locator("#transcript img").click()
    enlarged = page.get_by_role("dialog").get_by_role("img")
    expect(enlarged).to_be_visible()
    assert 1300 < enlarged.bounding_box()["width"] < DESKTOP["width"]
    enlarged.click()
    assert enlarged.bounding_box()["width"] == 1800


def test_a_shadow_session_shows_what_would_have_been_done(page, start):
    proxy = start(shadow=True)
    agent = proxy.agent()
    agent.work_directly(24)
    agent.work(2)
    last = proxy.read(f"/sessions/{agent.session}/turns")["data"][-1]
    visit(page, proxy, agent.session)

    expect(page.locator("#shadow-note")).to_be_visible()
    expect(page.locator("#view-title")).to_have_text("What it would have seen")
    expect(page.locator("#view")).to_contain_text("messages archived at")
    expect(page.get_by_role("slider")).to_have_attribute(
        "aria-valuetext", re.compile(f"view {last['shadow_tokens']:,}$")
    )


def test_with_no_archive_the_page_says_that_no_text_was_kept(page, start):
    proxy = start(archive=False)
    visit(page, proxy, compacted(proxy).session)
    expect(page.locator("#unarchived")).to_contain_text("no text was kept")
    expect(page.locator("#story")).to_contain_text("over the budget")
    expect(page.locator("#session > header button:visible")).to_have_text(["Compact now", "Delete"])
    page.keyboard.type("od")
    expect(page.locator("#formats")).to_be_hidden()


def test_a_ref_into_an_earlier_part_leads_there(page, proxy, monkeypatch):
    monkeypatch.setattr(proxy.sim, "summariser", lambda _: "The cause is in p1:m2.0.")
    agent = proxy.agent()
    agent.work(3, headers=named("long"))
    agent.history = [user("This session is being continued from a previous conversation.")]
    agent.work_directly(10)
    agent.work(2, headers=named("long") | {"x-compact": "now"})
    visit(page, proxy, "long", rest="&show=summary")

    page.get_by_role("link", name="p1:m2.0").click()
    expect(row(page, "m0")).to_contain_text("Fix the build.")
    expect(row(page, "m2").locator("pre")).to_be_in_viewport()


def test_a_session_of_the_first_format_opens_though_it_has_no_decisions(page, start, tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress((FOLDER / "0001.db.gz").read_bytes()))
    visit(page, start(data_dir=tmp_path, retention_days=0), SESSION, token=ADMIN, rest="&show=events")
    expect(page.locator("#view .event").first).to_contain_text(re.compile(r"Cut from about \d"))
    expect(page.locator("#tally")).to_contain_text("archived")
