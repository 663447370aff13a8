"""Files in the store. Each content is kept once, and each turn names the versions that it made."""

import hashlib
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import sqlalchemy as sa

from tertulia import _bridge
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.sandbox import attachments, folders
from tertulia.store import drivers, lineage, rows
from tertulia.store.database import Database
from tertulia.store.files import PIECE, Stamp, can_be_stored
from tertulia.store.limits import Limits
from tertulia.store.quotas import Quotas
from tertulia.store.refusals import Busy, Invalid, Missing, TooLarge
from tertulia.store.rows import CHANGE, INSERT, Row, one
from tertulia.store.schema import EVERY_TURN, contents, file_versions, pieces

MOST_FILES = 20_000
HISTORY = 10  # how many times the cap on its files a conversation's versions may take in all
REMOVED = Stamp(0, 0, 0)

_v = file_versions.c
_VERSIONS = (
    lineage.along(_v.turn, file_versions).where(_v.turn <= sa.bindparam("until")).order_by(_v.turn, _v.uploaded.desc())
)
_PIECE = sa.select(pieces.c.data).where(pieces.c.digest == one, pieces.c.number == sa.bindparam("number"))
_IS_STORED = sa.select(pieces.c.digest).where(
    pieces.c.digest.in_(sa.bindparam("digests", expanding=True)), pieces.c.number == 0
)
_REPLACED = (
    file_versions.delete()
    .where(_v.conversation == one, _v.turn == sa.bindparam("number"), _v.uploaded == sa.bindparam("is_upload"))
    .where(_v.path.in_(sa.bindparam("paths", expanding=True)))
    .returning(_v.digest)
)


class Version(NamedTuple):
    """A file as it is to be stored."""

    path: str
    stamp: Stamp
    digest: str | None = None
    pieces: Callable[[], Iterable[bytes]] = tuple

    @classmethod
    def of(cls, path: str, stamp: Stamp, pieces: Callable[[], Iterable[bytes]]) -> "Version":
        hashed = hashlib.sha256()
        for piece in pieces():
            hashed.update(piece)
        return cls(path, stamp, hashed.hexdigest() if stamp.size else None, pieces)


class Manifest:
    """A conversation's files as of some turn, from the rows of all their versions until then."""

    def __init__(self, versions: Iterable[Any] = ()) -> None:
        self.current: dict[str, Any] = {}
        self.uploads: dict[str, int] = {}  # each name that was ever uploaded, and the latest turn that it came with
        self.withdrawn: set[str] = set()  # what the user has removed
        self.sizes: dict[str | None, int] = {}  # of each content
        for version in versions:
            self.current[version.path] = version
            self.sizes[version.digest] = version.size
            self.withdrawn.discard(version.path)
            if not version.mode:
                del self.current[version.path]
                self.withdrawn |= {version.path} if version.uploaded else set()
            elif version.uploaded:
                self.uploads[version.path] = version.turn

    @classmethod
    def read(cls, db: sa.Connection, conversation: str, turn: int | None = None) -> "Manifest":
        return cls(db.execute(_VERSIONS, {"one": conversation, "until": EVERY_TURN if turn is None else turn}))


def stamp_of(version: Any) -> Stamp:
    return Stamp(version.mode, version.size, version.modified)


def store(conversation: str, turn: int, versions: list[Version], db: sa.Connection, uploaded: bool = False) -> None:
    """Store these versions, in place of any that the same turn has made of the same files."""
    replaced: set[str] = set()
    for start in range(0, len(versions), 100):
        some = versions[start : start + 100]
        which = {"one": conversation, "number": turn, "is_upload": uploaded, "paths": [v.path for v in some]}
        replaced |= set(db.scalars(_REPLACED, which)) - {None}
        _store_contents(db, {version.digest: version for version in some if version.digest})
        made = {"conversation": conversation, "turn": turn, "uploaded": uploaded}
        named = [
            {**made, "path": version.path, "digest": version.digest, **version.stamp._asdict()} for version in some
        ]
        INSERT[file_versions].run(db, *named)
    lineage.forget_unused(db, replaced)
    CHANGE.run(db, {"one": conversation, "has_files": True})


def _store_contents(db: sa.Connection, by_digest: dict[str, Version]) -> None:
    if not by_digest:
        return
    # The update locks a content that is there already, so that no deletion takes it meanwhile.
    insert = drivers.upsert_for(db.dialect.name)(contents)
    locking = insert.on_conflict_do_update(index_elements=["digest"], set_={"digest": insert.excluded.digest})
    db.execute(locking, [{"digest": digest} for digest in sorted(by_digest)])
    small = []  # these go many to a statement, and a large piece goes alone, as binary
    for digest in by_digest.keys() - set(db.scalars(_IS_STORED, {"digests": list(by_digest)})):
        for number, data in enumerate(by_digest[digest].pieces()):
            piece = {"digest": digest, "number": number, "data": data}
            if len(data) > 20_000:
                INSERT[pieces].run(db, piece)
            else:
                small.append(piece)
    INSERT[pieces].run(db, *small)


