"""The folder that a turn works in: filled from the store before it, and stored again after each run."""

import asyncio
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any

from tertulia import _bridge, secrets
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.sandbox import folders
from tertulia.store import contents, files
from tertulia.store.attempts import Attempt
from tertulia.store.contents import HISTORY, MOST_FILES, REMOVED, Manifest, Version, stamp_of
from tertulia.store.database import Database
from tertulia.store.files import PACKAGES, Stamp
from tertulia.store.locks import try_lock


class Workspaces:
    """With SQLite a conversation's folder lasts, and holds its packages. With PostgreSQL any process may run the next
    turn, so packages are stored too, and a folder is only a working copy: it goes after the turn, unless `keep`."""

    def __init__(self, database: Database, keep: bool = False) -> None:
        self._database, self._keep = database, keep or database.path is not None
        self.root = Path(f"{database.path}.files") if database.path else _own_folder(database)
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        secrets.hide(self.root)
        self._borrowers: dict[str, asyncio.Task[Any] | None] = {}
        self._with_kernels: set[str] = set()  # working copies that stay for the sake of their variables

    def cache_of(self, conversation: str) -> Path:
        """A folder for what can be made again, which code does not see."""
        return self.root / f"{conversation}.cache"

    def remove(self, conversation: str) -> bool:
        """Gives whether it is gone. It blocks."""
        if kernels := _kernels():
            kernels.end_in(self.root / conversation)
        return files.remove(self.root, self.cache_of(conversation).name) & files.remove(self.root, conversation)

    @asynccontextmanager
    async def lend(self, attempt: Attempt) -> AsyncIterator["Workspace"]:
        conversation = attempt.conversation
        if earlier := self._borrowers.get(conversation):  # an attempt that has yet to learn that it was taken over
            earlier.cancel()
        await _bridge.until(lambda: conversation not in self._borrowers)
        self._borrowers[conversation] = asyncio.current_task() if _bridge.is_async() else None
        workspace = Workspace(self.root / conversation, attempt, self._database)
        try:
            if attempt.has_files:
                await _bridge.call(workspace.fill)
            yield workspace
            await workspace.save()
            if workspace.left_out:
                await _bridge.call(workspace.make_as_stored)
        finally:
            self._borrowers[conversation] = None
            try:
                if not self._keep and (workspace.path.exists() or self._with_kernels):
                    await _bridge.call(self._discard, conversation, workspace)
            finally:
                workspace.is_closed = True
                del self._borrowers[conversation]

    def _discard(self, conversation: str, workspace: "Workspace") -> None:
        kernels = _kernels()
        with workspace.lock:
            workspace.is_closed = True
        for unused in self._with_kernels - self._borrowers.keys() | {conversation}:
            if kernels and kernels.running_in(self.root / unused):
                self._with_kernels.add(unused)
            else:
                self._with_kernels.discard(unused)
                self.remove(unused)


def _kernels() -> Any:
    """None while no code has been run in a kernel, so that nothing need be imported."""
    return sys.modules.get("tertulia.sandbox.kernels")


def _own_folder(database: Database) -> Path:
    # Numbered, so that workers on one machine stay apart and those on different machines have the same paths.
    home = Path(".tertulia/work").absolute()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make {home} ({error.strerror}). Start in a folder that can be written.") from None
    secrets.hide(home)
    number = next(number for number in count() if try_lock(home / f"{number}.lock", database.held))
    files.remove(home, str(number))  # what a killed process left
    return home / str(number)


