"""The messages that the client sent, their chain, and refs into them."""

import re
import threading
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
from cachetools import LRUCache
from propcache import cached_property
from xxhash import xxh3_128_digest

from proxy.messages.codec import Json, canonical, digest, encode
from proxy.messages.errors import ApiError
from proxy.messages.message import MARKER, Message, Traits

REF = re.compile(r"m([0-9]{1,9})(?:\.([0-9]{1,9}))?")
RUN = 32  # messages that are looked up at once
NEWEST = 2  # messages that stay parsed, since every turn reads them

# (the link before, a fast hash of the bytes) -> links and traits, so that a turn parses only its new messages.
# The link holds the tenant, so the weak hash can confuse nobody else's messages.
_runs = LRUCache[bytes, tuple[list[bytes], list[Traits]]](4_000)
_singles = LRUCache[bytes, tuple[bytes, Traits]](20_000)  # apart, since they are many and soon of no use
_lock = threading.Lock()


class _Block(msgspec.Struct):
    type: str


class _Shape(msgspec.Struct):
    role: Annotated[str, msgspec.Meta(max_length=32)]  # it is remembered
    content: str | list[_Block] = ""


_check_shape = msgspec.json.Decoder(_Shape).decode


class BadRef(LookupError):
    pass


def ref(at: int, block: int | None = None) -> str:
    return f"m{at}" if block is None else f"m{at}.{block}"


class History:
    def __init__(self, tenant: str, raws: Sequence[msgspec.Raw]) -> None:
        self.raws = raws
        self.links: list[bytes] = []  # links[n] names the first n + 1 messages
        self.traits: list[Traits] = []
        self._messages: dict[int, Message] = {}
        self._reply_keys: dict[int, bytes | None] = {}
        self._root = digest(tenant.encode())
        while len(raws) - len(self.links) >= RUN:
            self._add_run()
        for raw in raws[len(self.links) :]:
            self._add_single(raw)

    @property
    def _link(self) -> bytes:
        return self.links[-1] if self.links else self._root

    def _add_run(self) -> None:
        start = len(self.links)
        raws = self.raws[start : start + RUN]
        key = self._link + xxh3_128_digest(b"".join(map(xxh3_128_digest, raws)))
        with _lock:
            known = _runs.get(key)
        if known:
            self.links += known[0]
            self.traits += known[1]
            return
        for raw in raws:  # earlier turns met most of them one by one
            self._add_single(raw)
        with _lock:
            _runs[key] = self.links[start:], self.traits[start:]

    def _add_single(self, raw: msgspec.Raw) -> None:
        key = self._link + xxh3_128_digest(raw)
        with _lock:
            known = _singles.get(key)
        link, traits = known or self._identify(raw, key)
        self.links.append(link)
        self.traits.append(traits)

    def _identify(self, raw: msgspec.Raw, key: bytes) -> tuple[bytes, Traits]:
        message = self._parse(raw)
        link = digest(self._link, canonical(message.json | {"content": message.blocks}))
        found = {key: (link, message.traits)}
        if message.traits.marked and not MARKER.search(bare := encode(message.json)):
            # The next turn brings it without its marker, and most clients write JSON as we do.
            found[self._link + xxh3_128_digest(bare)] = link, msgspec.structs.replace(message.traits, marked=False)
        with _lock:
            _singles.update(found)
        return found[key]

    def _parse(self, raw: msgspec.Raw) -> Message:
        at = len(self.links)
        try:
            _check_shape(raw)
            message = Message(raw)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ApiError(400, f"messages.{at} is not a message: {error}") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise ApiError(400, f"messages.{at} has a block with a missing or mistyped field: {error}") from None
        if at >= len(self) - NEWEST:
            self._messages[at] = message
        return message

    def __len__(self) -> int:
        return len(self.raws)

    def __getitem__(self, at: int) -> Message:
        if at not in self._messages:
            self._messages[at] = Message(self.raws[at], self.traits[at])
        return self._messages[at]

    def __iter__(self) -> Iterator[Message]:
        return (self[at] for at in range(len(self)))

    @cached_property
    def tokens(self) -> int:
        return sum([traits.tokens for traits in self.traits])

    @cached_property
    def marked(self) -> list[int]:
        """The messages that may hold a cache marker."""
        return [at for at, traits in enumerate(self.traits) if traits.marked]

    def echo(self, at: int) -> range:
        """The reply that starts here. A client may send it back as several messages, which are one to the API."""
        return range(at, next((end for end in range(at, len(self)) if self.traits[end].role != "assistant"), len(self)))

    def reply_key(self, at: int) -> bytes | None:
        if at not in self._reply_keys:
            echo = self.echo(at)
            self._reply_keys[at] = reply_key([block for each in echo for block in self[each].blocks]) if echo else None
        return self._reply_keys[at]

    def resolve(self, text: str) -> tuple[int, int | None, list[Json]]:
        """The message number, block number and blocks that a ref names."""
        if not (match := REF.fullmatch(text.strip())):
            raise BadRef("a ref looks like m41 for a message, or m41.2 for one of its blocks")
        at, index = int(match[1]), int(match[2]) if match[2] else None
        if at >= len(self):
            raise BadRef(f"there is no {ref(at)}: the history runs from m0 to {ref(len(self) - 1)}")
        blocks = self[at].blocks
        if index is not None and index >= len(blocks):
            raise BadRef(f"there is no {ref(at, index)}: {ref(at)} has {len(blocks)} blocks, numbered from 0")
        return at, index, blocks if index is None else [blocks[index]]


def reply_key(blocks: list[Json]) -> bytes:
    """What survives a client's echo of a reply: 8 bytes for its call ids, then 8 for its text.

    Clients rewrite tool input, drop server calls and blank text, and move text before the calls.
    """
    calls = sorted(str(block.get("id")) for block in blocks if block["type"] == "tool_use")
    text = "".join(word for block in blocks if block["type"] == "text" for word in str(block["text"]).split())
    said = digest(text.encode())[:8]
    return (digest(canonical(calls))[:8] if calls else said) + said
