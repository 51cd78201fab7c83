import json
import re
import socket
import ssl
from types import SimpleNamespace

import httpx
import pytest
import trustme

from proxy.relay.tls import trusted_authorities
from tests.cli.support import error
from tests.relay.support import raw_upstream
from tests.support import KEY, MODEL


@pytest.fixture
def serve(launch, upstream):
    def serve(*arguments):
        running = launch("serve", "--port", 0, "--upstream", upstream, *arguments)
        return running, running.wait_for(r"(?<=ANTHROPIC_BASE_URL=)http://127\.0\.0\.1:\d+")

    return serve


def test_it_prints_the_line_to_copy_and_one_for_each_turn_and_compaction(serve, agent_at, upstream):
    running, url = serve("--budget-tokens", 4_000)
    agent = agent_at(url)
    agent.work_until_compacted()
    agent.work(1)
    running.stop()

    assert upstream in running.lines[0]
    assert f'Anthropic(base_url="{url}")' in running.lines[2]
    assert "the balanced preset, a budget of 4,000 tokens" in running.lines[1]
    (logged,) = [line for line in running.lines[5:] if "rent paid" not in line]
    assert len(running.lines[5:]) == len(agent.responses) + 1
    assert re.search(rf"{agent.session}: auto compaction \(snip.*\), [\d,]+ → [\d,]+ tokens", logged)


def test_json_logs_hold_no_conversation_and_no_key(serve, agent_at):
    running, url = serve("--budget-tokens", 4_000, "--log-json", "--admin-token", "the-admin-secret")
    agent_at(url, "My private plan.").work_until_compacted()
    running.stop()

    assert sum("auto compaction" in json.loads(line)["message"] for line in running.lines) == 1
    assert not re.search(f"{KEY}|the-admin-secret|private plan|says little|src/file", "".join(running.lines))


@pytest.mark.parametrize(
    ("trusted", "name", "status"), [(True, "127.0.0.1", 200), (False, "127.0.0.1", 502), (True, "other.test", 502)]
)
def test_a_key_goes_only_to_an_upstream_whose_certificate_holds(serve, tmp_path, monkeypatch, trusted, name, status):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    if trusted:
        authority.cert_pem.write_to_path(tmp_path / "roots.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}
    with raw_upstream(tls) as upstream:
        _, url = serve("--upstream", upstream.url)
        response = httpx.post(f"{url}/v1/messages", json=body, headers={"x-api-key": KEY})

    assert (response.status_code, len(upstream.calls)) == (status, status == 200)
    assert status == 200 or "certificate verify failed" in response.text


def test_the_system_s_authorities_are_trusted_beside_the_public_ones(tmp_path, monkeypatch):
    trustme.CA(organization_name="Company").cert_pem.write_to_path(tmp_path / "system.pem")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("ssl.get_default_verify_paths", lambda: SimpleNamespace(cafile="system.pem"))
    monkeypatch.setattr(
        "ssl.SSLContext.set_default_verify_paths", lambda tls: tls.load_verify_locations(tmp_path / "system.pem")
    )
    trusted = str(trusted_authorities().get_ca_certs())
    assert "Company" in trusted and "ISRG Root" in trusted


def test_a_flag_beats_a_variable_which_beats_the_file(launch, upstream, tmp_path, monkeypatch):
    def chosen(*flags):
        return launch("serve", "--port", 0, "--config", config, *flags).wait_for(r"(?<=/from-)\w+")

    (config := tmp_path / "proxy.toml").write_text(f'upstream = "{upstream}/from-file"')
    assert chosen() == "file"
    monkeypatch.setenv("COMPACT_PROXY_UPSTREAM", f"{upstream}/from-variable")
    assert chosen() == "variable"
    assert chosen("--upstream", f"{upstream}/from-flag") == "flag"


def test_a_model_can_have_its_own_settings(serve, agent_at, tmp_path):
    (config := tmp_path / "proxy.toml").write_text('[models."*haiku*"]\nbudget_tokens = 3000')
    _, url = serve("--config", config)
    small, other = agent_at(url, "One.", model="claude-haiku-5"), agent_at(url, "Two.")

    small.work_until_compacted()
    other.work(len(small.responses) + 2)

    assert not any("x-compact-stages" in response.headers for response in other.responses)


@pytest.mark.parametrize(
    ("toml", "flags", "named"),
    [
        ("", ["--budget-tokens", "lots"], "setting budget_tokens"),
        ("budget = 5", [], "setting budget: there is no such setting"),
        ("[models.a]\ntail_share = 2", [], "setting models.a.tail_share"),
        ("port = ", [], "proxy.toml"),
    ],
)
def test_a_bad_setting_is_named_at_start(toml, flags, named, tmp_path, upstream):
    (config := tmp_path / "proxy.toml").write_text(toml)
    assert named in error("serve", "--port", 0, "--upstream", upstream, "--config", config, *flags)


def test_a_port_in_use_is_named(upstream):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in error("serve", "--port", port, "--upstream", upstream)
