"""`sessions`, `show` and `stats`."""

import json

import pytest

from proxy.simulator import call
from tests.cli.support import HOSTILE, cli, error, is_inert, report
from tests.support import ADMIN


@pytest.fixture(autouse=True)
def data_dir(clean_environment, monkeypatch, tmp_path):
    monkeypatch.setenv("COMPACT_PROXY_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def agent(proxy):
    agent = proxy.agent()
    agent.work_until_compacted()
    agent.turn("The build is green.")
    return agent


def named(proxy, session, opening="Hello.", **headers):
    proxy.agent(opening).turn("Hi.", headers={"x-compact-session": session} | headers)


def test_they_report_what_the_routes_do(proxy, agent):
    assert report("sessions") == proxy.read("/sessions", ADMIN)
    assert report("stats") == proxy.read("/stats", ADMIN)
    exported = report("show", agent.session)
    assert exported["session"] == proxy.read(f"/sessions/{agent.session}")
    assert exported["messages"] == agent.history


def test_they_print_for_people(agent):
    turns = len(agent.responses)
    assert f"Fix the build.\n  {turns} turns, 1 compaction" in cli("sessions").stdout
    assert "Compactions  1: 1 auto" in cli("stats").stdout
    shown = cli("show", agent.session).stdout
    assert f"{turns - 1}  auto" in shown
    assert shown.endswith(f"m{len(agent.history) - 1} assistant\n  The build is green.\n")
    assert "line 30 of src/file_1.py" not in shown
    assert "line 30 of src/file_1.py" in cli("show", agent.session, "--full").stdout


def test_sessions_are_filtered_and_limited(proxy):
    named(proxy, "older", "Paint the shed.")
    named(proxy, "newer", "Mend the fence.")

    assert [each["id"] for each in report("sessions", "shed")["data"]] == ["older"]
    limited = cli("sessions", "--limit", 1).stdout
    assert limited.startswith("newer")
    assert "There are more" in limited


def test_the_start_of_an_id_will_do_unless_it_is_ambiguous(proxy):
    named(proxy, "abc-1", "One.")
    named(proxy, "abc-1", "A subagent.", **{"x-claude-code-agent-id": "helper"})
    named(proxy, "abd-2", "Two.")

    assert report("show", "abc")["session"]["id"] == "abc-1"
    assert "abc-1 and abd-2" in error("show", "ab")
    assert "no session 'bc'" in error("show", "bc")


def test_a_branch_ends_at_the_turn_that_it_names(agent):
    assert report("show", agent.session, "--branch", 2)["messages"] == agent.history[:4]
    assert "no turn or branch '999'" in error("show", agent.session, "--branch", 999)


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_an_export_can_be_replayed(agent, format, tmp_path):
    (export := tmp_path / f"export.{format}").write_text(cli("show", agent.session, "--format", format).stdout)

    total = report("replay", export, "--budget-tokens", 8_000)["results"][0]["total"]

    assert (total["turns"], total["compactions"]) == (len(agent.responses), 1)


def test_a_conversation_cannot_drive_the_terminal(proxy):
    agent = proxy.agent(HOSTILE, model=HOSTILE)
    agent.turn([HOSTILE, call("read", {HOSTILE: HOSTILE})], headers={"x-compact-session": "[red]x"})
    agent.answer(HOSTILE)
    agent.turn("Done.")

    for command in (["sessions"], ["show", "[red]x"], ["show", "[red]x", "--format", "markdown"]):
        shown = cli(*command).stdout
        assert is_inert(shown)
        assert r"\x1b[2J\x9b31m" in shown
        assert "[bold red]loud[/] [/nothing] :smile:" in shown
    lines = cli("show", "[red]x", "--format", "jsonl").stdout
    assert is_inert(lines)
    assert list(map(json.loads, lines.splitlines())) == agent.history
    assert is_inert(error("show", HOSTILE))


def test_with_no_store_they_say_so_and_create_nothing(data_dir):
    assert f"No session in {data_dir}" in cli("sessions").stdout
    assert report("stats")["turns"] == 0
    assert str(data_dir) in error("show", "anything")
    assert not data_dir.exists()


def test_a_damaged_store_is_named_and_left_alone(data_dir):
    data_dir.mkdir()
    (store := data_dir / "compact-proxy.db").write_text("not a database, " * 100)

    assert str(store) in error("stats")
    assert store.read_text() == "not a database, " * 100
