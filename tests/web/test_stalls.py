"""A client or an upstream that stalls in the middle of a body holds nothing for long."""

import signal
import socket
import sys
import time

import pytest

from proxy.simulator import text
from tests.processes import Process
from tests.relay.support import AUTH, event, open_request, raw_upstream, sse
from tests.support import PATIENCE, eventually
from tests.web.test_limits import answer, drip

UPLOAD = b"POST /v1/files HTTP/1.1\r\nhost: proxy\r\ncontent-length: 100000000\r\n\r\nthe start"
STALLED = 408, "the body stalled: under 64 KB came in 0.3 s"


@pytest.fixture
def raw(stack):
    return stack.enter_context(raw_upstream())


@pytest.fixture
def deaf(stack):
    """An upstream that takes connections, and reads nothing."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(PATIENCE)
    return listener


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def begin_upload(proxy):
    connection = socket.create_connection(("127.0.0.1", proxy.http.base_url.port), timeout=PATIENCE)
    connection.sendall(UPLOAD)
    return connection


def flood(call):
    """Up to 100 MB, which is more than the sockets on the way can hold."""
    call.stream(*sse(text("Hi."))[:3], end=False)
    for _ in range(1_000):
        call.more(event(type="novel", padding="x" * 100_000), end=False)


@pytest.mark.parametrize("then", [lambda connection: None, drip], ids=["silent", "dripping"])
def test_a_stalled_upload_is_refused_and_its_call_closed(start, deaf, then):
    with begin_upload(start(upstream=url_of(deaf), body_timeout=0.3)) as connection, deaf.accept()[0] as call:
        then(connection)
        assert answer(connection) == STALLED
        call.settimeout(PATIENCE)
        while call.recv(65_536):
            pass


def test_an_upload_that_keeps_coming_may_outlast_both_timeouts(start, raw):
    def pieces():
        for _ in range(12):
            time.sleep(0.1)
            yield bytes(100_000)

    proxy = start(upstream=raw.url, body_timeout=1, upstream_timeout=1)
    response = proxy.http.post("/v1/files", content=pieces(), headers=AUTH | {"content-length": "1200000"})
    assert (response.status_code, len(raw.calls[0].body)) == (200, 1_200_000)


def test_an_upstream_that_never_reads_an_upload_times_out(start, deaf):
    proxy = start(upstream=url_of(deaf), upstream_timeout=0.3)
    assert proxy.http.post("/v1/files", content=bytes(30 << 20), headers=AUTH).status_code == 504


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/other"])
def test_a_client_that_stops_reading_is_dropped_and_its_call_closed(start, raw, path):
    raw.script.append(flood)
    with open_request(start(upstream=raw.url, body_timeout=0.2), path):
        eventually(lambda: raw.closed)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux closes a connection whose client reads nothing")
def test_neither_holds_up_a_shutdown(sim, deaf, stack, tmp_path):
    proxy = stack.enter_context(Process(sim, tmp_path / "log", {"upstream": url_of(deaf), "body_timeout": 0.5})).ready()
    stack.enter_context(open_request(proxy, "/v1/other"))
    stack.enter_context(download := deaf.accept()[0])
    download.settimeout(0.2)
    with pytest.raises((TimeoutError, ConnectionError)):  # every buffer on the way is full
        download.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(100 << 20))
    stack.enter_context(begin_upload(proxy))
    stack.enter_context(deaf.accept()[0])

    proxy.process.send_signal(signal.SIGTERM)
    proxy.process.wait(PATIENCE)  # far less than shutdown_timeout
    assert "Traceback" not in proxy.output
