"""Bringing a store's tables up to date. Alembic is slow to import, so it is loaded only for an older store."""

import uuid

import sqlalchemy as sa

from tertulia.errors import ConfigError
from tertulia.store import schema

_MIGRATING = 0x7E27_0001  # an advisory lock of PostgreSQL's
_version = sa.Table("tertulia_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))


def upgrade(connection: sa.Connection, name: str) -> None:
    """In the caller's transaction, so a store is migrated whole or not at all."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATING)))
    if not sa.inspect(connection).has_table(_version.name):
        _create(connection)
    elif connection.scalar(sa.select(_version.c.version_num)) != schema.REVISION:
        _migrate(connection, name)


def _create(connection: sa.Connection) -> None:
    schema.metadata.create_all(connection, checkfirst=False)
    _version.create(connection)
    connection.execute(_version.insert(), {"version_num": schema.REVISION})
    connection.execute(schema.identity.insert(), {"id": uuid.uuid4().hex[:12]})


def _migrate(connection: sa.Connection, name: str) -> None:
    from alembic import command, config, util

    settings = config.Config()
    settings.set_main_option("script_location", "tertulia.store:migrations")
    settings.attributes["connection"] = connection
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        raise ConfigError(f"{name} was written by a newer Tertulia. Upgrade this one. ({error})") from None
