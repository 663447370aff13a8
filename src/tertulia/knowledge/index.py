"""`DocumentIndex`: files, folders and URLs, kept in step with a store and searched."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from tertulia import _bridge, events, secrets
from tertulia.errors import ConfigError
from tertulia.knowledge import sources
from tertulia.knowledge.chunks import Chunker
from tertulia.knowledge.embedder import DEFAULT, Embedder, name_of
from tertulia.knowledge.readers import Unreadable
from tertulia.knowledge.sources import Source
from tertulia.knowledge.sqlite import open_store
from tertulia.knowledge.store import Chunk, Hit, Store
from tertulia.knowledge.vectordb import ClassicStore, VectorDB
from tertulia.tools import idempotent

Docs = str | os.PathLike[str] | Collection[str | os.PathLike[str]]

_READING = 1  # goes up when readers or chunking change, so that files are read again
_EMBEDDER = ":embedder"  # a source with no chunks, whose stamp is the embedder's fingerprint
_BATCH = 32
_SAVE_SECONDS = 15
_URL_SECONDS = 300


@dataclass
class Report:
    """What one update did."""

    indexed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each file that is left out."""
    embedded: int = 0
    """How many chunks needed a new vector."""


@dataclass
class _Shared:
    """What a process knows of an index, however many agents are built on it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    unreadable: dict[str, tuple[str, str]] = field(default_factory=dict)  # the stamp that failed, and why
    told: set[str] = field(default_factory=set)
    fetched: dict[str, float] = field(default_factory=dict)
    is_fresh: bool = True


_shared: dict[object, _Shared] = {}
_bridge.after_fork(_shared.clear)


class DocumentIndex:
    """Searches `docs` by meaning and by keyword. Making one does no work; each search first catches up with the files.

    `store` is a folder for the built-in store, a `Store`, or a classic vector database. With no `docs`, what is
    already stored under `name` is searched as it is. `reread` reads every file once more in this process.
    """

    def __init__(
        self,
        docs: Docs | None = None,
        *,
        store: Store | VectorDB | str | os.PathLike[str] = ".tertulia/knowledge",
        name: str = "autogen-docs",
        embedder: Embedder | str | Callable[[list[str]], Any] = DEFAULT,
        types: Iterable[str] | None = None,
        recursive: bool = True,
        chunk_tokens: int | None = None,
        by_line: bool = False,
        split: Callable[[str], list[str]] | None = None,
        reread: bool = False,
    ) -> None:
        self.docs = None if docs is None else sources.locations(docs)
        self.embedder = embedder if isinstance(embedder, Embedder) else Embedder(embedder)
        self._types = None if types is None else sources.extensions(types)
        self._recursive, self._reread = recursive, reread
        if chunk_tokens is not None and chunk_tokens < 8:
            raise ConfigError(f"A chunk needs room for at least 8 tokens, not {chunk_tokens}.")
        size = min(int(chunk_tokens or self.embedder.window), self.embedder.window - 2)  # a model adds two of its own
        code = getattr(split, "__code__", None)
        splitting = code and (code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, str | int)])
        self._recipe = _digest(_READING, size, by_line, split and name_of(split), splitting)
        # Other documents or settings get a file of their own, so that two indexes never undo each other's work.
        key = _digest(self.docs, self._types, recursive, size, by_line, split and name_of(split), self.embedder.name)
        if isinstance(store, str | os.PathLike):
            folder, stem = Path(store).expanduser().resolve(), re.sub(r"[^\w-]", "_", name)
            store = open_store(path := folder / f"{stem}.{key}.db" if self.docs is not None else _newest(folder, stem))
            key = str(path)
        elif not isinstance(store, Store):
            if not hasattr(store, "retrieve_docs"):
                raise ConfigError(f"{store!r} is no store. Give a folder, or an object with the methods of Store.")
            store, self.embedder = ClassicStore(store, name), Embedder(lambda texts: [[1]] * len(texts))
        self.store: Store = store
        self._key, self._chunker = key, Chunker(size, self.embedder.count, by_line, split)

    async def _search(self, query: str, limit: int = 5, containing: str = "") -> list[Hit]:
        """The best chunks first. With `containing`, only those that hold that exact text."""
        if limit < 1:
            raise ValueError(f"The number of results must be at least 1, not {limit}.")
        query = query.encode(errors="replace").decode()
        await self._update()
        hits: list[Hit] = await _bridge.call(
            lambda: self.store.search(query, self.embedder.embed([query])[0], limit, containing)
        )
        return hits

    search, a_search = _bridge.twins(_search)

    async def _update(self) -> Report:
        """Index what is new or changed, and drop what is gone."""
        report: Report = await _bridge.call(self._catch_up)
        return report

    update, a_update = _bridge.twins(_update)

    def as_tool(self, limit: int = 5) -> Callable[[str], str]:
        """A function for `register_function`."""

        @idempotent
        def search_documents(query: Annotated[str, "A question, or the words to look for"]) -> str:
            """Search the user's documents. Each passage comes under a [file, place] label: cite those you use."""
            return "\n\n".join(hit.quoted() for hit in self.search(query, limit)) or "Nothing was found."

        return search_documents

    def _catch_up(self) -> Report:
        shared = _shared.setdefault(self._key, _Shared())
        with shared.lock:
            update = _Update(self, shared)
            if self.docs is not None:
                update.run(sources.find(self.docs, self._types, self._recursive))
            return update.report


