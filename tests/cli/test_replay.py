import json

import pytest

from proxy.simulator import assistant, call, result, user
from tests.cli.support import HOSTILE, cli, error, is_inert, report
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


def test_it_foretells_what_the_proxy_does_and_is_billed(start, sim, tmp_path):
    system = [{"type": "text", "text": filler("the rules", 6_000), "cache_control": {"type": "ephemeral"}}]
    proxy = start(summary=False)
    agent = proxy.agent(system=system)
    agent.work(60)
    request = {"model": MODEL, "system": system, "tools": TOOLS, "messages": agent.history[:-1]}
    (path := tmp_path / "request.json").write_text(json.dumps(request))

    foretold = total(path, "--budget-tokens", 8_000, "--no-summary", "--cache-read-price", 0.1)

    assert foretold["turns"] == 60
    assert foretold["compactions"] == proxy.read("/stats")["compactions"]["total"] > 2
    assert foretold["peak_tokens"] == pytest.approx(sim.api.peak, rel=0.01)
    assert foretold["cost"] == pytest.approx(sim.bill.cost(output=0), rel=0.01)


def test_a_short_conversation_costs_the_same(recorded):
    figures = total(recorded(3))
    assert (figures["compactions"], figures["saved"], figures["ratio"]) == (0, 0, 1)
    assert 15_000 < figures["peak_tokens"] < 18_000  # with the supposed system prompt


def test_a_loss_is_shown_as_one(recorded):
    path = recorded(15)  # it ends before its one compaction has paid for the cache write
    assert total(path, *SMALL)["saved"] < 0
    shown = cli("replay", path, *SMALL).stdout
    assert next(line for line in shown.splitlines() if line.startswith("work")).split()[-1].startswith("-")
    assert "an estimate" in shown


def test_summaries_are_charged_for(recorded):
    path = recorded(160)
    free, paid = (total(path, *SMALL, "--filler-tokens", 300, "--output-price", price) for price in (0, 5))

    assert paid["summaries"] > 0
    assert paid["cost"] - free["cost"] == pytest.approx(paid["summaries"] * 300 * 5, abs=1)


def test_the_cache_expires_where_the_logged_times_say(recorded):
    busy, slow = recorded(5, "busy", pause=20), recorded(5, "slow", pause=600)
    warm = total(busy)["direct_cost"]

    assert total(slow)["direct_cost"] == pytest.approx(1.25 * total(slow, "--cache", "off")["direct_cost"], abs=1)
    assert total(slow, "--cache", "warm")["direct_cost"] == warm
    assert warm < total(slow, "--cache", "1h")["direct_cost"] < 2 * warm


def test_presets_and_budgets_are_compared(recorded):
    files = recorded(40), recorded(2, "short")
    budgets = report("replay", *files, "--budget-tokens", 5_000, "--budget-tokens", 15_000)["results"]
    presets = cli("replay", *files, "--preset", "balanced", "--preset", "classic").stdout

    assert [each["budget_tokens"] for each in budgets] == [5_000, 15_000]
    assert budgets[0]["total"]["peak_tokens"] < budgets[1]["total"]["peak_tokens"]
    assert budgets[0]["total"]["cost"] == pytest.approx(sum(c["cost"] for c in budgets[0]["conversations"]), abs=1)
    assert "classic, 50,000 characters" in presets.partition("Compared")[2]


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
