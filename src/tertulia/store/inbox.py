"""Everything that begins a turn. Once a turn is stored it must be run, whatever crashes."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store import exchanges, rows
from tertulia.store.attempts import Attempt, Claim
from tertulia.store.database import Database
from tertulia.store.exchanges import Exchange
from tertulia.store.limits import Limits
from tertulia.store.quotas import Quotas
from tertulia.store.refusals import Busy, Conflict, Invalid
from tertulia.store.rows import CHANGE, INSERT, Row, StoredEvent, digest
from tertulia.store.schema import conversations, effects, file_versions, searchable, turns

_c, _v = conversations.c, file_versions.c
_UPLOADS = sa.select(_v.path).where(_v.conversation == rows.one, _v.turn == sa.bindparam("number"), _v.mode != 0)


class Incoming(NamedTuple):
    """A user's message."""

    content: str
    caller: Json  # their roles and claims, for the turn's session
    reply_to: int | None = None  # the turn whose question it answers
    retry_key: str | None = None  # a message that is sent again with the same key starts nothing
    as_sent: str | None = None  # its content before the team's check changed it
    is_checked: bool = False  # by the team's `check_input`; else its turn does that
    attached: Sequence[str] = ()  # files that are already in a work folder which the store does not keep

    @property
    def fingerprint(self) -> str | None:
        """Tells whether a message with the same retry key is the same. A check may give other text each time."""
        return (
            digest(self.retry_key, self.content if self.as_sent is None else self.as_sent) if self.retry_key else None
        )


Attach = Callable[[sa.Connection, Row, bool], None]
"""Stores a message's files. It is told whether the conversation is new."""


class Accepted(NamedTuple):
    conversation: str
    turn: int
    is_new: bool = False
    event: StoredEvent | None = None  # that tells of it
    attempt: Attempt | None = None  # if the inbox claims its turns


class Inbox:
    """With `process`, each turn is claimed for that process as it is stored, which saves a transaction."""

    def __init__(self, database: Database, limits: Limits, process: str | None = None) -> None:
        self._process = process
        self._database, self._limits, self._quotas = database, limits, Quotas(database, limits)

    async def accept(self, conversation: Row, message: Incoming) -> Accepted:
        """Store a message as the next turn, or as the reply to the waiting question."""
        owner, key = conversation.owner, message.retry_key and digest(conversation.id, message.retry_key)

        def accept(db: sa.Connection) -> Accepted:
            paid_until = self._quotas.lock(db, owner)
            row = rows.current(db, conversation.id)
            if earlier := _sent_before(db, key, message):
                return earlier
            _check(row, message)
            self._quotas.admit_turn(db, owner, paid_until)
            return self._begin_with(db, row, message, retry_key=key or None, sent=message.fingerprint)

        return await self._database.write(accept, owner, conversation.id)

    async def accept_exchange(self, owner: str, exchange: Exchange, message: Incoming, attach: Attach) -> Accepted:
        """The same, in the conversation that the client names or whose messages it repeats, or else in a new one."""
        key = message.retry_key and digest(owner, exchange.name, message.retry_key)
        threads = exchanges.digests(owner, exchange, message.as_sent or message.content)
        quotation = exchanges.quotation_in(exchange)
        columns = {"retry_key": key or None, "thread": threads[-1]}

        def accept(db: sa.Connection) -> Accepted:
            paid_until = self._quotas.lock(db, owner)
            if sent := _sent_before(db, key, message, threads[-1]):
                return sent
            row = exchanges.find(db, owner, exchange, threads)
            if row is None:
                if not message.content.strip():
                    raise Invalid("The message is empty.")
            elif row.status == "waiting" and message.reply_to is None and quotation is not None:
                exchanges.check_reply(db, row, quotation, threads[-1])
                _check(row, message._replace(reply_to=row.turn))
            else:
                _check(row, message)
            self._quotas.admit_turn(db, owner, paid_until)
            if row is not None and row.failed and row.thread == threads[-1]:
                return self._begin(db, row, True, ("retry", {}), columns=columns)
            conversation = row or exchanges.create(db, owner, exchange)
            attach(db, conversation, row is None)
            content = exchanges.with_forgotten(db, conversation, exchange, threads, message.content)
            reply = message._replace(content=exchanges.as_reply(db, conversation, content))
            return self._begin_with(db, rows.current(db, conversation.id), reply, **columns)

        return await self._database.write(accept, owner)

    async def decide(self, conversation: Row, turn: int, by: str, approve: bool, reason: str) -> Accepted:
        """Answer, in the user's place, the question that a turn put to a role."""

        def decide(db: sa.Connection) -> Accepted:
            self._quotas.lock(db, conversation.owner)
            row = rows.current(db, conversation.id)
            if (row.status, row.turn) != ("waiting", turn) or row.approver is None:
                raise Conflict("That approval has been decided or withdrawn already.")
            asked = _answer(db, row, "yes" if approve else f"No. {reason}" if reason.strip() else "no")
            decision = {"by": by, "approve": approve, "reason": reason, "text": asked["about"]}
            return self._begin(db, row, True, ("decision", decision))

        return await self._database.write(decide, conversation.owner, conversation.id)

    async def retry(self, conversation: Row) -> Accepted:
        """Begin a turn that goes on from where the last one failed."""

        def retry(db: sa.Connection) -> Accepted:
            paid_until = self._quotas.lock(db, conversation.owner)
            row = rows.current(db, conversation.id)
            if row.status == "running":
                raise Busy
            if not row.failed:
                raise Conflict("The last turn did not fail, so there is nothing to retry. Fork to answer it again.")
            self._quotas.admit_turn(db, row.owner, paid_until)
            return self._begin(db, row, True, ("retry", {}))

        return await self._database.write(retry, conversation.owner, conversation.id)

    async def cancel(self, conversation: Row, by: str | None = None) -> Accepted | None:
        """Mark the running turn as cancelled, or begin one that withdraws the waiting question."""

        def cancel(db: sa.Connection) -> Accepted | None:
            self._quotas.lock(db, conversation.owner)
            row = rows.current(db, conversation.id)
            cancelled = {"cancelled": True, "stopped_by": by}
            if row.status == "running":
                CHANGE.run(db, {"one": row.id, **cancelled})
                return Accepted(row.id, row.turn)
            return self._begin(db, row, True, None, cancelled) if row.status == "waiting" else None

        return await self._database.write(cancel, conversation.owner, conversation.id)

    def _begin_with(self, db: sa.Connection, row: Row, message: Incoming, **turn: Any) -> Accepted:
        content, is_reply = message.content, row.status == "waiting"
        if is_reply:
            _answer(db, row, content)
        elif row.failed:
            rows.FORGET_JOURNAL.run(db, {"one": row.id})
        changes: Json = {"caller": message.caller}
        if not row.title:
            title = _title_of(content)
            changes |= {"title": title, "words": searchable(title)}
        turn["intake"] = {"is_checked": message.is_checked, "attached": message.attached}
        said: Json = {"content": content}
        if row.has_files and (uploads := list(db.scalars(_UPLOADS, {"one": row.id, "number": row.turn + 1}))):
            said["files"] = uploads
        return self._begin(
            db, row, is_reply, ("message", said), changes, {**said, "words": searchable(content), **turn}
        )

    def _begin(
        self,
        db: sa.Connection,
        row: Row,
        goes_on: bool,
        told: tuple[str, Json] | None,
        changes: Json | None = None,
        columns: Json | None = None,
    ) -> Accepted:
        """With `goes_on`, the turn replays the one before it. `told` is its first event's type and fields."""
        turn = row.turn + 1
        opened = row.opened if goes_on else turn
        is_a_message = "content" in (columns or {})  # any other turn is still part of a client's last exchange
        columns = {"thread": None if is_a_message else row.thread, **(columns or {})}
        running = {
            "status": "running",
            "turn": turn,
            "opened": opened,
            "attempt": 0,
            "ticket": 0,
            "process": None,
            "version": row.version if row.status == "waiting" else None,
            "cancelled": False,
            "stopped_by": None,
            "failed": False,
            "approver": None,
            "last_event": row.last_event + bool(told),
            "thread": columns["thread"],
            "updated_at": time.time(),
        }
        CHANGE.run(db, {"one": row.id, **running, **(changes or {})})
        begun = {"conversation": row.id, "number": turn, "opened": opened, "limits": self._limits.of_a_turn()}
        INSERT[turns].run(db, begun | columns)
        event = rows.add_event(db, row, rows.event(told[0], turn, told[1])) if told else None
        attempt = Attempt(self._database, Claim(row.id, turn, process=self._process), db) if self._process else None
        return Accepted(row.id, turn, True, event, attempt)