def pieces_of(database: Database, version: Any, patient: bool = False) -> Iterator[bytes]:
    """The bytes of a stored version. It blocks."""
    for number in range(-(-version.size // PIECE)):
        which = {"one": version.digest, "number": number}
        piece = database.read_now(partial(sa.Connection.scalar, statement=_PIECE, parameters=which), patient)
        if piece is None:
            raise Missing("file any more: it was deleted while it was being read")
        yield piece


class Files:
    """What a front end does with a conversation's files. `turn` asks for them as they were when it ended."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database, self._limits, self._quotas = database, limits, Quotas(database, limits)

    async def _offered(self, conversation: Row, turn: int | None) -> dict[str, Any]:
        if turn is not None and not 0 <= turn <= conversation.turn:
            raise Missing("turn")
        manifest = await self._database.read(lambda db: Manifest.read(db, conversation.id, turn))
        return {
            path: row for path, row in manifest.current.items() if stat.S_ISREG(row.mode) and folders.is_result(path)
        }

    async def listing(self, conversation: Row, turn: int | None = None) -> list[Json]:
        offered = await self._offered(conversation, turn)
        return [{"path": path, "size": offered[path].size} for path in sorted(offered)]

    async def read(self, conversation: Row, path: str, turn: int | None = None) -> Iterator[bytes]:
        """Raises `Missing` at once. Reading the pieces blocks."""
        version = (await self._offered(conversation, turn)).get(path)
        if version is None:
            raise Missing("file")
        return pieces_of(self._database, version)

    def check_upload(self, path: str, size: int) -> None:
        """Refuse what can be told before the bytes have come."""
        try:
            attachments.check_name(path)
        except ConfigError as error:
            raise Invalid(str(error)) from None
        if not can_be_stored(path):
            raise Invalid("That path is too long. Use a shorter one.")
        if size > self._limits.file_bytes:
            raise self._too_large(path)

    async def upload(self, conversation: Row, uploads: dict[str, BinaryIO]) -> list[Json]:
        """Keep the user's files, by path, for the next turn: all of them or none."""
        versions = await self.read_uploads(uploads)

        def upload(db: sa.Connection) -> None:
            paid_until = self._quotas.lock(db, conversation.owner)
            row = rows.current(db, conversation.id)
            if row.status == "running":
                raise Busy
            self._quotas.charge(db, row.owner, paid_until)
            self.keep_uploads(versions, db, row)

        await self._database.write(upload, conversation.owner, conversation.id)
        return [{"path": version.path, "size": version.stamp.size} for version in versions]

    async def read_uploads(self, uploads: Mapping[str, BinaryIO]) -> list[Version]:
        return [await _bridge.call(self._version_of, path, file) for path, file in uploads.items()]

    def keep_uploads(self, versions: list[Version], db: sa.Connection, row: Row) -> None:
        self._check_room(Manifest.read(db, row.id), versions)
        store(row.id, row.turn + 1, versions, db, uploaded=True)

    async def remove(self, conversation: Row, path: str) -> None:
        """Take a file out of the conversation from the next turn on. Earlier answers keep theirs."""

        def remove(db: sa.Connection) -> None:
            self._quotas.lock(db, conversation.owner)
            row = rows.current(db, conversation.id)
            if row.status == "running":
                raise Busy
            version = Manifest.read(db, row.id).current.get(path)
            if version is None or not stat.S_ISREG(version.mode):
                raise Missing("file")
            store(row.id, row.turn + 1, [Version(path, REMOVED)], db, uploaded=True)

        await self._database.write(remove, conversation.owner, conversation.id)

    def _version_of(self, path: str, file: BinaryIO) -> Version:
        def from_the_start() -> Iterator[bytes]:
            file.seek(0)
            return iter(partial(file.read, PIECE), b"")

        self.check_upload(path, size := file.seek(0, 2))
        return Version.of(path, Stamp(stat.S_IFREG, size, time.time_ns()), from_the_start)

    def _check_room(self, manifest: Manifest, versions: list[Version]) -> None:
        after = {path: stamp_of(row) for path, row in manifest.current.items()}
        for version in versions:
            parts = version.path.split("/")
            above = (after.get("/".join(parts[:length]), REMOVED) for length in range(1, len(parts)))
            is_folder = any(path.startswith(f"{version.path}/") for path in after)
            if is_folder or any(stat.S_ISREG(stamp.mode) for stamp in above):
                raise Invalid(f"{version.path} cannot be saved: a folder or a file is in its way. Use another name.")
            after[version.path] = version.stamp
        every_version = manifest.sizes | {version.digest: version.stamp.size for version in versions}
        cap = self._limits.file_bytes
        is_full = sum(stamp.size for stamp in after.values()) > cap or len(after) > MOST_FILES
        if is_full or sum(every_version.values()) > HISTORY * cap:
            raise self._too_large(versions[0].path if len(versions) == 1 else "That")

    def _too_large(self, what: str) -> TooLarge:
        return TooLarge(f"{what} does not fit: {room_text(self._limits)}.")


def room_text(limits: Limits) -> str:
    cap = f"{limits.file_bytes:,.0f} bytes and {MOST_FILES:,} files"
    return f"a conversation keeps at most {cap}, and {HISTORY} times as many bytes with their earlier versions"
