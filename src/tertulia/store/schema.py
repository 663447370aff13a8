"""The tables as they are now. Every change to them needs a migration."""

import json
import unicodedata
from typing import Any

import sqlalchemy as sa

REVISION = "0002"  # of the latest migration
EVERY_TURN = 2**31 - 1
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


class JsonText(sa.TypeDecorator[Any]):
    """ASCII JSON, which any database holds, even with a NUL or half a surrogate pair in it."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: object) -> str | None:
        return None if value is None else _encode(value)

    def process_result_value(self, value: str | None, dialect: object) -> Any:
        return None if value is None else json.loads(value)


def searchable(text: str) -> str:
    """Text as a search compares it: in one case and one Unicode form, and with nothing that a database refuses."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")
    return " ".join(folded.encode(errors="replace").decode().split())


def _index_of_set(name: str, column: str, unique: bool = False) -> sa.Index:
    """Most rows have no value there, and then cost the index nothing."""
    is_set = sa.text(f"{column} IS NOT NULL")
    return sa.Index(name, column, unique=unique, sqlite_where=is_set, postgresql_where=is_set)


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
    sa.Column("status", sa.Text, nullable=False, default="idle"),  # or running, waiting, deleted, erased
    sa.Column("turn", sa.Integer, nullable=False, default=0),  # the latest
    sa.Column("opened", sa.Integer, nullable=False, default=0),  # the turn that the latest replies and retries continue
    sa.Column("attempt", sa.Integer, nullable=False, default=0),  # the only one that may write
    sa.Column("ticket", sa.Double, nullable=False, default=0),  # that attempt's: a lower one cannot take over
    sa.Column("written", sa.Integer, nullable=False, default=0),  # how many of its writes are stored
    sa.Column("version", sa.Text),  # of the team that the journal in flight comes from
    sa.Column("cancelled", sa.Boolean, nullable=False, default=False),
    sa.Column("last_event", sa.Integer, nullable=False, default=0),
    sa.Column(
        "thread", sa.Text
    ),  # a digest of the exchange up to its last message, for clients that resend it instead of an id
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
    sa.Column("caller", JsonText),  # the owner's roles and claims, as of their latest message
    sa.Column("stopped_by", sa.Text),  # who cancelled the latest turn
    sa.Column("process", sa.Text),  # that runs the attempt
    sa.Column("failed", sa.Boolean, nullable=False, default=False),  # whether the latest turn did
    sa.Column("approver", sa.Text),  # the role that must answer the waiting question, if the owner may not
    sa.Column("given", sa.Integer, nullable=False, default=0),  # the latest turn whose question a client has had
    sa.Column("late", JsonText),  # results that came after their turn had been stopped
    sa.Column("has_files", sa.Boolean, nullable=False, default=False),
    sa.Column("parent", sa.Text),  # that it was forked from
    sa.Column("words", sa.Text),  # the title, searchable
    sa.Index("conversations_by_owner", "owner", "updated_at", "id"),
    sa.Index("conversations_by_time", "updated_at", "id"),
    sa.Index("conversations_by_status", "status", "owner"),
    _index_of_set("conversations_by_thread", "thread"),
)

lineage = sa.Table(  # whose turns and files a conversation has: its own, and those of each one that it was forked from
    "lineage",
    metadata,
    _conversation(),
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("last_turn", sa.Integer, nullable=False),
    sa.Index("lineage_by_source", "source"),
)

turns = sa.Table(
    "turns",
    metadata,
    _conversation(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("content", JsonText),  # null unless the user wrote it: a retry, a decision, a withdrawal
    sa.Column("retry_key", sa.Text),  # a digest of the Idempotency-Key
    sa.Column("thread", sa.Text),
    sa.Column("limits", JsonText),  # as the front end that accepted it had them
    sa.Column("result", JsonText),
    sa.Column("question", JsonText),  # the journal's entry that the next turn completes
    sa.Column("opened", sa.Integer, nullable=False),
    sa.Column("sent", sa.Text),  # with a retry key, a digest of the content before any check changed it
    sa.Column("intake", JsonText),  # `is_checked`, and what was `attached` in a folder of the user's own
    sa.Column("files", JsonText),  # the paths that were uploaded for its message
    sa.Column("opening", JsonText),  # what the team is given, where that is not the content
    sa.Column("changes", JsonText),  # to the team and the state since before `opened`; a later turn's replace them
    sa.Column("words", sa.Text),  # the content and the answer, searchable
    _index_of_set("turns_by_retry_key", "retry_key", unique=True),
)

effects = sa.Table(  # the journal of a turn that is running, waiting or can be retried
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
    sa.Column("data", JsonText, nullable=False),
)

contents = sa.Table("contents", metadata, sa.Column("digest", sa.Text, primary_key=True))

pieces = sa.Table(
    "pieces",
    metadata,
    sa.Column("digest", sa.Text, sa.ForeignKey("contents.digest", ondelete="CASCADE"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

file_versions = sa.Table(  # a row for each file that a turn was given, changed or removed
    "file_versions",
    metadata,
    _conversation(),
    sa.Column("turn", sa.Integer, primary_key=True),
    sa.Column("path", JsonText, primary_key=True),
    sa.Column("uploaded", sa.Boolean, primary_key=True),  # before the turn began
    sa.Column("mode", sa.Integer, nullable=False),  # 0 once it is removed
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("modified", sa.BigInteger, nullable=False),  # in nanoseconds
    sa.Column("digest", sa.Text, sa.ForeignKey("contents.digest")),  # null when it has no bytes
    sa.Index("file_versions_by_digest", "digest"),
)

spend = sa.Table(  # on model calls that no cache answered; it outlives the conversations
    "spend",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("day", sa.Text, primary_key=True),  # YYYY-MM-DD, in UTC
    *(
        sa.Column(name, sa.BigInteger, nullable=False)
        for name in ("calls", "unpriced", "prompt_tokens", "completion_tokens")
    ),
    sa.Column("usd", sa.Double, nullable=False),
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
