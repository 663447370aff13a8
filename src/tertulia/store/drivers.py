"""What is particular to SQLite and to PostgreSQL."""

import sqlite3
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tertulia import secrets
from tertulia.errors import ConfigError, require

# A server that has vanished must be noticed in seconds. A URL's own settings come first.
_NOTICE_SOON = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 2, "keepalives_count": 3}


def parsed_url(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url.strip())
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    if parsed and parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return parsed
    if parsed and parsed.get_backend_name() in ("postgresql", "postgres"):
        return parsed.set(drivername="postgresql+psycopg")
    raise ConfigError(f"A store is sqlite:///PATH or postgresql://USER@HOST/DATABASE, not {secrets.public_url(url)!r}.")


def path_of(url: sa.URL) -> Path | None:
    """The file of an SQLite store."""
    return Path(url.database or "").expanduser().resolve() if url.drivername == "sqlite" else None


def sqlite_engine(path: Path, durable: bool) -> sa.Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():  # closing a file drops every lock that this process has on it
        path.touch(mode=0o600)
    secrets.hide(path)
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, hide_parameters=True, max_overflow=-1, pool_use_lifo=True)
    syncing = "FULL" if durable else "OFF"

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # the driver's own transactions would leave migrations out
        for pragma in ("journal_mode=WAL", f"synchronous={syncing}", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def upsert_for(dialect: str) -> Callable[[sa.Table], Any]:
    """The database's own INSERT, which can say what to do on a conflict."""
    insert: Callable[[sa.Table], Any] = import_module(f"sqlalchemy.dialects.{dialect}").insert
    return insert


def is_shared(url: str) -> bool:
    return parsed_url(url).drivername != "sqlite"


def postgresql_engine(url: sa.URL, connections: int) -> sa.Engine:
    """A process that freezes inside a transaction holds its rows, and so its turns, for five seconds at most."""
    psycopg = require("psycopg", "cluster")
    url = url.update_query_dict({name: str(value) for name, value in _NOTICE_SOON.items() if name not in url.query})
    engine = sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_size=connections, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("SET idle_in_transaction_session_timeout = '5s'")
        connection.commit()

    @sa.event.listens_for(engine, "do_executemany")
    def in_one_message(cursor: Any, statement: str, many: Any, _: object) -> bool:
        # The driver would open a pipeline, inside which that time limit does not run.
        with psycopg.ClientCursor(cursor.connection) as quoting:
            cursor.execute(";".join(quoting.mogrify(statement, values) for values in many), prepare=False)
        return True

    return engine


def is_outage(error: BaseException) -> bool:
    """Whether the same statement may well work later. Class 54 is PostgreSQL's "too large"."""
    if not isinstance(error, sa.exc.DBAPIError):
        return False
    state = getattr(error.orig, "sqlstate", None) or ""
    return error.connection_invalidated or (isinstance(error, sa.exc.OperationalError) and not state.startswith("54"))
