"""The messages that the client sent, the chain of hashes over them, and refs into them."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
from cachetools import LRUCache
from propcache import cached_property
from xxhash import xxh3_128_digest

from proxy.messages.codec import Json, canonical, digest
from proxy.messages.errors import ApiError
from proxy.messages.message import Message, Traits

REF = re.compile(r"m([0-9]{1,9})(?:\.([0-9]{1,9}))?")
RANGE = re.compile(r"m([0-9]{1,9}) ?(?:[-–—]|\.\.) ?(?:p[0-9]+:)?m?([0-9]{1,9})")

Gaps = list[tuple[int, int]]  # the start and stop of each run of dropped messages, in order
GONE = Message.make("user", [])  # holds the place of a message that the client no longer sends

# Clients resend the whole history on every turn. This memo lets a turn parse only the messages that are new.
# A key is the previous link and a fast hash of the message. Links differ by tenant, so a collision in the fast
# hash cannot reach another tenant. The memo is larger than the longest history, which would otherwise evict itself.
_memo = LRUCache[bytes, tuple[bytes, Traits]](120_000)
_memo_lock = threading.Lock()

IN_PART = re.compile(r"p([0-9]{1,9}):(.*)", re.DOTALL)


class _Block(msgspec.Struct):
    type: str


class _Shape(msgspec.Struct):
    role: Annotated[str, msgspec.Meta(max_length=32)]  # bounded, since the memo keeps the role
    content: str | list[_Block] = ""


_check_shape = msgspec.json.Decoder(_Shape).decode


class BadRef(LookupError):
    pass


def ref(at: int, block: int | None = None) -> str:
    return f"m{at}" if block is None else f"m{at}.{block}"


class History:
    def __init__(self, tenant: str, raws: Sequence[msgspec.Raw]) -> None:
        self.tenant, self.raws = tenant, raws
        self.gaps: Gaps = []
        self.gone: frozenset[int] = frozenset()
        self.links: list[bytes] = []  # links[n] is a hash of the tenant and the first n + 1 messages
        self.traits: list[Traits] = []
        self._messages: dict[int, Message] = {}
        link = digest(tenant.encode())
        for at, raw in enumerate(raws):
            key = link + xxh3_128_digest(raw)
            with _memo_lock:
                known = _memo.get(key)
            if known is None:
                message = _parse(raw, at)
                known = digest(link, canonical(message.json | {"content": message.blocks})), message.traits
                with _memo_lock:
                    _memo[key] = known
            link, traits = known
            self.links.append(link)
            self.traits.append(traits)

    def __len__(self) -> int:
        return len(self.raws)

    def __getitem__(self, at: int) -> Message:
        if at not in self._messages:
            self._messages[at] = Message(self.raws[at], self.traits[at])
        return self._messages[at]

    def __iter__(self) -> Iterator[Message]:
        return (self[at] for at in range(len(self)))

    def with_gaps(self, gaps: Gaps) -> History:
        """A copy with `GONE` in place of each dropped message, so that the other messages keep their refs."""
        spaced, raws, links, traits = History(self.tenant, []), list(self.raws), list(self.links), list(self.traits)
        for start, stop in gaps:
            raws[start:start] = [GONE.raw] * (stop - start)
            links[start:start] = [links[max(start - 1, 0)]] * (stop - start)
            traits[start:start] = [GONE.traits] * (stop - start)
        spaced.raws, spaced.links, spaced.traits = raws, links, traits
        spaced.gaps, spaced.gone = gaps, frozenset(at for gap in gaps for at in range(*gap))
        return spaced

    def up_to(self, depth: int) -> History:
        start = History(self.tenant, [])
        start.raws, start.links, start.traits = self.raws[:depth], self.links[:depth], self.traits[:depth]
        start.gaps, start.gone, start._messages = self.gaps, self.gone, self._messages
        return start

    @cached_property
    def tokens(self) -> int:
        return sum([traits.tokens for traits in self.traits])

    @cached_property
    def marked(self) -> list[int]:
        """The places of the messages that may hold a cache marker."""
        return [at for at, traits in enumerate(self.traits) if traits.marked]

    @cached_property
    def opening(self) -> list[int]:
        """The places of the messages before the first reply."""
        end = next((at for at, traits in enumerate(self.traits) if traits.role == "assistant"), len(self))
        return [at for at in range(end) if at not in self.gone]

    def echo(self, at: int) -> range:
        """The places of the reply that starts at `at`. A client may send one reply back as several messages."""
        return range(at, next((end for end in range(at, len(self)) if self.traits[end].role != "assistant"), len(self)))

    def reply(self, at: int) -> list[Json]:
        """The blocks of the reply that starts at `at`."""
        return [block for each in self.echo(at) for block in self[each].blocks]

    def reply_starts(self, end: int) -> Iterator[int]:
        """Where each reply before `end` starts, newest first."""
        for at in reversed(range(end)):
            if self.traits[at].role == "assistant" and not (at and self.traits[at - 1].role == "assistant"):
                yield at

    def missing_from(self, other: History) -> list[int]:
        """The places of the messages that the other history does not hold anywhere."""
        held = {traits.id for traits in other.traits}
        return [at for at, traits in enumerate(self.traits) if traits.id not in held]

    def span(self, text: str) -> range | None:
        """The places in a range such as `m4-m8`, up to the history's end. None if the text is not a range."""
        if not (match := RANGE.fullmatch(text.strip())):
            return None
        if not (places := range(int(match[1]), min(int(match[2]) + 1, len(self)))):
            raise BadRef(f"that range is empty: the history runs from m0 to {ref(len(self) - 1)}")
        return places

    def resolve(self, text: str) -> tuple[int, int | None, list[Json]]:
        """The message number, block number and blocks that a ref names."""
        if not (match := REF.fullmatch(text.strip())):
            raise BadRef("a ref looks like m41 for a message, or m41.2 for one of its blocks")
        at, index = int(match[1]), int(match[2]) if match[2] else None
        if at >= len(self):
            raise BadRef(f"there is no {ref(at)}: the history runs from m0 to {ref(len(self) - 1)}")
        if at in self.gone:
            raise BadRef(f"{ref(at)} is gone: the client has dropped it from its history")
        blocks = self[at].blocks
        if index is not None and index >= len(blocks):
            raise BadRef(f"there is no {ref(at, index)}: {ref(at)} has {len(blocks)} blocks, numbered from 0")
        return at, index, blocks if index is None else [blocks[index]]


def _parse(raw: msgspec.Raw, at: int) -> Message:
    try:
        _check_shape(raw)
        return Message(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ApiError(400, f"messages.{at} is not a message: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise ApiError(400, f"messages.{at} has a block with a missing or mistyped field: {error}") from None


def in_part(part: int | None, ref: str) -> str:
    """A ref into one part of a session. Each part numbers its messages from 0, so `p1:m41` is `m41` of the first."""
    return ref if part is None else f"p{part}:{ref}"


def split_part(text: str) -> tuple[int | None, str]:
    """Split `p1:m41` into the part's number and the rest. The number is None if the ref names no part."""
    found = IN_PART.fullmatch(text.strip())
    return (int(found[1]), found[2]) if found else (None, text)
