"""Two agents share one history, so they hold one chat at a time. A group's manager has one seat for everybody."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from tertulia import _bridge
from tertulia.errors import ChatInProgress

Lineage = tuple[object, ...]  # a mark for each chat or sequence that the running code is inside, outermost first

_lineage: ContextVar[Lineage] = ContextVar("lineage", default=())
_taken: dict[frozenset[int], list[Lineage]] = {}
_lock = threading.Lock()


def family() -> AbstractContextManager[object]:
    """Chats started inside this block wait for each other instead of being refused."""
    return _bridge.bound(_lineage, (*_lineage.get(), object()))


async def take(sender: Any, recipient: Any) -> AbstractContextManager[None]:
    hosts = [agent for agent in (sender, recipient) if getattr(agent, "_hosts_group", False)]
    seat, outer = frozenset(map(id, hosts or (sender, recipient))), _lineage.get()
    mine = (*outer, object())

    def sit() -> bool:
        with _lock:
            holders = _taken.setdefault(seat, [])
            holder = holders[-1] if holders else None
            if holder is None or holder[-1] in outer:  # free, or lent by a chat that this one is nested in
                holders.append(mine)
                return True
            if holder[0] is mine[0]:  # held by a relative, who will finish
                return False
        # A stranger might be waiting for this very thread, so waiting for it could last for ever.
        who = f"{hosts[0].name} is" if hosts else f"{sender.name} and {recipient.name} are"
        raise ChatInProgress(
            f"{who} already mid-chat on another thread or task. "
            "Build separate agents for each chat that runs at the same time."
        )

    await _bridge.until(sit)
    return _seated(seat, mine)


@contextmanager
def _seated(seat: frozenset[int], mine: Lineage) -> Iterator[None]:
    try:
        with _bridge.bound(_lineage, mine):
            yield
    finally:
        with _lock:
            _taken[seat].remove(mine)
            if not _taken[seat]:
                del _taken[seat]
