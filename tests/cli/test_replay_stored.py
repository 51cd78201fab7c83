"""`replay --session`, and exports: under the settings that a session ran with, they come to what the store says."""

import json
import sqlite3
from contextlib import closing

import pytest

from proxy.simulator import call, text, user
from proxy.store.sqlite_file import FILE_NAME
from tests.cli.support import cli, error, report
from tests.store.conftest import cluster, postgres  # noqa: F401
from tests.support import ADMIN, Agent, filler, prose

# Live pings and summaries come in the background, and the store would show them only later.
SETTINGS = "--budget-tokens", 8_000, "--no-summary", "--keep-warm", 0
NAMED = {"x-compact-session": "shop-1234"}
FIVE_MINUTES, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
RULES = filler("the rules", 9_000)


@pytest.fixture
def proxy(start):
    return start(summary=False, keep_warm=0)


def replayed(proxy, session, *arguments):
    return report("replay", "--session", session, "--data-dir", proxy.settings.data_dir, *arguments)["results"][0]


def exported(proxy, session, folder):
    (path := folder / "export.json").write_text(
        cli("show", session, "--data-dir", proxy.settings.data_dir, "--json").stdout
    )
    return path


def assert_as_stored(proxy, session, figures):
    stored = proxy.read(f"/sessions/{session}", ADMIN)
    assert (figures["turns"], figures["compactions"]) == (stored["turns"], stored["compactions"])
    for name in "cost", "direct_cost", "cost_usd", "direct_cost_usd":
        assert figures[name] == pytest.approx(stored["savings"][name], rel=0.01), name


CLIENTS = {
    "no system prompt": {"system": None},
    "no markers": {"system": RULES, "marks": False},
    "a marked system prompt alone": {"system": [text(RULES, cache_control=FIVE_MINUTES)], "marks": False},
    "an hour's marker on the request": {
        "system": [text(RULES, cache_control=HOUR)],
        "marks": False,
        "cache_control": HOUR,
    },
}


@pytest.mark.parametrize("fields", CLIENTS.values(), ids=CLIENTS)
def test_a_session_and_its_export_cost_what_the_store_says(proxy, clock, tmp_path, fields):
    agent = proxy.agent(**fields)
    agent.work(18)
    agent.turn("Done.")
    agent.say("Go on.")
    clock.advance(900)
    agent.work(4)

    assert_as_stored(proxy, agent.session, replayed(proxy, agent.session, *SETTINGS)["total"])
    export = report("replay", exported(proxy, agent.session, tmp_path), *SETTINGS)
    assert_as_stored(proxy, agent.session, export["results"][0]["total"])


def test_markers_go_where_the_client_had_them_and_last_as_long(proxy, clock):
    class MarksItsLastReply(Agent):
        def body(self):
            body = super().body()
            for message in body["messages"][-2:-1]:
                message["content"][-1]["cache_control"] = HOUR
            return body

    agent = MarksItsLastReply(proxy, "Fix the build.", system=RULES, marks=False)
    for _ in range(6):
        agent.work(1)
        clock.advance(900)

    assert_as_stored(proxy, agent.session, replayed(proxy, agent.session, *SETTINGS)["total"])


def test_another_cache_leaves_a_client_s_markers_within_the_limit(proxy):
    class MarksFourMessages(Agent):
        def body(self):
            body = super().body()
            for message in body["messages"][2::2][-4:]:
                message["content"][-1]["cache_control"] = FIVE_MINUTES
            return body

    agent = MarksFourMessages(proxy, "Fix the build.", system=RULES, marks=False)
    agent.work(6)

    assert replayed(proxy, agent.session, "--cache", "1h")["total"]["turns"] == 6


def test_an_export_plays_each_turn_on_its_model(proxy, tmp_path):
    agent = proxy.agent(thinking=None)
    agent.work(8)
    agent.fields["model"] = "claude-opus-5-5"
    agent.turn("Done.")

    export = report("replay", exported(proxy, agent.session, tmp_path), *SETTINGS)

    assert_as_stored(proxy, agent.session, export["results"][0]["total"])
    assert sum(line.startswith("The model is") for line in export["assumptions"]) == 2


@pytest.mark.parametrize(("key", "warned"), [("a-key", False), ("sk-ant-oat01-dummy", True)])
def test_it_notes_cuts_on_request_and_warns_only_of_a_login_that_was_used(proxy, key, warned):
    agent = proxy.agent(key=key)
    agent.work(8)
    agent.work(1, headers={"x-compact": "now"})

    done = cli("replay", "--session", agent.session, "--data-dir", proxy.settings.data_dir)

    assert "left out 1 cut that the client or the model asked for" in done.stderr
    assert ("subscription login" in done.stdout) == warned


def test_summaries_are_as_long_as_the_sessions_own(start):
    proxy = start(keep_warm=0)
    agent = proxy.agent()
    for number in range(12):
        agent.turn(prose(number, 4_000))
        agent.say("Go on.")
    [turn, *_] = [each for each in proxy.read(f"/sessions/{agent.session}/turns")["data"] if each["summary_calls"]]

    shown = cli("replay", "--session", agent.session, "--data-dir", proxy.settings.data_dir).stdout

    assert f"filler of up to {turn['summary_usage']['output']:,} tokens" in shown


def test_a_session_from_shadow_mode_is_played_at_the_cost_that_it_had(start, sim):
    proxy = start(shadow=True)
    agent = proxy.agent(system=RULES, marks=False)
    agent.work(6)

    figures = replayed(proxy, agent.session)["total"]

    assert figures["cost"] < figures["direct_cost"] == sim.bill.uncached


