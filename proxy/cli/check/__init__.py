"""`compact-proxy check`: try what the proxy assumes of the API, with the user's own key."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from proxy.cli.display import say
from proxy.cli.options import AsJson, with_settings
from proxy.cli.terminal import print_json, tell
from proxy.messages.usage import Usage
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.cli.check.trials import Line

DEFAULT_MODEL = "claude-haiku-5-5"  # the cheapest that binds thinking to the prompt
LIKELY_USAGES = [Usage(input=11_000, output=300)] * 19  # as if nothing were cached
STYLES = {"holds": "green", "fails": "bold red", "could not be tried": "yellow"}
PUBLIC_FIELDS = ("name", "assumption", "result", "detail", "setting")  # of a line; upstream's words are not among them
PRICES = ["cache_read_price", "cache_write_price", "cache_write_1h_price"]
# These include the settings that a failing line advises, so that the check can be run again with them.
SETTINGS = ["upstream", "upstream_timeout", "own_tools", "summary", "summary_model", "window_tokens", *PRICES]
SETTINGS += ["add_cache_markers", "keep_warm"]


@with_settings(SETTINGS)
def check(
    settings: Settings,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The model to try. Unset, {DEFAULT_MODEL}.")
    ] = None,
    route: Annotated[
        Literal["anthropic", "vertex", "bedrock"] | None,
        typer.Option(help="The route to try. Unset, the one that Claude Code is switched to."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: AsJson = False,
) -> None:
    """Try each thing that the proxy assumes of your upstream, with your own key. It stores nothing.

    The key comes from ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN. An ANTHROPIC_BASE_URL becomes the upstream, unless you
    set another. On Vertex the token is ANTHROPIC_AUTH_TOKEN, and on Bedrock AWS_BEARER_TOKEN_BEDROCK.

    Example: compact-proxy check --model claude-sonnet-5-5
    """
    from proxy.cli.calling import Api, claude_codes_route, confirm, destination
    from proxy.cli.check.trials import Trials

    chosen = route or claude_codes_route()
    model = model or (f"global.anthropic.{DEFAULT_MODEL}" if chosen == "bedrock" else DEFAULT_MODEL)
    with Api(destination(chosen, settings, model)) as api:
        plan = f"Without a cache, the check of {model} at {api.origin} takes about {api.cost(LIKELY_USAGES)}."
        if not yes:
            confirm(plan)
        trials, lines = Trials(api), []
        if yes:  # only now that upstream has answered, so that a bad key is one line and no more
            tell(plan)
        for line in trials.run():
            lines.append(line)
            if not as_json:
                _print_line(line)
    held, failed, untried = (sum(line.result == result for line in lines) for result in STYLES)
    passed = not failed and held > 1  # `too_long` alone can hold on an upstream that refuses every turn
    if as_json:
        checks = [{field: getattr(line, field) for field in PUBLIC_FIELDS} for line in lines]
        print_json(api.figures() | {"model": model, "passed": passed, "checks": checks})
    else:
        say(f"\n{held} held, {failed} failed, {untried} not tried. {api.spent()}")
    raise typer.Exit(0 if passed else 1)


def _print_line(line: "Line") -> None:
    width, remedy = max(map(len, STYLES)) + 2, f" Avoid it with {line.setting}" if line.setting else ""
    say((line.result.ljust(width), STYLES[line.result]), f"{line.assumption}: {line.detail}.", (remedy, "bold"))
    if line.said:
        say((" " * width + line.said, "dim"))
