"""The first schema."""

import uuid
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _key(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True)


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _of_a_conversation(table: str, *columns: sa.Column[Any]) -> None:
    parent = sa.ForeignKey("conversations.id", ondelete="CASCADE")
    op.create_table(table, sa.Column("conversation", sa.Text, parent, primary_key=True), *columns)


def upgrade() -> None:
    op.bulk_insert(op.create_table("identity", _key("id")), [{"id": uuid.uuid4().hex[:12]}])
    op.create_table("users", _key("name"), *_required(sa.Double, "paid_until"))
    op.create_table(
        "conversations",
        _key("id"),
        *_required(sa.Text, "owner", "title", "status"),
        *_required(sa.Integer, "turn", "opened", "attempt", "written", "last_event"),
        *_required(sa.Boolean, "cancelled"),
        *_required(sa.Double, "ticket", "created_at", "updated_at"),
        sa.Column("version", sa.Text),
        sa.Column("thread", sa.Text),
    )
    op.create_index("conversations_by_owner", "conversations", ["owner", "updated_at", "id"])
    op.create_index("conversations_by_time", "conversations", ["updated_at", "id"])
    op.create_index("conversations_by_status", "conversations", ["status", "owner"])
    op.create_index("conversations_by_thread", "conversations", ["thread"])
    optional = [sa.Column(name, sa.Text) for name in ("content", "retry_key", "thread", "limits", "result", "question")]
    _of_a_conversation("turns", _key("number", sa.Integer), *optional)
    op.create_index("turns_by_retry_key", "turns", ["retry_key"], unique=True)
    _of_a_conversation("snapshots", *_required(sa.Text, "data"))
    _of_a_conversation("effects", _key("key"), _key("finished", sa.Boolean), *_required(sa.Text, "entry"))
    _of_a_conversation(
        "events",
        _key("id", sa.Integer),
        *_required(sa.Integer, "turn"),
        sa.Column("mark", sa.Text),
        *_required(sa.Text, "type", "data"),
    )
    op.create_index("events_by_turn", "events", ["conversation", "turn"])
    _of_a_conversation(
        "work_files",
        _key("path"),
        _key("piece", sa.Integer),
        *_required(sa.Integer, "mode"),
        *_required(sa.BigInteger, "size", "modified"),
        *_required(sa.LargeBinary, "data"),
    )
    keys = map(_key, ("owner", "collection", "key"))
    op.create_table("records", *keys, *_required(sa.Text, "value"), *_required(sa.Double, "created_at"))
