"""A turn's time limit, whose clock stands still while the store is away."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tertulia.store.database import Database


@asynccontextmanager
async def time_limit(seconds: float, database: Database) -> AsyncIterator[asyncio.Timeout]:
    async with asyncio.timeout(None) as clock:
        watch = _Watch(clock, seconds, database)
        try:
            yield clock
        finally:
            watch.timer.cancel()


class _Watch:
    """Ends the timeout once that many seconds have counted."""

    def __init__(self, clock: asyncio.Timeout, seconds: float, database: Database) -> None:
        self._clock, self._seconds, self._database = clock, seconds, database
        self._loop = asyncio.get_running_loop()
        self._end = self._loop.time() + seconds - database.seconds_away
        self.timer = self._loop.call_later(seconds, self._look)

    def _look(self) -> None:
        left, is_away = self._end + self._database.seconds_away - self._loop.time(), self._database.is_away
        if left > 0 or is_away:
            self.timer = self._loop.call_later(max(left, min(self._seconds, 1) if is_away else 0), self._look)
        else:
            self._clock.reschedule(self._loop.time())
