import json

import pytest

from proxy.simulator import assistant, call, result, user
from tests.cli.support import HOSTILE, cli, error, is_inert, report
from tests.cli.test_conversations import LOG, jsonl, line
from tests.support import MODEL, TOOLS, filler

SMALL = "--budget-tokens", 8_000, "--system-tokens", 2_000


@pytest.fixture
def recorded(tmp_path):
    def recorded(rounds, name="work", pause=None):
        messages = [user("Fix the build.")]
        for number in range(rounds):
            read = call("read", path=f"src/file_{number}.py")
            messages += [assistant(read), user(result(read, filler(number, 1_500)))]
        times = pause and [at * pause / 2 for at in range(len(messages))]
        (path := tmp_path / f"{name}.json").write_text(json.dumps({"messages": messages, "times": times}))
        return path

    return recorded


def total(*arguments):
    return report("replay", *arguments)["results"][0]["total"]


def test_a_stage_that_fails_gives_no_estimate(recorded, monkeypatch):
    monkeypatch.setattr("proxy.compaction.snip.carry_over", lambda *_, **__: 1 / 0)
    assert "a stage failed with ZeroDivisionError" in error("replay", recorded(40), *SMALL)


def test_a_settings_file_that_is_named_replaces_the_one_in_the_environment(recorded, monkeypatch, tmp_path):
    (tmp_path / "named.toml").touch()
    (tmp_path / "other.toml").write_text("budget_tokens = 4000")
    monkeypatch.setenv("COMPACT_PROXY_CONFIG", str(tmp_path / "other.toml"))
    assert total(recorded(20))["compactions"] > 0
    assert total(recorded(20), "--config", tmp_path / "named.toml")["compactions"] == 0


def test_it_foretells_what_the_proxy_does_and_is_billed(start, sim, tmp_path):
    system = [{"type": "text", "text": filler("the rules", 6_000), "cache_control": {"type": "ephemeral"}}]
    proxy = start(summary=False)
    agent = proxy.agent(system=system)
    agent.work(60)
    request = {"model": MODEL, "system": system, "tools": TOOLS, "messages": agent.history[:-1]}
    (path := tmp_path / "request.json").write_text(json.dumps(request))

    foretold = total(path, "--budget-tokens", 8_000, "--no-summary", "--cache-read-price", 0.1, "--keep-warm", 0)

    assert foretold["turns"] == 60
    assert foretold["compactions"] == proxy.read("/stats")["compactions"]["total"] > 2
    assert foretold["peak_tokens"] == pytest.approx(sim.api.peak, rel=0.01)
    assert foretold["cost"] == pytest.approx(sim.bill.cost(output=0), rel=0.01)


def test_a_short_conversation_costs_the_same_or_with_our_tools_only_those_more(recorded):
    plain = total(recorded(3))
    assert (plain["compactions"], plain["saved"], plain["ratio"]) == (0, 0, 1)

    figures = total(recorded(3), "--own-tools", "always", "--system-tokens", 2_000)
    tools = figures["peak_tokens"] - figures["direct_peak_tokens"]
    assert 0 < tools < 600
    assert figures["saved"] == pytest.approx(-tools * (1.25 + 3 * 0.1), abs=2)  # one write and three reads


def test_no_system_prompt_is_made_up_unless_one_is_asked_for(recorded):
    assert total(recorded(3))["direct_peak_tokens"] == pytest.approx(3 * 590, rel=0.05)
    assert total(recorded(3), "--system-tokens", 5_000)["direct_peak_tokens"] == pytest.approx(6_800, rel=0.05)


def test_a_loss_is_shown_as_one(recorded):
    path = recorded(15)  # it ends before its one compaction has paid for the cache write
    assert total(path, *SMALL)["saved"] < 0
    shown = cli("replay", path, *SMALL).stdout
    assert next(row for row in shown.splitlines() if row.startswith("work")).split()[-1].startswith("-")
    assert "an estimate" in shown
    assert "reached the budget" not in shown


def test_summaries_are_charged_for(recorded):
    path = recorded(160)
    free, paid = (total(path, *SMALL, "--filler-tokens", 300, "--output-price", price) for price in (0, 5))

    assert paid["summaries"] > 0
    assert paid["cost"] - free["cost"] == pytest.approx(paid["summaries"] * 300 * 5, abs=1)


def test_the_cache_expires_where_the_logged_times_say(recorded):
    busy, slow = recorded(5, "busy", pause=20), recorded(5, "slow", pause=600)

    def cost(path, *arguments):
        return total(path, "--system-tokens", 15_000, *arguments)["direct_cost"]

    warm = cost(busy)
    assert cost(slow) == pytest.approx(1.25 * cost(slow, "--cache", "off"), abs=1)
    assert cost(slow, "--cache", "warm") == warm
    assert warm < cost(slow, "--cache", "1h") < 2 * warm


