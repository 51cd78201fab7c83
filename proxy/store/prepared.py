"""Statements that every turn runs. SQLAlchemy writes them once, since running one through it costs more than the SQL."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import BindParameter, ClauseElement, Connection, Engine, Select, bindparam

Values = Mapping[str, Any]


class Prepared:
    """All its values must be named parameters, of types that the driver takes as they are."""

    def __init__(self, engine: Engine, statement: ClauseElement) -> None:
        self._sql = str(statement.compile(engine))

    def run(self, connection: Connection, values: Values) -> Any:
        """The driver's cursor."""
        return _cursor(connection).execute(self._sql, values)

    def run_each(self, connection: Connection, rows: Iterable[Values]) -> None:
        _cursor(connection).executemany(self._sql, rows)


class Lookup:
    """A query for a list of ids, prepared for each length of list."""

    def __init__(self, engine: Engine, query: Callable[[list[BindParameter[Any]]], Select[*tuple[Any, ...]]]) -> None:
        self._for = lru_cache(32)(lambda count: Prepared(engine, query([bindparam(f"id{n}") for n in range(count)])))

    def rows(self, connection: Connection, ids: Sequence[bytes], **values: Any) -> list[Values]:
        cursor = self._for(len(ids)).run(connection, values | {f"id{n}": id for n, id in enumerate(ids)})
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def _cursor(connection: Connection) -> Any:
    if not connection.in_transaction():  # so that SQLAlchemy ends it, and notices a connection that has broken
        connection.begin()
    return connection.connection.cursor()
