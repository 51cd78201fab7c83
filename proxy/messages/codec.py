"""JSON that survives a round trip, and the one hash that names content."""

import hashlib
from decimal import Decimal
from typing import Any

import msgspec

Json = dict[str, Any]

# Decimal keeps a number as it was written: signed thinking is bound to the tool inputs before it.
decode = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def digest(*parts: bytes) -> bytes:
    """Stored ids are made with this, so it can never change."""
    running = hashlib.sha256()
    for part in parts:
        running.update(len(part).to_bytes(8))
        running.update(part)
    return running.digest()[:16]
