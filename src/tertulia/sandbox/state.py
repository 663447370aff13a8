"""Where the sandbox keeps what generated code must not change, and the locks on it."""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tertulia import secrets
from tertulia.errors import SandboxError

if sys.platform == "win32":
    raise SandboxError("Code and attached files need Linux or macOS. On Windows, run this program under WSL 2.")

import fcntl


def lasting_folder(name: str) -> Path:
    """A folder in the user's cache. With no home to write to, as in some containers, it lasts as long as we do."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tertulia", "sandbox")
    try:
        _make_private(root)
        (root / name).mkdir(parents=True, exist_ok=True)
    except OSError:
        return passing_folder(name)
    return root / name


def passing_folder(name: str) -> Path:
    """A folder that is deleted when this program ends."""
    folder = _passing_root(os.getpid()) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def key_of(*things: object) -> str:
    """A short file name that stands for these values."""
    return hashlib.sha256(repr(things).encode()).hexdigest()[:20]


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock against other threads and programs. Without `wait`, raise BlockingIOError if it is taken."""
    with open(path, "ab") as file:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough while a fork holds a copy.


def is_locked(path: Path) -> bool:
    try:
        with locked(path, wait=False):
            return False
    except BlockingIOError:
        return True


@cache
def _make_private(root: Path) -> None:
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=root).close()  # It may be there but read-only.
    secrets.hide(root)


@cache
def _passing_root(pid: int) -> Path:
    root = Path(tempfile.mkdtemp(prefix="tertulia-")).resolve()
    secrets.hide(root)

    @atexit.register
    def remove() -> None:
        if os.getpid() == pid:
            shutil.rmtree(root, ignore_errors=True)

    return root
