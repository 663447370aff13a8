"""The built-in store: one SQLite file, searched by vector with NumPy and by keyword with FTS5."""

import json
import os
import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from tertulia import secrets
from tertulia.errors import ConfigError
from tertulia.knowledge.embedder import numpy
from tertulia.knowledge.store import Chunk, Hit, Vector
from tertulia.messages import Json

VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sources (source TEXT PRIMARY KEY, stamp TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS chunks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, place TEXT, content TEXT, vector BLOB);
CREATE INDEX IF NOT EXISTS chunks_by_source ON chunks (source);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
    content, content=chunks, content_rowid=id, tokenize='porter unicode61');
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON chunks BEGIN
    INSERT INTO words (rowid, content) VALUES (new.id, new.content); END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON chunks BEGIN
    INSERT INTO words (words, rowid, content) VALUES ('delete', old.id, old.content); END;
CREATE TABLE IF NOT EXISTS records (collection TEXT, key TEXT, value TEXT, PRIMARY KEY (collection, key));
PRAGMA user_version = {VERSION};
COMMIT;
"""
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be by can could did do does for from has have how i if in is it its me my of on or s "
        "should t that the their there this to was we were what when where which who why will with would you your",
    )
)
_CANDIDATES = 100  # from each of the two searches
_MOST_TERMS = 32
_MOST_POSTINGS = 6000  # BM25 costs time for each chunk that has a word, and the commonest words tell the least

_opening = threading.Lock()


def open_store(path: Path) -> "SqliteStore":
    """One object for each file in a process, so that its vectors are loaded once."""
    with _opening:
        return _shared(path, os.getpid())


@lru_cache(maxsize=32)
def _shared(path: Path, pid: int) -> "SqliteStore":
    return SqliteStore(path)


class SqliteStore:
    """A `Store` for chunks and a `Shelf` for records. Threads and processes may share the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._loaded: object = None  # the state of the file that the two arrays reflect
        self._ids: Any = ()
        self._matrix: Any = None

    @contextmanager
    def _transaction(self, kind: str = "") -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._db is None or not self.path.exists():
                    self._db, self._loaded, self._ids = self._connect(), None, ()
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
        secrets.hide(self.path)
        db = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
        db.execute("PRAGMA secure_delete = ON")  # what is forgotten leaves the file too
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise ConfigError(f"{self.path} has format {version}, and this Tertulia reads {VERSION}. Upgrade it.")
        if not version:
            db.executescript(_SCHEMA)
        return db

    def stamps(self) -> dict[str, str]:
        with self._transaction() as db:
            return dict(db.execute("SELECT source, stamp FROM sources"))

    def vectors(self, source: str) -> dict[str, Vector]:
        np = numpy()
        with self._transaction() as db:
            rows = db.execute("SELECT content, vector FROM chunks WHERE source = ?", (source,))
            return {content: np.frombuffer(vector, "<f4") for content, vector in rows}

    def replace(self, source: str, stamp: str, chunks: Sequence[Chunk], vectors: Sequence[Vector]) -> None:
        rows = ((source, c.place, c.content, v.astype("<f4").tobytes()) for c, v in zip(chunks, vectors, strict=True))
        with self._transaction("IMMEDIATE") as db:
            db.execute("DELETE FROM chunks WHERE source = ?", (source,))
            db.executemany("INSERT INTO chunks (source, place, content, vector) VALUES (?, ?, ?, ?)", rows)
            db.execute("REPLACE INTO sources VALUES (?, ?)", (source, stamp))

    def remove(self, source: str) -> None:
        with self._transaction("IMMEDIATE") as db:
            db.execute("DELETE FROM chunks WHERE source = ?", (source,))
            db.execute("DELETE FROM sources WHERE source = ?", (source,))

    def search(self, query: str, vector: Vector, limit: int, containing: str = "") -> list[Hit]:
        """Rank by the sum of closeness and BM25, each scaled to at most 1 among the candidates."""
        np, pool = numpy(), max(limit, _CANDIDATES)
        with self._transaction() as db:
            self._load(db)
            if not len(self._ids):
                return []
            closeness, near = np.einsum("ij,j->i", self._matrix, vector), np.arange(len(self._ids))
            if containing:
                having = db.execute("SELECT id FROM chunks WHERE instr(content, ?)", (containing,))
                near = np.searchsorted(self._ids, [id for (id,) in having])
            if len(near) > pool:
                near = near[np.argpartition(-closeness[near], pool)[:pool]]
            if not len(near):
                return []
            keyword = _keyword_scores(db, query, pool, containing)
            rows = np.union1d(near, np.searchsorted(self._ids, list(keyword)))
            floor, ids = closeness[near].min(), self._ids[rows].tolist()
            score = np.maximum(closeness[rows] - floor, 0) / max(closeness[near].max() - floor, 1e-6)
            score += np.array([keyword.get(id, 0) for id in ids])
            select = "SELECT source, place, content, ? FROM chunks WHERE id = ?"
            return [
                Hit(*db.execute(select, (max(0, 1 - float(closeness[rows[i]])), ids[i])).fetchone())
                for i in np.argsort(-score, kind="stable")[:limit]
            ]

    def _load(self, db: sqlite3.Connection) -> None:
        """Bring the arrays up to date. Ids only grow, so only rows past the last one are read."""
        np = numpy()
        state = (db.execute("PRAGMA data_version").fetchone(), db.total_changes)
        if state == self._loaded:
            return
        ids = np.sort(np.fromiter((id for (id,) in db.execute("SELECT id FROM chunks")), np.int64))
        kept = np.isin(self._ids, ids)
        row, last = int(kept.sum()), int(self._ids[-1]) if len(self._ids) else 0
        width = db.execute("SELECT length(vector) / 4 FROM chunks LIMIT 1").fetchone() or (0,)
        matrix = np.empty((len(ids), *width), np.float32)
        if row:
            np.compress(kept, self._matrix, axis=0, out=matrix[:row])
        for place, (blob,) in enumerate(db.execute("SELECT vector FROM chunks WHERE id > ? ORDER BY id", (last,)), row):
            matrix[place] = np.frombuffer(blob, "<f4")
        self._ids, self._matrix, self._loaded = ids, matrix, state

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


def _keyword_scores(db: sqlite3.Connection, query: str, limit: int, containing: str) -> dict[int, float]:
    """BM25 over the query's rarest words. Each is quoted, so nothing in a query is FTS5 syntax."""
    words = [word for word in dict.fromkeys(re.findall(r"\w+", query.lower())) if word not in _FILLER]
    count = f"SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT {_MOST_POSTINGS + 1})"
    terms = [f'"{word}"' for word in sorted(words, key=len, reverse=True)[:_MOST_TERMS]]
    present = sorted((chunks, term) for term in terms if (chunks := db.execute(count, (term,)).fetchone()[0]))
    postings = accumulate(chunks for chunks, _ in present)
    chosen = [term for (_, term), total in zip(present, postings, strict=True) if total <= _MOST_POSTINGS]
    if not chosen:
        return {}
    where = "words MATCH :terms" + (" AND instr(content, :containing)" if containing else "")
    select = f"SELECT rowid, -bm25(words) AS score FROM words WHERE {where} ORDER BY score DESC LIMIT :limit"
    rows = db.execute(select, {"terms": " OR ".join(chosen), "containing": containing, "limit": limit}).fetchall()
    # Where the documents lack most of the query's words, a match on the rest is likely to be chance.
    return {id: score / rows[0][1] * len(present) / len(terms) for id, score in rows}
