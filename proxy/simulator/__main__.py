"""`python -m proxy.simulator`: an upstream that needs no key."""

from typing import Annotated

import typer
import uvicorn

from proxy.simulator import Simulator, tool_loop


def main(
    host: str = "127.0.0.1",
    port: int = 8485,
    window: Annotated[int, typer.Option(min=1, help="The longest prompt accepted, in tokens.")] = 200_000,
    calls: Annotated[int, typer.Option(min=0, help="Tool calls before each answer.")] = 40,
) -> None:
    """Serve a stand-in for the Messages API, whose model keeps calling the request's first tool and then answers."""
    uvicorn.run(Simulator(tool_loop(calls), window=window, record=False), host=host, port=port)


if __name__ == "__main__":
    typer.run(main)
