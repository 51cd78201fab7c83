"""All that the planner is told. It can learn nothing in any other way."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache, TTLCache

from proxy.compaction.policy import Policy
from proxy.messages.request import Request
from proxy.planner.known import Known

LESSON_SECONDS = 86_400  # a learned window lapses, since a plan or a beta can widen it
ENTRIES = 10_000


class Shared:
    """What is the same for all turns, and what one conversation learns of upstream for the others."""

    def __init__(self, policy: Callable[[str], Policy], clock: Callable[[], float]) -> None:
        self.policy, self.clock = policy, clock
        self.windows = TTLCache[tuple[str, str, bool], int](ENTRIES, LESSON_SECONDS, clock)  # by tenant, model, beta
        # By tenant and model: how many summaries have failed in a row, and until when none is tried.
        self.summary_failures = LRUCache[tuple[str, str], tuple[int, float]](ENTRIES)


@dataclass(frozen=True)
class Wishes:
    """What a request's headers ask for."""

    off: bool = False  # make no new edits
    focus: str | None = None  # summarise now, with this focus
    long_context: bool = False


@dataclass(frozen=True)
class Facts:
    request: Request
    known: Known
    shared: Shared
    wishes: Wishes = field(default_factory=Wishes)
    folder: str | None = None  # where the agent can read archived results
