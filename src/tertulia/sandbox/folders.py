"""The work folder: which one is used, and how to touch it from outside without following what code planted there."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from tertulia._bridge import bound

DEFAULT_WORK_DIR = "coding"
ENVIRONMENT = ".tertulia-env"
MAX_ENTRIES = 200_000

SECRET = re.compile(
    r"OAI_CONFIG_LIST.*|\.env.*|.*\.(env|pem|key|p12|pfx|jks)|id_(rsa|dsa|ecdsa|ed25519)(_.*)?|key_\w+\.txt"
    r"|.*api[_-]?keys?(\.txt|\.json)?|(credentials|secrets?|client_secret.*|service[_-]account.*)\.(json|toml|ya?ml)"
    r"|\.(git|git-credentials|netrc|pypirc|npmrc|pgpass|ssh|aws|azure|gnupg|kube|docker|tertulia)",
    re.IGNORECASE | re.DOTALL,
)
_PACKAGES = {ENVIRONMENT, "site-packages", "node_modules", "__pycache__"}

forced: ContextVar[Path | None] = ContextVar("forced_work_dir", default=None)
_watchers: ContextVar[tuple[list[Path], ...]] = ContextVar("file_watchers", default=())


class Refused(Exception):
    """A run that cannot be made safe. Its text becomes the run's output."""


def forced_work_dir(path: str | os.PathLike[str]) -> AbstractContextManager[object]:
    """Replace every work_dir, executors' too, for the runs inside."""
    return bound(forced, Path(path).absolute())


@contextmanager
def watch_files() -> Iterator[list[Path]]:
    """Collect the files that the runs inside make or change in their work_dir."""
    files: list[Path] = []
    with bound(_watchers, (*_watchers.get(), files)):
        yield files


def unwatched() -> AbstractContextManager[object]:
    return bound(_watchers, ())


def work_folder(work_dir: str | os.PathLike[str] | None) -> Path:
    return Path(os.path.realpath(forced.get() or os.path.expanduser(work_dir or DEFAULT_WORK_DIR)))


@contextmanager
def reporting_changes(work: Path) -> Iterator[None]:
    """Tell the watchers what changed in the folder meanwhile."""
    if not _watchers.get():
        yield
        return
    before = _stamps(work)
    try:
        yield
    finally:
        with suppress(Refused):  # The run filled the folder; the next one says so.
            after = _stamps(work)
            changed = [Path(path) for path in sorted(after) if after[path] != before.get(path)]
            for files in _watchers.get():
                kept = [path for path in files if str(path) in after or not path.is_relative_to(work)]
                files[:] = dict.fromkeys(kept + changed)


def _stamps(work: Path) -> dict[str, tuple[int, int, int]]:
    stamps = {}
    for path, entry, private in walk(work):
        if not private and entry.is_file(follow_symlinks=False) and not entry.name.startswith("tmp_code_"):
            with suppress(OSError):
                stat = entry.stat(follow_symlinks=False)
                stamps[path] = stat.st_ino, stat.st_size, stat.st_mtime_ns
    return stamps


def walk(work: Path) -> Iterator[tuple[str, os.DirEntry[str], bool]]:
    """Each entry outside package trees, and whether it is private: named like a secret, or a folder we cannot list."""
    pending: list[tuple[tuple[str, ...], os.DirEntry[str] | None]] = [((), None)]
    count = 0
    while pending:
        parts, folder = pending.pop()
        base = os.path.join(work, *parts)
        try:
            with _opened(work, parts) as fd, os.scandir(fd) as entries:
                os.stat(".", dir_fd=fd)  # Fails where names can be listed but not followed.
                for entry in entries:
                    if (count := count + 1) > MAX_ENTRIES:
                        raise Refused(
                            f"{work} holds over {MAX_ENTRIES:,} files to check for keys. Use a smaller folder."
                        )
                    private = bool(SECRET.fullmatch(entry.name))
                    yield f"{base}/{entry.name}", entry, private
                    if not private and entry.name not in _PACKAGES and entry.is_dir(follow_symlinks=False):
                        pending.append(((*parts, entry.name), entry))
        except PermissionError:
            if folder is None:
                raise
            yield base, folder, True
        except (FileNotFoundError, NotADirectoryError):
            continue  # Another run removed it.


def place(work: Path, name: str, text: str = "", *, mode: int = 0o666, link: str | None = None) -> None:
    """Put a file or link at `name`, replacing rather than writing through whatever is there."""
    *parts, last = Path(name).parts
    draft = f"tmp_code_{os.urandom(8).hex()}"
    with _opened(work, parts, create=True) as fd:
        try:
            if link:
                os.symlink(link, draft, dir_fd=fd)
            else:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=fd), "wb") as file:
                    file.write(text.encode(errors="replace"))
            os.replace(draft, last, src_dir_fd=fd, dst_dir_fd=fd)
        except OSError:
            with suppress(OSError):
                os.unlink(draft, dir_fd=fd)
            raise


@contextmanager
def _opened(work: Path, parts: Sequence[str], create: bool = False) -> Iterator[int]:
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
