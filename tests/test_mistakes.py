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
    ],
)
def test_a_wrong_setting(given, said):
    with pytest.raises(BadSettings) as refused:
        load(**given)
    assert said in str(refused.value)


@pytest.mark.parametrize(("typed", "meant"), [("UPSTRAEM", "UPSTREAM"), ("PROT", "PORT"), ("BUDGET", "BUDGET_TOKENS")])
def test_a_misspelt_variable_is_refused_and_one_from_kubernetes_is_not(monkeypatch, typed, meant):
    for name in ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_80_TCP", "PORT_8484_TCP_ADDR"):
        monkeypatch.setenv(f"COMPACT_PROXY_{name}", "10.0.0.1")
    assert load().host == "127.0.0.1"
    monkeypatch.setenv(f"COMPACT_PROXY_{typed}", "9")
    with pytest.raises(BadSettings, match=f"did you mean COMPACT_PROXY_{meant}"):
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
