"""Work files in the store, so that any process can serve them and any worker can go on with them."""

import asyncio
import json
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import sqlalchemy as sa

from tertulia import _bridge, secrets
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.sandbox import environment, folders
from tertulia.store import files
from tertulia.store.attempts import Attempt
from tertulia.store.conversations import INSERT, Missing
from tertulia.store.database import Database
from tertulia.store.drivers import try_lock
from tertulia.store.files import Folders, Workspace
from tertulia.store.schema import work_files

MOST_FILES = 20_000
_PIECE, _LONGEST_PATH = 1 << 20, 2_000  # PostgreSQL cannot index a longer one
_PACKAGES = f"{folders.ENVIRONMENT}/"
_MADE_ANEW = {"pyvenv.cfg", "program.pth", "pip", "pip3"}  # with each environment

_f = work_files.c
_THEIRS = _f.conversation == sa.bindparam("one")
_HEADS = sa.select(_f.path, _f.mode, _f.size, _f.modified).where(_THEIRS, _f.piece == 0)
_ONE_PIECE = sa.select(work_files).where(_THEIRS, _f.path == sa.bindparam("path"), _f.piece == sa.bindparam("piece"))
_EVERY_PIECE = sa.select(work_files).where(_THEIRS).order_by(_f.path, _f.piece)
_DROP = work_files.delete().where(_THEIRS, _f.path.in_(sa.bindparam("paths", expanding=True)))


class Stamp(NamedTuple):
    mode: int
    size: int
    modified: int


class StoredFolders(Folders):
    """A conversation has a folder here only while this process runs its turn."""

    def __init__(self, database: Database) -> None:
        # Numbered, so that workers on one machine stay apart and those on different machines have the same paths.
        home = Path(".tertulia/work").absolute()
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot make {home} ({error.strerror}). Start in a folder that can be written."
            ) from None
        secrets.hide(home)
        number = next(number for number in count() if try_lock(home / f"{number}.lock", database.held))
        files.remove(home / str(number))  # what a killed process left
        super().__init__(home / str(number))
        self._database = database
        self._borrowers: dict[str, tuple[asyncio.Task[Any] | None, asyncio.Event]] = {}

    def listing(self, conversation: str) -> list[Json]:
        rows = self._database.read_now(lambda db: db.execute(_HEADS, {"one": conversation}).all())
        shown = (row for row in rows if stat.S_ISREG(row.mode) and files.is_listed(row.path))
        return [{"path": row.path, "size": row.size} for row in sorted(shown)]

    def read(self, conversation: str, path: str) -> Iterator[bytes]:
        def piece(number: int) -> Any:
            which = {"one": conversation, "path": path, "piece": number}
            return self._database.read_now(lambda db: db.execute(_ONE_PIECE, which).first())

        def pieces(first: Any) -> Iterator[bytes]:
            yield first.data
            for number in range(1, -(-first.size // _PIECE)):
                if (row := piece(number)) is None or row.modified != first.modified:
                    raise Missing("file any more: it changed while it was being sent")
                yield row.data

        if not (files.is_offered(path) and (first := piece(0)) and stat.S_ISREG(first.mode)):
            raise Missing("file")
        return pieces(first)

    def remove(self, conversation: str) -> bool:
        return True  # the rows go with the conversation's

    @asynccontextmanager
    async def lend(self, attempt: Attempt) -> AsyncIterator[Workspace]:
        conversation, path = attempt.conversation, self.root / attempt.conversation
        while earlier := self._borrowers.get(conversation):  # an attempt that has yet to learn that it was taken over
            if earlier[0]:
                earlier[0].cancel()
            await earlier[1].wait()
        self._borrowers[conversation] = asyncio.current_task(), (is_back := asyncio.Event())
        copy = _WorkingCopy(path, attempt, self._database)

        def give_back(_: object = None) -> None:
            del self._borrowers[conversation]
            is_back.set()

        try:
            if attempt.has_files:
                await asyncio.to_thread(copy.restore)
            yield copy
            await _bridge.a_run(copy.save())
        finally:
            if attempt.has_files or path.exists():
                removal = asyncio.get_running_loop().run_in_executor(None, copy.discard)
                removal.add_done_callback(give_back)
                await asyncio.shield(removal)
            else:
                give_back()


class _WorkingCopy(Workspace):
    def __init__(self, path: Path, attempt: Attempt, database: Database) -> None:
        super().__init__(path)
        self._attempt, self._database, self._lock = attempt, database, Lock()
        self._stored: dict[str, Stamp] = {}
        self._left_out: set[str] = set()
        self._is_discarded = False

    def restore(self) -> None:
        with self._lock, self._database.engine.connect() as db:
            if self._is_discarded:
                return
            self.path.mkdir(exist_ok=True)
            venv = None
            for row in db.execute(_EVERY_PIECE.execution_options(yield_per=50), {"one": self._attempt.conversation}):
                self._stored[row.path], local = Stamp(row.mode, row.size, row.modified), row.path
                if local.startswith(_PACKAGES):
                    venv = venv or environment.prepare(self.path).relative_to(self.path)
                    local = f"{venv}/{local.removeprefix(_PACKAGES)}"
                _write(self.path, local.split("/"), row)

    def discard(self) -> None:
        with self._lock:
            self._is_discarded = True
            files.remove(self.path)

    async def save(self, run: Json | None = None) -> None:
        if not (self._stored or self.path.exists()):
            return
        left_out = await _bridge.call(self._save)
        if names := sorted({"installed packages" if name.startswith(_PACKAGES) else name for name in left_out}):
            limit = f"{self._attempt.limits.file_bytes:,} bytes and {MOST_FILES:,} files"
            shown = ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if names[10:] else "")
            text = f"Not kept after this turn, since a conversation keeps at most {limit}: {shown}."
            self._attempt.log("notice", {"text": text})
            if run:
                run["output"] += f"\n{text}"

    def keeps(self, name: str) -> bool:
        return name not in self._left_out

    def _save(self) -> set[str]:
        """Add what has changed to the attempt's next write. Gives what is newly left out."""
        with self._lock:
            if self._is_discarded:
                return set()
            found = scan(self.path)
            kept = _fitting({n: s for n, (_, s) in found.items()}, self._stored, self._attempt.limits.file_bytes)
            stale = [name for name, stamp in self._stored.items() if kept.get(name) != stamp]
            rows: list[Json] = []
            for name in [name for name, stamp in kept.items() if self._stored.get(name) != stamp]:
                try:
                    rows += list(rows_of(self._attempt.conversation, self.path, name, *found[name]))
                except (Missing, OSError):  # it cannot be read
                    del kept[name]
            if stale or rows:
                self._attempt.carry(partial(_replace, self._attempt.conversation, stale, rows))
            self._stored, earlier, self._left_out = kept, self._left_out, found.keys() - kept.keys()
            return self._left_out - earlier


def scan(folder: Path) -> dict[str, tuple[str, Stamp]]:
    """Each plain file and folder by its stored name, with its path here. No link is followed or kept.

    An environment's name depends on the machine, so only what was installed in it is kept, without that name.
    """
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError, RecursionError):
        for parent, inner, names, descriptor in os.fwalk(folder):
            above = Path(parent).relative_to(folder).parts
            is_packages = above[:1] == (folders.ENVIRONMENT,)
            inner[:] = [name for name in inner if name != "__pycache__"]
            for name in (*inner, *names):
                with suppress(OSError):
                    info = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                    local = "/".join((*above, name))
                    stamp = Stamp(info.st_mode & 0o170111, info.st_size, min(max(info.st_mtime_ns, 0), 2**63 - 1))
                    if is_packages:
                        if stat.S_ISREG(info.st_mode) and len(above) > 2 and name not in _MADE_ANEW:
                            found[_PACKAGES + "/".join((*above[2:], name))] = local, stamp
                    elif stat.S_ISREG(info.st_mode) and local != folders.ENVIRONMENT:
                        found[local] = local, stamp
                    elif stat.S_ISDIR(info.st_mode) and local != folders.ENVIRONMENT:
                        found[local] = local, Stamp(stat.S_IFDIR, 0, 0)
    return found


