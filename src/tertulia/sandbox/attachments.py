"""Putting the user's files in the work folder."""

import filecmp
import hashlib
import os
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

from tertulia import session
from tertulia.errors import ConfigError
from tertulia.sandbox import folders
from tertulia.sandbox.folders import ENVIRONMENT, SECRET
from tertulia.sandbox.ownership import Ownership

PathName = str | os.PathLike[str]


def attach(files: PathName | Iterable[PathName], work_dir: PathName | None = None) -> list[Path]:
    """Copy files into the work folder and mark them as the user's. Nothing is copied unless all can be.

    Args:
        files: Paths of files, or of folders, which are copied without their secrets, caches and packages.
        work_dir: As in `code_execution_config`. A served conversation's own folder takes its place.

    Returns:
        Where code finds each file. A name that another file of the user's has taken gets a number.

    Raises:
        ConfigError: A file is missing, unreadable or named like one that holds keys.
    """
    work = folders.work_folder(work_dir)
    sources = named(files)
    if not sources:
        return []
    work.mkdir(parents=True, exist_ok=True)
    ownership = Ownership(work)
    ownership.look()
    # Another chat's attachment may be replaced, but none of this one's.
    taken = ownership.users - ownership.attached | session.Session.current().attachments.keys()
    names, originals = [], []
    for wanted, source in sources.items():
        if source.is_relative_to(work):
            name = str(source.relative_to(work))
            originals.append(name)
        else:
            name = _free_name(work, wanted, source, taken)
            _copy_in(source, work, name)
        taken.add(name)
        names.append(name)
    # A file that was the user's own before must not be taken for a copy, which the next attachment may replace.
    ownership.mark_attached({name for name in names if name in ownership.attached or name not in ownership.users})
    conversation = session.active()
    ownership.mark_originals(originals, conversation.id if conversation else "")
    return [work / name for name in names]


def attach_stream(name: str, content: BinaryIO, work_dir: PathName | None = None) -> Path:
    """Save an upload in the work folder, in place of any file of that name, and mark it as the user's.

    Args:
        name: Its path inside the folder, such as "data/sales.csv".
        content: An open binary file.
        work_dir: As for `attach`.

    Raises:
        ConfigError: The name is not allowed, or a folder or link is in its way.
    """
    check_name(name)
    work = folders.work_folder(work_dir)
    work.mkdir(parents=True, exist_ok=True)
    try:
        folders.place(work, name, content)
    except (IsADirectoryError, NotADirectoryError):
        raise ConfigError(f"{name} cannot be saved: a folder, file or link is in its way. Use another name.") from None
    Ownership(work).mark_attached([name])
    return work / name


def named(files: PathName | Iterable[PathName]) -> dict[str, Path]:
    """Each file that `attach` would copy, by the name that it should get. A repeated name is numbered."""
    given = [files] if isinstance(files, str | os.PathLike) else files
    wanted = {source: name for path in given for source, name in _sources(Path(path).expanduser())}
    sources: dict[str, Path] = {}
    for source, name in wanted.items():
        sources[next(free for free in _numbered(name) if free not in sources)] = source
    return sources


def check_name(name: str) -> None:
    """Raise ConfigError unless an attached file may have this path inside the work folder."""
    parts = name.split("/")
    too_long = len(parts) > 32 or len(name) > 1000 or any(len(part.encode(errors="replace")) > 255 for part in parts)
    if too_long or not folders.is_result(name) or any(character < " " for character in name):
        raise ConfigError(f"{name[:200]!r} cannot name an attached file. Use a plain path, such as data/sales.csv.")
    if any(map(SECRET.fullmatch, parts)):
        raise ConfigError(f"{name} is named like a file of keys, which code may not read. If it holds none, rename it.")


def keep_old_version(work: Path, name: str) -> str | None:
    """Copy a file that is about to be replaced. Gives the copy's name, or None if there is no such file."""
    try:
        file = folders.open_file(work, name)
    except OSError:
        return None
    with file:
        copy = f"{ENVIRONMENT}/replaced/{hashlib.file_digest(file, 'sha256').hexdigest()[:8]}/{name}"
        file.seek(0)
        folders.place(work, f"{ENVIRONMENT}/.gitignore", "*\n")
        folders.place(work, copy, file, mode=0o600)
    return copy


def _sources(path: Path) -> list[tuple[Path, str]]:
    """Each file that the path stands for, with the name that it should get."""
    real, name = path.resolve(), os.path.basename(os.path.abspath(path))
    if real.is_dir():
        plain = [
            Path(found)
            for found, entry, hide in folders.walk(real)
            if not hide and entry.is_file(follow_symlinks=False)
        ]
        found = [(file, f"{name}/{file.relative_to(real)}") for file in sorted(plain)]
        return [(file, name) for file, name in found if folders.is_result(name)]
    if not real.is_file() or not os.access(real, os.R_OK):
        raise ConfigError(f"Cannot attach {path}: there is no readable file at {path.absolute()}.")
    check_name(name)
    return [(real, name)]


def _numbered(name: str) -> Iterator[str]:
    path = Path(name)
    return chain([name], (str(path.with_stem(f"{path.stem}-{number}")) for number in count(2)))


def _free_name(work: Path, wanted: str, source: Path, taken: set[str]) -> str:
    def is_free(name: str) -> bool:
        return _is_copy(source, work / name) or not (name in taken or (work / name).is_dir())

    return next(filter(is_free, _numbered(wanted)))


def _is_copy(source: Path, target: Path) -> bool:
    return not target.is_symlink() and target.is_file() and filecmp.cmp(source, target, shallow=False)


def _copy_in(source: Path, work: Path, name: str) -> None:
    if not _is_copy(source, work / name):
        keep_old_version(work, name)
        with source.open("rb") as file:
            folders.place(work, name, file)
