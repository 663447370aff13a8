"""Finding, reading, naming, forking and deleting conversations. Nothing is kept in memory, so stores can be shared."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store import lineage, rows, schema
from tertulia.store.database import Database
from tertulia.store.limits import Limits
from tertulia.store.quotas import COUNT_RUNNING, Quotas
from tertulia.store.refusals import Invalid, Missing
from tertulia.store.rows import CHANGE, IS_KEPT, Row, StoredEvent, one
from tertulia.store.schema import conversations, events, searchable, turns
from tertulia.store.statements import Statement

LONGEST_TITLE = 200

_c, _t = conversations.c, turns.c
_RESULT = Statement(lineage.along(_t.number, _t.result).where(_t.number == sa.bindparam("turn"), _t.number > 0))
_EXCHANGE = (
    lineage.along(_t.number, _t.number, _t.content, _t.files, _t.result).where(_t.number > 0).order_by(_t.number)
)
_LOG = Statement(
    lineage.along(_t.number, _t.opened, _t.changes)
    .where(_t.changes.is_not(None), _t.number < sa.bindparam("before"))
    .order_by(_t.number)
)
_EVENTS = (
    sa.select(events.c.id, events.c.data)
    .where(events.c.conversation == one, events.c.id.between(sa.bindparam("first"), sa.bindparam("last")))
    .order_by(events.c.id)
    .limit(sa.bindparam("limit"))
)
_SOME_EVENTS = _EVENTS.where(events.c.type.in_(sa.bindparam("types", expanding=True)))


class Filter(NamedTuple):
    """Which conversations to list. None matches any."""

    owner: str | None = None
    status: str | None = None
    failed: bool | None = None
    search: str = ""  # words that must all be in the title, or in what the user said or was told
    id: str | None = None  # or its start


class Conversations:
    def __init__(self, database: Database, limits: Limits) -> None:
        self.database, self.limits = database, limits
        self._quotas = Quotas(database, limits)

    # Reading

    async def find(self, conversation: str) -> Row:
        row = await self.database.row(rows.CURRENT, one=conversation)
        if row is None:
            raise Missing
        return row

    async def named(self, owner: str, name: str) -> Row:
        """The owner's conversation that a client knows by this name."""
        row = await self.database.write(lambda db: rows.named(db, owner, name), owner)
        if row is None:
            raise Missing
        return row

    async def page(self, wanted: Filter, limit: int, before: tuple[float, str] | None = None) -> list[Row]:
        """Last used first, from after the place `before`."""
        query = sa.select(conversations).where(IS_KEPT, *map(_mentions, searchable(wanted.search).split()))
        for column, value in ((_c.owner, wanted.owner), (_c.status, wanted.status), (_c.failed, wanted.failed)):
            query = query if value is None else query.where(column == value)
        query = query if wanted.id is None else query.where(_c.id.startswith(wanted.id, autoescape=True))
        query = query if before is None else query.where(sa.tuple_(_c.updated_at, _c.id) < before)
        return await self.database.rows(query.order_by(_c.updated_at.desc(), _c.id.desc()).limit(limit))

    async def with_status(self, status: str) -> list[Row]:
        return await self.database.rows(sa.select(conversations).where(_c.status == status).order_by(_c.updated_at))

    async def count_running(self) -> int:
        return int((await self.database.rows(COUNT_RUNNING))[0][0])

    async def messages(self, conversation: Row) -> list[Json]:
        """What the user said and was told, as of that row."""
        found = []
        last_ended = conversation.turn - (conversation.status == "running")
        for turn in await self.database.rows(_EXCHANGE, one=conversation.id):
            if turn.content is not None and turn.number <= conversation.turn:
                found.append({"role": "user", "turn": turn.number, "content": turn.content})
                found[-1] |= {"files": turn.files} if turn.files else {}
            if turn.number <= last_ended:
                found.append({"role": "assistant", **turn.result})
        return found

    async def result(self, conversation: str, turn: int) -> Json | None:
        """None while the turn runs."""
        row = await self.database.row(_RESULT, one=conversation, turn=turn)
        if row is None:
            raise Missing("turn")
        result: Json | None = row.result
        return result

    def log(self, conversation: str, before: int) -> list[Json]:
        """What the turns before that one changed, oldest first. It blocks, through an outage too."""
        which = {"one": conversation, "before": before}
        entries = self.database.read_now(lambda db: _LOG.rows(db, which), patient=True)
        return list({entry.opened: entry.changes for entry in entries}.values())

    async def events(
        self, conversation: str, types: Collection[str] | None, after: int, until: int = 2**31 - 1, limit: int = 50
    ) -> list[StoredEvent]:
        """The next page of them."""
        which = {"one": conversation, "first": after + 1, "last": until, "limit": limit}
        if types is None:
            return await self.database.rows(_EVENTS, **which)
        return await self.database.rows(_SOME_EVENTS, **which, types=list(types))

    async def approvals(self, roles: Collection[str] | None, conversation: str | None = None) -> list[Any]:
        """The questions that wait for one of these roles, or for any, oldest first: `id, owner, turn, question`."""
        asked = conversations.join(turns, (_t.conversation == _c.id) & (_t.number == _c.turn))
        query = sa.select(_c.id, _c.owner, _c.turn, _c.approver, _c.updated_at, _t.question).select_from(asked)
        query = query.where(_c.status == "waiting", _c.approver.is_not(None))
        query = query if roles is None else query.where(_c.approver.in_(roles))
        query = query if conversation is None else query.where(_c.id == conversation)
        return await self.database.rows(query.order_by(_c.updated_at))

    async def asked(self, conversation: str, turn: int) -> tuple[Row, str]:
        """A conversation, and the role to which that turn of it put a question."""
        row = await self.database.row(rows.CURRENT, one=conversation)
        asking = await self.database.row(rows.TURN, one=conversation, turn=turn)
        if not (row and asking and asking.question and asking.question["by"]):
            raise Missing("approval")
        return row, asking.question["by"]

    # Writing

    async def probe(self) -> None:
        """Write something that changes nothing."""

        def probe(db: sa.Connection) -> None:
            rows.INSERT[schema.users].run(db, {"name": "", "paid_until": 0})
            db.execute(schema.users.delete().where(schema.users.c.name == ""))

        await self.database.write(probe)

    async def create(self, owner: str, **columns: Any) -> Row:
        def create(db: sa.Connection) -> Row:
            self._quotas.charge(db, owner, self._quotas.lock(db, owner))
            return rows.create(db, owner, **columns)

        return await self.database.write(create, owner)

    async def fork(self, parent: Row, turn: int | None) -> Row:
        def fork(db: sa.Connection) -> Row:
            self._quotas.charge(db, parent.owner, self._quotas.lock(db, parent.owner))
            return lineage.fork(db, rows.current(db, parent.id), turn)

        return await self.database.write(fork, parent.owner, parent.id)

    async def rename(self, conversation: Row, title: str) -> Row:
        title = " ".join(title.split())
        if not 0 < len(title) <= LONGEST_TITLE:
            raise Invalid(f"A title is 1 to {LONGEST_TITLE} characters.")

        def rename(db: sa.Connection) -> Row:
            db.execute(
                CHANGE.query.where(IS_KEPT), {"one": conversation.id, "title": title, "words": searchable(title)}
            )
            return rows.current(db, conversation.id)

        return await self.database.write(rename, "", conversation.id)

    async def mark_given(self, conversation: str, turn: int) -> None:
        """Note that the owner has been given this turn's question, so that their next message may answer it."""
        change = CHANGE.query.where(_c.given < turn).values(given=turn)
        await self.database.write(lambda db: db.execute(change, {"one": conversation}).close(), "", conversation)

    async def hide(self, conversation: Row) -> int:
        """The first half of deleting: nobody can read or write it any more. Gives its latest turn."""

        def hide(db: sa.Connection) -> int:
            self._quotas.lock(db, conversation.owner)
            change = CHANGE.query.where(IS_KEPT).values(status="deleted", thread=None).returning(_c.turn)
            return db.scalar(change, {"one": conversation.id}) or 0

        return await self.database.write(hide, conversation.owner, conversation.id)

    async def purge(self, conversation: Row) -> None:
        """The second half."""

        def purge(db: sa.Connection) -> None:
            self._quotas.lock(db, conversation.owner)
            lineage.erase(db, conversation.id)

        await self.database.write(purge, conversation.owner, conversation.id)
        await self.database.forget_deleted()


def _mentions(word: str) -> sa.ColumnElement[bool]:
    sources = schema.lineage.c
    in_a_turn = sa.exists().where(
        sources.conversation == _c.id,
        _t.conversation == sources.source,
        _t.number <= sources.last_turn,
        _t.words.contains(word, autoescape=True),
    )
    return _c.words.contains(word, autoescape=True) | in_a_turn
