"""Bringing a store into step with its documents."""

import hashlib
import os
import threading
import time
from dataclasses import dataclass, field

from tertulia import _bridge, events, secrets
from tertulia.errors import ConfigError
from tertulia.knowledge import sources
from tertulia.knowledge.backlog import Backlog
from tertulia.knowledge.chunks import Chunker
from tertulia.knowledge.embedder import BATCH, Embedder, is_former_default
from tertulia.knowledge.progress import IndexProgress
from tertulia.knowledge.readers import Unreadable, ocr
from tertulia.knowledge.sources import Source
from tertulia.knowledge.sqlite import Replacement, SqliteStore
from tertulia.knowledge.store import EMBEDDER, Chunk, Store

_SAVE_SECONDS = 15
_URL_SECONDS = 300
_SAVE_CHUNKS = 500


@dataclass
class Report:
    """What one update did."""

    indexed: list[str] = field(default_factory=list)
    """The files that were read."""
    removed: list[str] = field(default_factory=list)
    """The files that left the index."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each file that is left out."""
    embedded: int = 0
    """How many chunks were given a new vector."""


@dataclass
class IndexState:
    """What a process knows of an index, however many agents are built on it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    backlog: Backlog = field(default_factory=Backlog)
    unreadable: dict[str, tuple[str, str]] = field(default_factory=dict)  # the stamp that failed, and why
    notices: set[str] = field(default_factory=set)  # that have been given
    next_fetch: dict[str, float] = field(default_factory=dict)
    has_updated: bool = False


@dataclass
class Update:
    """One pass over the documents. The built-in store is left with pending chunks; any other is given vectors."""

    store: Store
    embedder: Embedder
    chunker: Chunker
    recipe: str  # begins each stamp, so that a change of settings has files read again
    reread: bool
    state: IndexState
    progress: IndexProgress

    def __post_init__(self) -> None:
        self.report = Report()
        self._stamps = dict(self.store.stamps())
        self._fingerprint = self._stamps.pop(EMBEDDER, "")
        self._unsaved: list[Replacement] = []

    def check_embedder(self, has_documents: bool) -> None:
        """Drop the vectors that another embedder made."""
        if self.embedder.matches(self._fingerprint) or not (has_documents or self._fingerprint):
            return
        is_upgrade = self.embedder.is_default and is_former_default(self._fingerprint)
        if not has_documents and not is_upgrade:
            raise ConfigError("This index was made by another embedder. Use that one, or give the documents again.")
        if self._fingerprint:
            events.emit(events.Notice("The embedder has changed, so the documents are indexed afresh."))
        if isinstance(self.store, SqliteStore):
            self.store.change_embedder(self.embedder.fingerprint)
            return
        while self._stamps:
            self.store.remove(self._stamps.popitem()[0])
        self.store.replace(EMBEDDER, self.embedder.fingerprint, [], [])

    def read(self, found: dict[str, Source]) -> None:
        """Index what is new or changed, and drop what is gone."""
        for name in self._stamps.keys() - found.keys():
            self._remove(name)
        due = [source for source in found.values() if self._is_due(source)]
        try:
            for number, source in enumerate(due, 1):
                _bridge.check_cancelled()
                self._index_or_skip(source, f"Indexing file {number} of {len(due)}: {source.name}")
        finally:
            self._save()
        self.state.has_updated = True
        self._name_the_skipped()

    def check_not_empty(self, docs: list[str]) -> None:
        """An empty folder may fill later. Anything else that gives no text is a mistake."""
        if self._stamps:
            return
        if not any(map(os.path.isdir, docs)):
            self.state.next_fetch.clear()
            reasons = "; ".join(f"{name} {reason}" for name, reason in self.report.skipped.items())
            raise ConfigError(f"There is nothing to search: {reasons or 'no documents are given'}.")
        self._notify_once(f"There is nothing to search in {', '.join(map(secrets.public_url, docs))}.")

    def _stamp(self, stamp: str) -> str:
        return f"{self.recipe} {stamp}"

    def _is_due(self, source: Source) -> bool:
        stamp, (failed, reason) = self._stamp(source.stamp), self.state.unreadable.get(source.name, ("", ""))
        is_url = sources.is_url(source.location)
        if source.problem or (is_url and time.monotonic() >= self.state.next_fetch.get(source.name, 0)):
            return True
        if failed == stamp:
            self.report.skipped[source.name] = reason
            return False
        if is_url:
            return not self._stamps.get(source.name)
        return self._stamps.get(source.name) != stamp or (self.reread and not self.state.has_updated)

    def _index_or_skip(self, source: Source, step: str) -> None:
        try:
            self._index(source, step)
        except Unreadable as error:
            self.state.unreadable[source.name] = self._stamp(source.stamp), str(error)
            self.report.skipped[source.name] = str(error)
            if not isinstance(error, sources.SourceUnreachable):
                self._remove(source.name)

    def _index(self, source: Source, step: str) -> None:
        self.progress.report(step)
        self.state.unreadable.pop(source.name, None)
        if is_url := sources.is_url(source.location):
            self.state.next_fetch[source.name] = time.monotonic() + _URL_SECONDS
        parts = sources.load(source)
        stamp = self._stamp(digest(parts) if is_url else source.stamp)
        if is_url and self._stamps.get(source.name) == stamp and not self.reread:
            return
        if scans := [part.label for part in parts if part.kind == "scan"]:
            self._notify_once(f"{source.name} has no text on {', '.join(scans)}: {ocr.advice()}.")
        for part in parts:
            if part.kind == "unreadable":
                self._notify_once(f"Skipped {source.name}, {part.label}: it {part.text}.")
        chunks = [chunk for part in parts for chunk in self.chunker(part)]
        if isinstance(self.store, SqliteStore):
            known = self.store.vectors(source.name)
            self._unsaved.append(Replacement(source.name, stamp, chunks, [known.get(c.content) for c in chunks]))
            self._stamps[source.name] = stamp
            if sum(len(one.chunks) + 1 for one in self._unsaved) > _SAVE_CHUNKS:
                self._save()
        else:
            self._embed_and_store(source.name, stamp, chunks, step)
        self.report.indexed.append(source.name)

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, []
        if unsaved and isinstance(self.store, SqliteStore):
            self.store.replace_all(unsaved)

    def _embed_and_store(self, name: str, stamp: str, chunks: list[Chunk], step: str) -> None:
        """A long file is saved as it goes, with no stamp, so that an interruption loses seconds of work."""
        vectors = dict(self.store.vectors(name))
        missing = [text for text in dict.fromkeys(chunk.content for chunk in chunks) if text not in vectors]

        def save() -> float:
            ready = [chunk for chunk in chunks if chunk.content in vectors]
            self._stamps[name] = stamp if len(ready) == len(chunks) else ""
            self.store.replace(name, self._stamps[name], ready, [vectors[chunk.content] for chunk in ready])
            return time.monotonic()

        saved = time.monotonic()
        try:
            for start in range(0, len(missing), BATCH):
                _bridge.check_cancelled()
                self.progress.report(f"{step} ({start} of {len(missing)} chunks)")
                batch = missing[start : start + BATCH]
                vectors.update(zip(batch, self.embedder.embed(batch), strict=True))
                self.report.embedded += len(batch)
                saved = save() if time.monotonic() > saved + _SAVE_SECONDS else saved
        finally:
            save()

    def _remove(self, name: str) -> None:
        if self._stamps.pop(name, None) is not None:
            self.store.remove(name)
            self.report.removed.append(name)

    def _name_the_skipped(self) -> None:
        others = []
        for name, reason in self.report.skipped.items():
            if reason == sources.OTHER_TYPE:
                others.append(name)
            else:
                action = "Kept the last copy of" if name in self._stamps else "Skipped"
                self._notify_once(f"{action} {name}: it {reason}.")
        if others:
            more = f" and {len(others) - 10} more" if len(others) > 10 else ""
            self._notify_once(f"Skipped files of other types: {', '.join(others[:10])}{more}.")

    def _notify_once(self, text: str) -> None:
        """Once in a process, and not at every question."""
        if text not in self.state.notices:
            self.state.notices.add(text)
            events.emit(events.Notice(text))


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
