"""A reply can hold half of a surrogate pair, which JSON can write and UTF-8 cannot. Our own codec refuses it."""

import json
import re
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from proxy.messages.codec import decode, encode

T = TypeVar("T")

SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")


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
