"""One user's records in the store: `Session.shelf` while their turn runs."""

import time

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store.attempts import Attempt, Lost
from tertulia.store.database import Database
from tertulia.store.refusals import Refusal
from tertulia.store.schema import records


class StoredShelf:
    """Within an attempt, calls wait out an outage, and writes are refused once the turn has been taken over."""

    def __init__(self, database: Database, owner: str, attempt: Attempt | None = None) -> None:
        self._database, self._owner, self._attempt = database, owner, attempt

    def items(self, collection: str) -> dict[str, Json]:
        query = sa.select(records.c.key, records.c.value).where(self._in(collection)).order_by(records.c.created_at)
        return self._database.read_now(
            lambda db: {row.key: row.value for row in db.execute(query)}, bool(self._attempt)
        )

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
        def do(db: sa.Connection) -> None:
            if self._attempt:
                self._attempt.check(db)
            db.execute(statement)

        try:
            self._database.submit(do, self._owner, patient=bool(self._attempt)).result()
        except Refusal as refusal:
            raise Lost from refusal
