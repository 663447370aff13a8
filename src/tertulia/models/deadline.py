"""How long model calls may take. Whoever runs a turn states its limit, and each entry and attempt narrows it."""

import math
import time
from contextvars import ContextVar

from tertulia import _bridge

_end = ContextVar("deadline", default=math.inf)


def within(seconds: float | None) -> _bridge.bound[float]:
    """Model calls inside the `with` block fail with `TimeoutError` once the time is up.

    Args:
        seconds: The time allowed, from now. An outer limit that ends sooner still holds. None adds no limit.
    """
    own_end = math.inf if seconds is None else time.monotonic() + seconds
    return _bridge.bound(_end, min(_end.get(), own_end))


def left() -> float:
    """The seconds that remain: infinite with no limit, and zero or less once it has passed."""
    return _end.get() - time.monotonic()


def check() -> None:
    """Raise `TimeoutError` if the time is up."""
    if left() <= 0:
        raise TimeoutError
