"""The built-in store: one SQLite file, searched by vector with NumPy and by keyword with FTS5."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tertulia import secrets
from tertulia.errors import ConfigError
from tertulia.knowledge import keywords
from tertulia.knowledge.embedder import numpy
from tertulia.knowledge.store import EMBEDDER, Chunk, Hit, Vector
from tertulia.messages import Json

VERSION = 2
_MIGRATIONS = [
    [
        "CREATE TABLE sources (source TEXT PRIMARY KEY, stamp TEXT NOT NULL)",
        "CREATE TABLE chunks ("
        "id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, place TEXT, content TEXT, vector BLOB)",
        "CREATE INDEX chunks_by_source ON chunks (source)",
        "CREATE TABLE records (collection TEXT, key TEXT, value TEXT, PRIMARY KEY (collection, key))",
    ],
    [
        "DROP TRIGGER IF EXISTS added",  # version 1's keywords were English stems
        "DROP TRIGGER IF EXISTS removed",
        "DROP TABLE IF EXISTS words",
        """CREATE VIRTUAL TABLE terms USING fts5(text, content='', tokenize="ascii tokenchars '_'")""",
        "INSERT INTO terms (rowid, text) SELECT id, terms_of(content) FROM chunks",
        "CREATE INDEX chunks_pending ON chunks (id) WHERE vector IS NULL",
    ],
]
_CANDIDATES = 100  # from each of the two searches
_KEYWORD_WEIGHT = 0.75  # beside the cosine's 1
_LEAD_WEIGHT = 0.5

_opening = threading.Lock()


class Replacement(NamedTuple):
    source: str
    stamp: str
    chunks: Sequence[Chunk]
    vectors: Sequence[Vector | None]


def open_store(path: Path) -> "SqliteStore":
    """One object for each file in a process, so that its vectors are loaded once."""
    with _opening:
        return _shared(path, os.getpid())


@lru_cache(maxsize=32)
def _shared(path: Path, pid: int) -> "SqliteStore":
    return SqliteStore(path)


class SqliteStore:
    """A `Store` for chunks and a `Shelf` for records. Threads and processes may share the file.

    Unlike other stores, it takes chunks ahead of their vectors. Those are pending, and found by keyword only.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._vectors = _LoadedVectors()

    @contextmanager
    def _transaction(self, kind: str = "", create: bool = True) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._db is None or (create and not self.path.exists()):
                    self._db, self._vectors = self._connect(), _LoadedVectors()
                with self._db:
                    self._db.execute(f"BEGIN {kind}")
                    yield self._db
            except (sqlite3.DatabaseError, OSError) as error:
                fix = "Check that its folder can be written; if the file is damaged, delete it."
                raise ConfigError(f"{self.path} cannot be used: {error}. {fix}") from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(0o600)
        if secrets.hidden_paths().isdisjoint(self.path.parents):  # a server has an index for each conversation
            secrets.hide(self.path)
        db = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
        db.create_function("terms_of", 1, keywords.terms, deterministic=True)
        db.execute("PRAGMA secure_delete = ON")  # what is forgotten leaves the file too
        if self._version(db) < VERSION:
            with db:
                db.execute("BEGIN IMMEDIATE")
                for statements in _MIGRATIONS[self._version(db) :]:  # another process may have come first
                    for statement in statements:
                        db.execute(statement)
                db.execute(f"PRAGMA user_version = {VERSION}")
        return db

    def _version(self, db: sqlite3.Connection) -> int:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise ConfigError(f"{self.path} has format {version}, and this Tertulia reads {VERSION}. Upgrade it.")
        return version

    def stamps(self) -> dict[str, str]:
        with self._transaction() as db:
            return dict(db.execute("SELECT source, stamp FROM sources"))

    def vectors(self, source: str) -> dict[str, Vector]:
        np = numpy()
        with self._transaction() as db:
            rows = db.execute("SELECT content, vector FROM chunks WHERE source = ? AND vector NOT NULL", (source,))
            return {content: np.frombuffer(vector, "<f4") for content, vector in rows}

    def replace(self, source: str, stamp: str, chunks: Sequence[Chunk], vectors: Sequence[Vector | None]) -> None:
        self.replace_all([Replacement(source, stamp, chunks, vectors)])

    def replace_all(self, replacements: Sequence[Replacement]) -> None:
        """In one step, since waiting for the disk costs more than reading a small file."""
        add_terms = "INSERT INTO terms (rowid, text) SELECT id, terms_of(content) FROM chunks WHERE source = ?"
        with self._transaction("IMMEDIATE") as db:
            for source, stamp, chunks, vectors in replacements:
                _delete_chunks(db, source)
                rows = ((source, c.place, c.content, _blob(vector)) for c, vector in zip(chunks, vectors, strict=True))
                db.executemany("INSERT INTO chunks (source, place, content, vector) VALUES (?, ?, ?, ?)", rows)
                db.execute(add_terms, (source,))
                db.execute("REPLACE INTO sources VALUES (?, ?)", (source, stamp))

    def remove(self, source: str) -> None:
        with self._transaction("IMMEDIATE") as db:
            _delete_chunks(db, source)
            db.execute("DELETE FROM sources WHERE source = ?", (source,))

    def change_embedder(self, fingerprint: str) -> None:
        """Make every chunk pending, for the embedder that has this fingerprint."""
        with self._transaction("IMMEDIATE") as db:
            db.execute("UPDATE chunks SET vector = NULL")
            db.execute("REPLACE INTO sources VALUES (?, ?)", (EMBEDDER, fingerprint))

    def pending_count(self) -> int:
        with self._transaction(create=False) as db:
            return int(db.execute("SELECT count(*) FROM chunks WHERE vector IS NULL").fetchone()[0])

    def pending(self, limit: int) -> dict[int, str]:
        """The oldest pending chunks' content, by id."""
        with self._transaction(create=False) as db:
            return dict(db.execute("SELECT id, content FROM chunks WHERE vector IS NULL ORDER BY id LIMIT ?", (limit,)))

    def pending_matches(self, query: str, limit: int, containing: str) -> dict[int, str]:
        """As `pending`, but those among the query's best matches by keyword."""
        with self._transaction() as db:
            self._vectors.load(db)
            ids = keywords.scores(db, query, self._vectors.chunk_count, limit, containing)
            select = "SELECT id, content FROM chunks WHERE id = ? AND vector IS NULL"
            return {id: content for match in ids for id, content in db.execute(select, (match,))}

    def add_vectors(self, rows: Mapping[int, tuple[str, Vector]], is_ours: Callable[[str], bool]) -> bool:
        """Store each chunk's vector, given with its content. False if the file has gone, or changed its embedder."""
        with self._lock:
            if not self.path.exists():
                return False
            with self._transaction("IMMEDIATE", create=False) as db:
                if not is_ours(_fingerprint(db)):
                    return False
                update = "UPDATE chunks SET vector = ? WHERE id = ? AND content = ? AND vector IS NULL"
                db.executemany(update, ((_blob(vector), id, content) for id, (content, vector) in rows.items()))
                return True

    def search(self, query: str, vector: Vector, limit: int, containing: str = "") -> list[Hit]:
        """Rank by cosine plus weighted BM25. A pending chunk's cosine counts as 0."""
        pool = max(limit, _CANDIDATES)
        with self._transaction() as db:
            self._vectors.load(db)
            by_keyword = keywords.scores(db, query, self._vectors.chunk_count, pool, containing)
            select = "SELECT id FROM chunks WHERE instr(content, ?)"
            allowed = [id for (id,) in db.execute(select, (containing,))] if containing else None
            cosines = self._vectors.cosines(vector, pool, allowed, also=list(by_keyword))
            totals = _totals(cosines, by_keyword)
            select = "SELECT source, place, content, ? FROM chunks WHERE id = ?"
            return [
                Hit(*row)
                for id in sorted(totals, key=lambda id: (-totals[id], id))[:limit]
                for row in db.execute(select, (max(0.0, 1 - cosines.get(id, 0.0)), id))
            ]

    def items(self, collection: str) -> dict[str, Json]:
        with self._transaction() as db:
            rows = db.execute("SELECT key, value FROM records WHERE collection = ?", (collection,))
            return {key: json.loads(value) for key, value in rows}

    def put(self, collection: str, key: str, value: Json) -> None:
        with self._transaction("IMMEDIATE") as db:
            db.execute("REPLACE INTO records VALUES (?, ?, ?)", (collection, key, json.dumps(value)))

    def delete(self, collection: str, key: str) -> None:
        with self._transaction("IMMEDIATE") as db:
            db.execute("DELETE FROM records WHERE collection = ? AND key = ?", (collection, key))


