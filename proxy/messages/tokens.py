"""A first estimate of size in tokens. Callers scale it by what upstream reports."""

import re

from proxy.messages.blocks import THINKING, inner_blocks, is_binary, text_of
from proxy.messages.codec import Json

BYTES_PER_TOKEN = 3  # counting UTF-8 bytes makes Han, kana and Hangul about a token a character
CALL_TOKENS = 80
IMAGE_TOKENS = 1600
PDF_BYTES_PER_TOKEN = 25
SIGNATURE_TOKENS_PER_CHAR = 0.27  # thinking that is not shown still fills the window
ENCODED_TOKENS_PER_CHAR = 0.9
SAMPLE = 256
ENCODED = re.compile(r"(?:[A-Za-z0-9+/=_-]{60,}+\n?|\A[A-Za-z0-9+/=_-]*+\n)++[A-Za-z0-9+/=_-]*")


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode())
    encoded = SAMPLE * sum(_is_encoded(text, at) for at in range(0, len(text) - SAMPLE + 1, SAMPLE))
    return round((size - encoded) / BYTES_PER_TOKEN + encoded * ENCODED_TOKENS_PER_CHAR)


def _is_encoded(text: str, at: int) -> bool:
    """Whether the sample at `at` is base64 or hex, which takes far more tokens than prose or a ruler of dashes."""
    if text.find(" ", at, at + SAMPLE) >= 0:
        return False
    sample = text[at : at + SAMPLE]
    return bool(ENCODED.fullmatch(sample)) and len(set(sample)) > 12


def block_tokens(block: Json) -> int:
    kind = block["type"]
    if kind in THINKING:
        sealed = block.get("signature") or block.get("data") or ""
        return 1 + (text_tokens(block.get("thinking") or "") or round(len(sealed) * SIGNATURE_TOKENS_PER_CHAR))
    if kind == "tool_result":
        return 1 + sum(map(block_tokens, inner_blocks(block)))
    if is_binary(block):
        pages = len(block["source"].get("data", "")) // PDF_BYTES_PER_TOKEN if kind == "document" else 0
        return max(IMAGE_TOKENS, pages)
    return 1 + text_tokens(text_of(block)) + (CALL_TOKENS if "input" in block else 0)


def excess_chars(block: Json) -> int:
    """How much longer a block's base64 is than text that would take the same room in the window."""
    if is_binary(block):
        return max(0, len(block["source"].get("data", "")) - BYTES_PER_TOKEN * block_tokens(block))
    return sum(map(excess_chars, inner_blocks(block))) if block["type"] == "tool_result" else 0
