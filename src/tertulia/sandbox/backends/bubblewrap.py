"""Linux namespaces through bubblewrap: the code gets a file system, a process table and a network of its own."""

import os
import shutil
import socket
import subprocess
from functools import cache

from tertulia.errors import SandboxError
from tertulia.sandbox.backends import syscalls
from tertulia.sandbox.process import Child, Job, launch
from tertulia.sandbox.view import View

_PROXY_PORT = 3128


def start(job: Job) -> Child:
    if not (program := shutil.which("bwrap")):
        raise SandboxError("bwrap is not installed (the package is called bubblewrap).")
    job.env |= {"HOME": "/tmp", "TMPDIR": "/tmp"}
    if job.proxy:
        job.use_proxy(_PROXY_PORT)
    wrapper = [program, "--unshare-all", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL", *_newer(program)]
    wrapper += ["--proc", "/proc", "--dev", "/dev", "--bind", job.temp, "/dev/shm", "--bind", job.temp, "/tmp"]
    wrapper += ["--seccomp", str(_filter(job))]
    child = launch(job, "listen" if job.proxy else "plain", [*wrapper, *_mounts(job.view), "--"])
    if child.handed:
        job.listener = job.cleanup.enter_context(socket.socket(fileno=child.handed[0]))
    return child


def _filter(job: Job) -> int:
    """A descriptor from which bubblewrap reads the system call filter."""
    reading, writing = os.pipe()
    job.cleanup.callback(os.close, reading)
    with open(writing, "wb") as pipe:
        pipe.write(syscalls.bubblewrap_filter())
    job.passed_fds.append(reading)
    return reading


@cache
def _newer(program: str) -> list[str]:
    usage = subprocess.run([program, "--help"], capture_output=True, check=False).stdout
    return ["--unshare-user", "--disable-userns"] if b"--disable-userns" in usage else []


def _mounts(view: View) -> list[str]:
    arguments, sealed = [], ["/dev", "/"]
    for path, access in view.pinned_layers():
        if access != "hide":
            arguments += ["--bind" if access == "write" else "--ro-bind", view.replaced.get(path, path), path]
        elif os.path.isdir(path):
            arguments += ["--tmpfs", path]
            sealed.append(path)
        else:
            arguments += ["--ro-bind", os.devnull, path]
    for link, target in view.links.items():
        if view.access(link) == "hide":
            arguments += ["--symlink", target, link]
    return arguments + [word for path in sealed for word in ("--remount-ro", path)]
