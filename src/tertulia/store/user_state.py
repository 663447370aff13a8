"""`Session.user_state` in the store: a record for each key. Several of a user's conversations may change it at once."""

import time
from typing import Any

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store.rows import INSERT
from tertulia.store.schema import records
from tertulia.store.statements import Statement

_COLLECTION = "tertulia.user_state"
_IS_THEIRS = (records.c.owner == sa.bindparam("user")) & (records.c.collection == _COLLECTION)
_READ = Statement(sa.select(records.c.key, records.c.value).where(_IS_THEIRS).order_by(records.c.created_at))
_DROP = records.delete().where(_IS_THEIRS, records.c.key == sa.bindparam("gone"))
# Not the user's row, which a front end locks before a conversation's, while an attempt holds its conversation already.
_LOCK = sa.text("SELECT pg_advisory_xact_lock(32295, hashtext(:user))")
_ABSENT: Any = object()


def read(db: sa.Connection, owner: str) -> Json:
    return {row.key: row.value["value"] for row in _READ.rows(db, {"user": owner})}


def write(owner: str, before: Json, after: Json, db: sa.Connection) -> None:
    """Store what has changed from `before` to `after`, on top of what others have changed meanwhile."""
    if db.dialect.name == "postgresql":
        db.execute(_LOCK, {"user": owner})
    stored = read(db, owner)
    result = merged(before, after, stored)
    for key in stored:
        if _differ(stored[key], result.get(key, _ABSENT)):
            db.execute(_DROP, {"user": owner, "gone": key})
    for key, value in result.items():
        if _differ(stored.get(key, _ABSENT), value):
            record = {"owner": owner, "collection": _COLLECTION, "key": key, "value": {"value": value}}
            INSERT[records].run(db, {**record, "created_at": time.time()})


def merged(before: Any, ours: Any, theirs: Any) -> Any:
    """Both sides' changes: dicts by key, and additions to the end of a list. In any other clash, ours stands."""
    if not _differ(ours, before):
        return theirs
    if isinstance(ours, dict) and isinstance(theirs, dict):
        base = before if isinstance(before, dict) else {}
        values = {k: merged(*(side.get(k, _ABSENT) for side in (base, ours, theirs))) for k in theirs | ours}
        return {key: value for key, value in values.items() if value is not _ABSENT}
    if isinstance(ours, list) and isinstance(theirs, list):
        start = before if isinstance(before, list) else []
        if not _differ(ours[: len(start)], start):
            return theirs + ours[len(start) :]
    return ours


def _differ(one: Any, other: Any) -> bool:
    return repr(one) != repr(other)  # to Python, 1 equals True
