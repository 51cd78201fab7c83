"""`run -- claude`, with a stand-in that says what it was given. The test then does what Claude Code would with that."""

import json
import os
import re
import ssl
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import trustme

from proxy.cli.run.claude import equipped, refuse_if_unsafe
from proxy.cli.run.claude_settings import ClaudeSettings
from proxy.cli.terminal import Failure
from proxy.settings import Settings
from tests.cli.support import error
from tests.relay.support import AUTH, HELLO, raw_upstream
from tests.support import PATIENCE, flat

STAND_IN = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]), flush=True)
sys.stdin.read()
"""
BASE_URL = "ANTHROPIC_BASE_URL"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CLAUDE_", "AWS_", "CLOUD_ML_", "VERTEX_", "GOOGLE_")):
            monkeypatch.delenv(name)
    (tmp_path / "project").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr("proxy.cli.run.claude_settings.MANAGED", tmp_path / "managed.json")
    return tmp_path


def write(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(values))
    return path


def flag(words, name):
    (value,) = [word.partition("=")[2] for word in words if word.startswith(f"--{name}")]
    return Path(value)


@pytest.fixture
def claude(home, launch):
    def claude(*arguments):
        (program := home / "claude").write_text(STAND_IN)
        program.chmod(0o700)
        running = launch("run", "--data-dir", home / "it's $data", "--", program, *arguments)
        words, environment = json.loads(running.wait_for(r"^\[\[.*"))
        settings = json.loads(flag(words, "settings").read_text())
        return SimpleNamespace(running=running, words=words, settings=settings, env=environment | settings["env"])

    return claude


@pytest.fixture
def given(home):
    """The settings and the other arguments that Claude Code gets, for these of the user's."""

    def given(*arguments):
        command = ClaudeSettings.of(["claude", *map(str, arguments)])
        with equipped(command, {BASE_URL: "ours"}, Settings()) as words:
            return json.loads(flag(words[:3], "settings").read_text()), words[3:]

    return given


def shell(command, environment, **typed):
    options = {"capture_output": True, "encoding": "utf-8", "timeout": PATIENCE, "check": True}
    return subprocess.run(["sh", "-c", command], input=json.dumps(typed), env=environment, **options).stdout


def test_a_session_with_a_base_url_in_the_settings_a_slash_command_and_the_status_line(
    claude, home, upstream, agent_at, sim, monkeypatch
):
    monkeypatch.setenv(BASE_URL, f"{upstream}/overridden")
    own = write(home / ".claude/settings.json", {"env": {BASE_URL: upstream}})
    before, run = own.read_bytes(), claude("--model", "opus")
    plugin = flag(run.words, "plugin-dir")
    (hook,) = json.loads((plugin / "hooks/hooks.json").read_text())["hooks"]["UserPromptExpansion"]

    def typed(name, text):
        assert re.search(hook["matcher"], name) and (plugin / f"commands/{name.partition(':')[2]}.md").exists()
        event = {"session_id": "one", "command_name": name, "command_args": text}
        answer = json.loads(shell(hook["hooks"][0]["command"], run.env, **event))
        assert answer["decision"] == "block"
        return answer["reason"]

    assert "send a message first" in typed("proxy:pin", "Too early")
    agent, headers = agent_at(run.env[BASE_URL]), {"x-claude-code-session-id": "one"}
    agent.work_directly(12, chars=6_000)
    agent.work(1, headers=headers)
    assert "Pinned as" in typed("proxy:pin", "Keep $(this) and `that`.")
    agent.work(1, headers=headers | {"x-compact": "now"})

    assert "Keep $(this) and `that`." in flat(sim.turns[-1].body)
    assert shell(run.settings["statusLine"]["command"], run.env, session_id="one").startswith("compact-proxy: ")
    assert run.words[-2:] == ["--model", "opus"]
    assert run.running.finish() == 0
    assert own.read_bytes() == before and not plugin.exists()


def test_an_http_proxy_in_the_settings_is_not_used_for_us(claude, home, upstream):
    write(home / ".claude/settings.json", {"env": {BASE_URL: upstream, "HTTPS_PROXY": upstream, "NO_PROXY": "wiki"}})
    assert claude().settings["env"]["NO_PROXY"] == "wiki,127.0.0.1"


def test_the_users_own_status_line_stays(home):
    write(home / "project/.claude/settings.json", {"statusLine": {"type": "command", "command": "mine"}})
    with equipped(ClaudeSettings.of(["claude"]), {BASE_URL: "ours"}, Settings()) as words:
        assert [word.partition("=")[0] for word in words] == ["claude", "--plugin-dir"]


