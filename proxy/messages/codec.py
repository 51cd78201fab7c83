"""JSON that survives a round trip, and the one hash that names content."""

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


def digest(*parts: bytes) -> bytes:
    """Stored ids are made with this, so it can never change."""
    running = hashlib.sha256()
    for part in parts:
        running.update(len(part).to_bytes(8))
        running.update(part)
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
    """Fit to store and to send upstream: halves that meet are joined, and any other becomes U+FFFD."""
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
