"""`GET /stats`: totals over many sessions, whole or in groups. The `stats` command prints the same."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from fastapi import Request

from proxy.messages.errors import ApiError
from proxy.store.totals import DAY, By, Period
from proxy.web import sessions, shapes
from proxy.web.routing import private_router
from proxy.web.savings import totals

UNITS = {"m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
SPAN = re.compile(rf"([0-9]{{1,9}})([{''.join(UNITS)}])")

router = private_router()


class Spread(shapes.Shape):
    min: float
    median: float
    max: float


class CompactionStats(shapes.Shape):
    total: int
    by_trigger: dict[str, int]
    ratio: Spread | None
    """Size after, over size before."""
    pre_tokens: Spread | None


class Stats(shapes.Totals):
    sessions: int
    compactions: CompactionStats


class Group(shapes.Totals):
    """Of `user`, `day`, `model` and `tenant`, it has the one that `by` names. `savings` is always real."""

    user: str | None = None
    """Null for requests that name nobody."""
    tenants: list[str] | None = None
    """With `user`: those that have a user of this id. The row adds them up."""
    day: str | None = None
    model: str | None = None
    tenant: str | None = None
    sessions: int
    """Those with a turn in this group."""


class Groups(shapes.Shape):
    data: list[Group]


@router.get("/stats", response_model_exclude_unset=True)
def get_stats(
    request: Request, reader: sessions.Reading, by: By | None = None, since: sessions.Name = None
) -> Stats | Groups:
    """Totals over the sessions that you can read. `since` is a date, a time, or a span such as `12h` or `7d`."""
    now = request.app.state.services.clock()
    return stats(Period(reader.database, reader.tenant, start(since, now), reader.user), by)


def stats(period: Period, by: By | None) -> Stats | Groups:
    if by:
        groups = [Group(**totals(row, real_only=True)) for row in period.totals_by(by)]
        if by == "user":
            tenants = period.tenants_by_user()
            for group in groups:
                group.tenants = tenants.get(group.user, [])
        return Groups(data=groups)
    rows = period.compactions()
    compactions = CompactionStats(
        total=len(rows),
        by_trigger=Counter(row["trigger"] for row in rows),
        ratio=_spread([round(row["post_tokens"] / max(row["pre_tokens"], 1), 3) for row in rows]),
        pre_tokens=_spread([row["pre_tokens"] for row in rows]),
    )
    return Stats(**totals(period.totals()), compactions=compactions)


def start(since: str | None, now: float) -> float:
    """A time with no zone is in UTC, as the days of `by=day` are."""
    if since is None:
        return 0
    if span := SPAN.fullmatch(since):
        return now - int(span[1]) * UNITS[span[2]]
    try:
        moment = datetime.fromisoformat(since)
    except ValueError:
        forms = "a date such as 2026-03-01, a time such as 2026-03-01T09:00Z, or a span such as 30m, 12h, 7d or 2w"
        raise ApiError(400, f"since: {since!r:.60} is not {forms}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _spread(values: Sequence[float]) -> Spread | None:
    return Spread(min=min(values), median=statistics.median(values), max=max(values)) if values else None
