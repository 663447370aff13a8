"""One try at running a turn. Once a later one has claimed the turn, the store refuses this one's writes."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store import rows, spending, user_state
from tertulia.store.database import Database, settled
from tertulia.store.limits import Limits
from tertulia.store.refusals import Refusal
from tertulia.store.rows import CHANGE, CHANGE_TURN, FORGET_JOURNAL, INSERT, Row, StoredEvent, one
from tertulia.store.schema import conversations, effects, events, searchable, turns
from tertulia.store.statements import Statement

Step = Callable[[sa.Connection], object]

_c, _t = conversations.c, turns.c
_IS_RUNNING = (_c.id == one) & (_c.turn == sa.bindparam("number")) & (_c.status == "running")
_RUNNING = Statement(sa.select(conversations).where(_IS_RUNNING))
_TO_CLAIM = Statement(
    sa.select(conversations, _t.content, _t.opening, _t.limits, _t.thread.label("exchange"), _t.words.label("said"))
    .where(_IS_RUNNING, _t.conversation == _c.id, _t.number == _c.turn)
    .with_for_update(of=conversations)
)
_FENCE = sa.select(_c.id, _c.turn, _c.attempt, _c.written, _c.status, _c.cancelled, _c.stopped_by, _c.last_event)
_FENCE_ONE = Statement(_FENCE.where(_c.id == one).with_for_update())
_FENCE_MANY = _FENCE.where(_c.id.in_(sa.bindparam("ids", expanding=True))).order_by(_c.id).with_for_update()
_SINCE_OPENED = sa.select(turns).where(_t.conversation == one, _t.number >= sa.bindparam("opened")).order_by(_t.number)
_ENTRIES = sa.select(effects).where(effects.c.conversation == one).order_by(effects.c.finished)
_EVENTS = sa.select(events.c.data).where(events.c.conversation == one, events.c.turn >= sa.bindparam("opened"))
_FORGET_ENTRY = Statement(FORGET_JOURNAL.query.where(effects.c.key == sa.bindparam("gone"), effects.c.finished))
_END = Statement(CHANGE.query.values(cancelled=False))
_IN_ORDER = (INSERT[events], INSERT[effects], CHANGE, CHANGE_TURN, _END, _FORGET_ENTRY, FORGET_JOURNAL)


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
    process: str | None = None  # the claimant's


class Ending(NamedTuple):
    result: Json
    changes: Json | None = None  # the turn's entry in the conversation's log
    question: Json | None = None  # `{key, entry, about, by}`
    to_repeat: tuple[str, ...] = ()  # the keys of the errors in the journal that a retry must not replay


@dataclass
class _Batch:
    """What an attempt stores in one transaction."""

    number: int = 0
    events: list[Json] = field(default_factory=list)
    entries: list[Json] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    ending: Ending | None = None


class Attempt:
    """Made by `take`. What is added waits for the next `flush`, and reaches the store in order.

    `on_stored(events)` is then called, on the writer's thread.
    """

    def __init__(self, database: Database, claim: Claim, db: sa.Connection) -> None:
        row = _claimed(db, claim)
        self.conversation, self.turn, self._database = claim.conversation, claim.turn, database
        self.number: int = row.attempt + 1
        self.opened: int = row.opened
        self.owner: str = row.owner
        self.caller: Json = row.caller or {}
        self.cancelled: bool = row.cancelled
        self.stopped_by: str | None = row.stopped_by
        self.has_files: bool = row.has_files
        self.late: list[Json] = row.late or []
        self.limits = Limits(**row.limits)
        self.user_state = user_state.read(db, row.owner)
        self.opening: str = row.opening or row.content
        self.entries: dict[str, Json] = {}
        self.logged: list[Json] = []  # the events that earlier runs of this turn have stored
        self.checkpoint: Any = None  # the row of the latest earlier turn of these that stored its changes
        if self.number > 1 or row.opened < self.turn:  # else nothing can be on record
            self._read_record(db)
        self.on_stored: Callable[[list[StoredEvent]], object] = lambda events: None
        self._thread, self._words = row.exchange, row.said
        self._lock = threading.RLock()
        self._added = _Batch()
        self._queued: tuple[_Batch, Future[list[StoredEvent]]] | None = None
        self._numbers = count(1)
        self._failure: BaseException | None = None

    def _read_record(self, db: sa.Connection) -> None:
        which = {"one": self.conversation, "opened": self.opened}
        since = db.execute(_SINCE_OPENED, which).all()
        self.opening = since[0].opening or since[0].content
        self.checkpoint = next((turn for turn in reversed(since) if turn.changes), None)
        self.entries = {entry.key: entry.entry for entry in db.execute(_ENTRIES, which)}
        self.logged = list(db.scalars(_EVENTS, which))

    def log(self, kind: str, data: Json) -> None:
        """Add an event."""
        with self._lock:
            self._added.events.append(rows.event(kind, self.turn, data))

    def note(self, key: str, entry: Json, finished: bool, steps: Sequence[Step] = ()) -> None:
        """Add an entry of the journal, and what must be stored together with it."""
        with self._lock:
            row = {"conversation": self.conversation, "key": key, "finished": finished, "entry": entry}
            self._added.entries.append(row)
            self._added.steps += steps

    def carry(self, step: Step) -> None:
        """Add something to do in the store, which is done only while the turn is still this attempt's."""
        with self._lock:
            self._added.steps.append(step)

    @property
    def has_unstored_results(self) -> bool:
        return any(entry["finished"] for entry in self._added.entries)

    def check(self, db: sa.Connection) -> None:
        """For a job of its own: refuses it unless the turn is still this attempt's."""
        row = _RUNNING.first(db, {"one": self.conversation, "number": self.turn})
        if row is None or row.attempt != self.number:
            raise Superseded

    async def look_for_a_cancel(self) -> bool:
        if row := await self._database.row(_RUNNING, one=self.conversation, number=self.turn):
            self._learn_of_a_cancel(row)
        return row is not None and self.cancelled

    def _learn_of_a_cancel(self, row: Row) -> None:
        if row.cancelled:
            self.cancelled, self.stopped_by = True, row.stopped_by

    async def store(self) -> None:
        """Store all that has been added, and wait until it is on disk."""
        try:
            await settled(self.flush())
        except Exception as error:
            raise Lost from error

    async def finish(self, ending: Ending) -> None:
        """Store the result, its event and the turn's changes, all or none."""
        with self._lock:
            self.log(ending.result["status"], ending.result)
            self._added.ending = ending
            if ending.result["status"] == "done":
                self._added.entries = []  # the journal goes in the same transaction
                if self.late:
                    self.carry(partial(_forget_late, self.conversation, len(self.late)))
        await self.store()

    async def reopen(self, opening: str, entries: dict[str, Json], notice: str) -> None:
        """Make this turn a new beginning, after the checkpoint, with this text and this journal. Take it again then."""

        def reopen(db: sa.Connection) -> None:
            which = {"one": self.conversation}
            CHANGE.run(db, {**which, "opened": self.turn})
            CHANGE_TURN.run(db, {**which, "turn": self.turn, "opened": self.turn, "opening": opening})
            FORGET_JOURNAL.run(db, which)

        with self._lock:
            self._added.entries = []
            self.carry(reopen)
            self.log("notice", {"text": notice})
            for key, entry in entries.items():
                self.note(key, entry, True)
        await self.store()

    def store_late(self, late: Json, steps: list[Step]) -> None:
        """Store a call's result that came after this attempt had ended, for the next turn's agents and the operator."""

        status = "done" if late["succeeded"] else "failed"
        for_user = {"kind": "call", "name": late["name"], "status": status, "late": True}

        def store(db: sa.Connection) -> list[StoredEvent]:
            row = rows.current(db, self.conversation)
            for step in steps:
                step(db)
            told = {name: value for name, value in late.items() if name != "state"}
            both = [rows.event("tool", self.turn, {**told, "late": True}), rows.event("step", self.turn, for_user)]
            numbered = list(enumerate(both, row.last_event + 1))
            INSERT[events].run(db, *(rows.event_row(row.id, *event) for event in numbered))
            CHANGE.run(db, {"one": row.id, "late": [*(row.late or ()), late], "last_event": numbered[-1][0]})
            return numbered

        self._database.submit(store, "", self.conversation, patient=True).add_done_callback(self._settle)

    def close(self) -> None:
        """A tool's thread can outlive its attempt. It must write no more."""
        refused = Future[list[StoredEvent]]()
        refused.set_exception(Superseded())
        with self._lock:
            self._queued = _Batch(), refused

    def flush(self) -> Future[list[StoredEvent]]:
        """Have what was added stored soon. It joins a batch that is still queued. Never blocks."""
        with self._lock:
            added, self._added = self._added, _Batch()
            if self._queued is None:
                added.number = next(self._numbers)
                future = self._database.submit_item(_apply, (self, added))
                self._queued = added, future
                future.add_done_callback(self._settle)
                return future
            batch, future = self._queued
            batch.events += added.events
            batch.entries += added.entries
            batch.steps += added.steps
            batch.ending = added.ending or batch.ending
            return future

    def seal(self, batch: _Batch, row: Row) -> Refusal | None:
        """For the writer: close a batch to additions, and say why it may not be stored, if so."""
        with self._lock:
            if self._queued and self._queued[0] is batch:
                self._queued = None
        if row is None or (row.turn, row.attempt) != (self.turn, self.number):
            return Superseded()
        if row.status != "running" and batch.number > row.written:
            return Superseded()
        self._learn_of_a_cancel(row)  # so that nothing new begins while the cancellation is on its way
        return Refusal("An earlier write failed.") if self._failure else None  # the log must have no holes

    def closing_statements(self, ending: Ending, progress: Json) -> Iterator[tuple[Statement, Json]]:
        """For the writer: what ends the turn."""
        result, changes, question, to_repeat = ending
        which, text = {"one": self.conversation}, result.get("text", "")
        is_failure = result["status"] == "failed"
        words = " ".join(filter(None, [self._words, searchable(text)]))
        ended = {"result": result, "question": question, "changes": changes, "words": words}
        yield CHANGE_TURN, {**which, "turn": self.turn, **ended}
        after = {
            "status": "waiting" if question else "idle",
            "failed": is_failure,
            "approver": question and question["by"],
            "thread": self._thread,
            "updated_at": time.time(),
        }
        yield _END, progress | after
        if result["status"] == "done":
            yield FORGET_JOURNAL, which
        for key in to_repeat:
            yield _FORGET_ENTRY, {**which, "gone": key}

    def _settle(self, future: Future[list[StoredEvent]]) -> None:
        if error := future.exception():
            self._failure = self._failure or error
        elif future.result():
            self.on_stored(future.result())


