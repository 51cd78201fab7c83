"""`compact-proxy search`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.display import say
from proxy.cli.options import STORE, AsJson, Tenant, User, with_settings
from proxy.cli.terminal import command_in, count, one_line, print_json, shortened, tell
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.store.database import Database
    from proxy.web.search import Hit, Hits

QUIET_SECONDS = 1  # indexing that takes longer is announced
TITLE_CHARS = 60


@with_settings(STORE)
def search(
    settings: Settings,
    words: Annotated[list[str], typer.Argument(help="Whole words. Case and accents are ignored.")],
    limit: Annotated[int, typer.Option(min=1, max=1_000, help="How many to list.")] = 20,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Find the messages that have all these words, in any session.

    Example: compact-proxy search ReadTimeout utils/date.ts
    """
    from proxy.cli.reading import narrowed, opened
    from proxy.web.search import check, hits

    typed = " ".join(words)
    with opened(settings) as reader:
        check(typed)
        reader = narrowed(reader, tenant, user)
        _catch_up(reader.database)
        found = hits(reader, typed, limit, 0, None)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        _print_hits(found, settings)


def _catch_up(database: "Database") -> None:
    from proxy.store.database import StoreError
    from proxy.store.search import index

    started, told = time.monotonic(), False
    try:
        for _ in index.catching_up(database):
            if not told and time.monotonic() - started > QUIET_SECONDS:
                tell(f"indexing {count(index.pending_turns(database, None), 'more turn')} first; this is done once")
                told = True
    except StoreError as error:
        tell(f"the search leaves out {count(index.pending_turns(database, None), 'turn')} not yet indexed: {error}")


def _print_hits(found: "Hits", settings: Settings) -> None:
    from proxy.cli.reading import place

    several_tenants = len({hit.tenant for hit in found.data}) > 1
    for hit in found.data:
        name = f"{hit.tenant}/{hit.session}" if several_tenants else hit.session
        where = f"  {hit.ref}, branch {hit.turn}" + (f", part {hit.part}" if (hit.part or 0) > 1 else "")
        say(
            (one_line(name), "bold cyan"),
            where,
            (f"  {hit.at.astimezone():%Y-%m-%d %H:%M}  {shortened(hit.title, TITLE_CHARS)}", "dim"),
        )
        say("  ", *_marked(hit), "\n")
    if found.has_more:
        say("There are more. Add a word, or raise --limit.")
    if first := next(iter(found.data), None):
        wanted = f"{first.tenant}/{first.session}", "--branch", str(first.turn), "--ref", first.ref
        command = command_in(settings.data_dir, "show", *wanted, has_database=bool(settings.database_url))
        say((f"To read the first: {command}", "dim"))
    else:
        say(f"No message in {place(settings)} has all those words. Only whole words match.")


def _marked(hit: "Hit") -> list[tuple[str, str]]:
    parts, shown = [], 0
    for start, end in hit.marks:
        parts += [(hit.snippet[shown:start], ""), (hit.snippet[start:end], "bold yellow")]
        shown = end
    return [*parts, (hit.snippet[shown:], "")]