def _check(row: Row, message: Incoming) -> None:
    """Refuse a message that this conversation cannot take now. A reply must meet only its own question."""
    is_waiting = row.status == "waiting"
    if row.status == "running":
        raise Busy
    if message.reply_to is not None and not (is_waiting and message.reply_to == row.turn):
        raise Conflict(f"Turn {message.reply_to} has no question waiting. Read the conversation again.")
    if is_waiting and row.approver:
        raise Conflict(f"This conversation waits for a decision by: {row.approver}. Wait for it, or cancel the turn.")
    if is_waiting and message.reply_to is None and row.given != row.turn:
        raise Conflict(f"Turn {row.turn} has a question that you have not seen. Read it, and then reply.")
    if not is_waiting and not message.content.strip():
        raise Invalid("The message is empty.")


def _answer(db: sa.Connection, row: Row, reply: str) -> Json:
    """Complete the waiting question's entry in the journal. Gives the question."""
    question: Json = rows.TURN.first(db, {"one": row.id, "turn": row.turn}).question
    entry = {**question["entry"], "result": reply}
    INSERT[effects].run(db, {"conversation": row.id, "key": question["key"], "finished": True, "entry": entry})
    return question


def _sent_before(db: sa.Connection, key: str | None, message: Incoming, thread: str | None = None) -> Accepted | None:
    turn = db.execute(sa.select(turns).where(turns.c.retry_key == key)).first() if key else None
    if turn is None:
        return None
    is_same = turn.sent == message.fingerprint if turn.sent else turn.content == message.content  # version 1's
    if turn.thread != thread or not (thread or is_same):  # a thread's digest covers the message
        raise Invalid("That Idempotency-Key came with another message before. Use a new key for each message.")
    return Accepted(turn.conversation, turn.number)


def _title_of(message: str) -> str:
    """At most 80 characters, cut after a whole word where the language has spaces."""
    text = " ".join(message[:400].split())
    if len(text) <= 80:
        return text
    words = text[:80].rpartition(" ")[0]
    return f"{words if len(words) >= 60 else text[:79]}…"
