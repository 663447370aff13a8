"""One try at running a turn. Once a later one has claimed the turn, the store refuses this one's writes."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import count, pairwise
from typing import Any, NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store.conversations import CHANGE, INSERT, event_row, extended
from tertulia.store.database import Database, Refusal
from tertulia.store.limits import Limits
from tertulia.store.schema import conversations, effects, events, snapshots, turns, work_files

_c, _one = conversations.c, sa.bindparam("one", type_=sa.Text)
_IS_RUNNING = (_c.id == _one) & (_c.turn == sa.bindparam("number")) & (_c.status == "running")
_RUNNING = sa.select(conversations).where(_IS_RUNNING)
_TO_CLAIM = _RUNNING.add_columns(
    sa.exists().where(work_files.c.conversation == _one).label("has_files")
).with_for_update(of=conversations)
_FENCE = (
    sa.select(_c.id, _c.turn, _c.attempt, _c.written, _c.status, _c.cancelled, _c.last_event)
    .where(_c.id.in_(sa.bindparam("ids", expanding=True)))
    .order_by(_c.id)
    .with_for_update()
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
_END = CHANGE.values(cancelled=False)
_IN_ORDER = (INSERT[events], INSERT[effects], CHANGE, _END_TURN, _END, *_FORGET.values(), INSERT[snapshots])


class Superseded(Refusal):
    """The turn has ended, was deleted, or belongs to a later attempt."""


class OtherVersion(Refusal):
    """Another version of the team began the turn."""

    def __init__(self, version: str) -> None:
        super().__init__(version)
        self.version = version


class Lost(BaseException):
    """A write failed, so the attempt cannot go on. Not an Exception, so that no tool turns it into text."""


class Claim(NamedTuple):
    conversation: str
    turn: int
    ticket: float | None = None  # a lower one than the turn has seen is refused; None never is
    version: str | None = None  # of the claimant's team
    any_version: bool = True  # whether to go on with a turn that another version began


class Ending(NamedTuple):
    result: Json
    snapshot: Json | None = None  # None keeps the last one
    question: Json | None = None  # while there is one, the journal is kept


@dataclass
class _Write:
    number: int = 0
    events: list[Json] = field(default_factory=list)
    entries: list[Json] = field(default_factory=list)
    jobs: list[Callable[[sa.Connection], object]] = field(default_factory=list)
    ending: Ending | None = None


class Attempt:
    """Made by `take`. Writes reach the store in order, and `on_stored(last event's id, ended)` tells of each."""

    def __init__(self, database: Database, claim: Claim, db: sa.Connection) -> None:
        conversation, turn, ticket, version, any_version = claim
        row = db.execute(_TO_CLAIM, {"one": conversation, "number": turn}).first()
        if row is None or (ticket is not None and ticket < row.ticket):
            raise Superseded
        if not any_version and row.version not in (None, version):
            raise OtherVersion(row.version)
        self.conversation, self.turn, self._database = conversation, turn, database
        self.number: int = row.attempt + 1
        taken = {"attempt": self.number, "written": 0, "ticket": ticket or row.ticket, "version": version}
        db.execute(CHANGE, {"one": conversation, **taken})
        self.has_files: bool = row.has_files
        self.owner: str = row.owner
        self.cancelled: bool = row.cancelled
        which = {"one": conversation, "opened": row.opened}
        chain = db.execute(_TURNS, which).all()
        self.opening: str = chain[0].content
        self.limits = Limits(**chain[-1].limits)
        self.snapshot: Json | None = db.scalar(_SNAPSHOT, which)
        self.entries: dict[str, Json] = {}
        self.marks: set[str] = set()
        if self.number > 1 or row.opened < turn:  # else nothing can be on record
            self.entries = {entry.key: entry.entry for entry in db.execute(_ENTRIES, which)}
            self.marks = set(db.scalars(_MARKS, which))
        for asked, reply in pairwise(chain):
            if reply.content is not None:
                self.entries[asked.question["key"]] = {**asked.question["entry"], "result": reply.content}
        self.on_stored: Callable[[int, bool], object] = lambda last_event, ended: None
        self._thread: str | None = chain[-1].thread
        self._lock = threading.RLock()
        self._queued: tuple[_Write, Future[int]] | None = None
        self._notes: list[Json] = []
        self._numbers = count(1)
        self._failure: BaseException | None = None

    def log(self, kind: str, data: Json, mark: str | None = None) -> None:
        """Store an event soon. Never blocks."""
        self._add(event=event_row(kind, self.turn, data, mark))

    def note(self, key: str, entry: Json, finished: bool = True) -> None:
        """Add a journal entry to the next write."""
        with self._lock:
            self._notes.append({"conversation": self.conversation, "key": key, "finished": finished, "entry": entry})

    def carry(self, job: Callable[[sa.Connection], object]) -> None:
        """Do this in the store, no later than any entry that is recorded afterwards, and only as the turn's attempt."""
        self._add(job=job)

    def check(self, db: sa.Connection) -> None:
        """For a job of its own: refuses it unless the turn is still this attempt's."""
        row = db.execute(_RUNNING, {"one": self.conversation, "number": self.turn}).first()
        if row is None or row.attempt != self.number:
            raise Superseded

    async def record(self, key: str, entry: Json, finished: bool) -> None:
        """Store a journal entry, and everything before it."""
        with self._lock:
            self.note(key, entry, finished)
            future = self._add()
        await self._stored(future)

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

    def _add(self, event: Json | None = None, ending: Ending | None = None, job: Any = None) -> Future[int]:
        """Whatever comes while a write is still queued goes with it."""
        with self._lock:
            if self._queued is None:
                write = _Write(next(self._numbers))
                future = self._database.submit_item(_apply, (self, write))
                future.add_done_callback(partial(self._settle, write))
                self._queued = write, future
            write, future = self._queued
            write.events += [event] if event else []
            write.jobs += [job] if job else []
            write.entries += self._notes
            self._notes = []
            write.ending = ending or write.ending
            return future

    def _take(self, write: _Write, row: Any) -> Refusal | None:
        """Close a write to additions, and say why it may not be stored, if so."""
        with self._lock:
            if self._queued and self._queued[0] is write:
                self._queued = None
        if row is None or (row.turn, row.attempt) != (self.turn, self.number):
            return Superseded()
        if row.status != "running" and write.number > row.written:
            return Superseded()
        self.cancelled |= row.cancelled  # so that nothing new begins while the cancellation is on its way
        return Refusal("An earlier write failed.") if self._failure else None  # the log must have no holes

    def _ended(
        self, result: Json, snapshot: Json | None, question: Json | None
    ) -> Iterator[tuple[sa.Executable, Json]]:
        one = {"one": self.conversation}
        yield _END_TURN, {**one, "turn": self.turn, "result": result, "question": question}
        thread = extended(self._thread, "assistant", result["text"]) if self._thread and "text" in result else None
        yield _END, {**one, "status": "waiting" if question else "idle", "thread": thread, "updated_at": time.time()}
        if not question:
            yield _FORGET[effects], one
        if snapshot:
            yield _FORGET[snapshots], one
            yield INSERT[snapshots], {"conversation": self.conversation, "data": snapshot}

    def _settle(self, write: _Write, future: Future[int]) -> None:
        if error := future.exception():
            self._failure = self._failure or error
        elif write.events:
            self.on_stored(future.result(), write.ending is not None)


