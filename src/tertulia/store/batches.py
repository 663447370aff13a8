"""What attempts store, and how the writer stores many attempts' batches in one transaction."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store import rows, spending
from tertulia.store.refusals import Refusal
from tertulia.store.rows import CHANGE, CHANGE_TURN, FORGET_JOURNAL, INSERT, StoredEvent, one
from tertulia.store.schema import conversations, effects, events, searchable
from tertulia.store.statements import Statement

if TYPE_CHECKING:
    from tertulia.store.attempts import Attempt

Step = Callable[[sa.Connection], object]

_c = conversations.c
_FENCE = sa.select(_c.id, _c.turn, _c.attempt, _c.written, _c.status, _c.cancelled, _c.stopped_by, _c.last_event)
_FENCE_ONE = Statement(_FENCE.where(_c.id == one).with_for_update())
_FENCE_MANY = _FENCE.where(_c.id.in_(sa.bindparam("ids", expanding=True))).order_by(_c.id).with_for_update()
_FORGET_ENTRY = Statement(FORGET_JOURNAL.query.where(effects.c.key == sa.bindparam("gone")))
_END = Statement(CHANGE.query.values(cancelled=False))
_IN_ORDER = (INSERT[events], INSERT[effects], CHANGE, CHANGE_TURN, _END, _FORGET_ENTRY, FORGET_JOURNAL)


class Ending(NamedTuple):
    result: Json
    changes: Json | None = None  # the turn's entry in the conversation's log
    question: Json | None = None  # `{key, entry, about, by}`
    to_repeat: tuple[str, ...] = ()  # the keys of the errors in the journal that a retry must not replay


@dataclass
class Batch:
    """What an attempt stores in one transaction."""

    number: int = 0
    events: list[Json] = field(default_factory=list)
    entries: list[Json] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    ending: Ending | None = None


def apply(db: sa.Connection, batches: list[tuple["Attempt", Batch]]) -> list[list[StoredEvent] | Refusal]:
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
        closing = _closing(attempt, batch.ending, progress) if batch.ending else [(CHANGE, progress)]
        for statement, values in closing:
            statements[statement].append(values)
    for statement, many in statements.items():
        statement.run(db, *many)
    spending.add(db, by_owner)
    return outcomes


def _closing(attempt: "Attempt", ending: Ending, progress: Json) -> Iterator[tuple[Statement, Json]]:
    """The statements that end the turn."""
    result, changes, question, to_repeat = ending
    which, text = {"one": attempt.conversation}, result.get("text", "")
    is_failure = result["status"] == "failed"
    words = " ".join(filter(None, [attempt.words, searchable(text)]))
    ended = {"result": result, "question": question, "changes": changes, "words": words}
    yield CHANGE_TURN, {**which, "turn": attempt.turn, **ended}
    after = {
        "status": "waiting" if question else "idle",
        "failed": is_failure,
        "approver": question and question["by"],
        "thread": attempt.thread,
        "updated_at": time.time(),
    }
    yield _END, progress | after
    if result["status"] == "done":
        yield FORGET_JOURNAL, which
    for key in to_repeat:
        yield _FORGET_ENTRY, {**which, "gone": key}
