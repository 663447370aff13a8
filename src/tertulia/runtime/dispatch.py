"""Who runs an accepted turn: what a deployment supplies, and the version for one process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Protocol

from tertulia.store.attempts import Attempt
from tertulia.store.conversations import Conversations

logger = logging.getLogger("tertulia")


class Runner(Protocol):
    """Sees to it that `Engine.run` is called for a turn until a call returns."""

    async def open(self) -> None:
        """Take up the turns that were accepted and have not ended."""

    async def start(self, conversation: str, turn: int, claimed: Attempt | None = None) -> None:
        """Does nothing if the turn has been started already. `claimed` is its attempt, if the inbox has claimed it."""

    async def cancel(self, conversation: str, turn: int) -> None:
        """Cancel the task that is in `Engine.run`. The store already says that the turn is cancelled, or deleted."""

    async def close(self, grace: float) -> None:
        """Give running turns this many seconds. The rest are left to be resumed."""


class LocalRunner:
    """A task for each turn, in which it awaits `run`, which is `Engine.run`. It needs the store to itself."""

    def __init__(self, store: Conversations, run: Callable[..., Awaitable[object]]) -> None:
        self._store, self._run, self._is_open = store, run, True
        self._tasks: dict[tuple[str, int], asyncio.Task[None]] = {}

    async def open(self) -> None:
        for conversation in await self._store.with_status("running"):
            await self.start(conversation.id, conversation.turn)

    async def start(self, conversation: str, turn: int, claimed: Attempt | None = None) -> None:
        if self._is_open and (key := (conversation, turn)) not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._until_ended(*key, claimed), context=Context())
            self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))

    async def _until_ended(self, conversation: str, turn: int, claimed: Attempt | None) -> None:
        pause = 0.25
        while True:
            try:
                await self._run(conversation, turn, claimed=claimed)
                return
            except Exception as error:
                claimed = None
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
