"""Async connections belong to one event loop, and must be closed before it ends."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerLoop(Generic[T]):
    def __init__(self, make: Callable[[], T], close: Callable[[T], Awaitable[object]]) -> None:
        self._make, self._close = make, close
        self._made: dict[asyncio.AbstractEventLoop, tuple[T, AsyncIterator[None]]] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._made:
            for other in list(self._made):
                if other.is_closed():  # by a program that did not finish its async generators
                    self._made.pop(other, None)
            value = self._make()
            self._made[loop] = value, self._until_the_end(loop, value)
            await anext(self._made[loop][1])
        return self._made[loop][0]

    async def _until_the_end(self, loop: asyncio.AbstractEventLoop, value: T) -> AsyncIterator[None]:
        # A loop has no hook for its end, but it does finish its async generators then.
        try:
            yield
        finally:
            self._made.pop(loop, None)
            await self._close(value)