def test_sizes_are_the_stored_ones(proxy, tmp_path):
    agent = proxy.agent()
    agent.work(6)
    agent.turn("Done.")
    with closing(sqlite3.connect(proxy.settings.data_dir / FILE_NAME)) as store, store:
        store.execute("update turns set history_tokens = 2 * history_tokens")  # as if upstream had counted more
    export = report("replay", exported(proxy, agent.session, tmp_path))["results"][0]
    counted = proxy.sim.api.peak

    assert replayed(proxy, agent.session)["total"]["direct_peak_tokens"] == pytest.approx(2 * counted, abs=2)
    assert export["total"]["direct_peak_tokens"] == pytest.approx(2 * counted, rel=0.02)
    assert replayed(proxy, agent.session, "--no-calibrate")["total"]["direct_peak_tokens"] == counted


def test_every_branch_part_and_model_is_played_once(proxy):
    agent = proxy.agent(thinking=None)
    agent.work(18, headers=NAMED)
    del agent.history[9:]
    agent.work(3, headers=NAMED)
    agent.history = [user("A summary of the work.")]
    agent.work(4, headers=NAMED)
    agent.fields["model"] = "claude-opus-5-5"
    agent.work(3, headers=NAMED)

    assert_as_stored(proxy, "shop-1234", replayed(proxy, "shop", *SETTINGS)["total"])


def test_a_history_that_slides_is_played_as_it_was_sent(proxy):
    agent = proxy.agent(tools=None, thinking=None, system=RULES, marks=False)
    for number in range(14):
        agent.turn(prose(number, 1_500))
        agent.say(f"And {number}?")
        agent.history = agent.history[-9:]

    assert_as_stored(proxy, agent.session, replayed(proxy, agent.session, *SETTINGS)["total"])


@pytest.mark.parametrize("system", [RULES, [text(RULES, cache_control=FIVE_MINUTES)]], ids=["by us", "by the client"])
def test_a_prefix_that_others_had_cached_is_read(proxy, system):
    for number in range(3):
        agent = proxy.agent(f"Question {number}", system=system, marks=False)
        agent.work(2)

    assert_as_stored(proxy, agent.session, replayed(proxy, agent.session, *SETTINGS)["total"])


def test_subagents_come_with_their_session(proxy):
    main = {"x-claude-code-session-id": "main"}
    proxy.agent().work(3, headers=main)
    proxy.agent("Look around.").work(2, headers=main | {"x-claude-code-agent-id": "a1"})
    proxy.agent("Other work.").work(1)

    rows = replayed(proxy, "mai")["conversations"]

    assert [(row["name"], row["turns"]) for row in rows] == [("main", 3), ("main.a1", 2)]


def test_other_settings_and_assumptions_can_be_tried(proxy, clock):
    agent = proxy.agent()
    for _ in range(8):
        agent.turn(filler("a reply", 4_000))
        agent.say("Go on.")
        clock.advance(600)

    def total(*arguments):
        return replayed(proxy, agent.session, *arguments)["total"]

    assert total()["compactions"] == 0 < total("--budget-tokens", 4_000)["compactions"]
    assert total("--cache", "warm")["direct_cost"] < total("--cache", "1h")["direct_cost"] < total()["direct_cost"]
    assert total("--model", "claude-opus-5-5")["direct_cost_usd"] == pytest.approx(2 * total()["direct_cost_usd"], 1e-3)
    shown = cli("replay", "--session", agent.session, "--data-dir", proxy.settings.data_dir).stdout
    assert "Fix the build." in shown and "Try --keep-warm 30" in shown


def test_a_turn_that_failed_is_left_out_with_a_note(proxy):
    agent = proxy.agent()
    agent.work(2)
    agent.fields["max_tokens"] = -1
    assert agent.send().status_code == 400

    done = cli("replay", "--session", agent.session, "--data-dir", proxy.settings.data_dir, "--json")

    assert json.loads(done.stdout)["results"][0]["total"]["turns"] == 2
    assert "left out 1 turn that got no whole reply" in done.stderr


def test_the_store_is_left_as_it_was(proxy):
    agent = proxy.agent()
    agent.work(20)
    proxy.__exit__()

    def files():
        return {path: path.read_bytes() for path in proxy.settings.data_dir.rglob("*") if path.is_file()}

    before = files()
    assert replayed(proxy, agent.session, *SETTINGS)["total"]["compactions"] == 1
    assert files() == before


def test_a_session_is_read_from_postgresql(start, postgres):  # noqa: F811
    proxy = start(summary=False, keep_warm=0, **postgres.settings)
    agent = proxy.agent()
    agent.work(20)

    found = report("replay", "--session", agent.session, "--database-url", postgres.settings["database_url"], *SETTINGS)

    assert_as_stored(proxy, agent.session, found["results"][0]["total"])


def test_what_cannot_be_replayed_is_one_line(start, tmp_path):
    proxy = start(archive=False)
    proxy.agent().turn([call("read")], headers=NAMED)
    store = "--data-dir", proxy.settings.data_dir

    assert "session shop-1234 was not archived" in error("replay", "--session", "shop", *store)
    assert "there is no session 'other'" in error("replay", "--session", "other", *store)
    assert "there is no session" in error("replay", "--session", "shop", "--data-dir", tmp_path / "nowhere")
    assert not (tmp_path / "nowhere").exists()
    assert "not both" in error("replay", "--session", "shop", "log.jsonl", status=2)
    assert "its own system prompt" in error("replay", "--session", "shop", "--system-tokens", 5, status=2)
    assert "need --session" in error("replay", *store, status=2)
