"""One try at running a turn. Once a later one has claimed the turn, the store refuses this one's writes."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import sqlalchemy as sa

from tertulia.journal.database import Database, Refusal
from tertulia.journal.schema import conversations, effects, events, snapshots, turns
from tertulia.journal.store import CHANGE, INSERT, event_row, extended
from tertulia.messages import Json

_c, _one = conversations.c, sa.bindparam("one", type_=sa.Text)
_OWNER = sa.select(_c.owner).where(_c.id == _one)
_RUNNING = CHANGE.where(_c.turn == sa.bindparam("number"), _c.status == "running")
_NUMBER = sa.func.coalesce(sa.bindparam("given", type_=sa.Integer), _c.attempt + 1)
_CLAIM = _RUNNING.where(_c.attempt <= _NUMBER).values(attempt=_NUMBER).returning(conversations)
_FENCE = (
    _RUNNING.where(_c.attempt == sa.bindparam("mine"))
    .values(last_event=_c.last_event + sa.bindparam("added"))
    .returning(_c.last_event)
)
_TURNS = (
    sa.select(turns)
    .where(turns.c.conversation == _one, turns.c.number >= sa.bindparam("opened"))
    .order_by(turns.c.number)
)
_SNAPSHOT = sa.select(snapshots.c.data).where(snapshots.c.conversation == _one)
_ENTRIES = sa.select(effects.c.key, effects.c.entry).where(effects.c.conversation == _one).order_by(effects.c.finished)
_MARKS = sa.select(events.c.mark).where(events.c.conversation == _one, events.c.turn >= sa.bindparam("opened"))
_END_TURN = turns.update().where(turns.c.conversation == _one, turns.c.number == sa.bindparam("turn"))
_FORGET = {table: table.delete().where(table.c.conversation == _one) for table in (effects, snapshots)}


class Superseded(Refusal):
    """The turn has ended, was deleted, or belongs to a later attempt."""


class Lost(BaseException):
    """A write failed, so the attempt cannot go on. Not an Exception, so that no tool turns it into text."""


class Ending(NamedTuple):
    result: Json
    snapshot: Json | None = None  # None keeps the last one
    question: Json | None = None  # while there is one, the journal is kept


@dataclass
class _Write:
    events: list[Json] = field(default_factory=list)
    entries: list[Json] = field(default_factory=list)
    ending: Ending | None = None


class Attempt:
    """Made by `claim`. Writes reach the store in order, and `on_stored(last event's id, ended)` tells of each."""

    def __init__(self, database: Database, conversation: str, turn: int, number: int | None, db: sa.Connection) -> None:
        row = db.execute(_CLAIM, {"one": conversation, "number": turn, "given": number}).first()
        if row is None:
            raise Superseded
        self.conversation, self.turn, self._database = conversation, turn, database
        self.number: int = row.attempt
        self.owner: str = row.owner
        self.cancelled: bool = row.cancelled
        which = {"one": conversation, "opened": row.opened}
        chain = db.execute(_TURNS, which).all()
        self.opening: str = chain[0].content
        self.snapshot: Json | None = db.scalar(_SNAPSHOT, which)
        self.entries: dict[str, Json] = {entry.key: entry.entry for entry in db.execute(_ENTRIES, which)}
        self.marks: set[str] = set(db.scalars(_MARKS, which))
        for asked, reply in pairwise(chain):
            if reply.content is not None:
                self.entries[asked.question["key"]] = {**asked.question["entry"], "result": reply.content}
        self.on_stored: Callable[[int, bool], object] = lambda last_event, ended: None
        self._thread: str | None = chain[-1].thread
        self._lock = threading.RLock()
        self._queued: tuple[_Write, Future[int]] | None = None
        self._failure: BaseException | None = None

    def log(self, kind: str, data: Json, mark: str | None = None) -> None:
        """Store an event soon. Never blocks."""
        self._add(event=event_row(kind, self.turn, data, mark))

    def note(self, key: str, entry: Json, finished: bool = True) -> Future[int]:
        return self._add(entry={"conversation": self.conversation, "key": key, "finished": finished, "entry": entry})

    async def record(self, key: str, entry: Json, finished: bool) -> None:
        """Store a journal entry, and everything before it."""
        await self._stored(self.note(key, entry, finished))

    async def finish(self, ending: Ending) -> None:
        """Store the result, its event and the snapshot, all or none."""
        result = ending.result
        await self._stored(self._add(event=event_row(result["status"], self.turn, result), ending=ending))

    def close(self) -> None:
        """A tool's thread can outlive its attempt. It must write no more."""
        refused = Future[int]()
        refused.set_exception(Superseded())
        with self._lock:
            self._queued = _Write(), refused

    async def _stored(self, future: Future[int]) -> None:
        try:
            await asyncio.wrap_future(future)
        except Exception as error:
            raise Lost from error

    def _add(self, event: Json | None = None, entry: Json | None = None, ending: Ending | None = None) -> Future[int]:
        """Whatever comes while a write is still queued goes with it."""
        with self._lock:
            if self._queued is None:
                write = _Write()
                future = self._database.submit(partial(self._apply, write), self.owner, self.conversation)
                future.add_done_callback(partial(self._settle, write))
                self._queued = write, future
            write, future = self._queued
            write.events += [event] if event else []
            write.entries += [entry] if entry else []
            write.ending = ending or write.ending
            return future

    def _apply(self, write: _Write, db: sa.Connection) -> int:
        with self._lock:
            if self._queued and self._queued[0] is write:
                self._queued = None
        if self._failure:  # the log must have no holes
            raise Superseded if isinstance(self._failure, Superseded) else Refusal("An earlier write failed.")
        fence = {"one": self.conversation, "number": self.turn, "mine": self.number, "added": len(write.events)}
        last: int | None = db.scalar(_FENCE, fence)
        if last is None:
            raise Superseded
        if write.events:
            numbered = enumerate(write.events, last - len(write.events) + 1)
            db.execute(INSERT[events], [{"conversation": self.conversation, "id": n, **row} for n, row in numbered])
        if write.entries:
            db.execute(INSERT[effects], write.entries)
        if write.ending:
            self._end(db, *write.ending)
        return last

    def _end(self, db: sa.Connection, result: Json, snapshot: Json | None, question: Json | None) -> None:
        one = {"one": self.conversation}
        db.execute(_END_TURN, {**one, "turn": self.turn, "result": result, "question": question})
        thread = extended(self._thread, "assistant", result["text"]) if self._thread and "text" in result else None
        status = "waiting" if question else "idle"
        db.execute(CHANGE, {**one, "status": status, "thread": thread, "updated_at": time.time()})
        if not question:
            db.execute(_FORGET[effects], one)
        if snapshot:
            db.execute(_FORGET[snapshots], one)
            db.execute(INSERT[snapshots], {"conversation": self.conversation, "data": snapshot})

    def _settle(self, write: _Write, future: Future[int]) -> None:
        if error := future.exception():
            self._failure = self._failure or error
        elif write.events:
            self.on_stored(future.result(), write.ending is not None)


async def claim(database: Database, conversation: str, turn: int, number: int | None = None) -> Attempt:
    """Take over a running turn, as attempt `number` (by default the next). Raises `Superseded` if that is too late."""
    owners = await database.rows(_OWNER, one=conversation)
    if not owners:
        raise Superseded
    return await database.write(partial(Attempt, database, conversation, turn, number), owners[0][0], conversation)


async def is_cancelled(database: Database, conversation: str, turn: int) -> bool:
    query = sa.select(_c.id).where(_c.id == conversation, _c.turn == turn, _c.status == "running", _c.cancelled)
    return bool(await database.rows(query))
