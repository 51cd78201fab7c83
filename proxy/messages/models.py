"""The one table of what is known of each model. Settings override it."""

import re
from dataclasses import dataclass

# Anthropic, Vertex, Bedrock and gateways put different things around a name, and some write `4.5` for `4-5`:
# claude-haiku-4-5-20251001, claude-haiku-4-5@20251001, us.anthropic.claude-haiku-4-5-20251001-v1:0,
# anthropic/claude-haiku-4.5. Some put the version first: claude-4.5-haiku.
FAMILY = r"(?P<family>opus|sonnet|haiku|fable|mythos)"
VERSION = r"(?P<major>\d)(?:[-.](?P<minor>\d))?(?!\d)"
SPELLINGS = [re.compile(f"claude-{FAMILY}-{VERSION}"), re.compile(f"claude-{VERSION}-{FAMILY}")]

STANDARD_WINDOW, LONG_WINDOW = 200_000, 1_000_000
FAST_PREMIUM, REGION_PREMIUM = 2, 1.1  # each multiplies every price


@dataclass(frozen=True)
class Model:
    window: int | None = None
    input_usd: float | None = None  # for a million tokens of plain input
    cache_read: float = 0.1  # as a multiple of plain input
    long_prompt: tuple[int, float] | None = None  # above this many tokens, all prices are this many times higher
    generation: int | None = None
    takes_region: bool = True  # models before 4.6 refuse `inference_geo`
    least_cached: int = 1_024  # tokens; a marker on a shorter prompt does nothing

    @property
    def thinks_unasked(self) -> bool:
        return (self.generation or 0) >= 5


# Output costs five times input on all of these. A price that is not published is left out.
MODELS = {
    "fable-5": Model(LONG_WINDOW, 10, generation=5, least_cached=512),
    "fable-5-1": Model(LONG_WINDOW, 10, 0.025, generation=5, least_cached=512),
    "fable-5-2": Model(LONG_WINDOW, 8, 0.025, generation=5, least_cached=512),
    "mythos-5": Model(LONG_WINDOW, 10, generation=5, least_cached=512),
    "mythos-5-1": Model(LONG_WINDOW, 10, 0.025, generation=5, least_cached=512),
    "mythos-5-2": Model(LONG_WINDOW, 8, 0.025, generation=5, least_cached=512),
    "opus-5": Model(LONG_WINDOW, 5, generation=5, least_cached=512),
    "opus-5-5": Model(LONG_WINDOW, 4, 0.05, generation=5, least_cached=512),
    "opus-5-6": Model(LONG_WINDOW, 4, 0.05, generation=5, least_cached=512),
    "sonnet-5": Model(LONG_WINDOW, 2, generation=5),
    "sonnet-5-5": Model(LONG_WINDOW, 2, 0.05, generation=5, least_cached=512),
    "sonnet-5-6": Model(LONG_WINDOW, 2, 0.05, generation=5, least_cached=512),
    "haiku-5-5": Model(LONG_WINDOW, 0.1, long_prompt=(100_000, 5), generation=5, least_cached=512),
    "opus-4": Model(STANDARD_WINDOW, 15, generation=4, takes_region=False),
    "opus-4-1": Model(STANDARD_WINDOW, 15, generation=4, takes_region=False),
    "opus-4-5": Model(STANDARD_WINDOW, 5, generation=4, takes_region=False, least_cached=4_096),
    "opus-4-6": Model(LONG_WINDOW, 5, generation=4, least_cached=4_096),
    "opus-4-7": Model(LONG_WINDOW, 5, generation=4, least_cached=2_048),
    "opus-4-8": Model(LONG_WINDOW, 5, generation=4),
    "sonnet-4": Model(STANDARD_WINDOW, 3, generation=4, takes_region=False),
    "sonnet-4-5": Model(STANDARD_WINDOW, 3, generation=4, takes_region=False),
    "sonnet-4-6": Model(LONG_WINDOW, 3, generation=4),
    "haiku-4-5": Model(STANDARD_WINDOW, 1, generation=4, takes_region=False, least_cached=4_096),
}


def model_named(name: str) -> Model:
    """Look a model up by any spelling of its name. One that is not in the table gets what its generation implies."""
    match = next(filter(None, (spelling.search(name.lower()) for spelling in SPELLINGS)), None)
    if not match:
        return Model()
    minor, generation = match["minor"], int(match["major"])
    listed = f"{match['family']}-{generation}" + (f"-{minor}" if minor and minor != "0" else "")
    if generation < 5:
        return MODELS.get(listed) or Model(STANDARD_WINDOW, generation=generation, takes_region=False)
    return MODELS.get(listed) or Model(generation=generation)
