"""The numbers that compaction goes by. Each is a setting, and can differ by model."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

NEED_A_BUDGET = ("target_share", "growth_share", "idle_share", "fit_to", "snip_over_messages")

Share = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[
    list[str], BeforeValidator(lambda given: given.replace(",", " ").split() if isinstance(given, str) else given)
]


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    budget_tokens: PositiveInt | None = None
    """Cut when the messages after the opening are larger than this. Unset, the proxy cuts when that pays."""
    budget_chars: PositiveInt | None = None
    """A budget in characters of the messages as JSON, in place of the one in tokens."""
    window_tokens: PositiveInt | None = None
    """The model's context window. Unset, it comes from the table of models, or from a refusal."""
    target_share: Annotated[float, Field(gt=0, le=1)] = 0.42
    """With a budget, cut down to this share of it."""
    growth_share: Share = 0.15
    """With a budget, the view must grow by this share of it between cuts."""
    idle_share: Share = 0.7
    """With a budget and an expired cache, cut a view that is over this share of the budget."""
    fit_to: Literal["target", "budget"] = "target"
    """With a budget, the fit and summary stages run while the view is over this."""

    spill_batch_chars: PositiveInt = 200_000
    """Spill when the newest batch of results is larger than this."""
    spill_result_chars: PositiveInt = 30_000
    """Spill only results larger than this."""
    spill_preview_chars: NonNegativeInt = 2_000
    """How much of a spilled result stays."""
    head_messages: PositiveInt = 3
    """Snip keeps up to this many messages at the start."""
    tail_messages: PositiveInt = 46
    """Snip keeps up to this many messages at the end."""
    snip_over_messages: PositiveInt | None = None
    """With a budget, snip by count in place of size: whenever the view has more messages than this."""
    keep_results: NonNegativeInt = 3
    """This many of the latest results that the model has seen are not stubbed."""
    stub_min_chars: NonNegativeInt = 120
    """Results up to this size are not stubbed."""
    fit_preview_chars: NonNegativeInt = 1_000
    """How much of a fitted result stays."""

    tail_share: Share = 0.33
    """The tail's share of the target."""
    head_share: Share = 0.15
    """The head's share of the target. Past it, only the opening stays."""
    user_share: Share = 0.3
    """The share of the target for a person's earlier words. Short ones may run over it."""
    done_share: Share = 0.2
    """The share of the target for the record of what was done."""
    names_share: Share = 0.1
    """The index's share of the target. It never takes more than 5% of the carry-over."""
    working_files: NonNegativeInt = 10
    """How many of the files most in use make the working set, as far as there is room."""
    protected_tools: Names = ["skill"]
    """Tools whose results stay in view, by name, in any case."""
    protected_tokens: NonNegativeInt = 5_000
    """How much of each protected result stays."""
    protected_total_tokens: NonNegativeInt = 25_000
    """How much stays of all protected results together."""

    summary: bool = True
    """Ask a model for summaries. Off, code alone shortens the carry-over."""
    summary_model: str | None = None
    """The model that writes summaries. Unset, the conversation's own does, which reads the cache."""
    summary_prompt: str | None = None
    """What to ask for, in place of the usual sections. The guard is always sent."""
    summary_tokens: PositiveInt = 4_000
    """The length to ask for, at most."""
    summary_timeout: PositiveFloat = 120
    """Seconds that a turn waits for a summary."""
    summary_failures: PositiveInt = 3
    """After this many failures in a row, summaries pause."""
    summary_pause: NonNegativeFloat = 300
    """Seconds that summaries pause for."""
    prepare_share: Share = 0.85
    """At this share of the budget or the ceiling, a summary that will be needed is made in the background."""
    reactive_messages: PositiveInt = 5
    """How many of the last messages a reactive or requested compaction keeps."""

    own_tools: Literal["auto", "always", "never"] = "auto"
    """When the model gets recall_history and compact: `auto` is with the first cut, and `always` is from the first
    request, even for a client that has no tools."""
    hidden_rounds: PositiveInt = 8
    """How many times in one reply the proxy answers its own tools."""
    recall_page_chars: PositiveInt = 20_000
    """The size of a recalled page."""
    add_cache_markers: bool = True
    """Add cache markers where a read is likely, unless the client marks its messages itself."""
    keep_warm: NonNegativeFloat | None = None
    """Minutes to keep a paused cache warm. Unset, only while a tool runs; 0 is never."""

    input_usd: NonNegativeFloat | None = None
    """Dollars for a million tokens of plain input, before the premiums for fast mode and regions. Unset, it comes from
    the table of models."""
    cache_read_price: NonNegativeFloat = 0.1
    """The price of a cache read, as a multiple of plain input. The table of models has lower ones for some."""
    cache_write_price: NonNegativeFloat = 1.25
    """The price of a five-minute cache write."""
    cache_write_1h_price: NonNegativeFloat = 2
    """The price of a one-hour cache write."""
    output_price: NonNegativeFloat = 5
    """The price of output."""

    @property
    def states_budget(self) -> bool:
        return bool(self.budget_tokens or self.budget_chars)

    def in_effect(self) -> "Policy":
        """With no budget stated, the settings that need one are at their defaults."""
        if self.states_budget or self.model_fields_set.isdisjoint(NEED_A_BUDGET):
            return self
        return self.model_copy(update={name: Policy.model_fields[name].default for name in NEED_A_BUDGET})

    def with_budget(self, tokens: int | None) -> "Policy":
        return self.model_copy(update={"budget_tokens": tokens, "budget_chars": None}) if tokens else self


PRESETS: dict[str, dict[str, Any]] = {
    "balanced": {},
    "classic": {
        "budget_chars": 50_000,
        "target_share": 0.8,
        "growth_share": 0,
        "idle_share": 1,
        "fit_to": "budget",
        "snip_over_messages": 50,
        "own_tools": "always",
    },
}
