"""All that the planner is told. It can learn nothing in any other way."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache, TTLCache

from proxy.compaction.policy import Policy
from proxy.messages.errors import Cause
from proxy.messages.request import Request
from proxy.planner.known import Known
from proxy.planner.record import Pace

LIMIT_SECONDS = 86_400  # a learned limit lapses, since a plan can lift it
FALLBACK_SECONDS = 1_800  # after this, our own edits are tried again
ENTRIES = 10_000

Access = tuple[str, str, bool]  # a tenant, a model, and whether the requests have the long-context beta


class Shared:
    """What is the same for all turns, and what one conversation learns of upstream for the others."""

    def __init__(self, policy: Callable[[str], Policy], clock: Callable[[], float]) -> None:
        self.policy, self.clock = policy, clock
        self.windows = TTLCache[Access, int](ENTRIES, LIMIT_SECONDS, clock)
        self.caps = TTLCache[Access, dict[Cause, int]](ENTRIES, LIMIT_SECONDS, clock)
        self.refused_tools = TTLCache[Access, bool](ENTRIES, FALLBACK_SECONDS, clock)
        self.tools_taken = TTLCache[Access, bool](ENTRIES, FALLBACK_SECONDS, clock)  # False if they failed once
        self.refused_pings = TTLCache[Access, bool](ENTRIES, FALLBACK_SECONDS, clock)
        self.longest_lifetimes = TTLCache[Access, int](ENTRIES, FALLBACK_SECONDS, clock)
        # Also by the lifetimes of the prefix and the messages: True if accepted, and False if they failed once.
        self.markers_taken = TTLCache[tuple[Access, int, int], bool](ENTRIES, FALLBACK_SECONDS, clock)
        self.prefixes = LRUCache[tuple[str, bytes], Pace](ENTRIES)  # by tenant and cache entry; those that we may mark
        self.prefixes_sent_at = LRUCache[tuple[str, str, bytes], float](ENTRIES)  # by tenant, model and digest; all
        self.allowances = LRUCache[tuple[str, str], float](ENTRIES)  # by tenant and model: what markers may yet lose
        self.failed_summaries = LRUCache[bytes, bool](ENTRIES)  # by key
        # By tenant and model: how many summaries have failed in a row, and until when none is tried.
        self.summary_failures = LRUCache[tuple[str, str], tuple[int, float]](ENTRIES)


@dataclass(frozen=True)
class Wishes:
    """What a request's headers ask for, and say of it."""

    off: bool = False  # make no new edits
    focus: str | None = None  # summarise now, with this focus
    budget: int | None = None
    long_context: bool = False
    claude_code: bool = False
    subscription: bool = False  # the credential is a login, and not an API key
    regional: bool = False  # it goes to a cloud's endpoint for one region, which costs more
    side: bool = False  # the client makes it beside its conversation, such as for a suggestion


@dataclass(frozen=True)
class Facts:
    request: Request
    known: Known
    shared: Shared
    wishes: Wishes = field(default_factory=Wishes)
    pins: tuple[str, ...] = ()  # of its session
    folder: str | None = None  # where the agent can read archived results
