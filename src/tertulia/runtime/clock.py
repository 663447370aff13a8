"""A turn's time limit, whose clock stands still while the store is away."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tertulia.store.database import Database


@asynccontextmanager
async def time_limit(seconds: float, database: Database) -> AsyncIterator[asyncio.Timeout]:
    loop = asyncio.get_running_loop()
    end = loop.time() + seconds - database.seconds_away
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if (left := end + database.seconds_away - loop.time()) > 0 or database.is_away:
            timer = loop.call_later(max(left, min(seconds, 1) if database.is_away else 0), look)
        else:
            clock.reschedule(loop.time())

    async with asyncio.timeout(None) as clock:
        timer = loop.call_later(seconds, look)
        try:
            yield clock
        finally:
            timer.cancel()
