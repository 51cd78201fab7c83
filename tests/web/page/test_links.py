"""A link means one message, whatever the client does afterwards."""

import re

import pytest
from playwright.sync_api import expect

from proxy.simulator import user
from tests.web.page.support import named, row, visit

ONE = named("one")


def rewind(agent, length=4):
    del agent.history[length:]
    agent.answer("Another result.")
    agent.work(8, chars=100, headers=ONE)


def start_anew(agent):
    agent.history = [user("This session is being continued from a previous conversation.")]
    agent.turn("Where were we?", headers=ONE)
    agent.say("At the build.")
    agent.turn("Going on.", headers=ONE)
    agent.say("Do.")
    agent.work(8, chars=100, headers=ONE)


def compact_but_for_the_last_rounds(agent):
    agent.history = [user("This session is being continued from a previous conversation."), *agent.history[-4:]]
    agent.work(8, chars=100, headers=ONE)


def compact_and_then_go_back(agent):
    before = agent.history[:4]
    compact_but_for_the_last_rounds(agent)
    agent.history = before
    rewind(agent)


def reopen(page, url):
    page.goto("about:blank")
    page.goto(url)


@pytest.fixture
def agent(proxy):
    agent = proxy.agent()
    agent.work(6, chars=100, headers=ONE)
    return agent


@pytest.mark.parametrize("later", [rewind, start_anew, compact_but_for_the_last_rounds, compact_and_then_go_back])
def test_a_link_opens_the_same_message_after(later, page, proxy, agent):
    visit(page, proxy, "one")
    row(page, "m4").get_by_role("link").hover()
    copied = row(page, "m4").get_by_role("link").evaluate("link => link.href")
    page.keyboard.type("jjjjj")
    expect(page).to_have_url(re.compile("message=m4"))
    address = page.url

    later(agent)
    for url in (copied, address):
        reopen(page, url)
        expect(page.locator("#transcript [aria-current]")).to_contain_text("line 0 of src/file_3.py")


def test_a_link_that_names_no_branch_says_so_and_then_names_one(page, proxy, agent):
    rewind(agent)
    visit(page, proxy, "one", rest="&message=m4")
    expect(page.locator("#done")).to_contain_text("does not say which branch or part")
    expect(page).to_have_url(re.compile("&branch=14&message=m4$"))


def test_a_link_to_a_reply_that_was_asked_for_again_says_so(page, proxy, agent):
    agent.turn("The first answer.", headers=ONE)
    agent.history.pop()
    agent.turn("The second answer.", headers=ONE)
    visit(page, proxy, "one", rest="&branch=7&message=m13")
    expect(page.locator("#not-found")).to_contain_text("another reply than the one that was linked")


def test_a_part_that_the_client_begins_while_it_is_followed_has_only_its_own_messages_and_turns(page, proxy, agent):
    visit(page, proxy, "one")
    page.get_by_role("button", name="Latest").click()
    compact_but_for_the_last_rounds(agent)
    expect(page.locator("#turn")).to_contain_text("Turn 14")
    expect(row(page, "m0")).to_contain_text("being continued")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuemin", "7")