def test_a_file_that_claude_code_is_told_not_to_read_does_not_count(given, home):
    write(home / ".claude/settings.json", {"statusLine": {"command": "mine"}, "env": {BASE_URL: "theirs"}})
    settings, rest = given("--setting-sources", "project")
    assert (list(settings), rest) == (["statusLine"], ["--setting-sources", "project"])


def test_the_users_last_settings_flag_is_kept(given):
    last = json.dumps({"model": "opus", "env": {"A": "1", BASE_URL: "theirs"}})
    settings, rest = given("--settings", '{"theme": "dark"}', "-c", f"--settings={last}", "--", "--settings")

    assert settings.keys() == {"model", "env", "statusLine"}
    assert settings["env"] == {"A": "1", BASE_URL: "ours"}
    assert rest == ["-c", "--", "--settings"]


def test_rules_in_a_settings_file_still_name_the_same_paths(given, home):
    rules = ["Read(/secrets/**)", "Read(//etc/**)", "Edit(./src)", "Bash(/bin/ls)"]
    settings, _ = given("--settings", write(home / "team/claude.json", {"permissions": {"deny": rules}}))
    assert settings["permissions"]["deny"] == [f"Read(/{home}/team/secrets/**)", *rules[1:]]


@pytest.mark.parametrize(
    ("words", "why"), [([], "needs a value"), (["{oops"], "not valid JSON"), (['{"env": 1}'], "so must its env")]
)
def test_a_bad_settings_flag_is_named(given, words, why):
    with pytest.raises(Failure, match=why):
        given("--settings", *words)


def test_an_organisation_s_policy_stops_the_run(home):
    policy = write(home / ".claude/remote-settings.json", {"permissions": {"deny": ["Bash"]}})
    assert f"has a policy for Claude Code ({policy})" in error("run", "--", "claude")


@pytest.mark.parametrize(
    ("policy", "variables"),
    [
        ({}, {}),
        ({"model": "opus"}, {BASE_URL: "https://gate.test"}),
        ({"model": "opus"}, {"CLAUDE_CODE_USE_VERTEX": 1}),
    ],
    ids=["empty", "gateway", "cloud"],
)
def test_a_policy_that_is_not_fetched_anyway_does_not(home, policy, variables):
    write(home / ".claude/remote-settings.json", policy)
    write(home / ".claude/settings.json", {"env": variables})
    assert refuse_if_unsafe(ClaudeSettings.of(["claude"])) is None


def test_no_session_is_left_in_the_background(claude, home, upstream):
    assert "compact-proxy serve" in error("run", "--", "claude", "--bg", "Fix it.")
    write(home / ".claude/settings.json", {"env": {BASE_URL: upstream}})
    assert claude().env["CLAUDE_CODE_DISABLE_AGENT_VIEW"] == "1"


@pytest.mark.parametrize("file", ["managed.json", "managed.d/10-flags.json"])
def test_no_plugin_is_given_where_the_administrator_forbids_it(home, file):
    write(home / file, {"disableSideloadFlags": True})
    with equipped(ClaudeSettings.of(["claude"]), {BASE_URL: "ours"}, Settings()) as words:
        assert [word.partition("=")[0] for word in words] == ["claude", "--settings"]


def test_local_settings_are_read_at_the_repository_s_root(home, monkeypatch):
    subprocess.run(["git", "init", "--quiet"], check=True)
    write(home / "project/.claude/settings.local.json", {"env": {BASE_URL: "theirs"}})
    (inner := home / "project/src").mkdir()
    monkeypatch.chdir(inner)
    assert ClaudeSettings.of(["claude"]).overrides(BASE_URL)


def test_the_proxy_trusts_the_authority_that_claude_code_is_given(claude, home):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(home / "company.pem")
    with raw_upstream(tls) as gateway:
        statuses = []
        for extra in ({}, {"NODE_EXTRA_CA_CERTS": str(home / "company.pem")}):
            write(home / ".claude/settings.json", {"env": {BASE_URL: gateway.url} | extra})
            statuses.append(httpx.post(f"{claude().env[BASE_URL]}/v1/messages", json=HELLO, headers=AUTH).status_code)
    assert statuses == [502, 200]


def test_a_subscription_is_told_what_the_saving_needs(claude, home, upstream, agent_at):
    write(home / ".claude/settings.json", {"env": {BASE_URL: upstream}})
    run = claude()
    agent_at(run.env[BASE_URL], key="sk-ant-oat01-dummy").work(2, headers={"x-claude-code-session-id": "one"})
    assert "needs an API key or a cloud" in shell(run.settings["statusLine"]["command"], run.env, session_id="one")
    assert run.running.finish() == 0
    assert "needs an API key or a cloud" in "".join(run.running.lines)
