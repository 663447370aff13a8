"""How long model calls may take. Whoever runs a turn states its limit, and each entry and attempt narrows it."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from tertulia import _bridge

# Each limit in force: when it ends, and what gives the seconds that have been added to it since
_limits: ContextVar[tuple[tuple[float, Callable[[], float] | None], ...]] = ContextVar("deadlines", default=())


def within(seconds: float | None, extra: Callable[[], float] | None = None) -> AbstractContextManager[object]:
    """Model calls inside the `with` block fail with `TimeoutError` once the time is up.

    Args:
        seconds: The time allowed, from now. An outer limit that ends sooner still holds. None adds no limit.
        extra: Gives the seconds that have so far not counted, such as those spent waiting for the store.
    """
    limits = _limits.get()
    return _bridge.bound(_limits, limits if seconds is None else (*limits, (time.monotonic() + seconds, extra)))


def left() -> float:
    """The seconds that remain: infinite with no limit, and zero or less once it has passed."""
    limits = _limits.get()
    if not limits:
        return math.inf
    return min(end + extra() if extra else end for end, extra in limits) - time.monotonic()


def check() -> None:
    """Raise `TimeoutError` if the time is up."""
    if left() <= 0:
        raise TimeoutError
