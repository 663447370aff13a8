"""A conversation's folder, seen from outside. Generated code wrote it, so no link in it is followed."""

import os
import shutil
import stat
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tertulia import secrets
from tertulia.messages import Json
from tertulia.sandbox import folders
from tertulia.store.attempts import Attempt
from tertulia.store.conversations import Missing


class Workspace:
    """The folder that an attempt works in."""

    def __init__(self, path: Path) -> None:
        self.path = path

    async def save(self, run: Json | None = None) -> None:
        """Called after each tool or code run, before its result is recorded. May add to a code run's output."""

    def keeps(self, name: str) -> bool:
        return True


class Folders:
    """Each conversation's files, in a folder on this machine. All but `lend` block."""

    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        secrets.hide(root)
        self.root = root

    def listing(self, conversation: str) -> list[Json]:
        found, folder = [], self.root / conversation
        with suppress(OSError, folders.Refused):
            for path, entry, _ in folders.walk(folder):
                if entry.is_file(follow_symlinks=False) and is_listed(name := os.path.relpath(path, folder)):
                    found.append({"path": name, "size": entry.stat(follow_symlinks=False).st_size})
        return sorted(found, key=lambda file: str(file["path"]))

    def read(self, conversation: str, path: str) -> Iterator[bytes]:
        """Raises `Missing` at once, not at the first piece."""
        if not is_offered(path):
            raise Missing("file")
        return _pieces(open_inside(self.root / conversation, path))

    def remove(self, conversation: str) -> bool:
        return remove(self.root / conversation)

    @asynccontextmanager
    async def lend(self, attempt: Attempt) -> AsyncIterator[Workspace]:
        yield Workspace(self.root / attempt.conversation)


def is_offered(path: str) -> bool:
    return not any(p in ("", ".", "..", folders.ENVIRONMENT) or folders.SECRET.fullmatch(p) for p in path.split("/"))


def is_listed(path: str) -> bool:
    *parents, name = path.split("/")
    return is_offered(path) and folders._PACKAGES.isdisjoint(parents) and not name.startswith("tmp_code_")


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while piece := file.read(1 << 18):
            yield piece


def open_inside(folder: Path, path: str) -> BinaryIO:
    *parents, name = path.split("/")
    try:
        with folders._opened(folder, parents) as parent:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)  # a pipe would block
    except (OSError, ValueError):
        raise Missing("file") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Missing("file")
    return open(descriptor, "rb")


def remove(folder: Path) -> bool:
    """Whether it is gone. Code that was just stopped may still be writing, or may have locked a subfolder."""
    for pause in (0, 0.1, 0.5, 1):
        time.sleep(pause)
        with suppress(RecursionError, OSError):
            if pause:
                folder.chmod(0o700)
                for parent, names, _ in os.walk(folder):
                    for path in (Path(parent, name) for name in names if not Path(parent, name).is_symlink()):
                        path.chmod(0o700)
            shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return True
    return False
