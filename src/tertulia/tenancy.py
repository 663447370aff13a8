"""Where agents keep what they learn about a user while they are served. `session` replaces this module."""

from contextvars import ContextVar

from tertulia import session
from tertulia.session import Shelf

__all__ = ["Shelf", "is_served", "shelf"]

shelf: ContextVar[Shelf | None] = ContextVar("shelf", default=None)


def is_served() -> bool:
    return shelf.get() is not None or session.is_served()
