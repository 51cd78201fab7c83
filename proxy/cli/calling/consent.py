"""The question before spending."""

from typing import Annotated

import typer

from proxy.cli.terminal import Failure, ask, can_ask, tell

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")]


def confirm(plan: str) -> None:
    """States the plan, and ends the command unless the user agrees to it."""
    if not can_ask():
        raise Failure(f"{plan} Nothing was sent: there is no terminal to ask on, so add --yes.")
    tell(plan)
    if ask("Go on? [y/N]").lower() not in ("y", "yes"):
        raise Failure("nothing was sent")
