"""A conversation's folder, seen from outside. Generated code wrote it, so no link in it is followed."""

import json
import os
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tertulia.sandbox import folders

PIECE = 1 << 20
PACKAGES = f"{folders.ENVIRONMENT}/"
_DEEPEST, _LONGEST_PATH = 64, 2_000  # PostgreSQL cannot index a longer one
_MADE_ANEW = {"pyvenv.cfg", "program.pth", "pip", "pip3"}  # with each environment
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Stamp(NamedTuple):
    mode: int
    size: int
    modified: int


class Found(NamedTuple):
    path: str  # from the folder
    stamp: Stamp


def scan(folder: Path, with_packages: bool) -> dict[str, Found]:
    """Each plain file and folder, by the name under which it is stored. No link is followed or kept.

    An environment's name depends on the machine, so only what was installed in it is kept, without that name.
    """
    skipped = {"__pycache__"} if with_packages else {"__pycache__", folders.ENVIRONMENT}
    found: dict[str, Found] = {}
    pending: list[tuple[str, ...]] = [()]
    while pending and len(found) < folders.MAX_ENTRIES:
        above = pending.pop()
        for name, info in _listing(folder, above):
            parts, is_folder = (*above, name), stat.S_ISDIR(info.st_mode)
            if name in skipped or not (is_folder or stat.S_ISREG(info.st_mode)):
                continue
            path, modified = "/".join(parts), min(max(info.st_mtime_ns, 0), 2**63 - 1)
            stamp = Stamp(stat.S_IFDIR, 0, 0) if is_folder else Stamp(_mode(info.st_mode), info.st_size, modified)
            if is_folder and can_be_stored(path):
                pending.append(parts)
            if parts[0] != folders.ENVIRONMENT:
                found[path] = Found(path, stamp)
            elif not is_folder and len(parts) > 3 and name not in _MADE_ANEW and parts[1] != "replaced":
                found[PACKAGES + "/".join(parts[2:])] = Found(path, stamp)
    return found


def _mode(mode: int) -> int:
    return mode & 0o170111  # the kind of file, and whether it can be run


def _listing(folder: Path, parts: tuple[str, ...]) -> list[tuple[str, os.stat_result]]:
    listed = []
    with suppress(OSError), folders.opened(folder, parts) as descriptor, os.scandir(descriptor) as entries:
        for entry in entries:
            with suppress(OSError):
                listed.append((entry.name, entry.stat(follow_symlinks=False)))
    return listed


def can_be_stored(name: str) -> bool:
    return name.count("/") < _DEEPEST and len(json.dumps(name)) <= _LONGEST_PATH


def read(folder: Path, found: Found) -> Iterator[bytes]:
    """A file in pieces, as far as the size that it was found with. Raises OSError."""
    if size := found.stamp.size:
        with folders.open_file(folder, found.path) as file:
            for start in range(0, size, PIECE):
                yield file.read(min(PIECE, size - start))


def write(folder: Path, path: str, stamp: Stamp, pieces: Iterable[bytes]) -> None:
    """Make a file or folder, in place of whatever has its name."""
    *parents, name = path.split("/")
    with folders.opened(folder, parents, create=True) as parent:
        if stat.S_ISDIR(stamp.mode):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=parent)
            return
        _remove(parent, name)
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.chmod(file.fileno(), 0o644 | stamp.mode & 0o111)
            os.utime(file.fileno(), ns=(stamp.modified, stamp.modified))


def remove(folder: Path, path: str) -> bool:
    """Delete a file or a tree in the folder, and give whether it is gone. Code just stopped may still be writing."""
    *parents, name = path.split("/")
    for pause in (0, 0.1, 0.5, 1):
        time.sleep(pause)
        with suppress(OSError), folders.opened(folder, parents) as parent:
            _remove(parent, name)
        if not os.path.lexists(folder / path):
            return True
    return False


def _remove(parent: int, name: str) -> None:
    """Each folder inside is moved to the top before it is emptied, so a tree may be of any depth."""
    try:
        is_folder = stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
    except FileNotFoundError:
        return None
    if not is_folder:
        return os.unlink(name, dir_fd=parent)
    top = _open_folder(parent, name)
    try:
        pending = _empty(top, top)
        while pending:
            inner = _open_folder(top, moved := pending.pop())
            try:
                pending += _empty(inner, top)
            finally:
                os.close(inner)
            os.rmdir(moved, dir_fd=top)
    finally:
        os.close(top)
    return os.rmdir(name, dir_fd=parent)


def _empty(folder: int, top: int) -> list[str]:
    """Delete a folder's files and move its folders to `top`. Gives their names there."""
    moved = []
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            os.unlink(entry.name, dir_fd=folder)
        elif folder == top:
            moved.append(entry.name)
        else:
            os.close(_open_folder(folder, entry.name))  # only a folder that can be written can be moved
            moved.append(uuid.uuid4().hex)
            os.rename(entry.name, moved[-1], src_dir_fd=folder, dst_dir_fd=top)
    return moved


def _open_folder(parent: int, name: str) -> int:
    """Code may have locked it."""
    try:
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
    except PermissionError:
        os.chmod(name, 0o700, dir_fd=parent)
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
    os.chmod(descriptor, 0o700)
    return descriptor