class _Update:
    def __init__(self, index: DocumentIndex, shared: _Shared) -> None:
        self.index, self.store, self.shared, self.report = index, index.store, shared, Report()
        self.stamps = dict(self.store.stamps())
        self.next_word, self.has_spoken = time.monotonic() + 2, False
        if not isinstance(self.store, ClassicStore):
            self._check_embedder(self.stamps.pop(_EMBEDDER, ""))

    def _check_embedder(self, fingerprint: str) -> None:
        embedder = self.index.embedder
        if embedder.matches(fingerprint) or (self.index.docs is None and not fingerprint):
            return
        if self.index.docs is None:
            raise ConfigError("This index was made by another embedder. Use that one, or give the documents again.")
        if fingerprint:
            events.emit(events.Notice("The embedder has changed, so the documents are indexed afresh."))
        while self.stamps:
            self.store.remove(self.stamps.popitem()[0])
        self.store.replace(_EMBEDDER, embedder.fingerprint, [], [])

    def run(self, found: dict[str, Source]) -> None:
        for name in self.stamps.keys() - found.keys():
            self._remove(name)
        due = [source for source in found.values() if self._is_due(source)]
        for number, source in enumerate(due, 1):
            try:
                self._index(source, f"file {number} of {len(due)}")
            except Unreadable as error:
                self.shared.unreadable[source.name] = self._stamp(source.stamp), str(error)
                self.report.skipped[source.name] = str(error)
                if not isinstance(error, sources.Unreachable):
                    self._remove(source.name)
        self.shared.is_fresh = False
        if self.has_spoken:
            events.emit(events.Notice(f"Indexed {len(self.report.indexed)} files, {self.report.embedded} new chunks."))
        self._name_the_skipped()
        if not self.stamps and not any(map(os.path.isdir, self.index.docs or ())):
            self.shared.fetched.clear()
            reasons = "; ".join(f"{name} {reason}" for name, reason in self.report.skipped.items())
            raise ConfigError(f"There is nothing to search: {reasons or 'no documents are given'}.")
        if not self.stamps:
            self._tell(f"There is nothing to search in {', '.join(map(secrets.public_url, self.index.docs or ()))}.")

    def _stamp(self, stamp: str) -> str:
        return f"{self.index._recipe} {stamp}"

    def _is_due(self, source: Source) -> bool:
        stamp, (failed, reason) = self._stamp(source.stamp), self.shared.unreadable.get(source.name, ("", ""))
        is_url = sources.is_url(source.location)
        if source.problem or (is_url and time.monotonic() >= self.shared.fetched.get(source.name, 0)):
            return True
        if failed == stamp:
            self.report.skipped[source.name] = reason
            return False
        if is_url:
            return not self.stamps.get(source.name)
        return self.stamps.get(source.name) != stamp or (self.index._reread and self.shared.is_fresh)

    def _index(self, source: Source, progress: str) -> None:
        self.shared.unreadable.pop(source.name, None)
        if is_url := sources.is_url(source.location):
            self.shared.fetched[source.name] = time.monotonic() + _URL_SECONDS
        parts = sources.load(source)
        stamp = self._stamp(_digest(parts) if is_url else source.stamp)
        if is_url and self.stamps.get(source.name) == stamp and not self.index._reread:
            return
        if blank := [str(part.page) for part in parts if part.page and not part.text.strip()]:
            self._tell(f"{source.name} has no text on page {', '.join(blank)}: a scan needs OCR first.")
        chunks = [chunk for part in parts for chunk in self.index._chunker(part)]
        self._embed(source.name, stamp, chunks, f"Indexing {progress}: {source.name}")
        self.report.indexed.append(source.name)

    def _embed(self, name: str, stamp: str, chunks: list[Chunk], progress: str) -> None:
        """A long file is saved as it goes, with no stamp, so that an interruption loses seconds of work."""
        vectors = dict(self.store.vectors(name))
        missing = [text for text in dict.fromkeys(chunk.content for chunk in chunks) if text not in vectors]

        def save() -> float:
            ready = [chunk for chunk in chunks if chunk.content in vectors]
            earned = stamp if len(ready) == len(chunks) else ""
            self.store.replace(name, earned, ready, [vectors[chunk.content] for chunk in ready])
            self.stamps[name] = earned
            return time.monotonic()

        saved = time.monotonic()
        try:
            for start in range(0, len(missing), _BATCH):
                _bridge.check_cancelled()
                if time.monotonic() > self.next_word:
                    events.emit(events.Notice(f"{progress} ({start} of {len(missing)} chunks)"))
                    self.next_word, self.has_spoken = time.monotonic() + 5, True
                batch = missing[start : start + _BATCH]
                vectors.update(zip(batch, self.index.embedder.embed(batch), strict=True))
                self.report.embedded += len(batch)
                saved = save() if time.monotonic() > saved + _SAVE_SECONDS else saved
        finally:
            save()

    def _remove(self, name: str) -> None:
        if self.stamps.pop(name, None) is not None:
            self.store.remove(name)
            self.report.removed.append(name)

    def _name_the_skipped(self) -> None:
        others = []
        for name, reason in self.report.skipped.items():
            if reason == sources.OTHER_TYPE:
                others.append(name)
            else:
                self._tell(f"{'Kept the last copy of' if name in self.stamps else 'Skipped'} {name}: it {reason}.")
        if others:
            more = f" and {len(others) - 10} more" if len(others) > 10 else ""
            self._tell(f"Skipped files of other types: {', '.join(others[:10])}{more}.")

    def _tell(self, text: str) -> None:
        """Once in a process, and not at every question."""
        if text not in self.shared.told:
            self.shared.told.add(text)
            events.emit(events.Notice(text))


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _newest(folder: Path, stem: str) -> Path:
    if found := sorted(folder.glob(f"{stem}.*.db"), key=os.path.getmtime):
        return found[-1]
    raise ConfigError(f"No documents are given, and {folder} has no index called {stem}. Give docs_path.")
