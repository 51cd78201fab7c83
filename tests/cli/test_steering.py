"""`pin`, `pins`, `unpin` and `compact`, beside a proxy that is running."""

import re

import pytest

from proxy.cli.commands import run_command
from tests.cli.support import HOSTILE, is_inert
from tests.store.conftest import cluster, postgres, proxy, sqlite, start_on_store, store  # noqa: F401
from tests.support import KEY, flat


@pytest.fixture
def command(store, capsys, monkeypatch):  # noqa: F811
    monkeypatch.delenv("CLAUDE_CODE_SESSION_ID", raising=False)
    for name, value in store.settings.items():
        monkeypatch.setenv(f"COMPACT_PROXY_{name.upper()}", str(value or ""))

    def command(*words, status=0):
        assert run_command(list(words)) == status
        return "".join(capsys.readouterr())

    return command


@pytest.fixture
def named(proxy):  # noqa: F811
    def named(session, rounds=1):
        agent = proxy.agent(f"The work of {session}.")
        agent.work_directly(rounds - 1)
        agent.work(1, headers={"x-compact-session": session})
        return agent

    return named


def test_the_next_turn_has_the_pins_and_the_focus(command, named, sim):
    agent = named("shop", rounds=7)
    command("pin", "Staging", "is on 5544.")
    assert command("pin", "--", "--force is banned") and "  --force is banned" in command("pins")
    id = re.search(r"Pinned as (\w+)", command("pin", HOSTILE))[1]
    assert is_inert(listed := command("pins")) and f"\n{id}  " in listed
    assert is_inert(command("unpin", id))
    command("compact", "time", "zones")

    agent.work(1)

    assert "time zones" in flat(sim.summaries[0].body)
    assert "Staging is on 5544." in flat(sim.turns[-1].body) and "loud" not in flat(sim.turns[-1].body)


def test_the_session_is_the_named_one_or_claude_codes_or_the_last_active(command, named, monkeypatch):
    assert "there is no session" in command("pins", status=1)
    for session in "shop", "blog", "wiki":
        named(session)

    assert re.fullmatch(r"There are no pins in session wiki of key_\w{8}\.\n", command("pins"))
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "blog")
    assert "session blog" in command("pins")
    assert "session shop" in command("pins", "--session", "sh")
    assert "no session 'mail'" in command("pin", "x", "--session", "mail", status=1)
    assert "no pin 'abc'" in command("unpin", "abc", status=1)


def test_of_two_sessions_with_claude_codes_id_the_live_one_is_steered(command, named, proxy, monkeypatch):  # noqa: F811
    named("shop")
    proxy.agent(key="rotated").work(1, headers={"x-compact-session": "shop"})
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "shop")
    command("pin", "A note")
    assert [len(proxy.read("/sessions/shop/pins", key)["data"]) for key in (KEY, "rotated")] == [0, 1]


def test_a_session_that_is_not_archived_takes_no_text(command, start_on_store):  # noqa: F811
    start_on_store(archive=False).agent().work(1)
    for words in ("pin", "A note"), ("compact", "A focus"):
        assert "--no-archive" in command(*words, status=1)
    assert "will be summarised" in command("compact")


def test_among_several_tenants_the_session_must_be_named(command, named, proxy):  # noqa: F811
    named("mine")
    proxy.agent(key="other", metadata={"user_id": "bob"}).work(1, headers={"x-compact-session": "theirs"})
    for words in ["pin", "A note"], ["pins"], ["unpin", "abc"], ["compact"]:
        assert "name one with --session" in command(*words, status=1)
    assert proxy.read("/sessions/theirs/pins", "other")["data"] == []
    assert "session theirs of bob (key_" in command("pin", "A note", "--session", "theirs")


def test_a_session_in_shadow_mode_is_not_compacted(command, start_on_store):  # noqa: F811
    start_on_store(shadow=True).agent().work(1)
    assert "shadow mode" in command("compact", status=1)
