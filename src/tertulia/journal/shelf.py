"""One user's records in the store: what `tenancy.shelf` is while their turn runs."""

import time

import sqlalchemy as sa

from tertulia.journal.database import Database
from tertulia.journal.schema import records
from tertulia.messages import Json


class StoredShelf:
    def __init__(self, database: Database, owner: str) -> None:
        self._database, self._owner = database, owner

    def items(self, collection: str) -> dict[str, Json]:
        query = sa.select(records.c.key, records.c.value).where(self._in(collection)).order_by(records.c.created_at)
        return self._database.read_now(lambda db: {row.key: row.value for row in db.execute(query)})

    def put(self, collection: str, key: str, value: Json) -> None:
        row = {"owner": self._owner, "collection": collection, "key": key, "value": value, "created_at": time.time()}
        insert = self._database.upsert(records).values(row)
        self._do(
            insert.on_conflict_do_update(
                index_elements=["owner", "collection", "key"], set_={"value": insert.excluded.value}
            )
        )

    def delete(self, collection: str, key: str) -> None:
        self._do(records.delete().where(self._in(collection), records.c.key == key))

    def _in(self, collection: str) -> sa.ColumnElement[bool]:
        return (records.c.owner == self._owner) & (records.c.collection == collection)

    def _do(self, statement: sa.Executable) -> None:
        self._database.submit(lambda db: db.execute(statement).close(), self._owner).result()
