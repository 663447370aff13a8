"""A log of changes in place of one snapshot, forks, and files by content.

The tables are described here as they were then, so that later changes to `schema` leave this migration alone.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import op

from tertulia.store import files, spending
from tertulia.store.schema import EVERY_TURN, searchable

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_columns()
    _add_tables()
    db = op.get_bind()
    for conversation in db.execute(sa.text("SELECT * FROM conversations")).all():
        _move_turns(db, conversation)
        _move_journal(db, conversation)
        calls = (row for row in _rows(db, "events", conversation) if row.type == "model")
        spending.add(db, [(conversation.owner, _loaded(row.data)) for row in calls])
        if conversation.status != "deleted":
            _move_files(db, conversation)
    for table in ("snapshots", "work_files"):
        op.drop_table(table)


def _add_columns() -> None:
    for name in ("caller", "stopped_by", "process", "approver", "late", "parent", "words"):
        op.add_column("conversations", sa.Column(name, sa.Text))
    for name in ("failed", "has_files"):
        op.add_column("conversations", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    for table, name in (("conversations", "given"), ("turns", "opened")):
        op.add_column(table, sa.Column(name, sa.Integer, nullable=False, server_default="0"))
    for name in ("sent", "intake", "files", "opening", "changes", "words"):
        op.add_column("turns", sa.Column(name, sa.Text))
    op.drop_index("events_by_turn", "events")
    op.execute("ALTER TABLE events DROP COLUMN mark")
    for table, column, unique in (("turns", "retry_key", True), ("conversations", "thread", False)):
        name, is_set = f"{table}_by_{column}", sa.text(f"{column} IS NOT NULL")
        op.drop_index(name, table)
        op.create_index(name, table, [column], unique=unique, sqlite_where=is_set, postgresql_where=is_set)


def _add_tables() -> None:
    def key(name: str, kind: Any = sa.Text, parent: str | None = None) -> sa.Column[Any]:
        return sa.Column(name, kind, *([sa.ForeignKey(parent, ondelete="CASCADE")] if parent else []), primary_key=True)

    def required(name: str, kind: Any) -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=False)

    conversation = partial(key, "conversation", parent="conversations.id")
    op.create_table("lineage", conversation(), key("source"), required("last_turn", sa.Integer))
    op.create_index("lineage_by_source", "lineage", ["source"])
    op.execute(f"INSERT INTO lineage SELECT id, id, {EVERY_TURN} FROM conversations")
    counts = [required(name, sa.BigInteger) for name in ("calls", "unpriced", "prompt_tokens", "completion_tokens")]
    op.create_table("spend", key("owner"), key("day"), *counts, required("usd", sa.Double))
    op.create_table("contents", key("digest"))
    op.create_table(
        "pieces", key("digest", parent="contents.digest"), key("number", sa.Integer), required("data", sa.LargeBinary)
    )
    op.create_table(
        "file_versions",
        conversation(),
        key("turn", sa.Integer),
        key("path"),
        key("uploaded", sa.Boolean),
        required("mode", sa.Integer),
        required("size", sa.BigInteger),
        required("modified", sa.BigInteger),
        sa.Column("digest", sa.Text, sa.ForeignKey("contents.digest")),
    )
    op.create_index("file_versions_by_digest", "file_versions", ["digest"])


def _rows(db: sa.Connection, table: str, conversation: Any, order: str = "1") -> list[Any]:
    query = sa.text(f"SELECT * FROM {table} WHERE conversation = :id ORDER BY {order}")
    return list(db.execute(query, {"id": conversation.id}))


def _insert(db: sa.Connection, table: str, **values: Any) -> None:
    db.execute(sa.table(table, *map(sa.column, values)).insert(), values)


def _update(db: sa.Connection, table: str, where: dict[str, Any], **values: Any) -> None:
    target = sa.table(table, *map(sa.column, where | values))
    db.execute(target.update().filter_by(**where).values(values))


def _loaded(text: str | None) -> Any:
    return None if text is None else json.loads(text)


def _dumped(value: Any) -> str | None:
    return None if value is None else json.dumps(value, separators=(",", ":"))


def _move_turns(db: sa.Connection, conversation: Any) -> None:
    """The snapshot becomes the log's entry for the last turn that it covers. A fork at an earlier one has only what
    the user said and was told, since no more was kept."""
    is_open = conversation.status in ("running", "waiting")
    covered = conversation.opened - 1 if is_open else conversation.turn
    snapshot = next((_loaded(row.data) for row in _rows(db, "snapshots", conversation)), None)
    if snapshot and ("seed" in snapshot or not covered):
        _insert(db, "turns", conversation=conversation.id, number=0, opened=0, changes=_dumped(snapshot))
        snapshot = None
    for turn in (turn for turn in _rows(db, "turns", conversation, "number") if turn.number):
        content, text = _loaded(turn.content), (_loaded(turn.result) or {}).get("text")
        changes = None
        if snapshot and turn.number == covered:
            changes = snapshot
        elif snapshot and turn.number < covered and text is not None:
            said = (("user", content), ("assistant", text))
            changes = {"seed": [{"role": role, "content": words} for role, words in said if words]}
        values = {
            "opened": turn.number if turn.number <= covered else conversation.opened,
            "changes": _dumped(changes),
            "words": searchable(f"{content or ''} {text or ''}"),
            "question": _dumped(_question(turn)),
        }
        _update(db, "turns", {"conversation": conversation.id, "number": turn.number}, **values)
    caller = {"roles": ["operator"] if conversation.owner == "operator" else [], "claims": {}}
    values = {"caller": _dumped(caller), "given": conversation.turn, "words": searchable(_loaded(conversation.title))}
    _update(db, "conversations", {"id": conversation.id}, **values)


def _question(turn: Any) -> dict[str, Any] | None:
    if turn.question is None:
        return None
    place, asked = _loaded(turn.question)["key"], _loaded(turn.result)
    request = {"about": asked["text"], "approval": asked["approval"]}
    entry = {**_entry(place, "input"), "turn": turn.number, "request": request}
    return {"key": f"0.{place}", "entry": entry, "about": asked["text"], "by": None}


def _entry(place: str, kind: str) -> dict[str, Any]:
    """Version 1 kept a digest of each request, which no longer matches. So its entries are known by their place."""
    return {
        "version": 2,
        "by_place": True,
        "place": place,
        "kind": kind,
        "turn": 0,
        "order": [0, *map(int, place.split("."))],
    }


def _move_journal(db: sa.Connection, conversation: Any) -> None:
    rows = [row for row in _rows(db, "effects", conversation) if row.key != "prompts"]
    db.execute(sa.text("DELETE FROM effects WHERE conversation = :id"), {"id": conversation.id})
    entries: dict[str, Any] = {}
    for row in sorted(rows, key=lambda row: row.finished):
        old = _loaded(row.entry)
        kept = {name: old[name] for name in ("result", "error", "calls", "files", "changes") if name in old}
        entries[row.key] = _entry(row.key, _kind_of(old)) | kept
    if conversation.status in ("running", "waiting"):
        chain = [turn for turn in _rows(db, "turns", conversation, "number") if turn.number >= conversation.opened]
        for asked, reply in pairwise(chain):
            if reply.content is not None:
                entry = _loaded(asked.question)["entry"]
                entries[entry["place"]] = {**entry, "result": _loaded(reply.content)}
    for place, entry in entries.items():
        is_finished = "result" in entry or "error" in entry
        row = {"conversation": conversation.id, "key": f"0.{place}", "finished": is_finished, "entry": _dumped(entry)}
        _insert(db, "effects", **row)


def _kind_of(old: dict[str, Any]) -> str:
    """Version 1 did not say, but a result's shape does. "unknown" matches any."""
    result = old.get("result")
    if isinstance(result, dict):
        return "model" if "response" in result else "code" if "exit_code" in result else "tool"
    return "random" if isinstance(result, int) else "unknown"


