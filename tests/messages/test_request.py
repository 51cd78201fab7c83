import json

import pytest

from proxy.messages.errors import ApiError
from proxy.messages.markers import cache_lifetime
from proxy.messages.request import Request
from proxy.simulator import text, user

HOUR = {"type": "ephemeral", "ttl": "1h"}


def body(**fields):
    return json.dumps({"model": "m", "messages": [user("Hi.")]} | fields).encode()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[]", "must be an object"),
        (b'{"messages": []}', "`model`"),
        (body(messages="Hi."), "`messages` list"),
        (body(messages=[]), "1 to 100,000"),
        (body(messages=[user("Hi."), 7]), "messages.1"),
        (body(messages=[user({"type": "text"})]), "messages.0"),
        (body(messages=[user("\ud83d")]), "surrogate"),
        (body(system="\ud83d"), "surrogate"),
        (body().replace(b"Hi.", b"\xff"), "UTF-8"),
        (body(max_tokens="many"), "max_tokens"),
        (body(tools=["read"]), "`tools`"),
        (body(system="\U0001f389 \\ud83d")[:-1], "truncated"),
    ],
)
def test_a_bad_body_is_a_400_that_names_the_cause(given, cause):
    with pytest.raises(ApiError) as refusal:
        Request("tenant", given)
    assert refusal.value.status == 400
    assert cause in refusal.value.message


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({}, None),
        ({"messages": [user(text("Hi.", cache_control="for upstream to refuse"))]}, None),
        ({"messages": [user('A note on "cache_control".')]}, None),
        ({"messages": [user({"type": "tool_use", "input": {"cache_control": HOUR}})]}, None),
        ({"cache_control": {"type": "ephemeral"}}, 300),
        ({"messages": [user(text("Hi.", cache_control=HOUR))]}, 3600),
        ({"messages": [user({"type": "tool_result", "content": [text("ok", cache_control=HOUR)]})]}, 3600),
    ],
)
def test_the_cache_s_lifetime_is_read_from_real_markers(fields, seconds):
    assert cache_lifetime(Request("tenant", body(**fields))) == seconds
