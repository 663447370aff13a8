"""What a front end does with stored conversations. It keeps nothing in memory, so any number can share a store."""

import hashlib
import json
import math
import time
import uuid
from typing import Any, NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store.database import Database, Refusal
from tertulia.store.limits import Limits
from tertulia.store.schema import conversations, events, snapshots, turns, users

Conversation = Any  # a row of `conversations`
FOR_USERS = ("message", "progress", "token", "done", "waiting", "failed")
"""The types of event that a user may see. Any other is the operator's."""

_c = conversations.c
_ONE = sa.select(conversations).where(_c.id == sa.bindparam("one"), _c.status != "deleted")
_RUNNING = sa.select(sa.func.count()).where(_c.status == "running")
_RUNNING_FOR = _RUNNING.where(_c.owner == sa.bindparam("owner"))
_RESULT = sa.select(turns.c.result).where(
    turns.c.conversation == sa.bindparam("one"), turns.c.number == sa.bindparam("turn")
)
_CHARGE = users.update().where(users.c.name == sa.bindparam("owner"))
CHANGE = conversations.update().where(_c.id == sa.bindparam("one"))
INSERT = {table: table.insert() for table in conversations.metadata.sorted_tables}


class Missing(Refusal):
    def __init__(self, what: str = "conversation") -> None:
        super().__init__(f"There is no such {what}.")


class Busy(Refusal):
    def __init__(self) -> None:
        super().__init__("This conversation has a turn running. Wait for it to end, or cancel it.")


class Invalid(Refusal):
    """The message cannot be taken as it is."""


class OverLimit(Refusal):
    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = math.ceil(retry_after)


class Accepted(NamedTuple):
    conversation: str
    turn: int
    event: int | None = None  # of the message; None when it had been accepted before


def digest(*parts: Any) -> str:
    # An object's own text may hold its address, which differs from run to run.
    text = json.dumps(parts, sort_keys=True, default=lambda value: type(value).__name__)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def extended(thread: str, role: str, content: str) -> str:
    """The digest of an exchange that has one more message."""
    return digest(thread, role, content.strip())


def event_row(kind: str, turn: int, data: Json, mark: str | None = None) -> Json:
    return {"type": kind, "turn": turn, "mark": mark, "data": {"type": kind, "turn": turn, "at": time.time(), **data}}


