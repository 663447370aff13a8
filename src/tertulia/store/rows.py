"""Statements and steps that several kinds of job share."""

import hashlib
import json
import re
import time
import uuid
from typing import Any

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store.refusals import Missing
from tertulia.store.schema import EVERY_TURN, conversations, effects, events, lineage, metadata, turns
from tertulia.store.statements import Statement

Row = Any  # of `conversations`, unless its name says otherwise
StoredEvent = tuple[int, Json]

one = sa.bindparam("one", type_=sa.Text)
"""The id of the conversation that a statement is about."""
IS_KEPT = conversations.c.status.not_in([sa.literal_column("'deleted'"), sa.literal_column("'erased'")])
_CURRENT = sa.select(conversations).where(conversations.c.id == one, IS_KEPT)
_IS_THE_TURN = (turns.c.conversation == one) & (turns.c.number == sa.bindparam("turn"))
CURRENT, _LOCKED = Statement(_CURRENT), Statement(_CURRENT.with_for_update())
CHANGE = Statement(conversations.update().where(conversations.c.id == one))
TURN = Statement(sa.select(turns).where(_IS_THE_TURN))
CHANGE_TURN = Statement(turns.update().where(_IS_THE_TURN))
FORGET_JOURNAL = Statement(effects.delete().where(effects.c.conversation == one))
INSERT = {table: Statement(table.insert()) for table in metadata.sorted_tables}
_NEW = {column.name: getattr(column.default, "arg", None) for column in conversations.columns}
# An object's own text may hold its address, which differs from run to run.
_canonical = json.JSONEncoder(sort_keys=True, default=lambda value: type(value).__name__).encode


def current(db: sa.Connection, conversation: str) -> Row:
    """The conversation's row, locked until the transaction ends."""
    row = _LOCKED.first(db, {"one": conversation})
    if row is None:
        raise Missing
    return row


def create(db: sa.Connection, owner: str, **columns: Any) -> Row:
    now = time.time()
    values = {**_NEW, "id": uuid.uuid4().hex, "owner": owner, "created_at": now, "updated_at": now, **columns}
    INSERT[conversations].run(db, values)
    INSERT[lineage].run(db, {"conversation": values["id"], "source": values["id"], "last_turn": EVERY_TURN})
    return current(db, values["id"])


def event(kind: str, turn: int, data: Json) -> Json:
    return {"type": kind, "turn": turn, "at": time.time(), **data}


def event_row(conversation: str, number: int, data: Json) -> Json:
    return {"conversation": conversation, "id": number, "type": data["type"], "turn": data["turn"], "data": data}


def add_event(db: sa.Connection, row: Row, data: Json) -> StoredEvent:
    """Store a conversation's next event. The caller moves `last_event` on."""
    INSERT[events].run(db, event_row(row.id, row.last_event + 1, data))
    return row.last_event + 1, data


def digest(*parts: Any) -> str:
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:32]


def extended(thread: str, role: str, content: str) -> str:
    """The digest of an exchange that has one more message."""
    return digest(thread, role, content.strip())


def named(db: sa.Connection, owner: str, name: str) -> Row | None:
    """The owner's conversation that a client knows by this name: its id, or else any name of the client's own."""
    ids = [id_for(owner, name), *([name] if re.fullmatch("[0-9a-f]{32}", name) else [])]
    found = db.scalar(sa.select(conversations.c.id).where(conversations.c.id.in_(ids), conversations.c.owner == owner))
    return current(db, found) if found else None


def id_for(owner: str, name: str) -> str:
    """Two users may pick the same name."""
    return digest(owner, "named", name)[:32]
