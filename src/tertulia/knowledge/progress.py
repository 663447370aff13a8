"""Notices about indexing, which speak only when it is slow."""

import time

from tertulia import events


class IndexProgress:
    """Says nothing for two seconds, and then something every five."""

    def __init__(self) -> None:
        self._due = time.monotonic() + 2
        self.has_reported = False

    def report(self, text: str) -> None:
        if time.monotonic() > self._due:
            events.emit(events.Notice(text))
            self._due, self.has_reported = time.monotonic() + 5, True
