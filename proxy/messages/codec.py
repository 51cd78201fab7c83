"""JSON that survives a round trip, and the one hash that names content.

A reply can hold half of a surrogate pair, which JSON can write and UTF-8 cannot. msgspec refuses such a "half", so
replies go through the functions at the end, which fall back to the standard library.
"""

import hashlib
import json
import re
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

Json = dict[str, Any]

# Decimal keeps a number as it was written: signed thinking is bound to the tool inputs before it.
decode = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode

T = TypeVar("T")

SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")


def digest(*pieces: bytes) -> bytes:
    """Hash a sequence of byte strings. Stored ids are made with this, so it must never change."""
    running = hashlib.sha256()
    for piece in pieces:
        running.update(len(piece).to_bytes(8))
        running.update(piece)
    return running.digest()[:16]


def decode_with_halves(raw: bytes) -> Any:
    try:
        return decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if not SURROGATE.search(raw):
            raise
        try:
            return json.loads(raw, parse_float=Decimal)
        except ValueError:
            raise error from None


def encode_with_halves(value: Any) -> bytes:
    try:
        return encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, default=float).encode()


def without_halves(value: T) -> T:
    """Make a value safe to store and send: join the halves that form a pair, and replace the others by U+FFFD."""
    try:
        encode(value)
    except UnicodeEncodeError:
        repaired: T = _repaired(value)
        return repaired
    return value


def _repaired(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_repaired(key): _repaired(item) for key, item in value.items()}
    return list(map(_repaired, value)) if isinstance(value, list) else value
