"""Two agents share one history, so they hold one chat at a time. A group's manager holds one chat in all."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tertulia import _bridge
from tertulia.errors import ChatInProgress

Path = tuple[object, ...]  # each chat or sequence that some code runs inside, outermost first

_holders: dict[frozenset[int], list[Path]] = {}
_guard = threading.Lock()


async def acquire(sender: Any, recipient: Any, path: Path) -> AbstractContextManager[None]:
    """Lock the two agents for the chat at the end of `path`. Leaving the `with` block that is returned unlocks them."""
    managers = [agent for agent in (sender, recipient) if getattr(agent, "hosts_group", False)]
    key = frozenset(map(id, managers or (sender, recipient)))

    def try_to_lock() -> bool:
        with _guard:
            holders = _holders.setdefault(key, [])
            if not holders or holders[-1][-1] in path:  # free, or held by a chat that this one is nested in
                holders.append(path)
                return True
            if holders[-1][0] is path[0]:  # held by another branch of the same outer chat, which will finish
                return False
        # An unrelated chat might be waiting for this very thread, so waiting for it could last for ever.
        who = f"{managers[0].name} is" if managers else f"{sender.name} and {recipient.name} are"
        raise ChatInProgress(
            f"{who} already mid-chat on another thread or task. "
            "Build separate agents for each chat that runs at the same time."
        )

    await _bridge.until(try_to_lock)
    return _released(key, path)


@contextmanager
def _released(key: frozenset[int], path: Path) -> Iterator[None]:
    try:
        yield
    finally:
        with _guard:
            _holders[key].remove(path)
            if not _holders[key]:
                del _holders[key]
