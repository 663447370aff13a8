"""Starting a command under the launcher, and watching it until it ends or breaks a limit."""

import os
import select
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tertulia import _bridge
from tertulia.errors import SandboxError
from tertulia.sandbox.environment import INSIDE, PYTHON
from tertulia.sandbox.proxy import Proxy
from tertulia.sandbox.settings import Docker, Settings
from tertulia.sandbox.view import View

TIMEOUT = "Timeout"
MAX_PRINTED = 256 << 20
_TICK = 0.05


@dataclass
class Job:
    """One command and its confinement. Whatever a backend opens for it goes on `cleanup`."""

    command: list[str]
    work: Path
    temp: str
    view: View
    env: dict[str, str]
    settings: Settings | None
    cleanup: ExitStack
    proxy: Proxy | None = None
    docker: Docker | None = None
    image: str | None = None
    merge_output: bool = True
    listener: socket.socket | None = None
    handlers: dict[int, Callable[[], None]] = field(default_factory=dict)

    def use_proxy(self, port: int) -> None:
        assert self.proxy
        named = {host for host, _ in self.proxy.allowed}
        direct = ",".join(host for host in ("localhost", "127.0.0.1") if host not in named)  # The code's own servers.
        url = f"http://127.0.0.1:{port}"
        for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": direct}.items():
            self.env[name] = self.env[name.upper()] = value

    def listen_on_host(self) -> int:
        self.listener = self.cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))
        port: int = self.listener.getsockname()[1]
        self.use_proxy(port)
        return port


@dataclass
class Child:
    process: subprocess.Popen[bytes]
    channel: socket.socket
    handed: list[int] = field(default_factory=list)

    def stop(self) -> None:
        """Hang up, at which the launcher kills the tree. Safe to repeat."""
        if self.process.poll() is not None:
            return
        if not psutil.LINUX:  # With no subreaper, the launcher knows only its child's process group.
            self._kill_descendants()
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_RDWR)
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self._kill_descendants()
            self.process.kill()
            self.process.wait()

    def _kill_descendants(self) -> None:
        for member in descendants(self.process.pid):
            with suppress(psutil.Error):
                member.kill()


def launch(
    job: Job, mode: str = "plain", wrapper: Sequence[str] = (), ruleset: int = -1, message: bytes = b""
) -> Child:
    """Start the job's command under the launcher, itself under `wrapper`, and wait until it is confined."""
    ours, theirs = socket.socketpair()
    job.cleanup.enter_context(ours)
    ours.sendall(message)
    launcher = [PYTHON, "-I", "-S", str(INSIDE / "launch.py"), mode, str(theirs.fileno()), str(ruleset), str(job.work)]
    with theirs:
        process = subprocess.Popen(
            [*wrapper, *launcher, *job.command],
            cwd="/",
            env=job.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if job.merge_output else subprocess.PIPE,
            pass_fds=[fd for fd in (theirs.fileno(), ruleset) if fd >= 0],
            start_new_session=True,
        )
    child = Child(job.cleanup.enter_context(process), ours)
    job.cleanup.callback(child.stop)
    ours.settimeout(60)
    with suppress(ConnectionError, TimeoutError):
        started, child.handed, _, _ = socket.recv_fds(ours, 1, 1)
        for fd in child.handed:
            os.set_inheritable(fd, False)
        if started:
            return child
    child.stop()
    reason = b"".join(filter(None, process.communicate())).decode(errors="replace").strip()
    raise SandboxError(f"The sandbox did not start: {reason or 'no reason given'}")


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


def watch(job: Job, child: Child, timeout: float) -> tuple[int, str, str | None]:
    """The exit code, the output (stderr first if kept apart), and why we stopped the run if we did."""
    limits = job.settings or Settings()
    pipes = [pipe.fileno() for pipe in (child.process.stderr, child.process.stdout) if pipe]
    captures = {fd: Capture(limits.output) for fd in pipes}
    poll = select.poll()
    for fd in (*pipes, *job.handlers, child.channel.fileno()):
        poll.register(fd, select.POLLIN)
    if job.listener:
        job.listener.setblocking(False)
    began = time.monotonic()
    next_check, stopped, running = began + _TICK, None, True
    while running and not stopped:
        if job.listener and job.proxy:  # Past the cap, connections wait their turn.
            poll.register(job.listener, 0 if job.proxy.busy else select.POLLIN)
        for fd, event in poll.poll(_TICK * 1000):
            if fd == child.channel.fileno():
                running = False
            elif fd in captures and (data := os.read(fd, 1 << 16)):
                captures[fd].add(data)
            elif fd in job.handlers and event & select.POLLIN:
                job.handlers[fd]()
            elif job.listener and job.proxy and fd == job.listener.fileno() and event == select.POLLIN:
                job.proxy.accept(job.listener)
            else:
                poll.unregister(fd)
        if running and (now := time.monotonic()) >= next_check:
            if child.process.poll() is not None:  # A fork of this program can keep the channel open.
                running = False
            elif now - began >= timeout:
                stopped = TIMEOUT
            elif _bridge.cancelled():
                stopped = "Cancelled"
            elif sum(capture.total for capture in captures.values()) > max(MAX_PRINTED, limits.output):
                stopped = f"Stopped: the code printed over {MAX_PRINTED >> 20} MB. Write large results to a file."
            elif job.settings:
                stopped = _excess(child.process.pid, limits)
            # On a machine with many processes a check is slow; it may take a tenth of our time.
            next_check = now + min(max(_TICK, 10 * (time.monotonic() - now)), 0.5)
    if stopped:
        child.stop()
    code = child.process.wait()
    for fd, capture in captures.items():
        os.set_blocking(fd, False)
        with suppress(BlockingIOError):
            capture.add(os.read(fd, 1 << 20))  # No pipe holds more.
    return code, "".join(capture.text() for capture in captures.values()), stopped


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _excess(pid: int, limits: Settings) -> str | None:
    tree = descendants(pid)
    if len(tree) > limits.processes + 1:  # One may be the launcher.
        return f'Stopped: over {limits.processes} processes. The sandbox setting "processes" raises the limit.'
    # Resident size is quick to read but counts shared pages in every process, so it only says when to look closer.
    if all(sum(_memory(member, exact) for member in tree) > limits.memory << 20 for exact in (False, True)):
        return f'Stopped: over {limits.memory} MB of memory. The sandbox setting "memory" raises the limit.'
    return None


def _memory(process: psutil.Process, exact: bool) -> int:
    if exact:
        with suppress(psutil.Error, AttributeError):
            return int(process.memory_full_info().pss)
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0
