"""Landlock with seccomp: needs no program and no namespace, only Linux 6.2."""

import os
from contextlib import suppress

import landlockpy
from landlockpy import AccessFS, AccessNet, Ruleset, Scope

from tertulia.errors import SandboxError
from tertulia.sandbox.backends import syscalls
from tertulia.sandbox.folders import RunRefused
from tertulia.sandbox.process import Child, Job, launch
from tertulia.sandbox.view import within

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITE = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV)
_OF_FILES = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_HARMLESS = ("/dev/zero", "/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat")


def start(job: Job) -> Child:
    abi = landlockpy.abi_version() if landlockpy.supported() else 0
    if abi < 3:  # Before that, any file could be truncated.
        raise SandboxError("it needs Linux 6.2 or later with Landlock enabled.")
    job.env |= {"HOME": job.temp, "TMPDIR": job.temp}
    job.view.rules[job.temp] = "write"
    if job.proxy:
        job.listen_on_host()
    scoped = abi >= 6
    # Landlock filters the network by port alone, so that is left to seccomp.
    with Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL if scoped else Scope.NONE) as ruleset:
        layers = job.view.layers()
        hidden = [path for path, access in layers if access == "hide"]
        for path, access in layers:
            if access != "write" and job.view.around(path) == "write":
                raise RunRefused(
                    f"Landlock cannot {'hide' if access == 'hide' else 'protect'} {path} inside a writable folder. "
                    'Take its folder out of the sandbox setting "write", or install bubblewrap.'
                )
            if access != "hide":
                _allow(ruleset, path, _WRITE if access == "write" else _READ, hidden)
        for path in _HARMLESS:
            _allow(ruleset, path, _READ, [])
        _allow(ruleset, os.devnull, _WRITE, [])
        child = launch(job, "landlock", ruleset=ruleset.fileno(), message=syscalls.filter_message(scoped))
    syscalls.Broker(job, child)
    return child


def _allow(ruleset: Ruleset, path: str, rights: AccessFS, hidden: list[str]) -> None:
    """Rules only add, so a folder with something hidden inside is granted entry by entry."""
    hidden = [other for other in hidden if within(other, path)]
    with suppress(FileNotFoundError, PermissionError):
        if not hidden:
            ruleset.allow_path(path, rights if os.path.isdir(path) else rights & _OF_FILES)
        elif path not in hidden:
            ruleset.allow_path(path, AccessFS.READ_DIR)
            with os.scandir(path) as entries:
                for entry in entries:
                    if not entry.is_symlink():
                        _allow(ruleset, entry.path, rights, hidden)
