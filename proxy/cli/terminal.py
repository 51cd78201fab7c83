"""Plain output and questions, and the words for counts, dollars and commands to type."""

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
    from proxy.web.shapes import Savings

LIST_PRICES = "Dollars are at list prices."
NEEDS_A_KEY = "The saving needs an API key or a cloud: a subscription login is only forwarded."

# Control characters but for tab and newline, and those that reorder the text around them.
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Failure(Exception):
    """Ends a command with this one line."""


def inert(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal does not obey them."""
    return ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def shortened(text: str, chars: int) -> str:
    line = one_line(text)
    return f"{line[:chars]}…" if len(line) > chars else line


def tell(message: object) -> None:
    """Prints a line on standard error, which leaves the output free to be piped."""
    print(f"compact-proxy: {one_line(str(message))}", file=sys.stderr, flush=True)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(question: str) -> str:
    """Asks on standard error. The answer is empty if the input has ended."""
    print(question, end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip() if sys.stdin else ""


def agrees(question: str) -> bool:
    return ask(f"{question} [y/N]").lower() in ("y", "yes")


def print_json(value: object) -> None:
    """Prints one line, in UTF-8 whatever the locale, with control characters escaped."""
    text = ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", encode(value).decode())
    sys.stdout.buffer.write(text.encode() + b"\n")


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


class Costs(NamedTuple):
    """The cost with the proxy and without: in tokens of plain input, and in dollars where those are known."""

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
    def saved_usd(self) -> float | None:
        return None if self.cost_usd is None or self.direct_cost_usd is None else self.direct_cost_usd - self.cost_usd

    @property
    def ratio(self) -> float | None:
        """The cost over the direct cost. It goes by dollars where they are known, since models differ in price."""
        if self.cost_usd is not None and self.direct_cost_usd:
            return self.cost_usd / self.direct_cost_usd
        return self.cost / self.direct_cost if self.direct_cost else None


def saving(costs: Costs) -> str:
    """The saving as a share of the cost with no proxy. It is negative where the proxy cost more."""
    return f"{0 if costs.ratio is None else round(100 * (1 - costs.ratio))}%"


def known_sum(amounts: Iterable[float | None]) -> float | None:
    """The sum, or None if any amount is unknown."""
    given = list(amounts)
    return None if None in given else sum(filter(None, given))


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"-${-amount:,.2f}" if round(amount, 2) < 0 else f"${abs(amount):,.2f}"


def verdict(costs: Costs, *, shadow: bool = False) -> str:
    """A saving or a loss in words, such as "saved about 40% ($1.20)"."""
    share = saving(costs)
    loss = share.startswith("-")
    words = f"cost about {share[1:]} more" if loss else f"saved about {share}"
    if (saved := costs.saved_usd) is not None:
        words += f" ({dollars(-saved if loss else saved)})"
    return f"would have {words}" if shadow else words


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


def command_in(data_dir: Path, *arguments: str, has_database: bool = False) -> str:
    """What to type to run a command on this store. A database's URL is not repeated, since it may hold a password."""
    words = [program(), *map(shlex.quote, arguments)]
    if data_dir != load().data_dir:
        if data_dir.is_relative_to(Path.home()):
            words += ["--data-dir", f"~/{shlex.quote(str(data_dir.relative_to(Path.home())))}"]
        else:
            words += ["--data-dir", shlex.quote(str(data_dir))]
    return " ".join([*words, "--database-url …"] if has_database else words)
