"""`compact-proxy sessions` and `compact-proxy delete`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.display import outcome, say, unpriced
from proxy.cli.options import STORE, AsJson, Tenant, User, with_settings
from proxy.cli.terminal import (
    LIST_PRICES,
    Failure,
    agrees,
    count,
    dollars,
    one_line,
    print_json,
    program,
    shortened,
    tell,
)
from proxy.messages.codec import Json
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.store.database import Database
    from proxy.store.reading import Reader
    from proxy.web.shapes import Session

TITLE_CHARS = 76
MOST_INDENTS = 6


@with_settings(STORE)
def sessions(
    settings: Settings,
    words: Annotated[list[str] | None, typer.Argument(help="Words to find in the id, title or model.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many to list.")] = 20,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, the last active first.

    Example: compact-proxy sessions --limit 5 invoices
    """
    from proxy.cli.reading import full_name, narrowed, opened, place
    from proxy.web.reports import session_page

    with opened(settings) as reader:
        page = session_page(
            narrowed(reader, tenant, user), limit, text=one_line(" ".join(words or [])), order="active", nest=True
        )
        shared = reader.namesakes([each.id for each in page.data])
    if as_json:
        print_json(page.model_dump(mode="json"))
        return
    several_owners = len({each.owner for each in page.data}) > 1
    for each in page.data:
        name = full_name(each.tenant, each.id) if each.id in shared else each.id
        _print_session(each, name, with_owner=several_owners and not each.depth)
    if any((each.headline.priced or each.headline).saved_usd is not None for each in page.data):
        say((LIST_PRICES, "dim"))
    if page.has_more:
        say("There are more. Raise --limit to list them.")
    elif not page.data:
        hint = "matches." if tenant or user is not None else f"yet. To make one: {program()} run -- claude"
        hint = "has those words." if words else hint
        say(f"No session in {place(settings)} {hint}")


def _print_session(session: "Session", name: str, *, with_owner: bool) -> None:
    indent = "    " * min(session.depth, MOST_INDENTS)
    title = shortened(session.title, TITLE_CHARS) if session.archived else "(not archived)"
    facts = [f"{session.updated_at.astimezone():%Y-%m-%d %H:%M}", session.model, session.owner if with_owner else ""]
    figures = [
        count(session.turns, "turn"),
        count(session.compactions, "compaction"),
        f"peak {session.peak_history_tokens:,} → {session.peak_view_tokens:,} tokens",
        outcome(session.headline),
    ]
    if priced := session.headline.priced:
        figures.append(f"{dollars(priced.saved_usd)} saved")
    if session.unpriced_turns:
        figures.append(unpriced(session))
    if session.shadow_savings and not session.headline.shadow:
        figures.append(f"and its shadow turns {outcome(session.shadow_savings)}")
    say(indent, (one_line(name), "bold cyan"), ("".join(f"  {one_line(each)}" for each in facts if each), "dim"))
    say(f"{indent}  {title}")
    say((f"{indent}  {', '.join(figures)}\n", "dim"))


@with_settings([*STORE, "files_dir"])
def delete(
    settings: Settings,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A session's id, or the start of it.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Erase this end user's turns, in any session.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose it is, if two tenants use the id.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase a session and its subagents, or an end user's turns, for good.

    Example: compact-proxy delete s_1f2e
    """
    from proxy.cli.reading import narrowed, opened

    if (id is None) == (user is None):
        raise typer.BadParameter("give either a session's ID or --user")
    with opened(settings) as reader:
        reader = narrowed(reader, tenant, user)
        what, erased = _erase_user(reader, settings, yes) if id is None else _erase_session(reader, id, settings, yes)
        _purge_index(reader.database)
        if not reader.database.scrub():
            raise Failure(
                f"{what} is erased, but its text is still in SQLite's log, since another program is reading the store. "
                "It goes when the last one closes the store, or at a running proxy's next retention after that reading"
            )
    if as_json:
        print_json(erased)
    else:
        print(f"Erased {what}.")


def _erase_session(reader: "Reader", id: str, settings: Settings, yes: bool) -> tuple[str, Json]:
    from proxy.cli.reading import find
    from proxy.store.erasing import erase_family

    session = find(reader, one_line(id), settings).detail()
    subagents = len(reader.subagents(session.tenant, session.id))
    what = one_line(f"session {session.id} of {session.owner}")
    if subagents:
        what += f" and its {count(subagents, 'subagent')}"
    _confirm(what, ", ".join(filter(None, [one_line(session.title)[:TITLE_CHARS], count(session.turns, "turn")])), yes)
    erased = erase_family(reader.database, settings.files_dir, session.tenant, session.id, time.time)
    return what, {"id": session.id, "sessions": len(erased)}


def _erase_user(reader: "Reader", settings: Settings, yes: bool) -> tuple[str, Json]:
    from proxy.cli.reading import place
    from proxy.store.erasing import erase_user
    from proxy.store.totals import Period
    from proxy.web.owners import owner

    tenant, user = reader.tenant, reader.user
    totals = Period(reader.database, tenant, user=user).totals()
    if not (tenant and user and totals["turns"]):
        raise Failure(f"there is no user {user!r} in {place(settings)}; `{program()} stats --by user` lists them")
    what = one_line(f"user {owner(tenant, [user])}")
    _confirm(what, f"{count(totals['turns'], 'turn')} in {count(totals['sessions'], 'session')}", yes)
    erased = erase_user(reader.database, settings.files_dir, tenant, user, time.time())
    return what, {"id": user, "sessions": len(erased), "turns": sum(erased.values())}


def _confirm(what: str, about: str, yes: bool) -> None:
    if not yes and not agrees(f"Erase {what} ({about})? This cannot be undone."):
        raise Failure("nothing was erased; --yes erases without asking")


def _purge_index(database: "Database") -> None:
    from proxy.store.database import StoreError
    from proxy.store.search import index

    try:
        for _ in index.purging(database):
            pass
    except StoreError as error:
        tell(f"hashes of its words stay in the search index until a proxy can take them out: {error}")
