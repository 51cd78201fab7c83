"""All that the planner is told. It can learn nothing in any other way."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache

from proxy.compaction.policy import Policy
from proxy.messages.request import Request
from proxy.planner.known import Known
from proxy.planner.record import Pace

ENTRIES = 10_000


class Shared:
    """What is the same for all turns, and what one conversation learns of upstream for the others."""

    def __init__(self, policy: Callable[[str], Policy], clock: Callable[[], float]) -> None:
        self.policy, self.clock = policy, clock
        # By subject and topic: a lesson of `lessons.py`, and the time at which it lapses.
        self.lessons = LRUCache[object, tuple[object, float]](10 * ENTRIES)
        # By tenant and cache entry: how often a prefix that we may mark has come back.
        self.prefixes = LRUCache[tuple[str, bytes], Pace](ENTRIES)
        # By tenant, model and digest: when any prefix was last sent, which tells its cost with no proxy.
        self.prefixes_sent_at = LRUCache[tuple[str, str, bytes], float](ENTRIES)
        self.allowances = LRUCache[tuple[str, str], float](ENTRIES)  # by tenant and model: what markers may yet lose


@dataclass(frozen=True)
class RequestOptions:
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
    options: RequestOptions = field(default_factory=RequestOptions)
    pins: tuple[str, ...] = ()  # of its session
    pinned: str = ""  # the rules for every carry-over, from the settings
    folder: str | None = None  # where the agent can read archived results
