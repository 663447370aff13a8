"""One IPython process in the sandbox, seen from outside. Its other half is `inside/cells.py`."""

import json
import os
import signal
import socket
from contextlib import ExitStack, suppress
from typing import Any

import psutil

from tertulia.sandbox import backends, limits
from tertulia.sandbox.confinement import Confinement
from tertulia.sandbox.environment import INSIDE
from tertulia.sandbox.folders import RunRefused
from tertulia.sandbox.watcher import CANCELLED, TIMEOUT, ProcessEnd, ProcessWatcher

GONE = "variables and imports are gone, but files are not."
_SECONDS_TO_START, _SECONDS_TO_YIELD = 120, 3
_LONGEST_REPLY = 1 << 16


class Kernel:
    """Runs cells one at a time, and is paused between them, so that nothing runs unwatched.

    Attributes:
        memory: The bytes that it held after its last cell.
    """

    def __init__(self, rules: Confinement) -> None:
        self.fingerprint, self.memory = rules.fingerprint(), 0
        self._received = b""
        self._paused: list[psutil.Process] = []
        self._python: psutil.Process | None = None
        with ExitStack() as cleanup:
            self._socket, theirs = socket.socketpair()
            cleanup.enter_context(self._socket)
            with theirs:
                command = [str(rules.venv / "bin/python"), str(INSIDE / "cells.py"), str(theirs.fileno())]
                self.job = rules.job(command, cleanup)
                self.job.passed_fds.append(theirs.fileno())
                self._child = backends.start(rules.backend, self.job)
            self.job.handlers[self._socket.fileno()] = self._receive
            self._watcher = ProcessWatcher(self.job, self._child)
            self._cleanup = cleanup.pop_all()

    @property
    def is_alive(self) -> bool:
        return self._watcher.running and self._child.process.poll() is None

    def run(self, cell: dict[str, Any], rules: Confinement, timeout: float) -> ProcessEnd:
        """Run a cell. At a timeout it is interrupted; only if it ignores that, or breaks a limit, the kernel ends."""
        self.job.cap = rules.cap
        if self.job.proxy and rules.private_file:
            self.job.proxy.restrict(rules.private_file)
        try:
            return self._run(cell, timeout)
        except KeyboardInterrupt:
            self._keep_or_end()
            raise
        except BaseException:
            self.end()
            raise

    def end(self) -> None:
        self._watcher.running = False
        self._cleanup.close()

    def _run(self, cell: dict[str, Any], timeout: float) -> ProcessEnd:
        self._python = self._python or self._wait_for_start()
        self._received = b""
        self._resume()
        with suppress(OSError):  # If it has died, the watcher finds out.
            self._socket.settimeout(timeout)
            self._socket.sendall(json.dumps(cell).encode() + b"\n")
        stopped = self._watcher.wait(timeout, self._has_replied)
        if stopped in (TIMEOUT, CANCELLED):
            self._interrupt()
        if reply := self._reply():
            exit_code, error = reply
            if not (broken := self._pause()):
                note = "the cell was interrupted, and variables are kept." if stopped else ""
                return ProcessEnd(exit_code, self._watcher.take_output(), stopped, error, note)
            stopped = broken
        self._child.stop()
        ending = ProcessEnd(self._child.process.wait() or 1, self._watcher.take_output(), stopped)
        ending.note = f"Python has ended, so {GONE}"
        self.end()
        return ending

    def _interrupt(self) -> None:
        if self._python:
            with suppress(OSError):
                os.killpg(self._python.pid, signal.SIGINT)
            self._watcher.wait(_SECONDS_TO_YIELD, self._has_replied, cancellable=False)

    def _keep_or_end(self) -> None:
        """After Ctrl-C, the variables stay if the cell gives way."""
        with ExitStack() as unless_kept:
            unless_kept.callback(self.end)
            self._interrupt()
            if self._reply() and not self._paused and not self._pause():
                self._watcher.take_output()
                unless_kept.pop_all()

    def _wait_for_start(self) -> psutil.Process:
        stopped = self._watcher.wait(_SECONDS_TO_START, self._has_replied)
        if not self._has_replied():
            raise RunRefused(f"IPython did not start. {stopped or ''}\n{self._watcher.take_output()}".strip())
        self._watcher.take_output()
        return self._child.confined()[0]

    def _receive(self) -> None:
        with suppress(OSError):
            self._received = (self._received + self._socket.recv(_LONGEST_REPLY))[-_LONGEST_REPLY:]

    def _has_replied(self) -> bool:
        return self._received.endswith(b"\n")

    def _reply(self) -> tuple[int, str] | None:
        """The exit code and the error. Code can write anything to the socket."""
        with suppress(ValueError, TypeError, RecursionError, OverflowError):
            exit_code, error = json.loads(self._received)
            return int(exit_code), str(error)
        return None

    def _pause(self) -> str | None:
        """Stop every process, those started meanwhile too. Gives the limit that they are over, if any."""
        while running := [process for process in self._child.confined() if process not in self._paused]:
            for process in running:
                with suppress(psutil.Error):
                    process.suspend()
            self._paused += running
            if self.job.settings and len(self._paused) > self.job.settings.processes:
                break
        self.memory = limits.resident(self._paused)
        return self._watcher.excess(self._paused)

    def _resume(self) -> None:
        for process in self._paused:
            with suppress(psutil.Error):
                process.resume()
        self._paused = []
