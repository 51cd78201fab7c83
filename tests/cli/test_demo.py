import re
import shlex
import subprocess
from pathlib import Path

import httpx

from proxy.cli.demo.story import FIRST
from tests.cli.support import cli, error, report
from tests.support import PATIENCE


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


def test_the_printed_command_reads_the_last_demo_and_the_users_sessions_stay_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    turns = report("demo")["turns"]
    shown = cli("demo").stdout
    *chart, transcript, _ = shown.splitlines()
    assert max(map(len, chart)) <= 88
    assert "\n".join(chart) in (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    views = re.findall(r"([\d,]+)  █+░*(?:  |$)", shown, re.MULTILINE)
    assert views == [f"{turn['view_tokens']:,}" for turn in turns]  # as on the page

    printed = subprocess.check_output(shlex.split(transcript)[1:], encoding="utf-8", timeout=PATIENCE)

    assert f"Turns        {len(turns)}," in printed
    assert f"{FIRST.number} went to {FIRST.customer}, in {FIRST.country}." in printed  # which took the recall
    assert report("stats")["sessions"] == 0
    assert transcript.partition(" show ")[2] in error("show", "demo")


def test_it_can_stay_up_with_a_link_that_signs_in_to_its_session(launch):
    link = launch("demo", "--serve").wait_for(r"http://\S+/ui#token=\S+(?=&session=demo )")
    url, token = link.split("/ui#token=")
    assert not url.endswith(":8484")

    listed = httpx.get(f"{url}/sessions", headers={"x-api-key": token}, timeout=60).json()

    assert [session["id"] for session in listed["data"]] == ["demo"]


def test_the_data_folder_that_it_makes_is_the_owner_s_alone(tmp_path):
    assert cli("demo", "--data-dir", tmp_path / "new").stdout.endswith("/new\n")  # the hint for the page keeps it
    assert (tmp_path / "new").stat().st_mode & 0o077 == 0