class Store:
    def __init__(self, database: Database, limits: Limits) -> None:
        self.database, self.limits = database, limits
        locking = database.upsert(users).on_conflict_do_update(
            index_elements=["name"], set_={"paid_until": users.c.paid_until}
        )
        self._lock_user = locking.returning(users.c.paid_until)

    # Reading

    async def find(self, conversation: str) -> Conversation:
        for row in await self.database.rows(_ONE, one=conversation):
            return row
        raise Missing

    async def page(self, owner: str | None, limit: int, before: tuple[float, str] | None) -> list[Conversation]:
        query = sa.select(conversations).where(_c.status != "deleted")
        query = query if owner is None else query.where(_c.owner == owner)
        query = query if before is None else query.where(sa.tuple_(_c.updated_at, _c.id) < before)
        return await self.database.rows(query.order_by(_c.updated_at.desc(), _c.id.desc()).limit(limit))

    async def with_status(self, status: str) -> list[Conversation]:
        return await self.database.rows(sa.select(conversations).where(_c.status == status).order_by(_c.updated_at))

    async def count_running(self) -> int:
        return int((await self.database.rows(_RUNNING))[0][0])

    async def messages(self, conversation: Conversation) -> list[Json]:
        """What the user said and was told, as of that row."""
        query = sa.select(turns).where(turns.c.conversation == conversation.id, turns.c.number <= conversation.turn)
        found = []
        for turn in await self.database.rows(query.order_by(turns.c.number)):
            if turn.content is not None:
                found.append({"role": "user", "turn": turn.number, "content": turn.content})
            if turn.number < conversation.turn or conversation.status != "running":
                found.append({"role": "assistant", **turn.result})
        return found

    async def result(self, conversation: str, turn: int) -> Json | None:
        """None while the turn runs."""
        for row in await self.database.rows(_RESULT, one=conversation, turn=turn):
            result: Json | None = row.result
            return result
        raise Missing("turn")

    async def events(
        self, conversation: str, types: tuple[str, ...] | None, after: int, until: int | None = None, limit: int = 500
    ) -> list[tuple[int, Json]]:
        query = sa.select(events.c.id, events.c.data).where(events.c.conversation == conversation, events.c.id > after)
        query = query if types is None else query.where(events.c.type.in_(types))
        query = query if until is None else query.where(events.c.id <= until)
        return await self.database.rows(query.order_by(events.c.id).limit(limit))

    # Writing. Each job first locks its user's row, so a user's limits hold across processes.

    async def create(self, owner: str) -> Json:
        def create(db: sa.Connection) -> Json:
            self._charge(db, owner, self._lock(db, owner))
            return _create(db, owner)

        return await self.database.write(create, owner)

    async def accept(self, conversation: Conversation, content: str, retry_key: str | None = None) -> Accepted:
        """Store a message as the next turn. From then on the turn must be run, whatever crashes."""
        owner, key = conversation.owner, retry_key and digest(conversation.id, retry_key)

        def accept(db: sa.Connection) -> Accepted:
            paid_until = self._lock(db, owner)
            row = _current(db, conversation.id)
            if earlier := _retried(db, key, content):
                return earlier
            if row.status == "running":
                raise Busy
            self._admit(db, owner, paid_until, content, row.status)
            return _begin(db, self.limits, row, content, key)

        return await self.database.write(accept, owner, conversation.id)

    async def accept_exchange(self, owner: str, earlier: list[Json], content: str, retry_key: str | None) -> Accepted:
        """The same, in whichever conversation has had exactly these earlier messages, or else in a new one."""
        key, before = retry_key and digest(owner, None, retry_key), digest(owner)
        for message in earlier:
            before = extended(before, message["role"], message["content"])
        thread = extended(before, "user", content)

        def accept(db: sa.Connection) -> Accepted:
            paid_until = self._lock(db, owner)
            if retried := _retried(db, key, content, thread):
                return retried
            query = sa.select(conversations).where(_c.thread == before).order_by(_c.updated_at.desc())
            row = db.execute(query.limit(1)).first()
            self._admit(db, owner, paid_until, content, row.status if row else "idle")
            if row is None:
                row = _current(db, _create(db, owner)["id"])
                db.execute(INSERT[snapshots], {"conversation": row.id, "data": {"version": 1, "seed": earlier}})
            return _begin(db, self.limits, row, content, key, thread)

        return await self.database.write(accept, owner)

    async def cancel(self, conversation: Conversation) -> Accepted | None:
        """Mark the running turn as cancelled, or start one that withdraws the waiting question."""

        def cancel(db: sa.Connection) -> Accepted | None:
            self._lock(db, conversation.owner)
            row = _current(db, conversation.id, locked=True)
            if row.status == "running":
                db.execute(CHANGE, {"one": row.id, "cancelled": True})
                return Accepted(row.id, row.turn)
            return _begin(db, self.limits, row, None) if row.status == "waiting" else None

        return await self.database.write(cancel, conversation.owner, conversation.id)

    async def hide(self, conversation: Conversation) -> int:
        """The first half of deleting: nobody can read or write it any more. Gives its latest turn."""

        def hide(db: sa.Connection) -> int:
            self._lock(db, conversation.owner)
            change = CHANGE.values(status="deleted", thread=None).returning(_c.turn)
            return db.scalar(change, {"one": conversation.id}) or 0

        return await self.database.write(hide, conversation.owner, conversation.id)

    async def purge(self, conversation: Conversation) -> None:
        delete = conversations.delete().where(_c.id == conversation.id)
        await self.database.write(lambda db: db.execute(delete).close(), conversation.owner, conversation.id)

    def _lock(self, db: sa.Connection, owner: str) -> float:
        return float(db.execute(self._lock_user, {"name": owner, "paid_until": 0}).scalar_one())

    def _admit(self, db: sa.Connection, owner: str, paid_until: float, content: str, status: str) -> None:
        if not content.strip() and status != "waiting":
            raise Invalid("The message is empty.")
        if db.execute(_RUNNING_FOR, {"owner": owner}).scalar_one() >= self.limits.user_turns:
            raise OverLimit(f"You may have {self.limits.user_turns:,} turns running at once. Wait for one to end.")
        if db.execute(_RUNNING).scalar_one() >= self.limits.turns:
            raise OverLimit(f"The server runs at most {self.limits.turns:,} turns at once. Try again shortly.")
        self._charge(db, owner, paid_until)

    def _charge(self, db: sa.Connection, owner: str, paid_until: float) -> None:
        now, rate = time.time(), self.limits.per_minute
        paid_until = max(paid_until, now) + 60 / rate
        if (wait := paid_until - now - 60) > 0.001:
            raise OverLimit(f"You may send {rate:,} messages and new conversations a minute. Slow down.", wait)
        db.execute(_CHARGE, {"owner": owner, "paid_until": paid_until})


def _create(db: sa.Connection, owner: str) -> Json:
    now = time.time()
    row = {"id": uuid.uuid4().hex, "owner": owner, "title": "", "status": "idle", "created_at": now, "updated_at": now}
    db.execute(INSERT[conversations], row)
    return row


def _current(db: sa.Connection, conversation: str, locked: bool = False) -> Conversation:
    row = db.execute(_ONE.with_for_update() if locked else _ONE, {"one": conversation}).first()
    if row is None:
        raise Missing
    return row


def _retried(db: sa.Connection, key: str | None, content: str, thread: str | None = None) -> Accepted | None:
    turn = db.execute(sa.select(turns).where(turns.c.retry_key == key)).first() if key else None
    if turn and (turn.content, turn.thread) != (content, thread):
        raise Invalid("That Idempotency-Key came with another message before. Use a new key for each message.")
    return Accepted(turn.conversation, turn.number) if turn else None


def _begin(
    db: sa.Connection,
    limits: Limits,
    row: Conversation,
    content: str | None,
    key: str | None = None,
    thread: str | None = None,
) -> Accepted:
    turn, event = row.turn + 1, row.last_event + (content is not None)
    changes = {
        "title": row.title or " ".join((content or "")[:400].split())[:80],
        "status": "running",
        "turn": turn,
        "opened": row.opened if row.status == "waiting" else turn,
        "attempt": 0,
        "ticket": 0,
        "version": row.version if row.status == "waiting" else None,
        "cancelled": content is None,
        "last_event": event,
        "thread": None,
        "updated_at": time.time(),
    }
    db.execute(CHANGE, {"one": row.id, **changes})
    stored = {"conversation": row.id, "number": turn, "content": content, "retry_key": key or None, "thread": thread}
    db.execute(INSERT[turns], {**stored, "limits": limits.of_a_turn()})
    if content is not None:
        said = event_row("message", turn, {"content": content})
        db.execute(INSERT[events], {"conversation": row.id, "id": event, **said})
    return Accepted(row.id, turn, event)
