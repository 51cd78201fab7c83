"""An upstream that fails, and a client that leaves."""

import asyncio
import socket
from pathlib import Path
from urllib.parse import urlsplit

import anthropic
import pytest

from proxy.simulator import user
from tests.relay.support import AUTH, HELLO, Call, error_event, event, events_in, open_request, sdk, sse
from tests.support import KEY, PATIENCE, eventually, metric

HTML = b"<html><h1>Bad gateway</h1></html>"


def post(proxy, path="/v1/messages"):
    return proxy.http.post(path, json=HELLO, headers=AUTH)


def begin_and_hang(call):
    call.stream(*sse()[:4], end=False)
    call.hang()


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/other"])
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (Call.reset, 502),
        (lambda call: None, 502),
        (lambda call: call.wfile.write(b"220 mail\r\n"), 502),
        (Call.hang, 504),
    ],
    ids=["reset", "closed", "not-http", "silent"],
)
def test_no_answer_is_an_error_that_names_upstream(start, raw, fault, status, path):
    raw.script.append(fault)
    proxy = start(upstream=raw.url, upstream_timeout=0.2 if status == 504 else 20)
    response = post(proxy, path)
    assert (response.status_code, response.json()["type"]) == (status, "error")
    assert raw.url in response.json()["error"]["message"]
    assert KEY not in response.text


def test_an_upstream_that_is_not_there(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert post(start(upstream=f"http://127.0.0.1:{unused.getsockname()[1]}")).status_code == 502


def test_an_upload_that_the_client_abandons_is_closed_and_not_blamed_on_upstream(start, caplog):
    with socket.create_server(("127.0.0.1", 0)) as upstream:
        upstream.settimeout(PATIENCE)
        proxy = start(upstream=f"http://127.0.0.1:{upstream.getsockname()[1]}")
        with socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port)) as client:
            client.sendall(b"POST /v1/files HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n")
            call, _ = upstream.accept()
            call.settimeout(PATIENCE)
        with call, call.makefile("rb") as received:
            assert not received.read().endswith(b"0\r\n\r\n")  # closed, and not passed off as whole
    proxy.__exit__()  # so that all is logged
    assert not caplog.records


def test_an_upstream_that_never_reads_the_body_times_out(start):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        proxy = start(upstream=f"http://127.0.0.1:{deaf.getsockname()[1]}", upstream_timeout=0.2)
        larger_than_the_buffers = HELLO | {"messages": [user("word " * 3_000_000)]}
        assert proxy.http.post("/v1/messages", json=larger_than_the_buffers, headers=AUTH).status_code == 504


@pytest.mark.parametrize(("body", "status"), [(HTML, 503), (b'{"type":"error","error":{"message":"No."}}', 200)])
def test_a_gateway_s_own_error_is_relayed(bare, raw, body, status):
    raw.script.append(lambda call: call.reply(body, status))
    response = post(bare)
    assert (response.status_code, response.content) == (status, body)


@pytest.mark.parametrize("body", [HTML, b"", b"[]", b"7", b"{}", b'{"content":"x"}', b'{"content":[{}]}', b"\xff"])
def test_a_200_that_is_no_message_is_a_502(bare, raw, body):
    raw.script.append(lambda call: call.reply(body, headers={"content-type": "text/html"}))
    response = post(bare)
    assert response.status_code == 502
    assert "text/html" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "fault",
    [
        lambda call: call.stream(*sse()[:4]),
        lambda call: call.stream(*sse()[:-1]),
        lambda call: call.stream(*sse()[:4], b'event: content_block_delta\ndata: {"ty', end=False),
        lambda call: call.stream(*sse()[:4], event(type="content_block_stop", index=9), *sse()[4:]),
        lambda call: call.stream(*sse()[:4], error_event("overloaded_error", "Overloaded")),
    ],
    ids=["ends", "ends-at-the-last", "cut", "nonsense", "error"],
)
def test_a_broken_stream_never_passes_for_a_message(bare, raw, fault):
    raw.default = fault
    with sdk(bare) as client, pytest.raises(anthropic.APIStatusError), client.messages.stream(**HELLO) as stream:
        stream.get_final_message()
    assert len(raw.calls) == 1
    assert metric(bare, "turns_total", status="502") == 1


def test_a_stream_that_falls_silent_ends_in_an_error_event(start, raw):
    raw.script.append(begin_and_hang)
    last = events_in(post(start(upstream=raw.url, upstream_timeout=1.5)).content)[-1]
    assert last["error"]["type"] == "timeout_error"


def test_an_error_event_is_relayed_as_it_came(bare, raw):
    chunks = [*sse()[:4], error_event("overloaded_error", "Overloaded")]
    raw.script.append(lambda call: call.stream(*chunks))
    assert post(bare).content == b"".join(chunks)


@pytest.mark.parametrize("then", [Call.hang, lambda call: None], ids=["hangs", "drops"])
def test_a_whole_message_is_delivered_whatever_follows(bare, raw, then):
    raw.script.append(lambda call: (call.stream(*sse(), end=False), then(call)))
    assert post(bare).content == b"".join(sse())


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens", "/v1/other"])
@pytest.mark.parametrize("upstream_does", [Call.hang, begin_and_hang], ids=["silent", "streaming"])
def test_a_client_that_leaves_closes_its_upstream_call(bare, raw, upstream_does, path):
    raw.script.append(upstream_does)
    with open_request(bare, path):
        eventually(lambda: raw.calls)
    eventually(lambda: raw.closed)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="open sockets are counted through /proc")
def test_dropped_streams_and_refusals_leak_nothing(bare, raw, monkeypatch):
    def in_use():
        sockets = sum(fd.is_socket() for fd in Path("/proc/self/fd").iterdir())
        return sockets + len(asyncio.all_tasks(loops[0]))

    loops, memory = [], bare.app.state.services.store
    find = memory.turns
    monkeypatch.setattr(memory, "turns", lambda step: loops.append(asyncio.get_running_loop()) or find(step))
    post(bare)
    before = in_use()

    raw.default = begin_and_hang
    for _ in range(200):
        with open_request(bare) as client:
            assert client.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: len(raw.closed) == 200)
    raw.default = lambda call: call.reply(b"{}", 429)
    assert {post(bare).status_code for _ in range(200)} == {429}

    eventually(lambda: in_use() <= before)
    assert metric(bare, "turns_total", status="499") == metric(bare, "turns_total", status="429") == 200
