"""`sessions`, `show`, `stats` and `delete`."""

import io
import json
import re
import sys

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
    assert re.search(rf"\n +{turns - 1} .* the messages had ", shown)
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


@pytest.fixture
def typing(monkeypatch):
    """Answers at a terminal."""

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    return lambda typed: monkeypatch.setattr(sys, "stdin", Terminal(typed))


@pytest.fixture
def namesakes(start):
    """One id under `run`, and then under `serve`."""
    named(start(tenant_by="single"), "same", "Under run.")
    named(served := start(), "same", "Under serve.")
    return served.read("/sessions/same")["owner"]


def test_the_last_active_is_listed_first_and_shown_by_default(proxy):
    assert "no session in" in error("show")
    named(proxy, "lead", "Lead.")
    named(proxy, "other", "Other.")
    named(proxy, "lead", "Help.", **{"x-claude-code-agent-id": "helper"})

    names = [line.partition("  2")[0] for line in cli("sessions").stdout.splitlines() if "claude-" in line]
    assert names == ["lead", "    lead.helper", "other"]
    assert report("show")["session"]["id"] == "lead"


def test_show_prints_the_totals_alone_a_ref_or_the_view(proxy, agent):
    totals = cli("show", "--totals").stdout
    assert "Estimate" in totals and "the budget is" in totals and "m0 user" not in totals
    assert set(report("show", "--totals")) == {"session", "compactions"}
    assert cli("show", "--ref", "m4").stdout == agent.history[4]["content"][0]["content"] + "\n"
    assert "m3.1 call to read\npath: src/file_3.py" in cli("show", "--ref", "m3").stdout
    view = cli("show", "--view").stdout
    assert "assistant (carry-over)" in view and "Go on without a recap" in view
    assert "carry-over" not in cli("show", "--view", "--branch", 2).stdout
    assert report("show", "--view") == proxy.read(f"/sessions/{agent.session}/view")
    assert "only one of" in error("show", "--view", "--totals", status=2)


def test_one_id_under_two_tenants_is_labelled_and_asked_about(namesakes, typing):
    listed = cli("sessions").stdout
    assert listed.startswith(f"{namesakes}/same") and "\ndefault/same" in listed
    for command in (["show", "same"], ["show", "sa"], ["delete", "same", "--yes"]):
        assert f"{namesakes}/same (" in error(*command) and "default/same (as under run" in error(*command)
    assert report("show", f"{namesakes}/sa")["session"]["title"] == "Under serve."

    typing("2\n")
    assert report("show", "same")["session"]["title"] == "Under run."
    typing("3\n")
    assert "none was chosen" in cli("show", "same", status=1).stderr
    typing("2\ny\n")
    cli("delete", "same")
    assert [each["title"] for each in report("sessions")["data"]] == ["Under serve."]


def test_delete_asks_first_and_takes_the_subagents(proxy, typing):
    named(proxy, "lead", "Lead.")
    named(proxy, "lead", "Help.", **{"x-claude-code-agent-id": "helper"})
    named(proxy, "other", "Other.")

    for typed in ("", "\n", "no\n"):
        typing(typed)
        assert "and its 1 subagent (Lead., 1 turn)?" in cli("delete", "lead", status=1).stderr
    assert len(report("sessions")["data"]) == 3
    typing("Y\n")
    assert report("delete", "le") == {"id": "lead", "sessions": 2}
    assert [each["id"] for each in proxy.read("/sessions")["data"]] == ["other"]
    assert "no session ''" in error("delete", "", "--yes")


def test_shadow_savings_stay_apart_from_real_ones(start):
    agent = start(shadow=True).agent()
    agent.work_directly(20)
    agent.work(3)
    assert "Estimate     would have" in cli("show", "--totals").stdout
    agent.proxy = start()
    agent.work(1)

    session, real = report("show")["session"], agent.proxy.read(f"/sessions/{agent.session}/turns")["data"][-1]
    assert session["savings"] == real["savings"] != session["shadow_savings"]
    assert "Estimate     would have" not in cli("show", "--totals").stdout
    assert "shadow turns would have" in cli("show", "--totals").stdout
    assert "shadow turns would have" in cli("sessions").stdout
