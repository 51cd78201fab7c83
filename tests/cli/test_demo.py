import shlex

import httpx

from proxy.cli.demo.story import FIRST
from tests.cli.support import cli, report


def test_every_stage_fires_whatever_the_users_settings_are(monkeypatch, sim, upstream):
    monkeypatch.setenv("COMPACT_PROXY_UPSTREAM", upstream)
    monkeypatch.setenv("COMPACT_PROXY_SHADOW", "1")
    monkeypatch.setenv("http_proxy", upstream)

    turns = report("demo")["turns"]

    assert {stage for turn in turns for stage in turn["stages"]} == {
        "spill",
        "snip",
        "stub",
        "fit",
        "summary",
        "reactive",
    }
    (refused,) = [turn for turn in turns if turn["refusals"]]
    assert "reactive" in refused["stages"]
    assert sum(turn["recalls"] for turn in turns) == 1
    assert all(turn["status"] == 200 for turn in turns)
    assert turns[-1]["sent_tokens"] < turns[-1]["history_tokens"] / 3
    assert sim.requests == []


def test_the_printed_command_reads_the_last_demo_and_the_users_sessions_stay_apart():
    turns = len(report("demo")["turns"])
    shown = cli("demo").stdout
    *chart, transcript, _ = shown.splitlines()
    assert max(map(len, chart)) <= 88

    printed = cli(*shlex.split(transcript.partition("compact-proxy ")[2])).stdout

    assert f"Turns        {turns}," in printed
    assert f"{FIRST.number} went to {FIRST.customer}, in {FIRST.country}." in printed  # which took the recall
    assert report("stats")["sessions"] == 0


def test_it_can_stay_up_with_a_link_that_signs_in(launch):
    link = launch("demo", "--serve", "--port", 0).wait_for(r"http://\S+/ui#token=\S+")
    url, token = link.split("/ui#token=")

    listed = httpx.get(f"{url}/sessions", headers={"x-api-key": token}, timeout=60).json()

    assert [session["id"] for session in listed["data"]] == ["demo"]
