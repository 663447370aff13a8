"""An observer's failures are its own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tertulia.secrets import scrub


class Shield:
    """Keeps an observer's failure from the chat, and reports only the first."""

    def __init__(self, name: str) -> None:
        self._name, self._has_failed = name, False

    @contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                reason = scrub(f"{type(error).__name__}: {error}")
                logging.getLogger("tertulia").warning("%s failed, so its record has gaps. %s", self._name, reason)
