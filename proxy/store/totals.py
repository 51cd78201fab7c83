"""Sums over turns. The costs of shadow turns are only supposed, so they are summed apart from the real ones."""

from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Label, RowMapping, func, select, true

from proxy.store.database import Database
from proxy.store.schema import PRICE_CLASSES, compactions, sessions, turns

By = Literal["user", "day", "model", "tenant"]

DAY = 86_400
GROUPS: dict[By, ColumnElement[Any]] = {
    "user": turns.c.user,
    "day": turns.c.at // DAY,
    "model": turns.c.model,
    "tenant": sessions.c.tenant,
}
COSTS = ["cost", "direct_cost", "cache_saving"]  # each is there in dollars too
SUMMED = ["hidden_rounds", "summary_calls"]
SUMMED += [f"{usage}_{kind}" for usage in ("usage", "summary_usage") for kind in PRICE_CLASSES]


def _costs(kind: str, among: ColumnElement[bool]) -> list[Label[Any]]:
    """Dollars are summed over the turns that have a price, with the proxy and without."""
    priced = turns.c.cost_usd.is_not(None) & turns.c.direct_cost_usd.is_not(None)
    unpriced = func.count(turns.c.id).filter(among, ~priced, turns.c.cost > 0)
    summed = dict.fromkeys(COSTS, among) | {f"{name}_usd": among & priced for name in COSTS}
    sums = [func.coalesce(func.sum(turns.c[name]).filter(of), 0).label(f"{kind}_{name}") for name, of in summed.items()]
    return [*sums, unpriced.label(f"{kind}_unpriced")]


TOTALS = [
    func.count(turns.c.id).label("turns"),
    func.count(turns.c.status).label("ended_turns"),
    func.count(turns.c.shadow_tokens).label("shadow_turns"),
    func.count(turns.c.id).filter(turns.c.subscription).label("subscription_turns"),
    func.coalesce(func.max(turns.c.history_tokens), 0).label("peak_history_tokens"),
    func.coalesce(func.max(func.coalesce(turns.c.shadow_tokens, turns.c.view_tokens)), 0).label("peak_view_tokens"),
    *(func.coalesce(func.sum(turns.c[name]), 0).label(name) for name in SUMMED),
    *_costs("real", turns.c.shadow_tokens.is_(None)),
    *_costs("shadow", turns.c.shadow_tokens.is_not(None)),
]


def of_user(user: str | None) -> ColumnElement[bool]:
    """Selects a user's turns; with no user, all."""
    return true() if user is None else turns.c.user == user


def made_for(user: str | None) -> ColumnElement[bool]:
    """Selects the compactions of a user's turns; with no user, all."""
    their_turns = select(turns.c.id).where(of_user(user)).correlate(None)
    return true() if user is None else compactions.c.turn_id.in_(their_turns)


class Period:
    """The turns from a time on, of one tenant or of all, and of one user or of all."""

    def __init__(self, database: Database, tenant: str | None, since: float = 0, user: str | None = None) -> None:
        self._database, self._since, self._user = database, since, user
        self._visible = [] if tenant is None else [sessions.c.tenant == tenant]
        count = func.count(sessions.c.key.distinct()).label("sessions")
        among = *self._visible, of_user(user), turns.c.at >= since
        self._sums = select(count, *TOTALS).select_from(sessions.join(turns)).where(*among)

    def totals(self) -> RowMapping:
        with self._database.reading() as connection:
            return connection.execute(self._sums).mappings().one()

    def totals_by(self, by: By) -> list[dict[str, Any]]:
        """Days are in UTC, oldest first. Other groups come by their number of turns."""
        group = GROUPS[by].label("name")
        order = [group] if by == "day" else [func.count(turns.c.id).desc(), group.nulls_last()]
        with self._database.reading() as connection:
            rows = connection.execute(self._sums.add_columns(group).group_by(group).order_by(*order)).mappings()
            return [{**row, by: _date(row["name"]) if by == "day" else row["name"]} for row in rows]

    def tenants_by_user(self) -> dict[str | None, list[str]]:
        query = self._sums.with_only_columns(turns.c.user, sessions.c.tenant).distinct().order_by(sessions.c.tenant)
        found: dict[str | None, list[str]] = {}
        with self._database.reading() as connection:
            for user, tenant in connection.execute(query):
                found.setdefault(user, []).append(tenant)
        return found

    def compactions(self) -> list[RowMapping]:
        query = select(compactions).join(sessions).where(*self._visible, compactions.c.at >= self._since)
        query = query.where(made_for(self._user))
        with self._database.reading() as connection:
            return list(connection.execute(query).mappings())


def _date(day: float) -> str:
    return datetime.fromtimestamp(day * DAY, UTC).date().isoformat()
