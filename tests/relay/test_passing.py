"""What needs no change crosses the proxy as it is, in both directions."""

import gzip
import json
import random
from threading import Event

import pytest

from proxy.simulator import Refusal, text
from tests.relay.support import AUTH, HELLO, event, message, sdk, sse
from tests.support import PATIENCE

ODD_BODY = (
    b'{ "model":"m", "max_tokens" : 5,\n "safeguards":{"n":1.50,"big":123456789012345678901234567890},'
    b'"messages":[{"role":"user","content":[{"type":"hologram","x":"\\u00e9"}],"mood":"calm"}]}'
)
PATHS = ["/v1/messages", "/v1/messages/count_tokens"]


@pytest.mark.parametrize("path", PATHS)
def test_request_and_reply_go_byte_for_byte(bare, raw, path):
    reply = b'{"content": [ {"type":"new_kind","n":1.0} ], "novel":true,\n"usage":{}}'
    raw.script.append(lambda call: call.reply(reply))
    response = bare.http.post(f"{path}?beta=true&x=%2F", content=ODD_BODY, headers=AUTH)
    assert (raw.calls[0].path, raw.calls[0].body) == (f"{path}?beta=true&x=%2F", ODD_BODY)
    assert response.content == reply


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_goes_byte_for_byte(bare, raw, chunked):
    padding = random.Random(0).randbytes(6 << 20).hex().encode()
    body = b'{"padding": "%b", %b' % (padding, ODD_BODY.lstrip()[1:])
    bare.http.post("/v1/messages", content=iter([body]) if chunked else body, headers=AUTH)
    assert raw.calls[0].body == body


@pytest.mark.parametrize("path", PATHS)
def test_a_compressed_request_stays_compressed(bare, raw, path):
    wire = gzip.compress(ODD_BODY)
    bare.http.post(path, content=wire, headers=AUTH | {"content-encoding": "gzip"})
    assert (raw.calls[0].body, raw.calls[0].headers["content-encoding"]) == (wire, "gzip")


def test_a_compressed_request_that_is_compacted_goes_plain(agent, sim):
    headers = AUTH | {"content-encoding": "gzip", "x-compact": "now"}
    wire = gzip.compress(json.dumps(agent.body()).encode())
    assert agent.proxy.http.post("/v1/messages", content=wire, headers=headers).status_code == 200
    assert [request.headers.get("content-encoding") for request in sim.requests[-2:]] == [None, None]
    assert sim.summaries[0].status == 200


def test_end_to_end_headers_cross_and_others_do_not(bare, raw):
    theirs = {"request-id": "req_1", "anthropic-ratelimit-tokens-remaining": "7", "x-novel": "yes"}
    raw.script.append(lambda call: call.reply(headers=theirs | {"keep-alive": "timeout=1"}))
    ours = AUTH | {"anthropic-beta": "unheard-of-2031,other", "x-novel": "a, b", "user-agent": "mine"}
    hops = {"connection": "x-hop", "x-hop": "1", "proxy-authorization": "secret", "x-compact-session": "s"}
    response = bare.http.post("/v1/messages", json=HELLO, headers=ours | hops | {"accept-encoding": "br, zstd"})
    seen = raw.calls[0].headers
    assert {name: seen[name] for name in ours} == ours
    assert [name for name in hops if name in seen] == []
    assert (seen["accept-encoding"], seen["host"]) == ("gzip, deflate", raw.url.removeprefix("http://"))
    assert {name: response.headers[name] for name in theirs} == theirs
    assert "keep-alive" not in response.headers


def test_a_count_of_tokens_reaches_a_client_that_decodes_nothing(bare, raw):
    raw.default = lambda call: call.reply(gzip.compress(b'{"input_tokens":7}'), headers={"content-encoding": "gzip"})
    counted = bare.http.post("/v1/messages/count_tokens", json=HELLO, headers=AUTH | {"accept-encoding": "identity"})
    assert (counted.json(), counted.headers.get("content-encoding")) == ({"input_tokens": 7}, None)


