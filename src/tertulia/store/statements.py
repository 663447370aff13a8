"""The statements that every turn runs. SQLAlchemy's handling costs five times what SQLite's does, so these skip it."""

import sqlite3
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json

Convert = Callable[[Any], Any]


class _Compiled(NamedTuple):
    sql: str
    parameters: list[tuple[str, Any, Convert | None]]  # each one's name, the statement's own value, and its conversion
    row: Any
    conversions: list[tuple[int, Convert]]  # of the columns that need one

    def arguments(self, values: Json) -> list[Any]:
        given = ((values.get(name, own), convert) for name, own, convert in self.parameters)
        return [convert(value) if convert else value for value, convert in given]

    def converted(self, raw: Sequence[Any]) -> Any:
        values = list(raw)
        for index, convert in self.conversions:
            values[index] = convert(values[index])
        return self.row._make(values)


class Statement:
    """Compiled once for each set of keys. It may have no expanding parameter, RETURNING or column's default."""

    def __init__(self, query: Any) -> None:
        self.query = query
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def rows(self, db: sa.Connection, values: Json) -> list[Any]:
        if db.dialect.name != "sqlite":
            return list(db.execute(self.query, values))
        compiled = self._for(db, values)
        return list(map(compiled.converted, directly(db, compiled.sql, compiled.arguments(values))))

    def first(self, db: sa.Connection, values: Json) -> Any:
        """None if there is no row."""
        return next(iter(self.rows(db, values)), None)

    def run(self, db: sa.Connection, *many: Json) -> None:
        """Change the store, once for each of these sets of values. They all have the same keys."""
        if many and db.dialect.name != "sqlite":
            db.execute(self.query, list(many))
        elif many:
            compiled = self._for(db, many[0])
            for values in many:
                directly(db, compiled.sql, compiled.arguments(values))

    def _for(self, db: sa.Connection, values: Json) -> _Compiled:
        if (compiled := self._compiled.get(keys := tuple(values))) is None:
            compiled = self._compiled[keys] = _compile(self.query, db.dialect, keys)
        return compiled


def _compile(query: Any, dialect: sa.Dialect, keys: tuple[str, ...]) -> _Compiled:
    compiled = query.compile(dialect=dialect, column_keys=list(keys))
    binds = [(name, compiled.binds[name]) for name in compiled.positiontup]
    parameters = [(name, bind.value, bind.type.dialect_impl(dialect).bind_processor(dialect)) for name, bind in binds]
    columns = dict(query.selected_columns.items()) if query.is_select else {}
    conversions = enumerate(
        column.type.dialect_impl(dialect).result_processor(dialect, None) for column in columns.values()
    )
    row = namedtuple("row", list(columns), rename=True)  # type: ignore[misc]
    return _Compiled(str(compiled), parameters, row, [(index, convert) for index, convert in conversions if convert])


def directly(db: sa.Connection, sql: str, arguments: Sequence[Any] = ()) -> list[Any]:
    """Run SQL on SQLite's own connection. Its errors are raised as SQLAlchemy would, and show no values."""
    try:
        return list(db.connection.driver_connection.execute(sql, arguments))  # type: ignore[union-attr]
    except sqlite3.Error as error:
        raise sa.exc.DBAPIError.instance(sql, None, error, sqlite3.Error) from error
