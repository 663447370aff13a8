"""The two things that a deployment supplies, and their versions for one process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Protocol

from tertulia.messages import Json
from tertulia.store.conversations import Store

logger = logging.getLogger("tertulia")
_BACKLOG = 10_000


class Runner(Protocol):
    """Sees to it that `Engine.run` is called for a turn until a call returns."""

    async def open(self) -> None:
        """Take up the turns that were accepted and have not ended."""

    async def start(self, conversation: str, turn: int) -> None:
        """Does nothing if the turn has been started already."""

    async def cancel(self, conversation: str, turn: int) -> None:
        """Cancel the task that is in `Engine.run`. The store already says that the turn is cancelled, or deleted."""

    async def close(self, grace: float) -> None:
        """Give running turns this many seconds. The rest are left to be resumed."""


class Signals:
    """Wakes a conversation's listeners in this process. To reach other processes, override `publish`.

    A signal is a live token's event, or `{"type": "stored", "id": last event, "ended": bool}`. Losing one loses nothing
    but time, since listeners also look in the store now and then. Call these methods on the loop.
    """

    def __init__(self) -> None:
        self._listeners: dict[str, set[asyncio.Queue[Json]]] = {}
        self._drafts: dict[str, tuple[Json, list[str]]] = {}  # each answer so far, for a listener who comes late

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def publish(self, conversation: str, signal: Json) -> None:
        if signal.get("first"):
            self._drafts[conversation] = signal, [signal["text"]]
        elif signal["type"] == "token" and conversation in self._drafts:
            self._drafts[conversation][1].append(signal["text"])
        elif signal.get("ended"):
            self._drafts.pop(conversation, None)
        for queue in self._listeners.get(conversation, ()):
            if queue.qsize() < _BACKLOG:
                queue.put_nowait(signal)

    def stored(self, conversation: str, last_event: int | None, ended: bool = False) -> None:
        self.publish(conversation, {"type": "stored", "id": last_event, "ended": ended})

    def wake_all(self) -> None:
        """Have this process's listeners look in the store now."""
        for queues in self._listeners.values():
            for queue in queues:
                queue.put_nowait({"type": "stored", "id": None, "ended": True})

    @contextmanager
    def listen(self, conversation: str) -> Iterator[asyncio.Queue[Json]]:
        queue = asyncio.Queue[Json]()
        if draft := self._drafts.get(conversation):
            queue.put_nowait({**draft[0], "text": "".join(draft[1])})
        self._listeners.setdefault(conversation, set()).add(queue)
        try:
            yield queue
        finally:
            self._listeners[conversation].remove(queue)
            if not self._listeners[conversation]:
                del self._listeners[conversation]


class LocalRunner:
    """A task for each turn. It needs the store to itself."""

    def __init__(self, store: Store, run: Callable[[str, int], Awaitable[object]]) -> None:
        self._store, self._run, self._is_open = store, run, True
        self._tasks: dict[tuple[str, int], asyncio.Task[None]] = {}

    async def open(self) -> None:
        for conversation in await self._store.with_status("running"):
            await self.start(conversation.id, conversation.turn)

    async def start(self, conversation: str, turn: int) -> None:
        if self._is_open and (key := (conversation, turn)) not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._until_ended(*key), context=Context())
            self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))

    async def _until_ended(self, conversation: str, turn: int) -> None:
        pause = 0.25
        while True:
            try:
                await self._run(conversation, turn)
                return
            except Exception as error:
                logger.error("A turn could not use the store, and will be resumed: %s", error)
                await asyncio.sleep(pause := min(2 * pause, 30))

    async def cancel(self, conversation: str, turn: int) -> None:
        if task := self._tasks.get((conversation, turn)):
            task.cancel()
            await asyncio.wait([task], timeout=5)
        if not task or task.cancelled():  # outside the engine, which has yet to end the turn
            await self.start(conversation, turn)

    async def close(self, grace: float) -> None:
        self._is_open = False
        if self._tasks:
            _, left = await asyncio.wait(self._tasks.values(), timeout=grace)
            for task in left:
                task.cancel()
            if left:
                await asyncio.wait(left, timeout=5)
