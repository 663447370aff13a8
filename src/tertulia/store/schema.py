"""The tables as they are now. Every change to them needs a migration."""

import json
from typing import Any

import sqlalchemy as sa


class JsonText(sa.TypeDecorator[Any]):
    """ASCII JSON, which any database holds, even with a NUL or half a surrogate pair in it."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: object) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"), default=str)

    def process_result_value(self, value: str | None, dialect: object) -> Any:
        return None if value is None else json.loads(value)


def _conversation() -> sa.Column[str]:
    return sa.Column("conversation", sa.Text, sa.ForeignKey("conversations.id", ondelete="CASCADE"), primary_key=True)


metadata = sa.MetaData()

identity = sa.Table("identity", metadata, sa.Column("id", sa.Text, primary_key=True))  # one row, which names the store

users = sa.Table(
    "users",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("paid_until", sa.Double, nullable=False),  # each request moves it on; the rate limit is how far ahead
)

conversations = sa.Table(
    "conversations",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("title", JsonText, nullable=False, default=""),
    sa.Column("status", sa.Text, nullable=False, default="idle"),  # or running, waiting, deleted
    sa.Column("turn", sa.Integer, nullable=False, default=0),  # the latest
    sa.Column("opened", sa.Integer, nullable=False, default=0),  # the latest turn that was no reply to a question
    sa.Column("attempt", sa.Integer, nullable=False, default=0),  # the only one that may write
    sa.Column("ticket", sa.Double, nullable=False, default=0),  # that attempt's: a lower one cannot take over
    sa.Column("written", sa.Integer, nullable=False, default=0),  # how many of its writes are stored
    sa.Column("version", sa.Text),  # of the team that the journal in flight comes from
    sa.Column("cancelled", sa.Boolean, nullable=False, default=False),
    sa.Column("last_event", sa.Integer, nullable=False, default=0),
    sa.Column("thread", sa.Text),  # a digest of the exchange so far, for clients that resend it instead of an id
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
    sa.Index("conversations_by_owner", "owner", "updated_at", "id"),
    sa.Index("conversations_by_time", "updated_at", "id"),
    sa.Index("conversations_by_status", "status", "owner"),
    sa.Index("conversations_by_thread", "thread"),
)

turns = sa.Table(
    "turns",
    metadata,
    _conversation(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("content", JsonText),  # null in a turn that withdraws a question
    sa.Column("retry_key", sa.Text),  # a digest of the Idempotency-Key
    sa.Column("thread", sa.Text),
    sa.Column("limits", JsonText),  # as the front end that accepted it had them
    sa.Column("result", JsonText),
    sa.Column("question", JsonText),  # the effect that the next turn's content answers
    sa.Index("turns_by_retry_key", "retry_key", unique=True),
)

snapshots = sa.Table("snapshots", metadata, _conversation(), sa.Column("data", JsonText, nullable=False))

effects = sa.Table(
    "effects",
    metadata,
    _conversation(),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("finished", sa.Boolean, primary_key=True),
    sa.Column("entry", JsonText, nullable=False),
)

events = sa.Table(
    "events",
    metadata,
    _conversation(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("turn", sa.Integer, nullable=False),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("mark", sa.Text),  # the same when a replay brings the event up again
    sa.Column("data", JsonText, nullable=False),
    sa.Index("events_by_turn", "conversation", "turn"),
)

work_files = sa.Table(  # empty with SQLite, whose files stay in folders
    "work_files",
    metadata,
    _conversation(),
    sa.Column("path", JsonText, primary_key=True),
    sa.Column("piece", sa.Integer, primary_key=True),
    sa.Column("mode", sa.Integer, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),  # of the whole file
    sa.Column("modified", sa.BigInteger, nullable=False),  # in nanoseconds
    sa.Column("data", sa.LargeBinary, nullable=False),
)

records = sa.Table(
    "records",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("collection", JsonText, primary_key=True),
    sa.Column("key", JsonText, primary_key=True),
    sa.Column("value", JsonText, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
)
