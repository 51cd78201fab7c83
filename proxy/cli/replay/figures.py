"""What one playing of a conversation came to."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from proxy.cli.terminal import Costs, known_sum
from proxy.planner.record import Decision


@dataclass(frozen=True)
class Figures:
    peak_tokens: int
    cost: float  # in tokens of plain input
    cost_usd: float | None
    compactions: int = 0
    summaries: int = 0
    pings: int = 0
    repeated: int = 0  # lines and names that replies repeat from earlier
    missed: int = 0  # those of them that the view no longer showed
    decisions: list[Decision | None] = field(default_factory=list)  # one for each turn

    @property
    def out_of_sight(self) -> float:
        return self.missed / self.repeated if self.repeated else 0

    def against(self, direct: "Figures") -> Costs:
        return Costs(self.cost, direct.cost, self.cost_usd, direct.cost_usd)

    @classmethod
    def together(cls, parts: Sequence["Figures"]) -> "Figures":
        return cls(
            peak_tokens=max((part.peak_tokens for part in parts), default=0),
            cost=sum(part.cost for part in parts),
            cost_usd=known_sum(part.cost_usd for part in parts),
            compactions=sum(part.compactions for part in parts),
            summaries=sum(part.summaries for part in parts),
            pings=sum(part.pings for part in parts),
            repeated=sum(part.repeated for part in parts),
            missed=sum(part.missed for part in parts),
            decisions=[decision for part in parts for decision in part.decisions],
        )
