"""Forks. A fork copies nothing: it names the turns of others that are also its own, and those outlive their owner."""

from typing import Any

import sqlalchemy as sa

from tertulia.store import rows
from tertulia.store.refusals import Conflict, Missing
from tertulia.store.rows import CHANGE, INSERT, Row, one
from tertulia.store.schema import contents, conversations, effects, events, file_versions, lineage, turns

_SOURCES = sa.select(lineage).where(lineage.c.conversation == one)
_STILL_NEEDED = sa.select(sa.func.max(lineage.c.last_turn)).where(lineage.c.source == one)
_BLANK = {"status": "erased", "title": "", "words": None, "caller": None, "late": None}


def along(turn: sa.Column[int], *columns: Any) -> sa.Select[Any]:
    """Selects from the table of `turn` the rows of one conversation, with those that it inherits."""
    table = turn.table
    is_inherited = (table.c.conversation == lineage.c.source) & (turn <= lineage.c.last_turn)
    return sa.select(*columns).select_from(lineage.join(table, is_inherited)).where(lineage.c.conversation == one)


def fork(db: sa.Connection, parent: Row, turn: int | None) -> Row:
    """A new conversation with everything up to and including a turn: by default the last that has ended."""
    last_ended = parent.turn - (parent.status == "running")
    turn = last_ended if turn is None else turn
    if not 0 <= turn <= parent.turn:
        raise Missing("turn")
    if turn > last_ended:
        raise Conflict(f"Turn {turn} is still running. Wait for it to end, or fork at an earlier one.")
    inherited = {name: getattr(parent, name) for name in ("caller", "has_files", *(("title", "words") if turn else ()))}
    late = [{**result, "came_in": 0} for result in parent.late or () if result["turn"] <= turn] or None
    child = rows.create(db, parent.owner, parent=parent.id, late=late, turn=turn, opened=turn, **inherited)
    shared = [
        {"conversation": child.id, "source": source.source, "last_turn": min(source.last_turn, turn)}
        for source in db.execute(_SOURCES, {"one": parent.id})
    ]
    INSERT[lineage].run(db, *shared)
    return child


def erase(db: sa.Connection, conversation: str) -> None:
    """Delete all of a conversation that no other refers to, and whatever was kept only for its sake."""
    sources = [source.source for source in db.execute(_SOURCES, {"one": conversation})]
    db.execute(lineage.delete().where(lineage.c.conversation == conversation))
    digests: set[str] = set()
    for source in db.scalars(sa.select(conversations.c.id).where(conversations.c.id.in_(sources), ~rows.IS_KEPT)).all():
        digests |= _cut_back(db, source)
    forget_unused(db, digests)


def _cut_back(db: sa.Connection, deleted: str) -> set[str]:
    """Keep only the turns that forks have. Gives the digests of the file versions that went."""
    needed = db.scalar(_STILL_NEEDED, {"one": deleted})
    last_turn = -1 if needed is None else needed
    going = file_versions.delete().where(file_versions.c.conversation == deleted, file_versions.c.turn > last_turn)
    digests = set(db.scalars(going.returning(file_versions.c.digest))) - {None}
    if needed is None:
        db.execute(conversations.delete().where(conversations.c.id == deleted))
    elif not db.execute(_SOURCES, {"one": deleted}).first():  # else its own deletion is still to come
        db.execute(turns.delete().where(turns.c.conversation == deleted, turns.c.number > last_turn))
        for table in (events, effects):
            db.execute(table.delete().where(table.c.conversation == deleted))
        CHANGE.run(db, {"one": deleted, **_BLANK})
    return digests


def forget_unused(db: sa.Connection, digests: set[str]) -> None:
    """Delete those of these contents that no version of any file has."""
    is_used = sa.exists().where(file_versions.c.digest == contents.c.digest)
    if digests:
        unused = contents.delete().where(contents.c.digest == sa.bindparam("gone"), ~is_used)
        db.execute(unused, [{"gone": digest} for digest in sorted(digests)])
