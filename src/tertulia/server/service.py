"""What the routes do, with no HTTP in it. A deployment subclasses `Service` to supply its runner and signals."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tertulia.messages import Json
from tertulia.runtime.dispatch import LocalRunner, Runner, Signals
from tertulia.runtime.engine import Engine, load_what_turns_need
from tertulia.store.conversations import FOR_USERS, Accepted, Conversation, Store
from tertulia.store.database import DEFAULT_URL, Database, Refusal
from tertulia.store.drivers import is_outage
from tertulia.store.limits import Limits
from tertulia.teams.loading import Factory

T = TypeVar("T")
GRACE = 20.0  # seconds that running turns get to end when the server stops
ENDINGS = ("done", "waiting", "failed")
_LOOK_EVERY = 15  # seconds between looks in the store, in case a signal was lost


class Closing(Refusal):
    def __init__(self) -> None:
        super().__init__("The server is shutting down. An accepted turn goes on when it is back.")


class Service:
    """Opening the store happens here, so a store that cannot be used is refused before anything listens."""

    alone = True  # whether it needs the store to itself

    def __init__(self, factory: Factory, store: str = DEFAULT_URL, limits: Limits | None = None) -> None:
        self.name: str = getattr(factory, "__name__", "team")
        self.database = Database(store, alone=self.alone)
        self.store = Store(self.database, limits or Limits())
        self.signals = self.make_signals()
        self.engine = Engine(factory, self.store, self.signals)
        self.runner = self.make_runner()
        self.stream_grace = 0.0  # seconds that streams outlive a stop signal, for a server that drains first
        self.is_closing = self._is_drained = False
        self._opening: asyncio.Future[None] | None = None

    def make_signals(self) -> Signals:
        return Signals()

    def make_runner(self) -> Runner:
        return LocalRunner(self.store, self.engine.run)

    # Starting and stopping

    async def open(self) -> None:
        """Safe to call on every request: a mounted app is never told that it has started."""
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = asyncio.ensure_future(self._open())
        await asyncio.shield(self._opening)

    async def _open(self) -> None:
        if self.alone:
            await asyncio.to_thread(load_what_turns_need)
        await self.signals.open()
        for conversation in await self.store.with_status("deleted"):
            await self._purge(conversation)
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

    # Turns

    async def send(self, conversation: Conversation, content: str, retry_key: str | None) -> Accepted:
        self._refuse_if_closing()
        return await asyncio.shield(self._start(self.store.accept(conversation, content, retry_key)))

    async def send_exchange(self, owner: str, earlier: list[Json], content: str, retry_key: str | None) -> Accepted:
        self._refuse_if_closing()
        return await asyncio.shield(self._start(self.store.accept_exchange(owner, earlier, content, retry_key)))

    async def _start(self, accepting: Awaitable[Accepted]) -> Accepted:
        accepted = await accepting
        if accepted.event is not None:
            self.signals.stored(accepted.conversation, accepted.event)
        await self.runner.start(accepted.conversation, accepted.turn)
        return accepted

    def _refuse_if_closing(self) -> None:
        if self.is_closing:
            raise Closing

    async def result(self, conversation: str, turn: int) -> Json:
        """Wait for a turn to end."""
        with self.signals.listen(conversation) as signals:
            while True:
                is_last_look = self._is_drained
                if result := await self._patiently(partial(self.store.result, conversation, turn)):
                    return result
                if is_last_look:
                    raise Closing
                while not (await _next(signals)).get("ended"):
                    pass

    async def _patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        """A caller who is waiting for a turn goes on waiting through an outage of the store, as the turn does."""
        while True:
            try:
                return await read()
            except Exception as error:
                if self._is_drained or not is_outage(error):
                    raise
            await asyncio.sleep(1)

    async def cancel(self, conversation: Conversation) -> Json:
        cancelled = await self.store.cancel(conversation)
        if cancelled is None:
            return {"status": "idle"}
        stop = self.runner.cancel if cancelled.event is None else self.runner.start
        await stop(conversation.id, cancelled.turn)
        return await self.result(conversation.id, cancelled.turn)

    async def delete(self, conversation: Conversation) -> None:
        turn = await self.store.hide(conversation)
        if conversation.status == "running" or turn != conversation.turn:
            await self.runner.cancel(conversation.id, turn)
        await self._purge(conversation)
        self.signals.stored(conversation.id, None, ended=True)

    async def _purge(self, conversation: Conversation) -> None:
        # The row goes last, so that the next start finishes what a crash cut short.
        if await asyncio.to_thread(self.engine.folders.remove, conversation.id):
            await self.store.purge(conversation)

    # Events

    async def events(
        self, conversation: str, inner: bool, after: int, follow: bool = True
    ) -> AsyncGenerator[tuple[int | None, Json], None]:
        """Stored events with their ids, and live tokens with none. Every stream is filtered here and nowhere else."""
        types, until, ended = None if inner else FOR_USERS, None, 0
        with self.signals.listen(conversation) as signals:
            while True:
                is_last_look = self._is_drained or not follow
                while stored := await self._patiently(partial(self.store.events, conversation, types, after, until)):
                    for after, event in stored:
                        ended = event["turn"] if event["type"] in ENDINGS else ended
                        yield after, event
                    if after == until:
                        break
                if is_last_look:
                    return
                after = max(after, until or 0)
                while (signal := await _next(signals))["type"] != "stored":
                    if signal["turn"] > ended and (types is None or signal["type"] in types):
                        yield None, signal
                # Reading no further than the signal keeps stored events and tokens in the order in which they came.
                if (until := signal["id"]) is None:
                    try:
                        await self._patiently(partial(self.store.find, conversation))
                    except Refusal:
                        return

    async def usage(self, conversation: str) -> list[Json]:
        totals: dict[str, Json] = {}
        after = 0
        while stored := await self.store.events(conversation, ("model", "model_error", "tool", "code"), after):
            after = stored[-1][0]
            for _, event in stored:
                blank = {"name": event["agent"], "calls": 0, "prompt_tokens": 0, "completion_tokens": 0, "usd": 0}
                row = totals.setdefault(event["agent"], {**blank, "seconds": 0})
                row["seconds"] += event["seconds"]
                if event["type"] == "model":
                    row["calls"] += 1
                    for name in ("prompt_tokens", "completion_tokens", "usd") if not event["cached"] else ():
                        row[name] = None if None in (row[name], event[name]) else row[name] + event[name]
        return list(totals.values())


async def _next(signals: asyncio.Queue[Json]) -> Json:
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOOK_EVERY):
            return await signals.get()
    return {"type": "stored", "id": None, "ended": True}
