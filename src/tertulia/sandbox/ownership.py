"""Which files of a work folder are the user's, and which code made.

The record is kept outside the folder, where code cannot change it. A file that it does not list is the user's, so
losing it errs on the safe side.
"""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from tertulia.sandbox import folders, state
from tertulia.sandbox.folders import RunRefused

Stamp = tuple[int, int, int]
"""A file's size, the time of its last change and its inode."""

_VERSION = 1
_TAKEN_WHOLE = {".git", ".tertulia"}
_records_opened = count()


class Ownership:
    """One folder's record. Files are named from the folder.

    Attributes:
        files: Every file, link and repository that was there at the last look.
        users: Those that code did not make, or that someone else has changed since.
        attached: The user's files that are copies of an attachment.
        originals: Attached files that already lay in the folder, with the id of the conversation that may not change
            each. An empty id stands for any.
        private: The first file of the user's that code could read here. Code may have copied it anywhere in the
            folder, so this stays until the folder is emptied.
        locked: Folders that could not be listed.
        samples: The user's files that are named like secrets but shown to code. One that code edits becomes its own.
    """

    def __init__(self, work: Path) -> None:
        self.work = work
        self.files: dict[str, Stamp] = {}
        self.users: set[str] = set()
        self.attached: set[str] = set()
        self.originals: dict[str, str] = {}
        self.private: str | None = None
        self.locked: list[str] = []
        self.samples: set[str] = set()
        self._made: dict[str, Stamp] = {}
        self._stored = ""
        forced = folders.forced.get()
        self._uploads = forced.attached if forced and forced.path.resolve() == work else None
        home = state.lasting_folder("folders") if self._uploads is None else state.passing_folder("folders")
        if next(_records_opened) % 1000 == 0:
            _forget_deleted_folders(home)
        self._path = home / f"{state.key_of(work)}.json"

    def is_users(self, name: str) -> bool:
        """Package trees are too large to record, so whatever is in one counts as the user's."""
        is_in_packages = not folders.PACKAGES.isdisjoint(name.split("/"))
        return os.path.lexists(self.work / name) if is_in_packages else name in self.users

    def lock_file(self, purpose: str) -> Path:
        return self._path.with_suffix(f".{purpose}")

    def look(self) -> None:
        """Bring the record up to date. What appears while any code is running here is taken as code's."""
        with self._editing():
            self._sort_files(by_code=state.is_locked(self.lock_file("running")))

    @contextmanager
    def code_running(self) -> Iterator[None]:
        """Credit code with what is made inside, and tell `watch_files` what has changed."""
        with ExitStack() as stack:
            with self._editing():  # In one step, or another run could take our first files for the user's.
                self._sort_files(by_code=state.is_locked(self.lock_file("running")))
                stack.enter_context(state.locked(self.lock_file("running"), shared=True))
            before = self.files
            try:
                yield
            finally:
                # If the run has filled or locked the folder, the next one says so.
                with suppress(RunRefused, OSError), self._editing():
                    self._sort_files(by_code=True)
                changed = [name for name, stamp in self.files.items() if stamp != before.get(name) and stamp[0] >= 0]
                folders.report_changes(self.work, sorted(changed), self.files)

    def mark_attached(self, names: Collection[str]) -> None:
        with self._editing():
            self._made = {name: stamp for name, stamp in self._made.items() if name not in names}
            self.users.update(names)
            self.attached.update(names)
            self.private = self.private or min(names, default=None)

    def mark_originals(self, names: Collection[str], conversation: str) -> None:
        with self._editing():
            self.originals = self.originals | dict.fromkeys(names, conversation)

    def mark_private(self, name: str) -> None:
        with self._editing():
            self.private = self.private or name

    def _sort_files(self, by_code: bool) -> None:
        before = self.files
        self._scan()
        if self._uploads is not None:
            self.users = self.files.keys() & {*self._uploads, *self.attached}
            self.private = self.private or min(self._uploads, default=None)
            return
        if not self.files and not by_code and not any(self.work.glob("*")):
            self.private = None
        if by_code:
            self.users &= self.files.keys()
            self.users -= {name for name in self.samples if self.files.get(name) != before.get(name)}
        else:
            self.users = {name for name, stamp in self.files.items() if self._made.get(name) != stamp}
        self._made = {name: stamp for name, stamp in self.files.items() if name not in self.users}
        self.attached &= self.users

    def _scan(self) -> None:
        files, locked = {}, []
        for name, entry, is_locked in folders.entries(self.work, _is_scanned):
            if is_locked:
                locked.append(name)
            elif entry.name in _TAKEN_WHOLE or not entry.is_dir(follow_symlinks=False):
                with suppress(OSError):
                    files[name] = self._stamp(name, entry)
        self.files, self.locked = files, locked

    def _stamp(self, name: str, entry: os.DirEntry[str]) -> Stamp:
        """Anything but a plain file has a size of -1."""
        info = entry.stat(follow_symlinks=False)
        if entry.name == ".git":  # A repository that code made becomes the user's when they configure it.
            with suppress(OSError):
                info = os.lstat(self.work / name / "config")
        return info.st_size if entry.is_file(follow_symlinks=False) else -1, info.st_mtime_ns, info.st_ino

    @contextmanager
    def _editing(self) -> Iterator[None]:
        with state.locked(self.lock_file("lock")):
            self._load()
            before = self.private, self._made, self.users.copy(), self.attached.copy(), self.originals
            yield
            if not self._stored or before != (self.private, self._made, self.users, self.attached, self.originals):
                self._store()

    def _load(self) -> None:
        with suppress(OSError, ValueError):
            text = self._path.read_text()
            if text != self._stored and (record := json.loads(text))["version"] == _VERSION:
                self.users, self.attached = set(record["users"]), set(record["attached"])
                self._made = {name: tuple(stamp) for name, stamp in record["made"].items()}
                self.private, self._stored = record["private"], text
                self.originals = record.get("originals", {})

    def _store(self) -> None:
        record = {"version": _VERSION, "folder": str(self.work), "private": self.private, "made": self._made}
        record |= {"users": sorted(self.users), "attached": sorted(self.attached), "originals": self.originals}
        if self._uploads:  # The store knows these names, and must be able to erase them.
            record |= {"users": [], "private": None}
        self._stored = json.dumps(record)
        folders.place(self._path.parent.resolve(), self._path.name, self._stored, mode=0o600)


def _is_scanned(folder: str) -> bool:
    return folder not in folders.PACKAGES and folder not in _TAKEN_WHOLE


def _forget_deleted_folders(home: Path) -> None:
    """Only when records have piled up."""
    records = list(home.glob("*.json"))
    for path in records if len(records) > 200 else ():
        with suppress(OSError, ValueError):
            if not os.path.exists(json.loads(path.read_text())["folder"]):
                for file in home.glob(f"{path.stem}.*"):
                    file.unlink()
