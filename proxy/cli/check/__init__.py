"""`compact-proxy check`: try what the proxy assumes of the API, with the user's own key."""

from collections import Counter
from typing import Annotated

import typer

from proxy.cli.calling.consent import Yes, confirm
from proxy.cli.calling.destination import DEFAULT_MODEL, RouteName, destination
from proxy.cli.options import AsJson, with_settings
from proxy.cli.terminal import tell
from proxy.settings import Settings

PRICES = ["cache_read_price", "cache_write_price", "cache_write_1h_price"]
# Those that a failing line can name are among them, so that the check can be run again with its advice.
SETTINGS = ["upstream", "upstream_timeout", "own_tools", "summary", "summary_model", "window_tokens", *PRICES]
SETTINGS += ["add_cache_markers", "keep_warm"]


@with_settings(SETTINGS)
def check(
    settings: Settings,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The model to try. Unset, {DEFAULT_MODEL}.")
    ] = None,
    route: Annotated[
        RouteName | None, typer.Option(help="The route to try. Unset, the one that Claude Code is switched to.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Try each thing that the proxy assumes of your upstream, with your own key. It stores nothing.

    The key comes from ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN. An ANTHROPIC_BASE_URL becomes the upstream, unless you
    set another. On Vertex the token is ANTHROPIC_AUTH_TOKEN, and on Bedrock AWS_BEARER_TOKEN_BEDROCK.

    Example: compact-proxy check --model claude-sonnet-5-5
    """
    from proxy.cli.calling.api import Api
    from proxy.cli.check import report
    from proxy.cli.check.trials import Trials

    to = destination(route, settings, model)
    settings, model = to.settings, to.model
    with Api(to) as api:
        plan = report.plan(model, api.origin)
        if not yes:
            confirm(plan)
        trials, lines = Trials(api, model, settings.policy(model)), []
        if yes:  # only now that upstream has answered, so that a bad key is one line and no more
            tell(plan)
        for line in trials.run():
            lines.append(line)
            if not as_json:
                report.print_line(line)
    results = Counter(line.result for line in lines)
    passed = (
        not results["fails"] and results["holds"] > 1
    )  # an upstream that fails every turn can still word one refusal
    if as_json:
        report.print_as_json(lines, model, api, passed=passed)
    else:
        report.print_ending(lines, model, api)
    raise typer.Exit(0 if passed else 1)
