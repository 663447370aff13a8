"""From SQLite to PostgreSQL, whole."""

from collections import Counter
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from tertulia.errors import ConfigError
from tertulia.store import schema
from tertulia.store.database import Database
from tertulia.store.drivers import is_shared, parsed_url

_TABLES = [table for table in schema.metadata.sorted_tables if table is not schema.identity]  # each store has its own


def copy_store(source: str, target: str) -> Counter[str]:
    """In one transaction, while nothing serves from either. Gives the number of rows in each table.

    There are no sequences to move: a conversation's counters are in its row.
    """
    if is_shared(source) or not is_shared(target):
        raise ConfigError("Copy from sqlite:///PATH to postgresql://USER@HOST/DATABASE.")
    if not (path := Path(parsed_url(source).database or "").expanduser()).is_file():
        raise ConfigError(f"There is no store {path.absolute()}.")
    with closing(Database(source, alone=True)) as old, closing(Database(target, alone=True)) as new:
        try:
            with old.engine.connect() as reading, new.engine.begin() as writing:
                writing.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                if any(writing.scalar(sa.select(sa.exists().select_from(table))) for table in _TABLES):
                    raise ConfigError(f"{new.name} is in use already, so nothing was copied. Give an empty database.")
                return _copy(reading, writing)
        except (sa.exc.DBAPIError, OSError) as error:
            raise ConfigError(f"Nothing was copied: {getattr(error, 'orig', error)}") from None


def _copy(reading: sa.Connection, writing: sa.Connection) -> Counter[str]:
    counts = Counter[str]()
    for table in _TABLES:
        for rows in reading.execute(sa.select(table)).mappings().partitions(1 if table is schema.pieces else 200):
            writing.execute(table.insert(), [dict(row) for row in rows])
            counts[table.name] += len(rows)
    return counts
