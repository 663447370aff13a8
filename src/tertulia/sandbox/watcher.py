"""Watching a running command: keeping its output, serving its requests and stopping it at a limit."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil

from tertulia import _bridge
from tertulia.sandbox import limits
from tertulia.sandbox.process import Child, Job
from tertulia.sandbox.settings import Settings

TIMEOUT = "Timeout"
CANCELLED = "Cancelled"
MAX_PRINTED = 256 << 20
_TICK = 0.05


@dataclass
class ProcessEnd:
    """How a script or a cell ended.

    Attributes:
        stopped: Why we stopped it, if we did.
        error: The type and message of a cell's exception.
        note: What the model should know about its variables.
    """

    exit_code: int
    output: str
    stopped: str | None = None
    error: str = ""
    note: str = ""


class Capture:
    """The start and the end of a stream."""

    def __init__(self, limit: int) -> None:
        self.half, self.total, self.head, self.tail = (limit + 1) // 2, 0, b"", b""

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self.half - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:])[-self.half :]

    def text(self) -> str:
        lost = self.total - len(self.head) - len(self.tail)
        gap = f"\n[{lost:,} bytes of output left out]\n".encode() if lost else b""
        return (self.head + gap + self.tail).decode(errors="replace")


class ProcessWatcher:
    """Serves one child. It does so only during `wait`."""

    def __init__(self, job: Job, child: Child) -> None:
        self.running = True
        self._job, self._child, self._limits = job, child, job.settings or Settings()
        pipes = [pipe.fileno() for pipe in (child.process.stderr, child.process.stdout) if pipe]
        self._captures = {fd: Capture(self._limits.output) for fd in pipes}
        self._handlers: dict[int, Callable[[], None]] = {fd: partial(self._read, fd) for fd in pipes} | job.handlers
        if job.listener and job.proxy:
            job.listener.setblocking(False)
            self._handlers[job.listener.fileno()] = partial(job.proxy.accept, job.listener)
        self._poll = select.poll()
        for fd in (*self._handlers, child.channel.fileno()):
            self._poll.register(fd, select.POLLIN)
        for fd in pipes:
            os.set_blocking(fd, False)

    def wait(self, timeout: float, done: Callable[[], bool] = lambda: False, cancellable: bool = True) -> str | None:
        """Return when the child has ended or is `done`, or else with the reason why it must be stopped."""
        began = time.monotonic()
        next_check = began + _TICK
        while self.running and not done():
            now = time.monotonic()
            if now >= next_check:
                if now - began >= timeout:
                    return TIMEOUT
                if cancellable and _bridge.cancelled():
                    return CANCELLED
                if reason := self._broken_limit():
                    return reason
                self.running = self._child.process.poll() is None  # A fork of this program can keep the channel open.
                # On a machine with many processes a check is slow; it may take a tenth of our time.
                next_check = time.monotonic() + min(max(_TICK, 10 * (time.monotonic() - now)), 0.5)
            self._serve_what_is_ready()
        return None

    def take_output(self) -> str:
        """What was printed since the last call: stderr first, if it is kept apart."""
        for fd in self._captures:
            self._read(fd)
        output = "".join(capture.text() for capture in self._captures.values())
        self._captures = {fd: Capture(self._limits.output) for fd in self._captures}
        return output

    def excess(self, tree: list[psutil.Process]) -> str | None:
        """The limit on processes, memory or temporary files that the child's processes are over, if any."""
        job = self._job
        if not job.settings:
            return None
        return limits.excess(tree, job.temp, job.settings, job.cap.max_bytes if job.cap else None)

    def _serve_what_is_ready(self) -> None:
        if self._job.listener and self._job.proxy:  # Past the cap, connections wait their turn.
            self._poll.register(self._job.listener, 0 if self._job.proxy.busy else select.POLLIN)
        for fd, event in self._poll.poll(_TICK * 1000):
            if fd == self._child.channel.fileno():
                self.running = False
                continue
            if event & select.POLLIN:
                self._handlers[fd]()
            if event != select.POLLIN:  # The other end has closed.
                self._poll.unregister(fd)

    def _read(self, fd: int) -> None:
        with suppress(BlockingIOError):
            self._captures[fd].add(os.read(fd, 1 << 20))  # No pipe holds more.

    def _broken_limit(self) -> str | None:
        if sum(capture.total for capture in self._captures.values()) > max(MAX_PRINTED, self._limits.output):
            return f"Stopped: the code printed over {MAX_PRINTED >> 20} MB. Write large results to a file."
        if (cap := self._job.cap) and cap.is_exceeded():
            return cap.reason
        return self.excess(self._child.confined())


def watch(job: Job, child: Child, timeout: float) -> ProcessEnd:
    """See a script through to its end."""
    watcher = ProcessWatcher(job, child)
    if stopped := watcher.wait(timeout):
        child.stop()
    return ProcessEnd(child.process.wait(), watcher.take_output(), stopped)