def test_presets_and_budgets_are_compared(recorded):
    files = recorded(40), recorded(2, "short")
    budgets = report("replay", *files, "--budget-tokens", 5_000, "--budget-tokens", 15_000)["results"]
    presets = cli("replay", *files, "--preset", "balanced", "--preset", "classic").stdout

    assert [each["budget_tokens"] for each in budgets] == [5_000, 15_000]
    assert budgets[0]["total"]["peak_tokens"] < budgets[1]["total"]["peak_tokens"]
    assert budgets[0]["total"]["cost"] == pytest.approx(sum(c["cost"] for c in budgets[0]["conversations"]), abs=1)
    assert "classic, a budget of 50,000 characters" in presets.partition("Compared")[2]


def test_a_wrong_file_is_named_and_the_others_are_still_replayed(recorded, tmp_path):
    (wrong := tmp_path / "notes.txt").write_text("Buy milk.")
    done = cli("replay", wrong, recorded(2), "--json", status=1)

    assert f"{wrong}: not JSON" in done.stderr
    assert json.loads(done.stdout)["results"][0]["total"]["turns"] == 3
    assert "missing.json: No such file" in error("replay", tmp_path / "missing.json")
    assert "setting preset" in error("replay", wrong, "--preset", "fancy")


def test_a_files_name_stays_text(recorded):
    shown = cli("replay", recorded(1, HOSTILE.replace("/", ""))).stdout
    assert is_inert(shown)
    assert "[bold red]" in shown


def test_calls_that_are_answered_in_text_keep_their_turns_and_their_size(tmp_path):
    writes = [call("write", content=filler(number, 3_000)) for number in range(10)]
    rounds = [message for write in writes for message in (assistant(write), user("Saved."))]
    (path := tmp_path / "chat.jsonl").write_bytes(jsonl([user("Write them."), *rounds, assistant("Done.")]))

    figures = total(path)

    assert (figures["turns"], figures["direct_peak_tokens"]) == (11, pytest.approx(10_000, rel=0.05))
    assert "played 10 calls as text" in cli("replay", path).stderr


def test_a_client_with_no_tools_is_told_why_nothing_was_cut(tmp_path):
    rounds = [message for number in range(12) for message in (assistant(filler(number, 30_000)), user("Go on."))]
    (path := tmp_path / "chat.jsonl").write_bytes(jsonl([user("Write."), *rounds]))
    shown = cli("replay", path).stdout

    assert "the model has no recall" in shown and "no cut was due" not in shown
    assert "no recall" not in cli("replay", path, "--own-tools", "always").stdout


def test_a_logged_prompt_with_no_reply_is_no_turn(tmp_path):
    (path := tmp_path / "log.jsonl").write_bytes(jsonl([*LOG, line("6", "5", user("And then?"))]))
    assert total(path)["turns"] == 2


@pytest.mark.parametrize(
    "lines",
    [LOG[:3], [{"type": "summary", "summary": "A fix"}], [{"type": "file-history-snapshot"}] * 2, []],
    ids=["never answered", "summary", "snapshots", "empty"],
)
def test_a_log_with_nothing_to_replay_is_skipped_with_a_note(recorded, tmp_path, lines):
    (path := tmp_path / "idle.jsonl").write_bytes(jsonl(lines))

    (note,) = cli("replay", path).stderr.splitlines()

    assert note.startswith("compact-proxy: skipped") and "idle" in note
    assert (total(path)["turns"], total(path)["cost"]) == (0, 0)
    assert total(path, recorded(2))["turns"] == 3


def test_a_row_gives_the_start_of_an_id_and_of_the_opening_in_80_columns(tmp_path, monkeypatch):
    monkeypatch.setattr("proxy.cli.display.PIPE_WIDTH", 80)
    opening = user("<system-reminder>A note</system-reminder>", "Fix the build, " + "and more " * 30)
    (path := tmp_path / "3f2a1b4c-1111-2222-3333-444455556666.jsonl").write_bytes(jsonl([opening]))

    name, words, _, remark = cli("replay", path).stdout.splitlines()[3:7]

    assert name.split()[:2] == ["3f2a1b4c", "1"]
    assert words.startswith("Fix the build, and")
    assert remark == "Nothing was compacted: no cut was due."
    assert "no conversation reached the budget" in cli("replay", path, *SMALL).stdout
