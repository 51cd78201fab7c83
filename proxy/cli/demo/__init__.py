"""`compact-proxy demo`: a scripted agent works through the real proxy, against the simulator."""

import os
from contextlib import ExitStack
from typing import Annotated

import typer

from proxy.cli.display import fact, say
from proxy.cli.options import DEMO, AsJson, with_settings
from proxy.cli.serve import open_app
from proxy.cli.terminal import LIST_PRICES, Costs, command_in, dollars, print_json, show_command, verdict
from proxy.messages.codec import Json
from proxy.settings import Settings

WINDOW_TOKENS = 12_000
INPUT_USD = 2  # the simulated model has no list price
# About a tenth of the defaults, so that a short task meets every stage.
LIMITS = {"budget_tokens": 8_000, "spill_batch_chars": 30_000, "spill_result_chars": 3_000, "keep_results": 1}
BAR, STEP = 14, 20  # the widths of two columns


@with_settings(["data_dir"])
def demo(
    settings: Settings,
    serve: Annotated[bool, typer.Option("--serve", help="Stay up afterwards, and print a link to the page.")] = False,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address for --serve.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="NUMBER", help="The port for --serve. 0 takes a free one.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Watch an agent's conversation being compacted, with no key and no network.

    Its session is kept apart from yours, in `demo` under the data folder.

    Example: compact-proxy demo --serve
    """
    from proxy.cli.demo import story
    from proxy.simulator import Simulator, serving, tool_loop
    from proxy.web.access import admin_token
    from proxy.web.server import listen, server, url_of

    os.environ["no_proxy"] = "*"  # or the way to the simulator would lead through the user's HTTP proxy
    os.umask(0o077)  # the data folder may be made on the way to the demo's
    sim = Simulator(tool_loop(), summariser=story.summarise, window=WINDOW_TOKENS, record=False)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port)) if serve else None
        upstream = stack.enter_context(serving(sim))
        own = Settings.model_validate(
            {"upstream": upstream, "data_dir": settings.data_dir / DEMO, "input_usd": INPUT_USD, **LIMITS}
        )
        token = admin_token(own)
        with serving(open_app(own)) as url:
            played = story.play(url, token, sim)
        page = f"{url_of(listener)}/ui#token={token}&session={DEMO}" if listener else None
        if as_json:
            print_json(played | {"data_dir": str(own.data_dir), "page": page})
        else:
            _print_chart(played["session"], played["turns"])
            fact("Transcript", show_command(DEMO, own.data_dir))
            fact("The page", f"{page}  (Ctrl-C ends it)" if page else command_in(settings.data_dir, "demo", "--serve"))
        if listener:
            print(end="", flush=True)
            server(open_app(own), grace_seconds=1).run([listener])


def _print_chart(session: Json, turns: list[Json]) -> None:
    peak, budget = session["peak_history_tokens"], LIMITS["budget_tokens"]
    say(("A scripted agent fixes a rounding bug, through the proxy, against a simulated API.", "bold"))
    say((f"Sizes are in tokens. The budget is {budget:,}, and the model's window is {WINDOW_TOKENS:,}.\n", "dim"))
    say((f"{'':3}{'new in this turn':{STEP}}{'history':>8}{'view':>8}  {'█ sent ░ saved':{BAR}}  the proxy", "dim"))
    for turn in turns:
        whole = max(1, round(BAR * turn["history_tokens"] / peak))
        sent, events = min(whole, max(1, round(BAR * turn["view_tokens"] / peak))), _events(turn)
        say(
            (f"{turn['turn']:2} ", "dim"),
            f"{turn['step']:{STEP}}{turn['history_tokens']:8,}",
            (f"{turn['view_tokens']:8,}  ", "bold"),
            ("█" * sent, "cyan"),
            ("░" * (whole - sent), "dim"),
            (" " * (BAR - whole + 2) + events if events else "", "yellow"),
        )
    say()
    costs = Costs(*(session["savings"][name] for name in Costs._fields))
    fact("Peak size", f"{session['peak_view_tokens']:,} tokens, for a history of {peak:,}")
    fact("Estimate", f"{verdict(costs)} on input, net of summaries and recalls")
    fact("Price", f"{dollars(INPUT_USD)} for a million tokens of input, as the simulated model's list price")
    say((LIST_PRICES, "dim"))


def _events(turn: Json) -> str:
    done = [stage for stage in turn["stages"] if stage != "reactive"]
    stages = ", ".join([*done, "recall"] if turn["recalls"] else done)
    if turn["stages"] and turn["hidden_rounds"] > turn["recalls"]:  # the model saw the view, and then called compact
        return f"compact → {stages}, to {turn['sent_tokens']:,}"
    return f"refused → {stages}" if turn["refusals"] else stages
