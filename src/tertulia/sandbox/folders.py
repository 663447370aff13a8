"""The work folder: which one is used, and how to touch it from outside without following what code planted there."""

import io
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tertulia._bridge import bound

DEFAULT_WORK_DIR = "coding"
ENVIRONMENT = ".tertulia-env"
SCRIPT_PREFIX = "tmp_code_"
MAX_ENTRIES = 200_000

SECRET = re.compile(
    r"OAI_CONFIG_LIST.*|\.env.*|.*\.(env|pem|key|p12|pfx|jks)|id_(rsa|dsa|ecdsa|ed25519)(_.*)?|key_\w+\.txt"
    r"|.*api[_-]?keys?(\.txt|\.json)?|(credentials|secrets?|client_secret.*|service[_-]account.*)\.(json|toml|ya?ml)"
    r"|\.(git|git-credentials|netrc|pypirc|npmrc|pgpass|ssh|aws|azure|gnupg|kube|docker|tertulia)",
    re.IGNORECASE | re.DOTALL,
)
PACKAGES = frozenset({ENVIRONMENT, "site-packages", "node_modules", "__pycache__"})
_CACHES = {".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".ipynb_checkpoints", ".tox", ".nox", ".cache"}
_NOT_RESULTS = PACKAGES | _CACHES | {".git", ".coverage", ".venv", "", ".", ".."}


@dataclass(frozen=True)
class ForcedFolder:
    """The arguments of `forced_work_dir`."""

    path: Path
    attached: Collection[str] | None = None
    max_bytes: int | None = None


forced: ContextVar[ForcedFolder | None] = ContextVar("forced_work_dir", default=None)
_watchers: ContextVar[tuple[list[Path], ...]] = ContextVar("file_watchers", default=())


class RunRefused(Exception):
    """A run that cannot be made safe. Its text becomes the run's output."""


def forced_work_dir(
    path: str | os.PathLike[str], *, attached: Collection[str] | None = None, max_bytes: int | None = None
) -> AbstractContextManager[object]:
    """Replace every work_dir, executors' too, for the runs inside.

    Args:
        path: The folder to use.
        attached: For a folder that holds only one stored conversation, every file that its user has ever attached.
            All else there is taken as made by code. None for a folder that the user also writes to.
        max_bytes: The most that the folder may hold. Code that writes more is stopped, and the excess is removed.
    """
    return bound(forced, ForcedFolder(Path(path).absolute(), attached, max_bytes))


def work_folder(work_dir: str | os.PathLike[str] | None) -> Path:
    """The real path of the folder that a run with this `work_dir` uses."""
    if folder := forced.get():
        return Path(os.path.realpath(folder.path))
    return Path(os.path.realpath(os.path.expanduser(work_dir or DEFAULT_WORK_DIR)))


@contextmanager
def watch_files() -> Iterator[list[Path]]:
    """Collect the files that the runs inside make or change in their work_dir."""
    files: list[Path] = []
    with bound(_watchers, (*_watchers.get(), files)):
        yield files


def unwatched() -> AbstractContextManager[object]:
    """Keep what the runs inside make from `watch_files`."""
    return bound(_watchers, ())


def report_changes(work: Path, changed: Sequence[str], present: Collection[str]) -> None:
    """Tell the watchers which files of the folder have changed. They forget those that are no longer `present`."""
    results = [work / name for name in changed if is_result(name)]
    for files in _watchers.get():
        kept = [path for path in files if not path.is_relative_to(work) or str(path.relative_to(work)) in present]
        files[:] = dict.fromkeys(kept + results)


def report_files(paths: Sequence[Path]) -> None:
    """Tell the watchers of results that lie outside the work folder."""
    for files in _watchers.get():
        files[:] = dict.fromkeys([*files, *paths])


def is_result(name: str) -> bool:
    """Whether a file, named from the work folder, is one to show a person: not a package, a cache or our script."""
    parts = name.split("/")
    return _NOT_RESULTS.isdisjoint(parts) and not parts[-1].startswith(SCRIPT_PREFIX)


def walk(work: Path) -> Iterator[tuple[str, os.DirEntry[str], bool]]:
    """Each entry outside package trees, and whether it is private: named like a secret, or a folder we cannot list."""
    for name, entry, locked in entries(work, lambda name: name not in PACKAGES and not SECRET.fullmatch(name)):
        yield f"{work}/{name}", entry, locked or bool(SECRET.fullmatch(entry.name))


def entries(
    work: Path, enter: Callable[[str], bool], skip: Collection[str] = (), limit: int | None = MAX_ENTRIES
) -> Iterator[tuple[str, os.DirEntry[str], bool]]:
    """Each entry by its name from `work`, going into the folders whose own name `enter` accepts.

    A folder that cannot be listed comes a second time, with True. The names in `skip` are passed over.
    """
    pending: list[tuple[tuple[str, ...], os.DirEntry[str] | None]] = [((), None)]
    count = 0
    while pending:
        parts, folder = pending.pop()
        prefix = "/".join((*parts, ""))
        try:
            with opened(work, parts) as fd, os.scandir(fd) as listing:
                os.stat(".", dir_fd=fd)  # Fails where names can be listed but not followed.
                for entry in listing:
                    if (count := count + 1) == limit:
                        raise RunRefused(f"{work} holds over {limit:,} files to check. Use a smaller folder.")
                    if prefix + entry.name in skip:
                        continue
                    yield prefix + entry.name, entry, False
                    if entry.is_dir(follow_symlinks=False) and enter(entry.name):
                        pending.append(((*parts, entry.name), entry))
        except PermissionError:
            if folder is None:
                raise
            yield prefix[:-1], folder, True
        except (FileNotFoundError, NotADirectoryError):
            continue  # Another run removed it.


def open_file(work: Path, name: str, flags: int = os.O_RDONLY) -> io.BufferedReader:
    """Open a plain file in the folder. Raises OSError for a link, a pipe or a folder."""
    *parts, last = Path(name).parts
    with opened(work, parts) as parent:
        fd = os.open(last, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)  # A pipe would block.
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(f"{name} is not a plain file")
    return open(fd, "rb")


def place(
    work: Path,
    name: str,
    content: str | BinaryIO = "",
    *,
    mode: int = 0o666,
    link: str | None = None,
    like: os.stat_result | None = None,
) -> None:
    """Put a file or link at `name`, replacing rather than writing through whatever is there.

    A file takes the permissions and times of `like`, if that is given.
    """
    *parts, last = Path(name).parts
    draft = f"{SCRIPT_PREFIX}{os.urandom(8).hex()}"
    source = io.BytesIO(content.encode(errors="replace")) if isinstance(content, str) else content
    with opened(work, parts, create=True) as fd:
        try:
            if link:
                os.symlink(link, draft, dir_fd=fd)
            else:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=fd), "wb") as file:
                    shutil.copyfileobj(source, file)
                    if like:
                        file.flush()
                        os.chmod(file.fileno(), like.st_mode & 0o777)
                        os.utime(file.fileno(), ns=(like.st_atime_ns, like.st_mtime_ns))
            os.replace(draft, last, src_dir_fd=fd, dst_dir_fd=fd)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=fd)
            raise


def remove(work: Path, name: str) -> None:
    """Delete a file, a link or an empty folder, if it is there."""
    *parts, last = Path(name).parts
    with suppress(OSError), opened(work, parts) as fd:
        is_folder = stat.S_ISDIR(os.stat(last, dir_fd=fd, follow_symlinks=False).st_mode)
        (os.rmdir if is_folder else os.unlink)(last, dir_fd=fd)


@contextmanager
def opened(work: Path, parts: Sequence[str], create: bool = False) -> Iterator[int]:
    """A descriptor for a folder under `work`, reached through no link."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    fd = os.open(work, flags)
    try:
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=fd)
            parent, fd = fd, os.open(part, flags, dir_fd=fd)
            os.close(parent)
        yield fd
    finally:
        os.close(fd)
