"""Saving a block or a tool's text in the work folder, without losing a file of the user's."""

import io
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from tertulia import _bridge
from tertulia.sandbox import blocks, folders, state
from tertulia.sandbox.attachments import keep_old_version
from tertulia.sandbox.folders import RunRefused
from tertulia.sandbox.limits import FolderCap
from tertulia.sandbox.ownership import Ownership
from tertulia.sandbox.view import View, within

OUTSIDE = "Filename is not in the workspace"

_reserved: ContextVar[Path | None] = ContextVar("reserved_folder", default=None)


def name_inside(work: Path, filename: str) -> str:
    """The name from the work folder. Refuses one that leaves it, or that leads through a link."""
    path = os.path.normpath(work / filename)
    if "\0" in path or path == str(work) or not within(path, str(work)):
        raise RunRefused(OUTSIDE)
    name = Path(path).relative_to(work)
    if any((work / folder).is_symlink() for folder in name.parents):
        raise RunRefused(OUTSIDE)
    return str(name)


def save(ownership: Ownership, view: View, name: str, content: bytes) -> str:
    """Write a file if code could. Gives a line that says where the old content is, if it was the user's."""
    work = ownership.work
    if view.access(str(work / name)) != "write" or {".git", folders.ENVIRONMENT} & {*name.lower().split("/")}:
        raise RunRefused(f"{name} is protected from generated code. Choose another file name.")
    if ownership.is_users(name) and (work / name).is_symlink():
        raise RunRefused(f"{name} is a link of the user's. Name the file that it leads to.")
    forced = folders.forced.get()
    if forced and forced.max_bytes is not None and not (cap := FolderCap(work, forced.max_bytes)).has_room(content):
        raise RunRefused(cap.reason)
    old_version, mode = None, 0o666
    with _reserving(ownership):
        if ownership.is_users(name):
            old_version = keep_old_version(work, name)
        if ownership.files.get(name, (-1,))[0] >= 0:
            mode = os.lstat(work / name).st_mode & 0o777
        folders.place(work, name, io.BytesIO(content), mode=mode)
    return f"The old content of {name} is in {old_version}\n" if old_version else ""


@contextmanager
def keeping_files_for(codes: Sequence[str], work_dir: str | os.PathLike[str] | None) -> Iterator[None]:
    """If one block of a message uses a file that an earlier one saves, keep other chats from replacing it between."""
    names = [Path(blocks.filename_of(code) or "").stem for code in codes]
    is_used_later = any(name and name in later for index, name in enumerate(names) for later in codes[index + 1 :])
    with ExitStack() as stack:
        if is_used_later:
            stack.enter_context(_reserving(Ownership(folders.work_folder(work_dir))))
        yield


@contextmanager
def _reserving(ownership: Ownership) -> Iterator[None]:
    with ExitStack() as stack:
        while _reserved.get() != ownership.work:
            _bridge.check_cancelled()
            with suppress(BlockingIOError):
                stack.enter_context(state.locked(ownership.lock_file("saving"), wait=False))
                stack.enter_context(_bridge.bound(_reserved, ownership.work))
                break
            time.sleep(0.005)
        yield
