"""Bedrock's binary frames through the proxy. What reaches the client is read with botocore."""

import base64
import json
import struct
from zlib import crc32

import pytest

from proxy.messages.events import FrameSplitter
from proxy.simulator import call, forms, text
from proxy.simulator.forms import chunk, frame
from tests.relay.clouds import PATHS, frames_in
from tests.relay.support import AUTH, message, recall
from tests.support import filler

FRAMES = {"content-type": "application/vnd.amazon.eventstream"}
HISTORY = [
    {"role": "user", "content": "Go."},
    *({"role": role, "content": filler(role, 3_000)} for _ in range(6) for role in ("assistant", "user")),
]
BODY = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": HISTORY, "tools": [{"name": "read"}]}


@pytest.fixture
def through(start, raw):
    """Upstream gives these answers: a list of frames is a stream. Returns the client's response."""

    def through(*answers, **settings):
        for each in answers:
            raw.script.append(each if callable(each) else lambda call, each=each: call.stream(*each, headers=FRAMES))
        proxy = start(upstream=raw.url, summary=False, budget_tokens=100_000, **settings)
        return proxy.http.post(PATHS["bedrock", True], json=BODY, headers=AUTH)

    return through


def chunks(*content):
    return [chunk(event) for event in forms.events(message(*content))]


def exception(name, words):
    return frame({":exception-type": name, ":message-type": "exception"}, {"message": words})


def events_in(response):
    return [json.loads(base64.b64decode(json.loads(each.payload)["bytes"])) for each in frames_in(response.content)]


def last_exception(response):
    last = frames_in(response.content)[-1]
    assert last.headers[":message-type"] == "exception"
    return last.headers[":exception-type"], json.loads(last.payload)["message"]


def test_a_stream_that_comes_a_byte_at_a_time_is_unchanged(through):
    first, *rest = chunks(text("漢字 🎉"))
    whole = b"".join([first, frame({":event-type": "novel", ":message-type": "event"}, {"x": 1}), *rest])
    assert through([bytes([byte]) for byte in whole]).content == whole


def test_headers_of_every_type_are_read_past():
    sizes = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
    head = b"".join(bytes([1, 65 + kind, kind]) + b"\xff" * size for kind, size in sizes.items()) + b"\1z\6\0\2\xff\xff"
    plain = chunk({"type": "ping"})
    total, head_length = struct.unpack(">II", plain[:8])
    made = struct.pack(">II", total + len(head), head_length + len(head))
    made += crc32(made).to_bytes(4) + head + plain[12:-4]
    made += crc32(made).to_bytes(4)
    assert len(frames_in(made)[0].headers) == 12
    assert [event.data for event in FrameSplitter().feed(made)] == [{"type": "ping"}]


def test_the_frames_that_we_write_are_botocore_s(through):
    response = through(chunks(text("One."), recall(query="x")), chunks(text("二."), call("read")), own_tools="always")
    seen = events_in(response)
    starts = [(each["index"], each["content_block"]["type"]) for each in seen if "content_block" in each]
    assert starts == [(0, "text"), (1, "text"), (2, "tool_use")]
    assert [each["type"] for each in seen if each["type"].startswith("message_")] == [
        *("message_start", "message_delta", "message_stop")
    ]
    assert seen[-2]["usage"]["output_tokens"] == 10
    assert {each.headers[":event-type"] for each in frames_in(response.content)} == {"chunk"}


def test_too_long_in_a_frame_gets_the_retry(through, raw):
    too_long = exception("validationException", "Input is too long for requested model.")
    assert through([too_long], reply := chunks()).content == b"".join(reply)
    assert len(raw.calls[1].body) < len(raw.calls[0].body)


@pytest.mark.parametrize("before", [0, 4])
@pytest.mark.parametrize("name", ["throttlingException", "modelStreamErrorException"])
def test_another_exception_is_relayed_as_it_came(through, raw, name, before):
    stream = [*chunks()[:before], exception(name, "Too many tokens, please wait before trying again.")]
    assert (through(stream).content, len(raw.calls)) == (b"".join(stream), 1)


def test_a_status_in_a_later_round_becomes_an_exception(through):
    def throttled(call):
        call.reply({"message": "Slow down."}, 429, {"x-should-retry": "false"})

    response = through(chunks(recall(query="x")), throttled, own_tools="always")
    assert last_exception(response) == ("throttlingException", "Slow down.")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda good: good[:-1] + bytes([good[-1] ^ 1]),
        lambda good: b"\x7f" + good[1:],
        lambda good: good[:20],
        lambda good: frame({":event-type": "chunk", ":message-type": "event"}, {"bytes": 7}),
    ],
    ids=["checksum", "length", "cut-short", "payload"],
)
def test_a_damaged_stream_never_passes_for_a_message(through, spoil):
    *most, last = chunks()
    response = through([*most, spoil(last)])
    # The status is still free if the damage came in the same read as the first frame.
    said = last_exception(response)[1] if response.status_code == 200 else response.json()["message"]
    assert said.startswith("compact-proxy: upstream's stream")
