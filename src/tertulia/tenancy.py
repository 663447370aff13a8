"""Where agents keep what they learn about a user while they are served."""

from contextvars import ContextVar
from typing import Protocol

from tertulia.messages import Json


class Shelf(Protocol):
    """One user's records in the server's store, shared by all their conversations and all workers. Calls block."""

    def items(self, collection: str) -> dict[str, Json]: ...

    def put(self, collection: str, key: str, value: Json) -> None: ...

    def delete(self, collection: str, key: str) -> None: ...


shelf: ContextVar[Shelf | None] = ContextVar("shelf", default=None)
"""Set while a served team is built and while its turn runs."""


def is_served() -> bool:
    return shelf.get() is not None
