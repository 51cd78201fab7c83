"""The prompt cache, and the bill that comes of it."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import accumulate, islice, pairwise

from cachetools import LRUCache
from xxhash import xxh3_128_digest

from proxy.simulator.content import THINKING, Block, digest, lifetimes
from proxy.simulator.prompt import Prompt
from proxy.simulator.shapes import Json, invalid

SECONDS = {"5m": 300, "1h": 3_600}
MAX_MARKERS = 4
LOOK_BACK = 20
CACHE_MINIMUM = 1_024


@dataclass(frozen=True)
class Usage:
    """Tokens by price class, for one request or for many."""

    uncached: int = 0
    written_5m: int = 0
    written_1h: int = 0
    read: int = 0
    output: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def prompt(self) -> int:
        return self.uncached + self.written_5m + self.written_1h + self.read

    def cost(self, *, read: float = 0.1, output: float = 5.0) -> float:
        """The cost in uncached input tokens. The two ratios that differ by model can be given."""
        return self.uncached + 1.25 * self.written_5m + 2 * self.written_1h + read * self.read + output * self.output

    def as_json(self) -> Json:
        return {
            "input_tokens": self.uncached,
            "cache_creation_input_tokens": self.written_5m + self.written_1h,
            "cache_read_input_tokens": self.read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": self.written_5m,
                "ephemeral_1h_input_tokens": self.written_1h,
            },
            "output_tokens": self.output,
        }


class Layout:
    """A prompt as the cache sees it: one row of blocks, some of them marked. Refuses markers that break a rule."""

    def __init__(self, prompt: Prompt) -> None:
        request = prompt.request
        effort = (request.output_config or {}).get("effort")
        # A change to any of these spares the tools and the system prompt, but not the messages.
        settings = digest([request.tool_choice, request.thinking, effort, request.remaining_budget])
        model = digest(request.model)
        self.blocks = [
            Block("settings", 0, model, model),
            *prompt.head,
            Block("settings", 0, settings, settings),
            *prompt.content,
        ]
        self.spelling = b"".join([block.spelling for block in self.blocks])
        self.markers = [(at, ttl) for at, block in enumerate(self.blocks) for ttl in block.markers]
        for ttl in lifetimes({"cache_control": request.cache_control}):
            self._mark_last(ttl)
        if len(self.markers) > MAX_MARKERS:
            raise invalid(
                "cache_marker",
                f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {len(self.markers)}.",
            )
        if ("5m", "1h") in pairwise(ttl for _, ttl in self.markers):
            raise invalid("cache_marker", "A ttl='1h' cache_control block must not come after a ttl='5m' one.")

    def _mark_last(self, ttl: str) -> None:
        for at, block in reversed(list(enumerate(self.blocks))):
            if block.type not in THINKING and block.type != "settings":
                if set(block.markers) - {ttl}:
                    raise invalid("cache_marker", "cache_control: the last block has a marker with a different ttl")
                self.markers.append((at, ttl))
                return

    def key(self, at: int) -> bytes:
        """The cache's key for the prompt up to and including this block."""
        return xxh3_128_digest(self.spelling[: (at + 1) * len(self.blocks[0].spelling)])

    def look_back(self, marker: int) -> Iterator[int]:
        """The blocks at which a marker can find an entry, nearest first."""
        positions = 0
        for at in range(marker, 0, -1):
            kind = self.blocks[at].type
            in_run = at < marker and kind in ("tool_use", "tool_result") and kind == self.blocks[at + 1].type
            positions += not in_run
            if positions > LOOK_BACK:
                return
            yield at


class PromptCache:
    def __init__(self) -> None:
        self._entries: LRUCache[bytes, tuple[float, int]] = LRUCache(100_000)  # When last used, and for how long.

    def charge(self, layout: Layout, now: float) -> Usage:
        """Reads the longest prefix that a marker can find, and writes an entry at each marker."""
        sizes = list(accumulate(block.tokens for block in layout.blocks))
        markers = [(at, ttl) for at, ttl in layout.markers if sizes[at] >= CACHE_MINIMUM]
        hits = [
            hit
            for marker, _ in markers
            for hit in islice((at for at in layout.look_back(marker) if self._renew(layout.key(at), now)), 1)
        ]
        read = covered = sizes[max(hits, default=0)]
        written = dict.fromkeys(SECONDS, 0)
        for at, ttl in markers:
            if at not in hits:
                self._entries[layout.key(at)] = (now, SECONDS[ttl])
            written[ttl] += max(0, sizes[at] - covered)
            covered = max(covered, sizes[at])
        return Usage(sizes[-1] - covered, written["5m"], written["1h"], read)

    def _renew(self, key: bytes, now: float) -> bool:
        entry = self._entries.get(key)
        if entry is None or now >= entry[0] + entry[1]:
            return False
        self._entries[key] = (now, entry[1])
        return True
