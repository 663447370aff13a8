"""An event loop on a thread of its own, for SDKs that are async only.

Their clients are tied to one loop. On this one they serve every thread and loop of the program, in either style.
"""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

from tertulia._bridge.mode import is_async
from tertulia._bridge.threads import after_fork

T = TypeVar("T")
_lock = threading.Lock()


class Loop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="tertulia-sdk", daemon=True).start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):
            self.loop.run_forever()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """For the core. Cancelling the caller cancels the work."""
        future = self.start(work)
        try:
            return await asyncio.wrap_future(future) if is_async() else future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)


_shared = cache(Loop)
after_fork(_shared.cache_clear)


def shared() -> Loop:
    with _lock:
        return _shared()
