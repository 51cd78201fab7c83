"""A refusal that comes inside a stream."""

import json

import pytest

from tests.relay.support import (
    error_event,
    sdk_turn,
    sse,
)
from tests.support import flat


@pytest.mark.parametrize("before", [[], [b'event: ping\ndata: {"type":"ping"}\n\n']], ids=["first", "after-a-ping"])
def test_a_refusal_as_a_stream_s_first_event(agent, start, raw, before):
    agent.proxy = start(upstream=raw.url, summary=False)
    raw.script.append(lambda call: call.stream(*before, error_event("invalid_request_error", "prompt is too long")))
    raw.script.append(lambda call: call.stream(*sse()))
    assert sdk_turn(agent, stream=True).content[0].text == "Hi."
    assert "[Reactive compact]" in flat(json.loads(raw.calls[1].body)["messages"])