def _fitting(found: dict[str, Stamp], stored: dict[str, Stamp], room: int) -> dict[str, Stamp]:
    """What is stored stays. Then come changed files, new ones from the smallest, and packages if all of them fit."""
    kept = {name: stamp for name, stamp in found.items() if stored.get(name) == stamp}
    room -= sum(stamp.size for stamp in kept.values())
    new = sorted(found.keys() - kept.keys(), key=lambda name: (name not in stored, found[name].size, name))
    packages = [name for name in new if name.startswith(_PACKAGES)]
    for names in (*([name] for name in new if not name.startswith(_PACKAGES)), packages):
        size = sum(found[name].size for name in names)
        if size <= room and len(kept) + len(names) <= MOST_FILES and all(map(_has_storable_name, names)):
            kept |= {name: found[name] for name in names}
            room -= size
    return kept


def _has_storable_name(name: str) -> bool:
    return len(json.dumps(name)) <= _LONGEST_PATH


def rows_of(conversation: str, folder: Path, name: str, local: str, stamp: Stamp) -> Iterator[Json]:
    row = {"conversation": conversation, "path": name, **stamp._asdict()}
    if not stamp.size:
        yield {**row, "piece": 0, "data": b""}
        return
    with files.open_inside(folder, local) as file:
        for number, start in enumerate(range(0, stamp.size, _PIECE)):
            yield {**row, "piece": number, "data": file.read(min(_PIECE, stamp.size - start))}


def insert(db: sa.Connection, rows: Iterable[Json]) -> None:
    """Small files go many to a statement, and a large piece goes alone, as binary."""
    small: list[Json] = []
    for row in rows:
        if len(row["data"]) > 20_000:
            db.execute(INSERT[work_files], row)
        elif len(small := [*small, row]) == 100:
            db.execute(INSERT[work_files], small)
            small = []
    if small:
        db.execute(INSERT[work_files], small)


def _replace(conversation: str, stale: list[str], rows: list[Json], db: sa.Connection) -> None:
    if stale:
        db.execute(_DROP, {"one": conversation, "paths": stale})
    insert(db, rows)


def _write(folder: Path, parts: list[str], row: Any) -> None:
    is_folder = stat.S_ISDIR(row.mode)
    with folders._opened(folder, parts if is_folder else parts[:-1], create=True) as parent:
        if not is_folder:
            flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | (os.O_APPEND if row.piece else os.O_TRUNC)
            with open(os.open(parts[-1], flags, 0o600, dir_fd=parent), "wb") as file:
                file.write(row.data)
                file.flush()
                os.chmod(file.fileno(), 0o644 | row.mode & 0o111)
                os.utime(file.fileno(), ns=(row.modified, row.modified))
