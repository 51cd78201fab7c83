"""Settings as flags, made from their one definition."""

import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from proxy.compaction.policy import Policy
from proxy.settings import Settings, load

EVERY_SETTING = [name for name in Settings.model_fields if name != "models"]
STORE = ("data_dir", "database_url")
DEMO = "demo"  # names the demo's session, and its folder under the data folder
# The other flags work too, but are left out of --help.
COMMON = (
    *("host", "port", "upstream", "sign_aws", "data_dir", "database_url", "archive", "read_token"),
    *("preset", "shadow", "budget_tokens", "window_tokens", "keep_warm"),
)
MORE = "The other settings in docs/reference.md are flags too: keep_results is --keep-results."

Command = Callable[..., None]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant's.")]
User = Annotated[str | None, typer.Option(metavar="ID", help="Only this end user's, as metadata.user_id names them.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def with_settings(names: Iterable[str] = EVERY_SETTING) -> Callable[[Command], Command]:
    """Give a command `--config` and a flag for each of these settings. It gets them as its `settings` argument."""
    config = Annotated[Path | None, typer.Option(help="A TOML file of settings.", metavar="FILE")]
    flags = {"config": config} | {name: _flag(name) for name in sorted(names, key=lambda n: n in Policy.model_fields)}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            command(settings=load(**{name: given.pop(name) for name in flags}), **given)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in flags.items()
        ]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in [*own, *added]}
        return run

    return decorate


def flag_name(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _flag(name: str) -> Any:
    """Values stay text, so that flags, variables and the file are all checked in one place."""
    field = Settings.model_fields[name]
    default = field.get_default(call_default_factory=True)
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    unit = "MINUTES" if name == "keep_warm" else name.rpartition("_")[2].upper()
    option = typer.Option(
        help=f"{field.description}  [default: {default}]" if default and default is not True else field.description,
        metavar=None if field.annotation is bool else "|".join(choices) or unit,
        show_default=False,
        hidden=name not in COMMON,
    )
    return Annotated[(bool if field.annotation is bool else str) | None, option]
