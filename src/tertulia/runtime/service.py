"""What a server does with conversations, with no HTTP in it. A cluster supplies its own runner and signals."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, TypeVar

import sqlalchemy as sa

from tertulia import _bridge
from tertulia.errors import Refused
from tertulia.messages import Json
from tertulia.runtime import approvals
from tertulia.runtime.callers import Caller
from tertulia.runtime.dispatch import LocalRunner, Runner
from tertulia.runtime.engine import Engine, is_a_bare_reply, load_what_turns_need, this_process
from tertulia.runtime.log import ENDINGS, FOR_USERS, for_a_user, traceback_of
from tertulia.runtime.signals import Signals
from tertulia.store import exchanges
from tertulia.store.contents import Files
from tertulia.store.conversations import Conversations
from tertulia.store.database import DEFAULT_URL, Database
from tertulia.store.drivers import is_outage
from tertulia.store.exchanges import Exchange
from tertulia.store.inbox import Accepted, Inbox, Incoming
from tertulia.store.limits import Limits
from tertulia.store.refusals import Forbidden, Invalid, Missing, OverLimit, Refusal
from tertulia.store.rows import Row, StoredEvent
from tertulia.teams.loading import Factory

T = TypeVar("T")
GRACE = 20.0  # seconds that running turns get to end when the server stops

logger = logging.getLogger("tertulia")


class Closing(Refusal):
    def __init__(self) -> None:
        super().__init__("The server is shutting down. An accepted turn goes on when it is back.")


class Service:
    """Opening the store happens here, so a store that cannot be used is refused before anything listens.

    Await its coroutines under `_bridge.a_run`, or they block the loop while they wait for the store.
    """

    alone = True  # whether it needs the store to itself

    def __init__(self, factory: Factory, store: str = DEFAULT_URL, limits: Limits | None = None) -> None:
        self.name: str = getattr(factory, "__name__", "team")
        self.limits = limits or Limits()
        self.database = Database(store, alone=self.alone)
        self.store = Conversations(self.database, self.limits)
        self.inbox = Inbox(self.database, self.limits, this_process() if self.alone else None)
        self.files = Files(self.database, self.limits)
        self.signals = self.make_signals()
        self.engine = Engine(factory, self.store, self.signals)
        self.runner = self.make_runner()
        self.stream_grace = 0.0  # seconds that streams outlive a stop signal, for a server that drains first
        self.is_closing = self._is_drained = False
        self._opening: asyncio.Future[None] | None = None
        self._streams = Counter[str]()
        self._healthy_at = 0.0

    def make_signals(self) -> Signals:
        return Signals()

    def make_runner(self) -> Runner:
        return LocalRunner(self.store, self.engine.run)

    # Starting and stopping

    async def open(self) -> None:
        """Safe to call on every request: a mounted app is never told that it has started."""
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = asyncio.ensure_future(_bridge.a_run(self._open()))
        if not self._opening.done():
            await asyncio.shield(self._opening)

    async def _open(self) -> None:
        if self.alone:
            await asyncio.to_thread(load_what_turns_need, self.engine)
        await self.signals.open()
        for conversation in await self.store.with_status("deleted"):
            await self.engine.delete(conversation)
        await self.runner.open()

    async def drain(self, grace: float = GRACE) -> None:
        """Take no more messages, let running turns end, and then end every stream and wait."""
        self.is_closing = True
        await self.runner.close(grace)
        self._is_drained = True
        self.signals.wake_all()

    async def close(self) -> None:
        await self.drain()
        await self.signals.close()
        await asyncio.to_thread(self.database.close)

    async def check_health(self) -> None:
        """Raises unless a message could be stored now. A full disk can still be read, so this writes, once a second."""
        self._refuse_if_closing()
        if self.database.is_away:
            raise Refusal("The store cannot be written.")
        if time.monotonic() - self._healthy_at > 1:
            await self.store.probe()
            self._healthy_at = time.monotonic()

    # Beginning turns

    async def send(self, conversation: Row, message: Incoming) -> Accepted:
        self._refuse_if_closing()
        (text,), is_checked = await self._checked(conversation, conversation.owner, message.caller, [message.content])
        checked = message._replace(content=text, as_sent=message.content, is_checked=is_checked)
        return await self._start(self.inbox.accept(conversation, checked))

    async def send_exchange(
        self,
        owner: str,
        exchange: Exchange,
        message: Incoming,
        files: Mapping[str, BinaryIO],
        earlier_files: Mapping[str, BinaryIO],
    ) -> Accepted:
        """For a client that sends the whole exchange each time. All that it says the user wrote is checked."""
        self._refuse_if_closing()
        earlier = [dict(said) for said in exchange.earlier]
        theirs = [said for said in earlier if said["role"] == "user"]
        row = None
        if self.engine.may_check_input:  # which may read the conversation's state
            threads = exchanges.digests(owner, exchange, message.as_sent or message.content)
            row = await self.database.read(lambda db: exchanges.find(db, owner, exchange, threads))
        texts, is_checked = await self._checked(
            row, owner, message.caller, [*(s["content"] for s in theirs), message.content]
        )
        for said, text in zip(theirs, texts, strict=False):
            said["content"] = text
        content = message.content if is_a_bare_reply(message.content) else texts[-1]  # a check must not alter a yes
        uploads = await self.files.read_uploads(files)
        earlier_uploads = await self.files.read_uploads({n: f for n, f in earlier_files.items() if n not in files})

        def attach(db: sa.Connection, row: Row, is_new: bool) -> None:
            if versions := [*earlier_uploads, *uploads] if is_new else uploads:
                self.files.keep_uploads(versions, db, row)

        checked = message._replace(content=content, is_checked=is_checked)
        return await self._start(self.inbox.accept_exchange(owner, exchange._replace(earlier=earlier), checked, attach))

    async def _checked(self, conversation: Row, owner: str, caller: Json, texts: list[str]) -> tuple[list[str], bool]:
        if not self.engine.may_check_input:
            return texts, False
        try:
            return await self.engine.checked(conversation, owner, caller, texts), True
        except Refused as refusal:
            raise Invalid(str(refusal)) from None
        except Exception as error:
            if is_outage(error):
                raise
            if not self.engine.checks_input:  # the team cannot be built, which its turn will tell the operator
                return texts, False
            logger.error("A message could not be checked.\n%s", traceback_of(error, None)["text"])
            raise Refusal("The message could not be checked, so it was not taken. The operator can see why.") from None

    async def retry(self, conversation: Row) -> Accepted:
        self._refuse_if_closing()
        return await self._start(self.inbox.retry(conversation))

    async def approvals(self, caller: Caller) -> list[Json]:
        waiting = await self.store.approvals(None if caller.is_operator else caller.roles)
        return [approvals.described(row) for row in waiting if caller.may_decide(row.approver, row.owner)]

    async def decide(self, caller: Caller, approval: str, approve: bool, reason: str) -> Accepted:
        self._refuse_if_closing()
        conversation, turn = approvals.located(approval)
        row, role = await self.store.asked(conversation, turn)
        if not caller.may_decide(role, row.owner):
            if caller.name == row.owner:
                raise Forbidden(f"You asked for this, so someone else with the role {role} must decide.")
            raise Missing("approval")
        return await self._start(self.inbox.decide(row, turn, caller.name, approve, reason))

    async def _start(self, accepting: Awaitable[Accepted]) -> Accepted:
        async def start() -> Accepted:
            accepted = await accepting
            if accepted.event:
                self.signals.stored(accepted.conversation, accepted.event)
            await self.runner.start(accepted.conversation, accepted.turn, accepted.attempt)
            return accepted

        return await asyncio.shield(start())  # a caller who leaves must not leave a stored turn unstarted

    def _refuse_if_closing(self) -> None:
        if self.is_closing:
            raise Closing

    # Ending them

    async def result(self, conversation: str, turn: int) -> Json:
        """Wait for a turn to end."""
        with self.signals.listen(conversation, tokens=False) as listener:
            while True:
                is_last_look = self._is_drained
                if result := await self._patiently(partial(self.store.result, conversation, turn)):
                    return result
                if is_last_look:
                    raise Closing
                await listener.next()

    async def mark_question_seen(self, conversation: str, result: Json) -> None:
        """Call it before a result goes to the conversation's owner: only then may they answer its question."""
        if result.get("status") == "waiting":
            await self._patiently(partial(self.store.mark_given, conversation, result["turn"]))

    async def _patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        """A caller who is waiting for a turn goes on waiting through an outage of the store, as the turn does."""
        while True:
            try:
                return await read()
            except Exception as error:
                if self._is_drained or not is_outage(error):
                    raise
            await asyncio.sleep(1)

    async def cancel(self, conversation: Row, by: str) -> Json:
        cancelled = await self.inbox.cancel(conversation, by)
        if cancelled is None:
            return {"status": "idle"}
        stop = self.runner.start if cancelled.is_new else self.runner.cancel
        await stop(conversation.id, cancelled.turn)
        return await self.result(conversation.id, cancelled.turn)

    async def delete(self, conversation: Row) -> None:
        try:
            turn = await self.store.hide(conversation)
        except sa.exc.OperationalError:  # the disk may be full, and this folder may be why
            await asyncio.to_thread(self.engine.workspaces.remove, conversation.id)
            turn = await self.store.hide(conversation)
        if conversation.status == "running" or turn != conversation.turn:
            await self.runner.cancel(conversation.id, turn)
        is_gone = await self.engine.delete(conversation)
        self.signals.stored(conversation.id)
        if not is_gone:
            logger.error("The folder of %s could not be removed. The next start tries again.", conversation.id)
            raise Refusal("The conversation is closed, but its files could not be erased yet. The operator is told.")

    # Events

    @contextmanager
    def stream_on(self, conversation: str) -> Iterator[None]:
        """Hold one of a conversation's streams. A reader who stalls holds its last events in memory."""
        if self._streams[conversation] >= self.limits.streams:
            raise OverLimit(f"A conversation may have {self.limits.streams:,} event streams open. Close one.", 5)
        self._streams[conversation] += 1
        try:
            yield
        finally:
            self._streams[conversation] -= 1
            if not self._streams[conversation]:
                del self._streams[conversation]

    async def events(
        self, conversation: str, inner: bool, after: int, follow: bool = True, is_owner: bool = True
    ) -> AsyncGenerator[tuple[int | None, Json], None]:
        """Stored events with their ids, and live ones with none. Every stream is filtered here and nowhere else."""
        ended = 0
        async for id, event in self._every_event(conversation, None if inner else FOR_USERS, after, follow):
            if not (inner or event["type"] in FOR_USERS) or (id is None and event["turn"] <= ended):
                continue
            if event["type"] in ENDINGS:
                ended = event["turn"]
                if is_owner:
                    await self.mark_question_seen(conversation, event)
            yield id, event if inner else for_a_user(event)

    async def _every_event(
        self, conversation: str, types: tuple[str, ...] | None, after: int, follow: bool
    ) -> AsyncGenerator[tuple[int | None, Json], None]:
        """A signal brings its events with it. The store is read only for a gap, and no further than the signal."""
        with self.signals.listen(conversation) as listener:
            until = None
            while True:
                is_last_look = self._is_drained or not follow
                if until is None:
                    try:
                        until = (await self._patiently(partial(self.store.find, conversation))).last_event
                    except Missing:
                        return
                while after < until and (stored := await self._read(conversation, types, after, until)):
                    while stored:
                        yield (event := stored.pop(0))
                        after = event[0]
                if is_last_look:
                    return
                after = max(after, until)
                while True:
                    signal = await listener.next()
                    if signal["type"] != "stored":
                        yield None, signal
                    elif signal["events"] and signal["events"][0][0] == after + 1:
                        for after, data in signal["events"]:
                            yield after, data
                    else:
                        until = signal["events"][-1][0] if signal["events"] else signal.get("until")
                        break

    async def _read(
        self, conversation: str, types: tuple[str, ...] | None, after: int, until: int
    ) -> list[StoredEvent]:
        return await self._patiently(partial(self.store.events, conversation, types, after, until))
