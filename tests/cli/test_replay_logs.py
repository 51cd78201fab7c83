"""`replay` on Claude Code's logs: finding them, and going by what they show."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from proxy.cli.replay.files import read
from proxy.simulator import assistant, call, result, user
from tests.cli.support import cli, error, report
from tests.support import MODEL, filler

START = datetime(2026, 1, 1, tzinfo=UTC)
SMALL = "--budget-tokens", 4_000


def log(rounds=4, *, ttl="1h", first=30_000, growth=700, pause=10, chars=1_500, last="Done.", model=MODEL, **fields):
    """Each round reads a file. The prompts are logged as `first` tokens, and `growth` more with each round."""
    messages = [user("Fix the build.")]
    for number in range(rounds):
        reading = call("Read", id=f"call_{number}", file_path=f"src/file_{number}.py")
        messages += [assistant(reading), user(result(reading, filler(f"src/file_{number}.py", chars)))]
    lines = []
    for at, message in enumerate([*messages, assistant(last)]):
        if message["role"] == "assistant":
            message |= {"id": f"reply_{at}", "model": model, "usage": usage(first + growth * (at // 2), ttl)}
        place = {"uuid": str(at), "parentUuid": str(at - 1) if at else None}
        time = (START + timedelta(seconds=at * pause / 2)).isoformat()
        lines.append({"type": message["role"], **place, "timestamp": time, "message": message, **fields})
    return lines


def usage(size, ttl):
    if ttl == "off":
        return {"input_tokens": size}
    return {"cache_creation_input_tokens": size, "cache_creation": {f"ephemeral_{ttl}_input_tokens": size}}


@pytest.fixture
def saved(tmp_path):
    def saved(lines, name="session.jsonl"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        rows = (line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines)
        path.write_bytes(b"".join(row + b"\n" for row in rows))
        return path

    return saved


def replayed(*arguments):
    return report("replay", *arguments)["results"][0]["conversations"]


def one(*arguments):
    (conversation,) = replayed(*arguments)
    return conversation


@pytest.mark.parametrize(("variable", "folder"), [("CLAUDE_CONFIG_DIR", ""), ("HOME", ".claude/")])
def test_with_no_argument_it_finds_the_logs_and_their_subagents(saved, tmp_path, monkeypatch, variable, folder):
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    assert f"no logs in {tmp_path}/{folder}projects" in error("replay")

    project = f"{folder}projects/shop"
    main = saved(log(2), f"{project}/main.jsonl")
    saved(log(1, isSidechain=True), f"{project}/main/subagents/agent-a1.jsonl")
    saved([{"agentType": "Explore"}], f"{project}/main/subagents/agent-a1.meta.json")
    saved([b"[not JSON"], f"{project}/main/tool-results/output.json")

    for arguments in [], [main], [main.parent], [main, main.parent]:
        assert [(each["name"], each["turns"]) for each in replayed(*arguments)] == [
            ("main", 3),
            ("main (subagent a1)", 2),
        ]
    assert "skipped 1 file with no conversation" in cli("replay").stderr


@pytest.mark.parametrize("torn", [b'{"type": "assistant", "mess', b'{"text": "caf\xc3', b"\0\0\0"])
@pytest.mark.parametrize("at", [0, 4, 10])
def test_a_torn_line_is_skipped_with_a_note(saved, torn, at):
    lines = log()
    whole = one(saved(lines))
    lines.insert(at, torn)

    assert one(path := saved(lines)) == whole
    assert f"skipped line {at + 1}," in cli("replay", path).stderr


def test_counts_may_be_written_as_decimals_or_as_text(saved):
    for spelling in r"\1.0", r'"\1"':
        lines = [re.sub(r'(?<=_tokens": )(\d+)', spelling, json.dumps(line)).encode() for line in log()]
        assert one(saved(lines)) == one(saved(log()))


def test_each_logged_reply_is_played_on_its_model(saved):
    lines = log()
    lines[-1]["message"]["model"] = "house-model"
    shown = cli("replay", saved(lines)).stdout
    assert "Input costs $" in shown and "leave out 1 turn whose model, house-model," in shown


def test_a_lost_line_does_not_split_a_subagents_log(saved):
    lines = log(isSidechain=True)
    lines[3] = b'{"type": "assi'
    assert one(saved(lines))["turns"] == 4


@pytest.mark.parametrize("ttl", ["5m", "1h", "off"])
def test_the_cache_is_the_logged_one_unless_another_is_named(saved, ttl):
    path = saved(log(ttl=ttl, pause=600))
    costs = {each: one(path, "--cache", each)["direct_cost"] for each in ("5m", "1h", "off")}

    assert len(set(costs.values())) == 3
    assert one(path)["direct_cost"] == costs[ttl]
    assert ", as recorded" in cli("replay", path).stdout


def test_a_cache_that_the_file_does_not_show_is_said_to_be_assumed(saved):
    messages = [{"role": line["type"], "content": line["message"]["content"]} for line in log(1)]
    trace = {"messages": messages, "times": [0, 1, 2, 3], "usage": [None, 20_000, None, 20_600]}
    assert one(path := saved([trace]))["cache"] == "1h"
    assert "where the file does not say" in cli("replay", path).stdout
    assert one(saved([{"messages": messages}]))["cache"] == "5m"
    assert one(saved([{"messages": messages, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]))["cache"] == "1h"
    assert "1 sizes in usage for 4 messages" in error("replay", saved([trace | {"usage": [5]}]))


@pytest.mark.parametrize(("first", "growth"), [(30_000, 450), (60_000, 1_200), (2_000, 700)])
def test_sizes_are_the_logged_ones(saved, first, growth):
    path = saved(log(10, first=first, growth=growth))
    assert one(path)["direct_peak_tokens"] == pytest.approx(first + 10 * growth, rel=0.005)
    assert one(path, "--no-calibrate")["direct_peak_tokens"] == pytest.approx(first + 10 * 590, abs=100)
    assert one(path, "--system-tokens", 9_000)["direct_peak_tokens"] == pytest.approx(9_000 + 10 * growth, rel=0.01)


def test_sizes_after_the_clients_own_compaction_are_not_those_of_the_history(saved):
    lines = log(10, growth=1_000)
    lines[-1]["message"]["usage"] = usage(31_000, "1h")
    assert one(saved(lines))["direct_peak_tokens"] == pytest.approx(40_000, rel=0.005)


def test_what_the_client_saved_by_compacting_is_not_credited_to_the_proxy(saved):
    before, after = log(8, growth=5_000, chars=12_000), log(6, first=33_000, growth=5_000, chars=12_000)
    alone = [one(saved(lines)) for lines in (before, after)]
    renamed = json.dumps(after).replace("call_", "later_call_").replace("reply_", "later_reply_")
    later = [each | {"uuid": f"b{at}", "parentUuid": f"b{at - 1}"} for at, each in enumerate(json.loads(renamed))]
    boundary = {"type": "system", "uuid": "b-1", "parentUuid": None, "logicalParentUuid": before[-1]["uuid"]}
    path = saved([*before, boundary, later[0] | {"isCompactSummary": True}, *later[1:]])

    figures = one(path)

    assert (figures["turns"], len(figures["decisions"]), figures["compactions"]) == (16, 16, 0)
    assert figures["direct_peak_tokens"] == pytest.approx(70_000, rel=0.005)
    for name in "cost", "direct_cost":
        assert figures[name] == pytest.approx(sum(each[name] for each in alone), rel=0.001)
    assert "The client compacts where its log says so" in cli("replay", path).stdout


def test_a_reply_logged_in_several_lines_has_one_size(saved):
    lines = log(1)
    again = lines[-1] | {"uuid": "again", "parentUuid": lines[-1]["uuid"]}
    assert read(saved([*lines, again]))[0].sizes == {1: 30_000, 3: 30_700}


def test_every_turn_has_its_decision_and_cuts_are_listed_on_request(saved):
    path = saved(log(12, chars=12_000, growth=6_000, pause=4_000))
    figures = one(path)
    (cut,) = [each for each in figures["decisions"] if each["cuts"]]

    assert [each["turn"] for each in figures["decisions"]] == list(range(1, 14))
    assert figures["decisions"][0]["reason"] == "under floor"
    assert cut["size"] == pytest.approx(6_000 * (cut["turn"] - 1), rel=0.05)
    why = f"{cut['turn']}  the cache had expired or was broken, so {cut['size']:,} tokens"
    assert why in cli("replay", path, "--cuts").stdout
    assert why not in cli("replay", path).stdout


def test_pings_are_charged_in_pauses_and_after_the_last_turn(saved):
    path = saved(log(2, ttl="5m", pause=600))
    cold, warm = one(path), one(path, "--keep-warm", 10)

    assert (cold["pings"], warm["pings"]) == (0, 6)  # at 270 and 540 seconds after each of three turns
    assert warm["direct_cost"] == cold["direct_cost"] > warm["cost"]

    busy = saved(log(2, ttl="5m"))
    plain, pinged = one(busy), one(busy, "--keep-warm", 10)
    assert pinged["cost"] - plain["cost"] == pytest.approx(2 * 0.05 * plain["peak_tokens"], rel=0.01)


def test_it_advises_only_what_it_measured_to_be_cheaper(saved):
    def advice(lines, *arguments):
        return report("replay", saved(lines), *arguments)["advice"]

    assert advice(log(ttl="5m")) == advice(log(ttl="1h", pause=600)) == []
    assert advice(log(ttl="5m", pause=600))[0].startswith("Try --keep-warm 30: it saved")
    budgets = "--budget-tokens", 90_000, *SMALL, "--no-add-cache-markers"
    assert advice(log(7), *budgets) == []
    assert "a budget of 4,000 tokens" in advice(log(20, first=1_000, ttl="off"), *budgets)[0]


def test_out_of_sight_is_what_a_reply_repeats_and_the_view_no_longer_shows(saved):
    old, new = (f"line 20 of src/file_{number}.py, which says little" for number in (10, 29))
    old_only, new_only = (one(saved(log(30, last=quoted)), *SMALL) for quoted in (old, new))

    assert old_only["out_of_sight"] >= 0.5  # the line is gone, though the file's name may be in the carry-over
    assert new_only["compactions"] > 0 == new_only["out_of_sight"]
    assert one(saved(log(30, last=old)))["out_of_sight"] == 0


def test_dollars_are_given_only_where_the_price_is_known(saved):
    priced, other = saved(log(), "priced.jsonl"), saved(log(model="house-model"), "other.jsonl")
    known, unknown = replayed(priced, other)

    assert known["direct_cost_usd"] == pytest.approx(known["direct_cost"] * 2 / 1e6, abs=1e-5)
    assert known["saved_usd"] == pytest.approx(known["saved"] * 2 / 1e6, abs=1e-5)
    assert [unknown[name] for name in ("cost_usd", "direct_cost_usd", "saved_usd")] == [None] * 3
    assert report("replay", priced, other)["results"][0]["total"]["saved_usd"] is None
    assert one(other, "--model", MODEL)["saved_usd"] == known["saved_usd"]
    shown = cli("replay", priced, other).stdout
    assert "5 turns whose model, house-model, has no known price. Give --model" in shown
    assert f"The model is {MODEL}." in shown and "needs an API key or a cloud" in shown
    assert "$" not in cli("replay", other).stdout


def test_the_default_pings_go_out_while_a_logged_tool_runs(saved):
    figures = one(saved(log(8, ttl="5m", pause=400)))
    assert figures["pings"] >= 6 and figures["ratio"] < 0.5
