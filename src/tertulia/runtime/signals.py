"""Telling a conversation's listeners what has happened."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tertulia.messages import Json
from tertulia.store.rows import StoredEvent

LOOK: Json = {"type": "stored", "events": []}
"""Has a listener look in the store."""
_BACKLOG = 2_000
_LOOK_EVERY = 15  # seconds, in case a signal was lost


def ends_a_turn(signal: Json) -> bool:
    """Whether it may have: a signal from another process, like `LOOK`, carries no events."""
    if signal["type"] != "stored":
        return False
    return (
        signal["events"][-1][1]["type"] in ("done", "waiting", "failed")
        if signal["events"]
        else signal.get("ended", True)
    )


class Listener:
    """Signals are shared, not copied. One who falls far behind loses them, and with them the rest of the draft."""

    def __init__(self, wants_tokens: bool) -> None:
        self._signals, self._wants_tokens, self._has_gap = deque[Json](), wants_tokens, False
        self._waiter: asyncio.Future[None] | None = None

    def add(self, signal: Json) -> None:
        if not (self._wants_tokens or ends_a_turn(signal)):
            return
        if len(self._signals) >= _BACKLOG:
            self._signals, self._has_gap = deque([LOOK]), True
        self._has_gap &= not signal.get("first")
        if not (self._has_gap and signal["type"] == "token"):
            self._signals.append(signal)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def next(self) -> Json:
        """Tokens that have piled up come as one."""
        while not self._signals:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        signal, waiting = self._signals.popleft(), self._signals
        pieces = []
        while "text" in signal and waiting and all(waiting[0].get(key) == signal[key] for key in ("type", "draft")):
            pieces.append(waiting.popleft()["text"])
        return {**signal, "text": "".join([signal["text"], *pieces])} if pieces else signal


class Signals:
    """Wakes a conversation's listeners in this process. To reach other processes, override `publish`.

    A signal is a live event, such as a token, or `{"type": "stored", "events": [(id, event)]}`. Losing one loses
    nothing but time, since listeners also look in the store now and then. Call these methods on the loop.
    """

    def __init__(self) -> None:
        self._listeners: dict[str, set[Listener]] = {}
        self._drafts: dict[str, tuple[Json, list[str]]] = {}  # each answer so far, for a listener who comes late
        self._timer: asyncio.TimerHandle | None = None
        self._from_threads, self._is_called = deque[tuple[str, Json]](), False

    async def open(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_LOOK_EVERY, self._tick)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _tick(self) -> None:
        self.wake_all()
        self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY, self._tick)

    def publish(self, conversation: str, signal: Json) -> None:
        if signal.get("first"):
            self._drafts[conversation] = signal, [signal["text"]]
        elif signal["type"] == "token" and conversation in self._drafts:
            self._drafts[conversation][1].append(signal["text"])
        elif signal["type"] == "withdrawn" or ends_a_turn(signal):
            self._drafts.pop(conversation, None)
        for listener in self._listeners.get(conversation, ()):
            listener.add(signal)

    def publisher(self, conversation: str) -> Callable[[Json], None]:
        """A `publish` that any thread may call. Signals keep their order."""
        loop, its_thread = asyncio.get_running_loop(), threading.get_ident()

        def publish(signal: Json) -> None:
            self._from_threads.append((conversation, signal))
            if threading.get_ident() == its_thread:
                self._publish_waiting()
            elif not self._is_called:
                self._is_called = True
                with suppress(RuntimeError):  # the loop has closed, so nobody listens
                    loop.call_soon_threadsafe(self._publish_waiting)

        return publish

    def _publish_waiting(self) -> None:
        self._is_called = False
        while self._from_threads:
            self.publish(*self._from_threads.popleft())

    def stored(self, conversation: str, *events: StoredEvent) -> None:
        """With no events, listeners look in the store."""
        self.publish(conversation, {"type": "stored", "events": list(events)})

    def wake_all(self) -> None:
        """Have this process's listeners look in the store now."""
        for listeners in self._listeners.values():
            for listener in listeners:
                listener.add(LOOK)

    @contextmanager
    def listen(self, conversation: str, tokens: bool = True) -> Iterator[Listener]:
        """Without `tokens`, only the ends of turns are heard."""
        listener = Listener(tokens)
        if tokens and (draft := self._drafts.get(conversation)):
            listener.add({**draft[0], "text": "".join(draft[1])})
        self._listeners.setdefault(conversation, set()).add(listener)
        try:
            yield listener
        finally:
            self._listeners[conversation].remove(listener)
            if not self._listeners[conversation]:
                del self._listeners[conversation]