def _move_files(db: sa.Connection, conversation: Any) -> None:
    """Only the latest version of each was kept. It becomes that of the first turn, so every answer's link works."""
    if db.dialect.name == "sqlite":
        folder = Path(f"{db.engine.url.database}.files", conversation.id)
        for name, found in files.scan(folder, with_packages=False).items():
            if files.can_be_stored(name):
                _keep_file(db, conversation, name, found.stamp, partial(files.read, folder, found))
        return
    heads = sa.text("SELECT path, mode, size, modified FROM work_files WHERE conversation = :id AND piece = 0")
    for head in db.execute(heads, {"id": conversation.id}).all():
        stamp = files.Stamp(head.mode, head.size, head.modified)
        _keep_file(db, conversation, _loaded(head.path), stamp, partial(_stored_pieces, db, conversation, head.path))


def _stored_pieces(db: sa.Connection, conversation: Any, path: str) -> list[bytes]:
    query = sa.text("SELECT data FROM work_files WHERE conversation = :id AND path = :path ORDER BY piece")
    return list(db.scalars(query, {"id": conversation.id, "path": path}))


def _keep_file(
    db: sa.Connection, conversation: Any, name: str, stamp: files.Stamp, pieces: Callable[[], Iterable[bytes]]
) -> None:
    hashed = hashlib.sha256()
    try:
        for piece in pieces():
            hashed.update(piece)
    except OSError:  # code locked it; it could not be downloaded before either
        return
    digest = hashed.hexdigest() if stamp.size else None
    if digest and not db.scalar(sa.text("SELECT 1 FROM contents WHERE digest = :digest"), {"digest": digest}):
        _insert(db, "contents", digest=digest)
        for number, piece in enumerate(pieces()):
            _insert(db, "pieces", digest=digest, number=number, data=piece)
    version = {"turn": min(conversation.turn, 1), "path": _dumped(name), "uploaded": False, "digest": digest}
    _insert(db, "file_versions", conversation=conversation.id, **version, **stamp._asdict())
    _update(db, "conversations", {"id": conversation.id}, has_files=True)
