"""Threads, which keep the history on the server."""

from tests.relay.support import AUTH, HELLO, NOW


def test_a_new_thread_is_declined_and_an_old_one_passes(bare, raw):
    declined = bare.http.post("/v1/messages", json=HELLO | {"thread": {"type": "create"}}, headers=AUTH)
    assert (declined.status_code, raw.calls) == (400, [])
    assert declined.json()["error"]["details"] == {"error_code": "thread_unsupported_request"}
    later = HELLO | {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
    passed = bare.http.post("/v1/messages", json=later, headers=AUTH | NOW)
    assert (passed.status_code, raw.calls[0].body) == (200, passed.request.content)
