"""One try at running a turn. Once a later one has claimed the turn, the store refuses this one's writes."""

import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store import batches, rows, user_state
from tertulia.store.batches import Batch, Ending, Step
from tertulia.store.database import Database, settled
from tertulia.store.limits import Limits
from tertulia.store.refusals import Refusal
from tertulia.store.rows import CHANGE, CHANGE_TURN, FORGET_JOURNAL, INSERT, Row, StoredEvent, one
from tertulia.store.schema import conversations, effects, events, lineage, turns
from tertulia.store.statements import Statement

_c, _t = conversations.c, turns.c
_IS_RUNNING = (_c.id == one) & (_c.turn == sa.bindparam("number")) & (_c.status == "running")
_RUNNING = Statement(sa.select(conversations).where(_IS_RUNNING))
_TO_CLAIM = Statement(
    sa.select(
        conversations, _t.content, _t.opening, _t.intake, _t.limits, _t.thread.label("exchange"), _t.words.label("said")
    )
    .where(_IS_RUNNING, _t.conversation == _c.id, _t.number == _c.turn)
    .with_for_update(of=conversations)
)
_SINCE_OPENED = sa.select(turns).where(_t.conversation == one, _t.number >= sa.bindparam("opened")).order_by(_t.number)
_HEIRS = (  # a conversation, and the forks that have one of its turns
    sa.select(conversations)
    .where(rows.IS_KEPT, _c.id == lineage.c.conversation, lineage.c.source == one)
    .where(lineage.c.last_turn >= sa.bindparam("number"))
    .order_by(_c.id)
    .with_for_update(of=conversations)
)
_ENTRIES = sa.select(effects).where(effects.c.conversation == one).order_by(effects.c.finished)
_EVENTS = sa.select(events.c.data).where(events.c.conversation == one, events.c.turn >= sa.bindparam("opened"))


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
        # One that came since the turn was opened must wait for the next, or a replay would begin from another state.
        self.late_results: list[Json] = [late for late in row.late or () if late["came_in"] < row.opened]
        self.limits = Limits(**row.limits)
        self.user_state = user_state.read(db, row.owner)
        self.opening: str = row.opening or row.content
        self.intake: Json = row.intake or {}  # of the opening
        self.entries: dict[str, Json] = {}
        self.logged: list[Json] = []  # the events that earlier runs of this turn have stored
        self.checkpoint: Any = None  # the row of the latest earlier turn of these that stored its changes
        if self.number > 1 or row.opened < self.turn:  # else nothing can be on record
            self._read_record(db)
        self.on_stored: Callable[[list[StoredEvent]], object] = lambda events: None
        self.events_flushed = 0
        self.thread: str | None = row.exchange
        self.words: str | None = row.said
        self._lock = threading.RLock()
        self._added = Batch()
        self._queued: tuple[Batch, Future[list[StoredEvent]]] | None = None
        self._numbers = count(1)
        self._failure: BaseException | None = None

    def _read_record(self, db: sa.Connection) -> None:
        which = {"one": self.conversation, "opened": self.opened}
        since = db.execute(_SINCE_OPENED, which).all()
        self.opening, self.intake = since[0].opening or since[0].content, since[0].intake or {}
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

    def add_write(self, step: Step) -> None:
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
        await self.store()

    async def reopen(self, opening: str, entries: dict[str, Json], notice: str) -> None:
        """Make this turn a new beginning, after the checkpoint, with this text and this journal. Take it again then."""

        def reopen(db: sa.Connection) -> None:
            which = {"one": self.conversation}
            CHANGE.run(db, {**which, "opened": self.turn})
            begun = {"opened": self.turn, "opening": opening, "intake": self.intake}
            CHANGE_TURN.run(db, {**which, "turn": self.turn, **begun})
            FORGET_JOURNAL.run(db, which)

        with self._lock:
            self._added.entries = []
            self.add_write(reopen)
            self.log("notice", {"text": notice})
            for key, entry in entries.items():
                self.note(key, entry, True)
        await self.store()

    def store_late(self, late: Json, steps: list[Step]) -> None:
        """Store a call's result that came after this attempt had ended, for the next turn's agents and the operator."""

        status = "done" if late["succeeded"] else "failed"
        for_user = {"kind": "call", "name": late["name"], "status": status, "late": True}

        told = {name: value for name, value in late.items() if name != "state"}
        kept = {**late, "id": uuid.uuid4().hex, "turn": self.turn}

        def store(db: sa.Connection) -> list[StoredEvent]:
            for step in steps:
                step(db)
            numbered: list[StoredEvent] = []
            for row in db.execute(_HEIRS, {"one": self.conversation, "number": self.turn}).all():
                changes: Json = {"one": row.id, "late": [*(row.late or ()), {**kept, "came_in": row.turn}]}
                if row.id == self.conversation:
                    both = [
                        rows.event("tool", self.turn, told | {"late": True}),
                        rows.event("step", self.turn, for_user),
                    ]
                    numbered = list(enumerate(both, row.last_event + 1))
                    INSERT[events].run(db, *(rows.event_row(row.id, *event) for event in numbered))
                    changes["last_event"] = numbered[-1][0]
                CHANGE.run(db, changes)
            return numbered

        self._database.submit(store, "", self.conversation, patient=True).add_done_callback(self._settle)

    def close(self) -> None:
        """A tool's thread can outlive its attempt. It must write no more."""
        refused = Future[list[StoredEvent]]()
        refused.set_exception(Superseded())
        with self._lock:
            self._queued = Batch(), refused

    def flush(self) -> Future[list[StoredEvent]]:
        """Have what was added stored soon. It joins a batch that is still queued. Never blocks."""
        with self._lock:
            added, self._added = self._added, Batch()
            self.events_flushed += len(added.events)
            if self._queued is None:
                added.number = next(self._numbers)
                future = self._database.submit_item(batches.apply, (self, added))
                self._queued = added, future
                future.add_done_callback(self._settle)
                return future
            batch, future = self._queued
            batch.events += added.events
            batch.entries += added.entries
            batch.steps += added.steps
            batch.ending = added.ending or batch.ending
            return future

    def seal(self, batch: Batch, row: Row) -> Refusal | None:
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


async def take(database: Database, claim: Claim) -> Attempt:
    """Take over a running turn. Raises `Superseded` if it is too late for that."""
    return await database.write(partial(Attempt, database, claim), "", claim.conversation)


async def is_running(database: Database, conversation: str, turn: int) -> bool:
    return await database.row(_RUNNING, one=conversation, number=turn) is not None


async def is_cancelled(database: Database, conversation: str, turn: int) -> bool:
    row = await database.row(_RUNNING, one=conversation, number=turn)
    return row is not None and bool(row.cancelled)
