"""A conversation's folder, seen from outside. Generated code wrote it, so no link in it is followed."""

import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tertulia.journal.store import Missing
from tertulia.messages import Json
from tertulia.sandbox import folders


def listing(folder: Path) -> list[Json]:
    found = []
    with suppress(OSError, folders.Refused):
        for path, entry, private in folders.walk(folder):
            name = os.path.relpath(path, folder)
            if not private and entry.is_file(follow_symlinks=False) and not entry.name.startswith("tmp_code_"):
                found.append({"path": name, "size": entry.stat(follow_symlinks=False).st_size})
    return sorted(found, key=lambda file: str(file["path"]))


def open_file(folder: Path, path: str) -> BinaryIO:
    *parents, name = parts = path.split("/")
    if any(part in ("", ".", "..", folders.ENVIRONMENT) or folders.SECRET.fullmatch(part) for part in parts):
        raise Missing("file")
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
