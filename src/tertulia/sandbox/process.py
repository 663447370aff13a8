"""Starting a command under the launcher, and stopping it with all that it started."""

import os
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tertulia.errors import SandboxError
from tertulia.sandbox.environment import INSIDE, PYTHON
from tertulia.sandbox.limits import FolderCap, descendants
from tertulia.sandbox.proxy import Proxy
from tertulia.sandbox.settings import Docker, Settings
from tertulia.sandbox.view import View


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
    cap: FolderCap | None = None
    merge_output: bool = True
    passed_fds: list[int] = field(default_factory=list)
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
    """A started job. `process` is the launcher or, if it `is_wrapped`, the program that started the launcher."""

    process: subprocess.Popen[bytes]
    channel: socket.socket
    is_wrapped: bool
    handed: list[int] = field(default_factory=list)

    def confined(self) -> list[psutil.Process]:
        """The command's process, and then all that it started."""
        return descendants(self.process.pid)[self.is_wrapped :]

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
            pass_fds=[fd for fd in (theirs.fileno(), ruleset, *job.passed_fds) if fd >= 0],
            start_new_session=True,
        )
    child = Child(job.cleanup.enter_context(process), ours, bool(wrapper))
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
