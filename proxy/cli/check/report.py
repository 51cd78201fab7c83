"""What `check` prints: the likely cost, a line for each assumption, and the JSON."""

from importlib.metadata import version

import msgspec

from proxy.cli.calling.api import Api
from proxy.cli.check.trials import Line
from proxy.cli.display import console, say
from proxy.cli.terminal import count, print_json
from proxy.messages.models import model_named
from proxy.messages.usage import Usage

LIKELY_REQUESTS = 19
LIKELY_USAGE = Usage(input=205_000, output=6_000)  # as if nothing were cached
WRITE_PRICE, OUTPUT_PRICE = 1.25, 5  # as multiples of plain input
STYLES = {"holds": "green", "fails": "bold red", "could not be tried": "yellow"}


def plan(model: str, origin: str) -> str:
    tokens = f"{LIKELY_USAGE.input:,} input and {LIKELY_USAGE.output:,} output tokens"
    dollars = _dollars(LIKELY_USAGE, model)
    price = (
        "This model's price is not known." if dollars is None else f"That is about ${dollars:.2f}, less with a cache."
    )
    return f"The check costs about {tokens} of {model}, in about {LIKELY_REQUESTS} requests to {origin}. {price}"


def print_line(line: Line) -> None:
    out, width = console(), max(map(len, STYLES)) + 2
    remedy = f" Avoid it with {line.setting}" if line.setting else ""
    say(out, (line.result.ljust(width), STYLES[line.result]), f"{line.assumption}: {line.detail}.", (remedy, "bold"))
    if line.said:
        say(out, (" " * width + line.said, "dim"))


def print_ending(lines: list[Line], model: str, api: Api) -> None:
    held, failed, untried = (sum(line.result == result for line in lines) for result in STYLES)
    dollars = _dollars(api.usage, model)
    spent = f"{api.usage.prompt:,} input and {api.usage.output:,} output tokens in {count(api.requests, 'request')}"
    price = "" if dollars is None else f", about ${dollars:.3f}"
    say(console(), f"\n{held} held, {failed} failed, {untried} not tried. It used {spent}{price}.")


def print_as_json(lines: list[Line], model: str, api: Api, *, passed: bool) -> None:
    """For a public bug report, so it holds no part of the upstream's URL and none of upstream's words."""
    fields = ("name", "assumption", "result", "detail", "setting")
    dollars = _dollars(api.usage, model)
    print_json(
        {
            "version": version("compact-proxy"),
            "upstream": "default" if api.is_default else "other",
            "route": api.route_name.value,
            "model": model,
            "passed": passed,
            "checks": [{field: getattr(line, field) for field in fields} for line in lines],
            "requests": api.requests,
            "tokens": msgspec.structs.asdict(api.usage),
            "cost_usd": None if dollars is None else round(dollars, 4),
        }
    )


def _dollars(usage: Usage, model: str) -> float | None:
    """At list prices for a short prompt. The usage is a sum of many, so it is not that of a long one."""
    listed = model_named(model)
    cached = usage.cache_read * listed.cache_read + usage.cache_write * WRITE_PRICE
    tokens = usage.input + cached + usage.output * OUTPUT_PRICE
    return None if listed.input_usd is None else tokens * listed.input_usd / 1_000_000
