import pytest

from proxy.messages.errors import Overflow, overflow, stale_thinking
from tests.messages.wordings import TOO_LONG


@pytest.mark.parametrize(("status", "words", "window"), TOO_LONG)
def test_a_refusal_gives_the_window_that_it_names(status, words, window):
    assert overflow(status, words.encode()).window == window


def test_the_size_is_read_through_a_gateway_s_escapes():
    assert overflow(400, rb"prompt is too long: 9 tokens \u003e 8 maximum") == Overflow(size=9, window=8)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, b"Too many tokens, please wait"),
        (200, b'{"error":{"type":"rate_limit_error","message":"Too many tokens"}}'),
        (400, b"max_tokens: 900000 > 128000, which is the maximum allowed"),
        (400, b"\xff"),
    ],
)
def test_other_refusals_are_no_overflow(status, body):
    assert overflow(status, body) is None


def test_a_bad_signature_is_not_stale_thinking():
    bad = b"messages.1.content.0: Invalid `signature` in `thinking` block."
    assert not stale_thinking(bad)
    assert stale_thinking(bad + b" The block is bound to a different conversation.")


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (413, b"<html>Request Entity Too Large</html>", Overflow(cause="bytes")),
        (400, b'{"error_code":"request_body_too_large_after_decoding"}', Overflow(cause="bytes")),
        (413, b'{"type":"request_too_large","message":"Prompt is too long"}', Overflow()),
        (400, b'{"error_code":"request_json_values_limit_exceeded"}', Overflow(cause="values")),
        (400, b'{"error_code":"document_text_limit_exceeded"}', Overflow(cause="document_text")),
        (400, b"Too much media: 7 document pages + 97 images > 100", Overflow(cause="media", amount=104, limit=100)),
        (400, b"max allowed size for many-image requests: 2000 pixels", Overflow(cause="wide_images", limit=2000)),
        (400, b'"image_dimensions_too_large","max_side_length_pixels":1500', Overflow(cause="wide_images", limit=1500)),
        (400, b'"image_dimensions_too_large","max_side_length_pixels":8000', None),
    ],
)
def test_an_overflow_names_its_cause_and_the_limit_that_upstream_states(status, body, expected):
    assert overflow(status, body) == expected
