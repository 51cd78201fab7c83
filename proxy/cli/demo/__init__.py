"""`compact-proxy demo`: a scripted agent works through the real proxy, against the simulator."""

import os
from contextlib import ExitStack
from typing import Annotated

import typer

from proxy.cli.options import DEMO, AsJson, with_settings
from proxy.cli.serve import open_app
from proxy.cli.terminal import command_in, print_json, show_command
from proxy.settings import Settings

WINDOW_TOKENS = 12_000
INPUT_USD = 2  # the simulated model has no list price
# About a tenth of the defaults, so that a short task meets every stage.
LIMITS = {"budget_tokens": 8_000, "spill_batch_chars": 30_000, "spill_result_chars": 3_000, "keep_results": 1}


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
    from proxy.cli.demo import agent, chart, story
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
            played = agent.play(url, token, sim)
        page = f"{url_of(listener)}/ui#token={token}&session={DEMO}" if listener else None
        if as_json:
            print_json(played.model_dump(mode="json") | {"data_dir": str(own.data_dir), "page": page})
        else:
            command = show_command(played.session.id, own.data_dir)
            to_page = f"{page}  (Ctrl-C ends it)" if page else command_in(settings.data_dir, "demo", "--serve")
            chart.print_demo(played, LIMITS["budget_tokens"], WINDOW_TOKENS, INPUT_USD, command, to_page)
        if listener:
            print(end="", flush=True)
            server(open_app(own), grace_seconds=1).run([listener])
