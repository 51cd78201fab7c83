"""The statements of every turn. SQLAlchemy writes them, and the driver runs them, which takes half the time."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import BindParameter, ClauseElement, Engine, bindparam
from sqlalchemy.engine.interfaces import DBAPICursor

Cursor = DBAPICursor
Values = Mapping[str, Any]


class Prepared:
    """All its values must be named parameters, and neither they nor its rows are converted from the driver's types."""

    def __init__(self, engine: Engine, statement: ClauseElement) -> None:
        self._sql = str(statement.compile(engine))

    def run(self, cursor: Cursor, values: Values) -> int:
        """Returns how many rows it changed."""
        cursor.execute(self._sql, values)
        return cursor.rowcount

    def run_each(self, cursor: Cursor, rows: Sequence[Values]) -> None:
        cursor.executemany(self._sql, rows)

    def rows(self, cursor: Cursor, values: Values) -> list[Values]:
        cursor.execute(self._sql, values)
        return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor.fetchall()]


class Lookup:
    """A query for a list of ids, prepared for each length of list."""

    def __init__(self, engine: Engine, query: Callable[[list[BindParameter[Any]]], ClauseElement]) -> None:
        self._for = lru_cache(32)(lambda count: Prepared(engine, query([bindparam(f"id{n}") for n in range(count)])))

    def rows(self, cursor: Cursor, ids: Sequence[bytes], values: Values) -> list[Values]:
        return self._for(len(ids)).rows(cursor, {f"id{n}": id for n, id in enumerate(ids)} | dict(values))
