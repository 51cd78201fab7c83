"""Requests that are too large, too deep or too slow are refused, and the proxy goes on."""

import gzip
import json
import logging
import select
import socket
import tracemalloc
import zlib
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest
import zstandard
from starlette.requests import Request

from proxy import running
from proxy.simulator import call, user
from proxy.web import bodies
from tests.support import KEY, MODEL, PATIENCE

ENCODERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}
HEAD = b"POST /v1/messages HTTP/1.1\r\nhost: proxy\r\nx-api-key: test-key\r\n"
ZEROS = bytes(1 << 20)


@pytest.fixture
def connect(stack):
    def connect(proxy):
        return stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port), timeout=30))

    return connect


@pytest.fixture
def impatient(start):
    return start(body_timeout=0.3)


def post(proxy, body, encoding="identity"):
    headers = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "content-encoding": encoding}
    return proxy.http.post("/v1/messages", content=body, headers=headers)


def refusal(response):
    return response.status_code, response.json()["error"]["message"].removeprefix("compact-proxy: ")


def answer(connection):
    response = HTTPResponse(connection)
    response.begin()
    body = json.loads(response.read())
    return response.status, body.get("error", {}).get("message", "").removeprefix("compact-proxy: ")


def drip(connection):
    """A byte at a time, until the proxy answers or closes."""
    for _ in range(600):
        if select.select([connection], [], [], 0.05)[0]:
            return
        connection.sendall(b"x")
    raise AssertionError("the proxy is still waiting")


def test_a_declared_size_over_the_limit_is_refused_unread(proxy, connect):
    (connection := connect(proxy)).sendall(HEAD + b"content-length: 134217729\r\n\r\n")
    assert answer(connection) == (413, "the body is larger than 128 MB once decoded")


def test_a_chunked_body_is_refused_as_it_passes_the_limit(proxy, connect, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_BYTES", 1 << 20)
    (connection := connect(proxy)).sendall(HEAD + b"transfer-encoding: chunked\r\n\r\n200000\r\n" + ZEROS + b"more")
    assert answer(connection) == (413, "the body is larger than 1 MB once decoded")


@pytest.mark.parametrize("encoding", ENCODERS)
async def test_a_compressed_body_is_read(encoding):
    async def receive():
        return {"type": "http.request", "body": packed}

    body = json.dumps({"model": MODEL, "messages": [user("A long task. " * 200_000)]}).encode()
    packed = ENCODERS[encoding](body)
    request = Request({"type": "http", "headers": [(b"content-encoding", encoding.encode())]}, receive)
    assert await bodies.read_body(request, PATIENCE) == (body, packed)


@pytest.mark.parametrize("encoding", ENCODERS)
def test_a_bomb_is_decoded_only_as_far_as_the_limit(proxy, encoding, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_BYTES", 4 << 20)
    wbits = {"gzip": 31, "deflate": 15}.get(encoding)
    packer = zlib.compressobj(1, wbits=wbits) if wbits else zstandard.ZstdCompressor().compressobj()
    bomb = b"".join(packer.compress(ZEROS) for _ in range(140)) + packer.flush()
    tracemalloc.start()
    try:
        assert refusal(post(proxy, bomb, encoding)) == (413, "the body is larger than 4 MB once decoded")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("encoding", "body", "status", "why"),
    [
        ("gzip", gzip.compress(b"{}")[:-4], 400, "not valid gzip: it is cut short"),
        ("gzip", gzip.compress(b"") * 100_000, 400, "not valid gzip: more follows its end"),
        ("deflate", b"{}", 400, "not valid deflate"),
        ("zstd", b"{}{}{}", 400, "not valid zstd"),
        ("br", b"{}", 415, "'br' is not supported"),
    ],
    ids=["cut", "members", "deflate", "zstd", "br"],
)
def test_a_body_that_cannot_be_decoded(proxy, encoding, body, status, why):
    code, message = refusal(post(proxy, body, encoding))
    assert code == status and why in message


@pytest.mark.parametrize(
    "fields",
    [
        '"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi", "extra": DEEP}]}]',
        '"messages": [{"role": "user", "content": "Hi"}], "tools": [{"name": "a", "input_schema": {"a": DEEP}}]',
        '"messages": [{"role": "user", "content": "Hi"}], "metadata": {"a": DEEP}',
    ],
    ids=["message", "tools", "field"],
)
def test_no_depth_of_nesting_is_an_error_of_ours(proxy, sim, fields):
    sim.refused_keys.add(KEY)  # so that upstream need not parse it

    def nested(depth):
        return post(proxy, f'{{"model": "{MODEL}", {fields}}}'.replace("DEEP", "[" * depth + "]" * depth))

    assert {nested(depth).status_code for depth in [100, 300, 500, *range(940, 1001)]} <= {400, 401}
    assert refusal(nested(1_000_000)) == (400, "the body's JSON is nested too deeply")


@pytest.mark.parametrize(("value", "times"), [("10,", 3_000_000), ("[" * 50 + "]" * 50 + ",", 90_000)])
def test_millions_of_tiny_values_are_refused(proxy, value, times):
    body = f'{{"model": "{MODEL}", "messages": [{value * times}{{}}]}}'
    assert refusal(post(proxy, body)) == (413, "the body holds more than 2,000,000 JSON values")


def test_commas_and_brackets_in_text_are_no_values(proxy, sim):
    sim.refused_keys.add(KEY)
    assert proxy.agent("[{,," * 2_100_000).send().status_code == 401


def test_a_result_that_is_hard_to_search_does_not_hold_up_its_turn(proxy):
    """An unbounded pattern takes minutes on this, and the client gives up."""
    agent = proxy.agent()
    agent.turn([call("read", path="page.html")])
    agent.answer("<system-reminder>Contents of " + "CLAUDE" * 80_000)
    assert agent.send().status_code == 200


def test_an_endless_body_is_refused(impatient, connect):
    (connection := connect(impatient)).sendall(HEAD + b"content-length: 100000\r\n\r\n")
    drip(connection)
    assert answer(connection) == (408, "the body did not arrive within 0.3 s")


def test_a_slow_reply_is_no_slow_request(impatient, sim):
    sim.pace = 0.15
    assert b"message_stop" in impatient.agent(stream=True).send().content


def test_no_url_reaches_the_log_of_a_program_that_runs_the_proxy(upstream, caplog):
    caplog.set_level(logging.INFO)
    with running(upstream=upstream) as base_url, socket.create_connection(("127.0.0.1", urlsplit(base_url).port)) as to:
        to.sendall(b"GET /search?q=private HTTP/1.1\r\nhost: proxy\r\n\r\n")
        assert answer(to)[0] == 401
        logging.getLogger("uvicorn.access").info("the program's own request")
    assert "private" not in caplog.text and "the program's own request" in caplog.text


def test_endless_headers_are_refused(upstream):
    with (
        running(upstream=upstream) as url,
        socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE) as client,
    ):
        client.sendall(b"GET /healthz HTTP/1.1\r\nx-long: " + b"a" * 70_000)
        assert client.recv(100).startswith(b"HTTP/1.1 400")


def test_the_sdk_s_name_for_the_user_is_no_filter_that_matches_everyone(proxy):
    proxy.agent().work(1)
    assert proxy.get("/sessions", user_id="ann").status_code == 400
