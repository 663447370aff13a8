"""What waits on libcurl's sockets: the calling thread in a sync chat, and the event loop in an async one.

Each "multi", as libcurl calls it, keeps its connections open for later transfers.
"""

import asyncio
import math
import selectors
from collections.abc import Callable
from functools import partial

import pycurl

from tertulia import _bridge
from tertulia.models import deadline

_MOST_CONNECTIONS = 10_000  # with more than this open, one is closed as soon as it is idle
_LONGEST_WAIT = 0.2  # seconds between two looks at whether a sync call has been cancelled
_EVENTS = {
    pycurl.POLL_IN: selectors.EVENT_READ,
    pycurl.POLL_OUT: selectors.EVENT_WRITE,
    pycurl.POLL_INOUT: selectors.EVENT_READ | selectors.EVENT_WRITE,
}


class _Multi:
    """A multi, and a selector that has the sockets on which it waits."""

    def __init__(self) -> None:
        self._multi, self._selector = pycurl.CurlMulti(), selectors.DefaultSelector()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, partial(_select_on, self._selector, set()))
        self._multi.setopt(pycurl.M_MAXCONNECTS, _MOST_CONNECTIONS)


class BlockingMulti(_Multi):
    """Runs one transfer at a time. It waits in Python and not in libcurl, so that Ctrl-C and gevent still work."""

    def perform(self, curl: pycurl.Curl, after_step: Callable[[], None]) -> None:
        multi = self._multi
        multi.add_handle(curl)
        try:
            socket = pycurl.SOCKET_TIMEOUT
            while multi.socket_action(socket, 0)[1]:
                after_step()
                socket = self._next_ready()
            failures = multi.info_read()[2]
            after_step()
            if failures:
                raise pycurl.error(*failures[0][1:])
        finally:
            multi.remove_handle(curl)

    def _next_ready(self) -> int:
        """A socket with something to do, or `SOCKET_TIMEOUT` when it is time to look again."""
        _bridge.check_cancelled()
        deadline.check()
        due = self._multi.timeout() / 1000  # negative if libcurl has no step of its own to take
        ready = self._selector.select(min(_LONGEST_WAIT, deadline.left(), due if due >= 0 else math.inf))
        return ready[0][0].fd if ready else pycurl.SOCKET_TIMEOUT


def _select_on(selector: selectors.BaseSelector, watched: set[int], wanted: int, socket: int, *_: object) -> None:
    if socket in watched:
        watched.remove(socket)
        selector.unregister(socket)
    if wanted in _EVENTS:
        watched.add(socket)
        selector.register(socket, _EVENTS[wanted])


class LoopMulti(_Multi):
    """Runs all of one loop's transfers. pycurl's own takes two more turns of the loop for each."""

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._selector.fileno(), self._on_ready)
        self._running: dict[pycurl.Curl, asyncio.Future[Exception | None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf  # when that timer runs

    def start(self, curl: pycurl.Curl) -> asyncio.Future[Exception | None]:
        """Gives the transfer's future failure, or None for a success. To leave before that, call `stop`."""
        ended = self._running[curl] = self._loop.create_future()
        self._multi.add_handle(curl)
        self._step(pycurl.SOCKET_TIMEOUT)
        return ended

    def stop(self, curl: pycurl.Curl) -> None:
        if self._running.pop(curl, None) is not None:
            self._multi.remove_handle(curl)

    async def close(self) -> None:
        for curl, ended in list(self._running.items()):
            self.stop(curl)
            ended.cancel()
        self._loop.remove_reader(self._selector.fileno())
        self._multi.close()
        self._selector.close()
        if self._timer:
            self._timer.cancel()

    def _on_ready(self) -> None:
        for key, _ in self._selector.select(0):
            self._step(key.fd)

    def _step(self, socket: int) -> None:
        if self._multi.socket_action(socket, 0)[1] < len(self._running):
            _, finished, failed = self._multi.info_read()
            for curl in finished:
                self._end(curl, None)
            for curl, code, message in failed:
                self._end(curl, pycurl.error(code, message))
        if (due := self._multi.timeout()) >= 0:
            self._step_by(self._loop.time() + due / 1000)

    def _end(self, curl: pycurl.Curl, failure: Exception | None) -> None:
        ended = self._running[curl]
        self.stop(curl)
        if not ended.cancelled():
            ended.set_result(failure)

    def _step_by(self, when: float) -> None:
        """An earlier timer is left to run, which costs less than a new one for each transfer."""
        if when < self._due:
            if self._timer:
                self._timer.cancel()
            self._timer, self._due = self._loop.call_at(when, self._on_time), when

    def _on_time(self) -> None:
        self._timer, self._due = None, math.inf
        self._step(pycurl.SOCKET_TIMEOUT)
