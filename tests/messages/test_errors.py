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
