"""Slips that people make in setting it up. Each is named."""

import socket

import pytest

from proxy.settings import BadSettings, load
from proxy.simulator import serving
from proxy.web.app import create_app


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"upstream": "http://127.0.0.1:9/v1/"}, "setting upstream: leave out /v1"),
        ({"upstream": "127.0.0.1:9"}, "starts with http://"),
        ({"budget-tokens": 5}, "did you mean budget_tokens?"),
        *(({name: ""}, f"setting {name}: it is empty") for name in ("data_dir", "files_dir", "pinned_file", "host")),
        ({"tenant_header": "x-team:"}, "the name of an HTTP header"),
        ({"archive": False, "files_dir": "files"}, "which --no-archive forbids"),
    ],
)
def test_a_wrong_setting(given, said):
    with pytest.raises(BadSettings) as refused:
        load(**given)
    assert said in str(refused.value)


def test_a_read_token_that_is_the_admin_token(tmp_path):
    with pytest.raises(BadSettings, match="setting read_token: it is the same as admin_token"):
        create_app(load(admin_token="one-secret", read_token="one-secret\n", data_dir=tmp_path))


@pytest.mark.parametrize(("typed", "meant"), [("UPSTRAEM", "UPSTREAM"), ("PROT", "PORT"), ("BUDGET", "BUDGET_TOKENS")])
def test_a_misspelt_variable_is_refused_and_one_from_kubernetes_is_not(monkeypatch, typed, meant):
    for name in ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_80_TCP", "PORT_8484_TCP_ADDR"):
        monkeypatch.setenv(f"COMPACT_PROXY_{name}", "10.0.0.1")
    assert load().host == "127.0.0.1"
    monkeypatch.setenv(f"COMPACT_PROXY_{typed}", "9")
    with pytest.raises(BadSettings, match=f"did you mean COMPACT_PROXY_{meant}"):
        load()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("COMPACT_PROXY_DATA_DIR", "data"),
        ("COMPACT_PROXY_FILES_DIR", "files"),
        ("COMPACT_PROXY_TENANT_HEADER", "x-team"),
        ("COMPACT_PROXY_TENANT_BY", "header"),
        ("COMPACT_PROXY_SUMMARY_MODEL", "claude-haiku-5"),
        ("COMPACT_PROXY_DATABASE_URL", "postgresql://user:secret@127.0.0.1/name"),
        ("COMPACT_PROXY_CONFIG", "secret.toml"),
        ("XDG_DATA_HOME", "data"),
    ],
)
@pytest.mark.parametrize(
    ("spoiled", "cause"), [("{}\r", "carriage return"), ('"{}"', "quotes"), ("'{}'", "quotes"), ("{} ", "white space")]
)
def test_what_a_file_of_variables_leaves_in_a_value(monkeypatch, name, value, spoiled, cause):
    monkeypatch.setenv(name, spoiled.format(value))
    with pytest.raises(BadSettings, match=cause) as refused:
        load()
    assert name.removeprefix("COMPACT_PROXY_").lower() in str(refused.value).lower()
    assert "secret" not in str(refused.value)


def test_a_line_end_that_does_no_harm_is_let_pass_and_a_token_in_quotes_is_not(monkeypatch):
    given = {"PORT": "9\r", "ADMIN_TOKEN": "secret\r\n", "PINNED_TEXT": '"Never push."\r\n"Ask first."'}
    for name, value in given.items():
        monkeypatch.setenv(f"COMPACT_PROXY_{name}", value)
    settings = load()
    assert (settings.port, settings.admin_token.get_secret_value()) == (9, "secret")
    assert settings.pinned_text == given["PINNED_TEXT"]
    monkeypatch.setenv("COMPACT_PROXY_ADMIN_TOKEN", '"secret"\r')
    with pytest.raises(BadSettings, match="admin_token: its value is in quotes"):
        load()


def test_a_byte_order_mark_does_not_hide_the_first_variable(monkeypatch):
    monkeypatch.setenv("\ufeffCOMPACT_PROXY_ARCHIVE", "false")
    with pytest.raises(BadSettings, match="COMPACT_PROXY_ARCHIVE starts with a byte order mark"):
        load()


def test_a_base_url_that_ends_in_v1(proxy, sim):
    response = proxy.agent().send(path="/v1/v1/messages")
    assert (response.status_code, sim.requests) == (400, [])
    assert "base URL ends in /v1" in response.text


def test_an_upstream_that_is_the_proxy_itself(proxy, tmp_path):
    port = free_port()
    settings = load(port=port, upstream=f"http://localhost:{port}", data_dir=tmp_path / "looped")
    with serving(create_app(settings), port=port) as url:
        response = proxy.agent().send(path=f"{url}/v1/messages")
    assert response.status_code == 400
    assert "leads back to this proxy" in response.text


def test_an_upstream_that_is_down_is_named_to_the_client_and_in_the_log(start, caplog):
    upstream = f"http://127.0.0.1:{free_port()}"
    said = f"the connection to upstream {upstream} failed: Connection refused"
    assert start(upstream=upstream).agent().send().json()["error"]["message"] == f"compact-proxy: {said}"
    assert said in caplog.text
