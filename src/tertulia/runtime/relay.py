"""Passes one attempt's stored and live events to its listeners, in the order in which they happened."""

import threading
from collections import deque
from collections.abc import Callable

from tertulia.messages import Json
from tertulia.store.rows import StoredEvent


class Relay:
    """An event is published once it is on disk, and a token at once. So a token waits for the events before it."""

    def __init__(self, publish: Callable[[Json], object]) -> None:
        self._publish, self._lock = publish, threading.Lock()
        self._published = 0  # of the stored events
        self._waiting = deque[tuple[int, Json]]()

    def live(self, signal: Json, after: int) -> None:
        """Publish a live event, once that many stored ones have been."""
        with self._lock:
            if self._waiting or after > self._published:
                self._waiting.append((after, signal))
            else:
                self._publish(signal)

    def stored(self, events: list[StoredEvent]) -> None:
        with self._lock:
            while events:
                count = self._waiting[0][0] - self._published if self._waiting else len(events)
                due, events = events[:count], events[count:]
                self._publish({"type": "stored", "events": due})
                self._published += len(due)
                while self._waiting and self._waiting[0][0] <= self._published:
                    self._publish(self._waiting.popleft()[1])
