"""A page of the list of sessions."""

from sqlalchemy import RowMapping

from proxy.store.reading import Listed, Order, Reader, nested
from proxy.web import shapes
from proxy.web.reports import SessionReport, described


def page(
    reader: Reader,
    limit: int,
    after_id: str | None = None,
    before_id: str | None = None,
    text: str = "",
    order: Order = "created",
    *,
    nest: bool = False,
) -> shapes.Sessions:
    after, before = (None if id is None else SessionReport(reader, id).row for id in (after_id, before_id))
    if nest:
        found = _between(nested(reader.sessions(None, None, None, text, order)), after, before)
    else:
        found = [Listed(row) for row in reader.sessions(limit + 1, after, before, text, order)]
    shown = found[:limit][:: -1 if before else 1]
    sums = reader.totals([each.row["key"] for each in shown])
    data = [
        shapes.Session(**described(each.row, sums[each.row["key"]]), depth=each.depth)
        for each in shown
        if each.row["key"] in sums
    ]
    ends = [shown[0].row, shown[-1].row] if shown else []
    shared = reader.namesakes([row["id"] for row in ends])
    first, last = [f"{row['tenant']}/{row['id']}" if row["id"] in shared else row["id"] for row in ends] or [None, None]
    return shapes.Sessions(data=data, has_more=len(found) > limit, first_id=first, last_id=last)


def _between(listed: list[Listed], after: RowMapping | None, before: RowMapping | None) -> list[Listed]:
    """Going back from `before`, the nearest comes first."""
    places = {each.row["key"]: at for at, each in enumerate(listed)}
    start = places.get(after["key"], len(listed)) + 1 if after else 0
    return listed[start : places.get(before["key"], 0)][::-1] if before else listed[start:]
