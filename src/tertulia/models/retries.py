"""The one retry loop, for every provider, streamed or not."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tertulia import _bridge
from tertulia.models import deadline
from tertulia.models.failures import asked_delay, is_transient
from tertulia.models.providers import Traits

T = TypeVar("T")
_LONGEST_PAUSE = 60  # seconds; where a server asks for more, the next entry is the better bet


async def retrying(attempt: Callable[[], Awaitable[T]], traits: Traits, get_ready: Callable[[], Awaitable[None]]) -> T:
    """Make an attempt, and more after failures that may pass, while the deadline leaves room.

    Args:
        attempt: Sends the request and reads the whole answer.
        traits: How many attempts may follow the first, and the seconds for each, up to the answer's last byte.
        get_ready: Awaited before each attempt's time starts.
    """
    tried = 0
    while True:
        await get_ready()
        try:
            return await _in_time(attempt, traits.timeout)
        except Exception as error:
            if tried >= traits.retries or not is_transient(error):
                raise
            pause = asked_delay(error)
            if pause is None:
                pause = min(0.5 * 2**tried, 8) * random.uniform(0.75, 1)
            if pause > min(_LONGEST_PAUSE, deadline.left()):
                raise
        await _bridge.sleep(pause)
        tried += 1


async def _in_time(attempt: Callable[[], Awaitable[T]], timeout: float | None) -> T:
    """Async work is cut short here. Sync work cannot be, so each provider keeps to the deadline itself."""
    with deadline.within(timeout):
        seconds = deadline.left()
        if seconds <= 0:
            raise TimeoutError
        if seconds == math.inf or not _bridge.is_async():
            return await attempt()
        async with asyncio.timeout(seconds):
            return await attempt()
