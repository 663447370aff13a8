"""A copy of the work folder, for backends that cannot hide or replace a path inside a writable folder.

Code runs in the copy, which lacks what is hidden. After each block its changes are carried back, except those to
protected paths.
"""

import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from tertulia.sandbox import folders, state
from tertulia.sandbox.folders import ENVIRONMENT, RunRefused
from tertulia.sandbox.view import View, lineage

MAX_BYTES = 2 << 30

_Stamp = tuple[int, int, int]  # mode, size, time of the last change


@dataclass
class _Side:
    root: Path
    seen: dict[str, _Stamp] = field(default_factory=dict)


class WorkingCopy:
    """Get one with `working_copy`."""

    def __init__(self, work: Path, layers: tuple[tuple[str, str], ...], replaced: tuple[tuple[str, str], ...]) -> None:
        self._temp = tempfile.TemporaryDirectory(dir=state.passing_folder("copies"), ignore_cleanup_errors=True)
        self.work, self.path = work, Path(self._temp.name, work.name)
        self._real, self._copy = _Side(work), _Side(self.path)
        self._lock = threading.Lock()
        self._hidden = {name for name, access in layers if access == "hide"}
        self._protected = {name for name, _ in layers}
        self._linked = {ENVIRONMENT, *self._package_trees()}
        self._replaced = dict(replaced)
        self.path.mkdir()

    def view(self, view: View) -> View:
        """The same view, with the copy writable and the work folder only readable."""
        view = view.copy()
        view.rules |= {str(self.work): "read", str(self.path): "write", f"{self.work}/{ENVIRONMENT}": "write"}
        return view

    @contextmanager
    def in_use(self) -> Iterator[list[str]]:
        """Refresh the copy, and afterwards carry its changes back. Gives the protected files that code changed."""
        with self._lock:
            self._refresh()
        dropped: list[str] = []
        try:
            yield dropped
        finally:
            with self._lock:
                dropped += self._carry_back()

    def _refresh(self) -> None:
        found = self._scan(self._real, skip=self._hidden | self._linked)
        if sum(size for _, size, _ in found.values()) > MAX_BYTES:
            raise RunRefused(
                f"This sandbox cannot protect {min(self._protected)} in {self.work}, and the folder is too large to "
                f"work on a copy (over {MAX_BYTES >> 30} GB). Use a smaller work_dir, or install bubblewrap."
            )
        for name in _changes(self._real.seen, found):
            _transfer(name, found.get(name), self._real, self._copy)
        self._real.seen = found
        for name in self._linked:
            with suppress(OSError):
                folders.place(self.path, name, link=str(self.work / name))
        for name, source in self._replaced.items():
            with suppress(OSError), open(source, "rb") as file:
                folders.place(self.path, name, file)

    def _carry_back(self) -> list[str]:
        found = self._scan(self._copy, skip=self._linked | self._replaced.keys())
        dropped = []
        for name in _changes(self._copy.seen, found):
            if self._protected.isdisjoint(lineage(name)):
                _transfer(name, found.get(name), self._copy, self._real)
            else:
                dropped.append(name)
                self._real.seen.pop(name, None)  # So that the next refresh restores it.
        self._copy.seen = found
        return dropped

    def _package_trees(self) -> Iterator[str]:
        """These are large and seldom changed, so the copy has read-only links to them."""
        for name, entry, _ in folders.entries(self.work, lambda name: name not in folders.PACKAGES, self._hidden):
            if entry.name in ("site-packages", "node_modules"):
                yield name

    def _scan(self, side: _Side, skip: set[str]) -> dict[str, _Stamp]:
        found: dict[str, _Stamp] = {}
        for name, entry, locked in folders.entries(side.root, lambda name: name != "__pycache__", skip):
            if locked:  # What we cannot see has not been deleted.
                found |= {inner: stamp for inner, stamp in side.seen.items() if inner.startswith(f"{name}/")}
            elif entry.name != "__pycache__":
                with suppress(OSError):
                    found[name] = _stamp(entry.stat(follow_symlinks=False))
        return found


def working_copy(work: Path, view: View) -> WorkingCopy:
    """The copy for this folder and these rules. It is kept between runs, so only changes are copied."""
    layers = tuple((os.path.relpath(path, work), view.access(path)) for path in view.restricted_in(str(work)))
    replaced = [(Path(path), source) for path, source in view.replaced.items() if Path(path).is_relative_to(work)]
    with _making:
        return _kept(work, layers, tuple((str(path.relative_to(work)), source) for path, source in replaced))


_making = threading.Lock()
_kept = lru_cache(maxsize=4)(WorkingCopy)


def _stamp(info: os.stat_result) -> _Stamp:
    return (stat.S_IFDIR, 0, 0) if stat.S_ISDIR(info.st_mode) else (info.st_mode, info.st_size, info.st_ctime_ns)


def _changes(before: dict[str, _Stamp], after: dict[str, _Stamp]) -> list[str]:
    """What has gone, from the inside out, then what is new or changed, from the outside in."""
    gone = sorted(before.keys() - after.keys(), reverse=True)
    return gone + sorted(name for name, stamp in after.items() if before.get(name) != stamp)


def _transfer(name: str, stamp: _Stamp | None, source: _Side, target: _Side) -> None:
    """Make `name` on the target what it is on the source."""
    old = target.seen.get(name)
    if old and (not stamp or stat.S_IFMT(old[0]) != stat.S_IFMT(stamp[0])):
        folders.remove(target.root, name)
        del target.seen[name]
    if not stamp:
        return
    # Another run may be changing it; the scan after that run finds it again.
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        if stat.S_ISDIR(stamp[0]):
            with folders.opened(target.root, Path(name).parts, create=True):
                pass
        elif stat.S_ISLNK(stamp[0]):
            link = os.readlink(source.root / name).replace(str(source.root), str(target.root))
            folders.place(target.root, name, link=link)
        elif stat.S_ISREG(stamp[0]):
            with folders.open_file(source.root, name) as file:
                folders.place(target.root, name, file, like=os.fstat(file.fileno()))
        target.seen[name] = _stamp(os.lstat(target.root / name))
