"""JSON that survives a round trip, and the one hash that names content."""

import hashlib
from decimal import Decimal
from typing import Any

import msgspec

Json = dict[str, Any]

# For more bytes than this, hashlib drops the GIL and takes it straight back. A thread that does so for message after
# message is never asked to yield, and live streams stall.
HASH_STEP = 2_047

# Decimal keeps a number as it was written: signed thinking is bound to the tool inputs before it.
decode = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def digest(*parts: bytes) -> bytes:
    """Stored ids are made with this, so it can never change."""
    running = hashlib.sha256()
    for part in parts:
        running.update(len(part).to_bytes(8))
        for start in range(0, len(part), HASH_STEP):
            running.update(part[start : start + HASH_STEP])
    return running.digest()[:16]