class _LoadedVectors:
    """A file's vectors in memory, in the order of their chunks' ids."""

    def __init__(self) -> None:
        self.chunk_count = 0
        self._ids: Any = ()
        self._matrix: Any = None
        self._state: object = None
        self._fingerprint = ""

    def load(self, db: sqlite3.Connection) -> None:
        """Catch up with the file. Under one embedder a chunk's vector never changes, so only new ones are read."""
        np = numpy()
        fingerprint = _fingerprint(db)
        state = (db.execute("PRAGMA data_version").fetchone(), db.total_changes)
        if state == self._state:
            return
        every = np.fromiter((id for (id,) in db.execute("SELECT id FROM chunks")), np.int64)
        pending = [id for (id,) in db.execute("SELECT id FROM chunks WHERE vector IS NULL")]
        ids = np.sort(every[~np.isin(every, pending)])
        known = self._ids if fingerprint == self._fingerprint else ()
        width = db.execute("SELECT length(vector) / 4 FROM chunks WHERE id = ?", ids[:1].tolist() or [0]).fetchone()
        matrix, is_known = np.empty((len(ids), *(width or (0,))), np.float32), np.isin(ids, known)
        if is_known.any():
            matrix[is_known] = self._matrix[np.isin(known, ids)]
        select = "SELECT vector FROM chunks WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"
        blobs = db.execute(select, (json.dumps(ids[~is_known].tolist()),))
        for row, (blob,) in zip(np.flatnonzero(~is_known), blobs, strict=True):
            matrix[row] = np.frombuffer(blob, "<f4")
        self._ids, self._matrix, self.chunk_count = ids, matrix, len(every)
        self._state, self._fingerprint = state, fingerprint

    def cosines(self, vector: Vector, limit: int, allowed: list[int] | None, also: list[int]) -> dict[int, float]:
        """By id: for the `limit` nearest of the `allowed` chunks, and for those in `also` that have a vector."""
        np = numpy()
        if not len(self._ids):
            return {}
        cosines = np.einsum("ij,j->i", self._matrix, vector)
        rows = np.arange(len(self._ids)) if allowed is None else np.flatnonzero(np.isin(self._ids, allowed))
        if len(rows) > limit:
            rows = rows[np.argpartition(-cosines[rows], limit)[:limit]]
        rows = np.union1d(rows, np.flatnonzero(np.isin(self._ids, also)))
        return dict(zip(self._ids[rows].tolist(), cosines[rows].tolist(), strict=True))


def _totals(cosines: dict[int, float], by_keyword: dict[int, float]) -> dict[int, float]:
    """A keyword match gains by its lead over the fifth best. The embedder alone would bury a rare name or code."""
    fifth = [*by_keyword.values(), *[0.0] * 5][4]
    totals = dict(cosines)
    for id, score in by_keyword.items():
        totals[id] = totals.get(id, 0) + _KEYWORD_WEIGHT * score + _LEAD_WEIGHT * max(score - fifth, 0)
    return totals


def _blob(vector: Vector | None) -> bytes | None:
    return None if vector is None else bytes(vector.astype("<f4").tobytes())


def _fingerprint(db: sqlite3.Connection) -> str:
    row = db.execute("SELECT stamp FROM sources WHERE source = ?", (EMBEDDER,)).fetchone()
    return str(row[0]) if row else ""


def _delete_chunks(db: sqlite3.Connection, source: str) -> None:
    db.execute(
        "INSERT INTO terms (terms, rowid, text) SELECT 'delete', id, terms_of(content) FROM chunks WHERE source = ?",
        (source,),
    )
    db.execute("DELETE FROM chunks WHERE source = ?", (source,))
