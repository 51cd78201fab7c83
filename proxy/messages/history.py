"""The messages that the client sent, their chain, and refs into them."""

import re
from collections.abc import Iterator, Sequence

import msgspec
from xxhash import xxh3_128_digest

from proxy.messages.codec import Json, canonical, digest
from proxy.messages.errors import ApiError
from proxy.messages.message import Message, Traits

REF = re.compile(r"m([0-9]{1,9})(?:\.([0-9]{1,9}))?")
MEMO_SIZE = 50_000

# (the link before, a fast hash of the bytes) -> (link, traits), so that a turn parses only its new messages.
# The link holds the tenant, so the weak hash can confuse nobody else's messages. Two generations bound it:
# an LRUCache with its lock takes 14 times as long, for every message of every turn.
_memo: dict[bytes, tuple[bytes, Traits]] = {}
_older: dict[bytes, tuple[bytes, Traits]] = {}


class _Block(msgspec.Struct):
    type: str


class _Shape(msgspec.Struct):
    role: str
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
        link = digest(tenant.encode())
        for raw in raws:
            key = link + xxh3_128_digest(raw)
            link, traits = _memo.get(key) or _remember(key, _older.get(key) or self._identify(link, raw))
            self.links.append(link)
            self.traits.append(traits)

    def _identify(self, link: bytes, raw: msgspec.Raw) -> tuple[bytes, Traits]:
        at = len(self.links)
        try:
            _check_shape(raw)
            message = Message(raw)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ApiError(400, f"messages.{at} is not a message: {error}") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise ApiError(400, f"messages.{at} has a block with a missing or mistyped field: {error}") from None
        return digest(link, canonical(message.json | {"content": message.blocks})), message.traits

    def __len__(self) -> int:
        return len(self.raws)

    def __getitem__(self, at: int) -> Message:
        if at not in self._messages:
            self._messages[at] = Message(self.raws[at], self.traits[at])
        return self._messages[at]

    def __iter__(self) -> Iterator[Message]:
        return (self[at] for at in range(len(self)))

    @property
    def tokens(self) -> int:
        return sum([traits.tokens for traits in self.traits])

    def echo(self, at: int) -> range:
        """The reply that starts here. A client may send it back as several messages, which are one to the API."""
        return range(at, next((end for end in range(at, len(self)) if self.traits[end].role != "assistant"), len(self)))

    def reply_key(self, at: int) -> bytes | None:
        echo = self.echo(at)
        return reply_key([block for each in echo for block in self[each].blocks]) if echo else None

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


def _remember(key: bytes, known: tuple[bytes, Traits]) -> tuple[bytes, Traits]:
    global _memo, _older
    if len(_memo) >= MEMO_SIZE:
        _memo, _older = {}, _memo
    _memo[key] = known
    return known


def reply_key(blocks: list[Json]) -> bytes:
    """What survives a client's echo of a reply: 8 bytes for its call ids, then 8 for its text.

    Clients rewrite tool input, drop server calls and blank text, and move text before the calls.
    """
    calls = sorted(str(block.get("id")) for block in blocks if block["type"] == "tool_use")
    text = "".join(word for block in blocks if block["type"] == "text" for word in str(block["text"]).split())
    said = digest(text.encode())[:8]
    return (digest(canonical(calls))[:8] if calls else said) + said
