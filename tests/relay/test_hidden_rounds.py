"""Hidden rounds on the wire: text that is not held back, and an upstream that breaks between rounds."""

import json
from threading import Event

import anthropic
import pytest

from proxy.planner import turn
from proxy.simulator import text
from tests.relay.support import (
    AUTH,
    HELLO,
    Call,
    error_event,
    event,
    events_in,
    message,
    recall,
    sdk,
    sse,
)
from tests.support import PATIENCE


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(turn, "LATER_ROUND_PAUSES", (0, 0))


@pytest.fixture
def offering(start, raw):
    return start(upstream=raw.url, own_tools="always")


def test_text_before_a_hidden_round_is_not_held_back(compacted, sim):
    heard = Event()
    sim.script([text("Looking."), recall(ref="m4")], lambda _: "Found." if heard.wait(PATIENCE) else "Late.")
    said = ""
    with sdk(compacted.proxy) as client, client.messages.stream(**compacted.body()) as stream:
        for piece in stream.text_stream:
            if (said := said + piece) == "Looking.":
                heard.set()
    assert said == "Looking.Found."


@pytest.mark.parametrize(
    "fault",
    [
        lambda call: call.reply(b"{}", 529),
        lambda call: call.stream(error_event("overloaded_error", "Overloaded")),
        Call.reset,
    ],
    ids=["status", "event", "reset"],
)
def test_a_passing_fault_in_a_later_round_is_retried(offering, raw, fault):
    raw.script += [lambda call: call.stream(*sse(text("Looking."), recall(ref="m0"))), fault]
    raw.default = lambda call: call.stream(*sse(text("Found.")))
    with sdk(offering) as client, client.messages.stream(**HELLO) as stream:
        assert stream.get_final_text() == "Looking.Found."


def test_a_later_round_that_breaks_midway_is_not_said_twice(offering, raw):
    raw.script += [lambda call: call.stream(*sse(recall(ref="m0"))), lambda call: call.stream(*sse()[:4])]
    assert events_in(offering.http.post("/v1/messages", json=HELLO, headers=AUTH).content)[-1]["type"] == "error"
    assert len(raw.calls) == 2


@pytest.mark.parametrize(
    "body", [b"<html>\n\nNo.</html>", json.dumps({"error": {"message": "No."}}, indent=1).encode()]
)
@pytest.mark.parametrize("status", [200, 400])
def test_any_error_in_a_later_round_becomes_an_event(offering, raw, body, status):
    raw.script += [lambda call: call.stream(*sse(recall(ref="m0"))), lambda call: call.reply(body, status)]
    with sdk(offering) as client, pytest.raises(anthropic.APIStatusError), client.messages.stream(**HELLO) as stream:
        stream.get_final_message()


def test_blocks_that_come_with_a_later_start_reach_the_client(offering, raw):
    later = [event(type="message_start", message=message(text("Found."))), *sse()[-2:]]
    raw.script += [lambda call: call.stream(*sse(text("So."), recall(ref="m0"))), lambda call: call.stream(*later)]
    with sdk(offering) as client, client.messages.stream(**HELLO) as stream:
        assert stream.get_final_text() == "So.Found."