def _claimed(db: sa.Connection, claim: Claim) -> Row:
    row = _TO_CLAIM.first(db, {"one": claim.conversation, "number": claim.turn})
    if row is None or (claim.ticket is not None and claim.ticket < row.ticket):
        raise Superseded
    if not claim.any_version and row.version not in (None, claim.version):
        raise OtherVersion(row.version)
    claimant = {"ticket": claim.ticket or row.ticket, "version": claim.version, "process": claim.process}
    CHANGE.run(db, {"one": row.id, "attempt": row.attempt + 1, "written": 0, **claimant})
    return row


def _apply(db: sa.Connection, batches: list[tuple[Attempt, _Batch]]) -> list[list[StoredEvent] | Refusal]:
    """Many attempts' batches in a few statements. Their rows are locked meanwhile, so no claim comes between."""
    ids = [attempt.conversation for attempt, _ in batches]
    fenced = db.execute(_FENCE_MANY, {"ids": ids}) if len(ids) > 1 else _FENCE_ONE.rows(db, {"one": ids[0]})
    found = {row.id: row for row in fenced}
    statements: dict[Statement, list[Json]] = {statement: [] for statement in _IN_ORDER}
    outcomes: list[list[StoredEvent] | Refusal] = []
    last_events = {row.id: row.last_event for row in found.values()}  # after an outage, one attempt can have several
    by_owner: list[tuple[str, Json]] = []
    for attempt, batch in batches:
        if refusal := attempt.seal(batch, found.get(attempt.conversation)):
            outcomes.append(refusal)
            continue
        row = found[attempt.conversation]
        if batch.number <= row.written:  # it was committed, and the answer was lost
            outcomes.append([])
            continue
        numbered = list(enumerate(batch.events, last_events[row.id] + 1))
        last_events[row.id] += len(numbered)
        outcomes.append(numbered)
        by_owner += [(attempt.owner, event) for event in batch.events]
        statements[INSERT[events]] += [rows.event_row(row.id, *event) for event in numbered]
        statements[INSERT[effects]] += batch.entries
        for step in batch.steps:
            step(db)
        progress = {"one": row.id, "last_event": last_events[row.id], "written": batch.number}
        closing = attempt.closing_statements(batch.ending, progress) if batch.ending else [(CHANGE, progress)]
        for statement, values in closing:
            statements[statement].append(values)
    for statement, many in statements.items():
        statement.run(db, *many)
    spending.add(db, by_owner)
    return outcomes


def _forget_late(conversation: str, heard: int, db: sa.Connection) -> None:
    CHANGE.run(db, {"one": conversation, "late": rows.current(db, conversation).late[heard:] or None})


async def take(database: Database, claim: Claim) -> Attempt:
    """Take over a running turn. Raises `Superseded` if it is too late for that."""
    return await database.write(partial(Attempt, database, claim), "", claim.conversation)


async def is_running(database: Database, conversation: str, turn: int) -> bool:
    return await database.row(_RUNNING, one=conversation, number=turn) is not None


async def is_cancelled(database: Database, conversation: str, turn: int) -> bool:
    row = await database.row(_RUNNING, one=conversation, number=turn)
    return row is not None and bool(row.cancelled)
