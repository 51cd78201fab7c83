import os
import pty
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from proxy.simulator import Simulator, serving
from tests.cli.support import COMMAND, cli, error
from tests.cli.test_run_claude import home  # noqa: F401
from tests.support import PATIENCE

# It lends its proxy to the test until its input ends.
WAITS = "import os, sys; print('at', os.environ['ANTHROPIC_BASE_URL'], flush=True); sys.stdin.read()"
ON_CLOUDS = """
import anthropic
for client in anthropic.AnthropicVertex(region="eu", project_id="p", access_token="t"), anthropic.AnthropicBedrock():
    client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}])
"""
ITS_URL = r"(?<=^at )\S+"


@pytest.fixture(autouse=True)
def base_url(clean_environment, home, monkeypatch, upstream):  # noqa: F811
    monkeypatch.setenv("ANTHROPIC_BASE_URL", upstream)


@pytest.fixture
def run(launch, tmp_path):
    def run(*flags, code=WAITS):
        flags = "--data-dir", tmp_path / "data", "--budget-tokens", 4_000, *flags
        running = launch("run", *flags, "--", sys.executable, "-c", code)
        return running, running.wait_for(ITS_URL)

    return run


def test_the_child_goes_through_a_proxy_to_the_base_url_that_it_had(run, agent_at, sim, upstream, tmp_path):
    running, url = run()
    agent = agent_at(url)
    agent.work_until_compacted()
    assert url != upstream
    assert len(sim.turns[-1].messages) < len(agent.history) - 2
    assert running.finish() == 0

    _, saved, how = running.lines  # the compaction's own line is in the file
    assert re.search(rf"{len(agent.responses)} turns, 1 compaction, peak .* the proxy cost about \d+% more", saved)
    assert f"show {agent.session}" in how
    assert "auto compaction" in (tmp_path / "data" / "run.log").read_text()


def test_a_later_run_with_a_new_token_goes_on_and_counts_only_its_own_turns(run, agent_at, sim):
    first, url = run()
    agent = agent_at(url)
    agent.work_until_compacted()
    breaks = sim.cache_breaks
    first.finish()

    second, url = run()
    resumed = agent_at(url, key="rotated")
    resumed.history = agent.history
    resumed.work(1)
    second.finish()

    assert (resumed.session, sim.cache_breaks) == (agent.session, breaks)
    assert "1 turn, 0 compactions" in second.lines[1]


def test_two_runs_share_a_data_folder_and_nothing_else(run, agent_at):
    (first, first_url), (second, second_url) = run(), run()
    agent_at(first_url, "One.").work(1)
    agent = agent_at(second_url, "Two.")
    agent.work(2)
    first.finish()
    agent.work(1)
    second.finish()

    assert "1 turn," in first.lines[1]
    assert "3 turns," in second.lines[1]


def test_a_base_url_that_is_a_compact_proxy_already_is_used_as_it_is(launch, proxy, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", proxy.url)
    running = launch("run", "--", sys.executable, "-c", WAITS)

    assert running.wait_for(ITS_URL) == proxy.url
    assert "with its own settings" in running.lines[0]


def test_settings_that_such_a_proxy_would_ignore_are_refused_before_the_command_starts(proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", proxy.url)
    monkeypatch.setenv("COMPACT_PROXY_KEEP_RESULTS", "1")

    refusal = error("run", "--shadow", "--no-archive", "--", "touch", tmp_path / "started")

    assert f"--shadow, --archive, --keep-results cannot apply: {proxy.url} is a compact-proxy" in refusal
    assert not (tmp_path / "started").exists()


def test_an_upstream_that_is_down_is_named_with_the_log(run, stack, tmp_path):
    deaf = stack.enter_context(socket.socket())
    deaf.bind(("127.0.0.1", 0))
    upstream = f"http://127.0.0.1:{deaf.getsockname()[1]}"
    running, url = run("--upstream", upstream)
    request = {"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}]}
    httpx.post(f"{url}/v1/messages", json=request, headers={"x-api-key": "k"}, timeout=PATIENCE)
    running.finish()

    _, failure, log = running.lines
    assert f"the last request failed with status 502: the connection to upstream {upstream}" in failure
    assert log.endswith(str(tmp_path / "data" / "run.log"))


def test_asking_what_the_base_url_is_sends_no_key(run, sim, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-secret")
    run()
    (asked,) = sim.requests
    assert "a-secret" not in str(dict(asked.headers))


def test_an_upstream_setting_beats_the_base_url(run, agent_at, sim, upstream, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{upstream}/elsewhere")
    agent_at(run("--upstream", upstream)[1]).work(1)
    assert len(sim.turns) == 1


def test_a_program_that_is_set_up_for_clouds_reaches_each_through_a_proxy(run, sim, upstream, stack, monkeypatch):
    bedrock = Simulator()
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{upstream}/v1")
    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", stack.enter_context(serving(bedrock)))
    monkeypatch.setenv("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", upstream)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "key")
    running, _ = run(code=ON_CLOUDS + WAITS)
    running.finish()

    assert [each.path.rpartition("/")[2] for each in sim.turns + bedrock.turns] == ["m:rawPredict", "invoke"]
    assert any("2 turns," in line for line in running.lines)


def test_shadow_mode_says_that_nothing_was_saved_yet(run, agent_at):
    running, url = run("--shadow")
    agent_at(url).work(1)
    running.finish()
    assert "would have saved" in running.lines[1]


def test_arguments_streams_and_status_are_the_childs():
    code = "import sys; print(sys.argv[1:], input()); sys.exit(7)"
    done = cli("run", sys.executable, "-c", code, "--help", "a b", "--", "$HOME", input="typed\n", status=7)

    assert done.stdout == "['--help', 'a b', '--', '$HOME'] typed\n"
    assert "no conversation came through" in done.stderr


def test_the_child_does_not_reach_us_through_an_http_proxy(monkeypatch, upstream):
    monkeypatch.setenv("HTTPS_PROXY", upstream)
    monkeypatch.setenv("NO_PROXY", "internal")
    assert cli("run", "--", "sh", "-c", "echo $NO_PROXY").stdout == "internal,127.0.0.1\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_passed_on_and_shows_in_the_status(run, number):
    running, _ = run()
    running.process.send_signal(number)
    assert running.process.wait(PATIENCE) == 128 + number


def test_ctrl_c_reaches_the_child_once_and_the_proxy_goes_on(agent_at, stack):
    child = "import os, signal; signal.signal(signal.SIGINT, lambda *_: os.write(1, b'interrupted\\n'));" + WAITS
    take_terminal = "import os, sys; os.close(os.open(os.ttyname(0), os.O_RDWR)); os.execv(sys.argv[1], sys.argv[1:])"
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-c", take_terminal, *COMMAND, "run", "--", sys.executable, "-c", child]
    process = stack.enter_context(
        subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, text=True, start_new_session=True)
    )
    for descriptor in (keyboard, terminal):
        stack.callback(os.close, descriptor)
    url = process.stdout.readline().split()[1]

    os.write(keyboard, b"\x03")
    assert process.stdout.readline() == "interrupted\n"
    agent_at(url).work(1)
    os.write(keyboard, b"\x04")

    assert process.stdout.read() == ""
    assert process.wait(PATIENCE) == 0


def test_a_command_that_cannot_be_run_is_named(tmp_path):
    assert "no-such-command: No such file" in error("run", "--", "no-such-command", status=127)
    assert "Permission denied" in error("run", "--", tmp_path, status=126)


def test_a_base_url_that_is_no_url_is_named(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "not a url")
    assert "ANTHROPIC_BASE_URL" in error("run", "--", "true")