def test_a_cookie_is_not_kept_for_the_next_caller(start, raw):
    proxy = start(upstream=raw.url.replace("127.0.0.1", "localhost"))  # cookie jars ignore bare addresses
    raw.script.append(lambda call: call.reply(headers={"set-cookie": "who=first"}))
    proxy.http.post("/v1/messages", json=HELLO, headers=AUTH)
    proxy.http.cookies.clear()
    proxy.http.post("/v1/messages", json=HELLO, headers={"x-api-key": "another"})
    assert "cookie" not in raw.calls[1].headers


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [("GET", "/v1/models?limit=2", b""), ("PUT", "/v1/novel/a%2Fb", b"\x00\xff" * 99_999), ("GET", "/api/hello", b"")],
    ids=["query", "upload", "api"],
)
def test_other_paths_are_passed_on(start, raw, method, path, body):
    proxy = start(upstream=f"{raw.url}/gateway/")
    raw.script.append(lambda call: call.reply(b"moved", 307, {"location": f"{raw.url}/elsewhere"}))
    response = proxy.http.request(method, path, content=body, headers=AUTH)
    assert [(call.command, call.path, call.body) for call in raw.calls] == [(method, f"/gateway{path}", body)]
    assert (response.status_code, response.content) == (307, b"moved")


@pytest.mark.parametrize("path", [*PATHS, "/v1/other"])
def test_a_gzipped_reply_agrees_with_its_headers(bare, raw, path):
    packed = gzip.compress(json.dumps(message()).encode())
    raw.script.append(lambda call: call.reply(packed, headers={"content-encoding": "gzip"}))
    assert bare.http.post(path, json=HELLO, headers=AUTH).json() == message()


def test_a_gzipped_stream_is_read(bare, raw):
    packed = gzip.compress(b"".join(sse()))
    raw.script.append(lambda call: call.stream(packed[:40], packed[40:], headers={"content-encoding": "gzip"}))
    assert bare.http.post("/v1/messages", json=HELLO, headers=AUTH).content == b"".join(sse())


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_stream_that_comes_a_byte_at_a_time_is_unchanged(bare, raw, newline):
    first, *rest = sse(text("漢字 かな 한글 🎉\u2028end"))
    whole = b"".join([b": comment\n\n", first, event(type="novel"), *rest]).replace(b"\n", newline)
    raw.script.append(lambda call: call.stream(*(bytes([byte]) for byte in whole)))
    response = bare.http.post("/v1/messages", json=HELLO, headers=AUTH)
    assert response.content == whole
    transcript = bare.read(f"/sessions/{response.headers['x-compact-session']}/transcript")
    assert transcript["messages"][-1]["content"] == [text("漢字 かな 한글 🎉\u2028end")]


def test_what_a_gateway_adds_after_the_message_stays_after_it(bare, raw):
    whole = b"".join(sse()) + b"event: data\ndata: [DONE]\n\n"
    raw.script.append(lambda call: call.stream(whole))
    assert bare.http.post("/v1/messages", json=HELLO, headers=AUTH).content == whole


def test_blocks_that_come_with_the_start_keep_their_indexes(bare, raw):
    start = event(type="message_start", message=message(text("First.")))
    block = event(type="content_block_start", index=1, content_block=text("Second."))
    whole = b"".join([start, block, event(type="content_block_stop", index=1), *sse()[-2:]])
    raw.script.append(lambda call: call.stream(whole))
    assert bare.http.post("/v1/messages", json=HELLO, headers=AUTH).content == whole


def test_text_reaches_the_client_while_upstream_is_still_writing(start, raw):
    heard, chunks = Event(), sse(text("Slowly, now."))

    def slowly(call):
        call.stream(*chunks[:4], end=False)
        if heard.wait(PATIENCE):
            call.more(*chunks[4:])

    raw.script.append(slowly)
    with sdk(start(upstream=raw.url, own_tools="always")) as client, client.messages.stream(**HELLO) as stream:
        assert next(stream.text_stream) == "Slowl"
        heard.set()
        assert stream.get_final_text() == "Slowly, now."


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 500, 529])
def test_upstream_s_errors_are_unchanged_and_not_retried(agent, sim, status, stream):
    refusal = Refusal(status, "No.", {"retry-after": "7", "x-should-retry": "false"})
    agent.fields["stream"] = stream
    sim.script(refusal)
    response = agent.send()
    assert (response.status_code, response.json()) == (status, refusal.body(sim.turns[-1].request_id))
    assert (response.headers["retry-after"], response.headers["x-should-retry"]) == ("7", "false")
    assert len(sim.turns) == 7


@pytest.mark.parametrize("usage", [None, "much", {"input_tokens": "9"}, {"input_tokens": 9.0, "cache_creation": 3}])
def test_odd_usage_does_not_lose_the_reply(bare, raw, usage):
    raw.script.append(lambda call: call.reply(message(usage=usage)))
    assert bare.http.post("/v1/messages", json=HELLO, headers=AUTH).json() == message(usage=usage)
