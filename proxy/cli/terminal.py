"""What the commands share in talking to a terminal. Nothing here needs Rich."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from proxy.messages.codec import encode
from proxy.settings import Settings, load

if TYPE_CHECKING:
    from proxy.web.shapes import Decision, Savings

LIST_PRICES = "Dollars are at list prices."
NEEDS_A_KEY = "The saving needs an API key or a cloud: a subscription login is only forwarded."

# Control characters but for tab and newline, and those that reorder the text around them.
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Failure(Exception):
    """Ends a command with this one line."""


def inert(text: str) -> str:
    """With all that a terminal would obey spelled out instead."""
    return ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def tell(message: object) -> None:
    """On standard error, which leaves the output to be piped."""
    print(f"compact-proxy: {one_line(str(message))}", file=sys.stderr, flush=True)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(question: str) -> str:
    """On standard error, like `tell`. The answer is empty where the input has ended."""
    print(question, end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip() if sys.stdin else ""


def print_json(value: object) -> None:
    """On one line, in UTF-8 whatever the locale, and as harmless to a terminal as `inert` text."""
    text = ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", encode(value).decode())
    sys.stdout.buffer.write(text.encode() + b"\n")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Costs(NamedTuple):
    """With the proxy and without: in tokens of plain input, and in dollars where those are known."""

    cost: float
    direct_cost: float
    cost_usd: float | None
    direct_cost_usd: float | None

    @classmethod
    def of(cls, *savings: "Savings") -> "Costs":
        tokens = sum(each.cost for each in savings), sum(each.direct_cost for each in savings)
        usd = known_sum(each.cost_usd for each in savings), known_sum(each.direct_cost_usd for each in savings)
        return cls(*tokens, *usd)

    @property
    def ratio(self) -> float | None:
        """Of the dollars where they are known, since models differ in price."""
        if self.cost_usd is not None and self.direct_cost_usd:
            return self.cost_usd / self.direct_cost_usd
        return self.cost / self.direct_cost if self.direct_cost else None


def saving(costs: Costs) -> str:
    """As a share of the cost with no proxy. It is negative where the proxy cost more."""
    return f"{0 if costs.ratio is None else round(100 * (1 - costs.ratio))}%"


def known_sum(amounts: Iterable[float | None]) -> float | None:
    """None if any of them is unknown."""
    total = 0.0
    for amount in amounts:
        if amount is None:
            return None
        total += amount
    return total


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"{'-' * (round(amount, 2) < 0)}${abs(amount):,.2f}"


def verdict(costs: Costs, *, shadow: bool = False) -> str:
    """A saving or a loss, as every sentence words it."""
    share = saving(costs)
    loss = share.startswith("-")
    words = f"cost about {share[1:]} more" if loss else f"saved about {share}"
    if costs.cost_usd is not None and costs.direct_cost_usd is not None:
        words += f" ({dollars((costs.direct_cost_usd - costs.cost_usd) * (-1 if loss else 1))})"
    return f"would have {words}" if shadow else words


def why_cut(decision: "Decision") -> str:
    """The reason, with the numbers that it went by."""
    sizes = f"size {decision.size:,}, limit {decision.limit:,}, target {decision.target:,}"
    return f"{decision.reason}: {sizes}, rent {decision.rent:,}, price {decision.price:,}"


def budget(settings: Settings) -> str:
    policy = settings.policy("")
    if not policy.states_budget:
        return "cutting when it pays"
    if policy.budget_chars:
        return f"a budget of {policy.budget_chars:,} characters"
    return f"a budget of {policy.budget_tokens:,} tokens"


def program() -> str:
    """What to type to run us again. A virtual environment is often not on PATH."""
    started, on_path = Path(sys.argv[0]), shutil.which("compact-proxy")
    if started.name == "__main__.py":
        return shlex.join([sys.executable, "-m", "proxy"])
    return "compact-proxy" if on_path and Path(on_path).resolve() == started.resolve() else shlex.quote(sys.argv[0])


def show_command(session: str, data_dir: Path) -> str:
    """What to type to read a session."""
    return command_in(data_dir, "show", session)


def command_in(data_dir: Path, *arguments: str) -> str:
    words = [program(), *map(shlex.quote, arguments)]
    if data_dir != load().data_dir:
        at_home = data_dir.is_relative_to(Path.home())
        folder = data_dir.relative_to(Path.home()) if at_home else data_dir
        words += ["--data-dir", "~/" * at_home + shlex.quote(str(folder))]
    return " ".join(words)