class Workspace:
    """One attempt's folder. All but `save` block."""

    def __init__(self, path: Path, attempt: Attempt, database: Database) -> None:
        self.path, self._attempt, self._database = path, attempt, database
        self._is_copy = database.path is None
        self.manifest = Manifest()
        self._stored: dict[str, Stamp] = {}
        self._saved: dict[str, Version] = {}  # by this attempt, and perhaps not yet in the store
        self.left_out: set[str] = set()  # what is in the folder but did not fit in the store
        self.lock, self.is_closed = Lock(), False

    def fill(self) -> None:
        conversation = self._attempt.conversation
        self.manifest = self._database.read_now(lambda db: Manifest.read(db, conversation), patient=True)
        self._stored = {path: stamp_of(version) for path, version in self.manifest.current.items()}
        if self._is_copy or not self.path.exists():
            self.make_as_stored()
            return
        for path in self.manifest.withdrawn:
            files.remove(self.path, path)
        if uploads := [path for path, version in self.manifest.current.items() if version.uploaded]:
            found = files.scan(self.path, False)
            self._restore([path for path in uploads if path not in found or found[path].stamp != self._stored[path]])

    def make_as_stored(self) -> None:
        """Remove what did not fit. A file that grew too large goes back to its last stored version."""
        with self.lock:
            if self.is_closed:
                return
            self.path.mkdir(exist_ok=True)
            found = files.scan(self.path, self._is_copy)
            needed = {"/".join(name.split("/")[:n]) for name in self._stored for n in range(1, name.count("/") + 1)}
            for name in sorted(found.keys() - self._stored.keys() - needed):
                files.remove(self.path, found[name].path)
            self._restore([n for n, stamp in self._stored.items() if n not in found or found[n].stamp != stamp])

    def _restore(self, names: list[str]) -> None:
        environment = None
        for name in sorted(names):
            path = name
            if name.startswith(PACKAGES):
                from tertulia.sandbox.environment import prepare

                environment = environment or prepare(self.path).relative_to(self.path)
                path = f"{environment}/{name.removeprefix(PACKAGES)}"
            if name in self._saved:
                pieces = self._saved[name].pieces()
            else:
                pieces = contents.pieces_of(self._database, self.manifest.current[name], patient=True)
            with suppress(NotADirectoryError):  # code has put a link in the way
                files.write(self.path, path, self._stored[name], pieces)

    async def save(self, run: Json | None = None) -> None:
        """Add what has changed to the attempt's next write. What does not fit is named in a code run's output."""
        if not (self._stored or self.path.exists()):
            return
        left_out = await _bridge.call(self._save)
        if names := sorted({"installed packages" if name.startswith(PACKAGES) else name for name in left_out}):
            shown = ", ".join(name[:200] for name in names[:10]) + (
                f" and {len(names) - 10:,} more" if names[10:] else ""
            )
            text = f"Not kept after this turn, since {contents.room_text(self._attempt.limits)}: {shown}."
            self._attempt.log("notice", {"text": text})
            if run:
                run["output"] += f"\n{text}"

    def _save(self) -> set[str]:
        """Gives what is newly left out."""
        with self.lock:
            if self.is_closed:
                return set()
            found = files.scan(self.path, self._is_copy)
            changed = {name: file.stamp for name, file in found.items() if self._stored.get(name) != file.stamp}
            versions = [Version(name, REMOVED) for name in self._stored.keys() - found.keys()]
            for version in versions:
                del self._stored[version.path]
            for name in self._fitting(changed):
                with suppress(OSError):  # it cannot be read
                    pieces = list(files.read(self.path, found[name]))
                    versions.append(version := Version.of(name, changed[name], partial(iter, pieces)))
                    self._saved[name], self._stored[name] = version, changed.pop(name)
                    self.manifest.sizes[version.digest] = version.stamp.size
            if versions:
                self._attempt.add_write(
                    partial(contents.store, self._attempt.conversation, self._attempt.turn, versions)
                )
            earlier, self.left_out = self.left_out, set(changed)
            return self.left_out - earlier

    def _fitting(self, changed: dict[str, Stamp]) -> list[str]:
        """What is stored stays. Then come changed files, new ones from the smallest, and packages if all fit."""
        cap, stored = self._attempt.limits.file_bytes, self._stored
        room = cap - sum(stamp.size for stamp in stored.values())
        room_in_history = HISTORY * cap - sum(self.manifest.sizes.values())
        places = MOST_FILES - len(stored)
        in_order = sorted(changed, key=lambda name: (name not in stored, changed[name].size, name))
        packages = [name for name in in_order if name.startswith(PACKAGES)]
        fitting = []
        for names in (*([name] for name in in_order if not name.startswith(PACKAGES)), packages):
            size = sum(changed[name].size for name in names)
            growth = size - sum(stored.get(name, REMOVED).size for name in names)
            new = sum(name not in stored for name in names)
            is_small = growth <= max(room, 0) and size <= max(room_in_history, 0) and new <= max(places, 0)
            if is_small and all(map(files.can_be_stored, names)):
                fitting += names
                room, room_in_history, places = room - growth, room_in_history - size, places - new
        return fitting

    def results_among(self, paths: list[str]) -> list[str]:
        """The kept ones of these files, by their names in the folder. They may have been made on another machine."""
        names = (path.partition(f"/{self.path.name}/")[2] for path in paths)
        kept = [name for name in names if name not in self.left_out and folders.is_result(name)]
        return [name for name in kept if stat.S_ISREG(self._stored.get(name, REMOVED).mode)]