def _apply(db: sa.Connection, writes: list[tuple[Attempt, _Write]]) -> list[int | Refusal]:
    """Many attempts' writes in a few statements. Their rows are locked meanwhile, so no claim comes between."""
    rows = {row.id: row for row in db.execute(_FENCE, {"ids": [attempt.conversation for attempt, _ in writes]})}
    steps: dict[sa.Executable, list[Json]] = {statement: [] for statement in _IN_ORDER}
    outcomes: list[int | Refusal] = []
    lasts: dict[str, int] = {}  # after an outage, one attempt can have several writes here
    for attempt, write in writes:
        if refusal := attempt._take(write, row := rows.get(attempt.conversation)):
            outcomes.append(refusal)
            continue
        assert row is not None
        last = lasts.setdefault(row.id, row.last_event)
        if write.number <= row.written:  # it was committed, and the answer was lost
            outcomes.append(last)
            continue
        numbered = enumerate(write.events, last + 1)
        steps[INSERT[events]] += [{"conversation": row.id, "id": number, **event} for number, event in numbered]
        steps[INSERT[effects]] += write.entries
        lasts[row.id] += len(write.events)
        outcomes.append(lasts[row.id])
        steps[CHANGE].append({"one": row.id, "last_event": lasts[row.id], "written": write.number})
        for job in write.jobs:
            job(db)
        for statement, values in attempt._ended(*write.ending) if write.ending else ():
            steps[statement].append(values)
    for statement, many in steps.items():
        if many:
            db.execute(statement, many)
    return outcomes


async def take(database: Database, claim: Claim) -> Attempt:
    """Take over a running turn. Raises `Superseded` if it is too late for that."""
    return await database.write(partial(Attempt, database, claim), "", claim.conversation)


async def is_running(database: Database, conversation: str, turn: int) -> bool:
    return bool(await database.rows(_RUNNING, one=conversation, number=turn))


async def is_cancelled(database: Database, conversation: str, turn: int) -> bool:
    return any(row.cancelled for row in await database.rows(_RUNNING, one=conversation, number=turn))
