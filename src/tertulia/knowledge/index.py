"""`DocumentIndex`: files, folders and URLs, kept in step with a store and searched."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tertulia import _bridge, events, session
from tertulia.errors import ConfigError
from tertulia.knowledge import readers, sources
from tertulia.knowledge.chunks import Chunker
from tertulia.knowledge.embedder import DEFAULT, FORMER_DEFAULT, Embedder, is_former_default, name_of
from tertulia.knowledge.progress import IndexProgress
from tertulia.knowledge.sqlite import SqliteStore, open_store
from tertulia.knowledge.store import EMBEDDER, Hit, Hits, Store
from tertulia.knowledge.updates import IndexState, Report, Update, digest
from tertulia.tools import idempotent

if TYPE_CHECKING:
    from tertulia.classic.vectordb import VectorDB

Docs = str | os.PathLike[str] | Collection[str | os.PathLike[str]]

_READING = 2  # goes up when readers or chunking change, so that files are read again

_states: dict[str, IndexState] = {}  # for users' own stores, by the index's settings
_file_states: weakref.WeakKeyDictionary[SqliteStore, IndexState] = weakref.WeakKeyDictionary()
_bridge.after_fork(_states.clear)


class DocumentIndex:
    """Searches documents by meaning and by keyword. Making one does no work; each search first catches up with them.

    Args:
        docs: A file, a folder, a URL or a list of them. With None, what is stored under `name` is searched as it is.
        store: A folder for the built-in store, a `Store` of your own, or a classic vector database.
        name: The start of the built-in store's file name, or a vector database's collection.
        embedder: An `Embedder`, or the model to make one of.
        types: The extensions to take from folders. By default, all that can be read.
        recursive: Whether to look in subfolders.
        chunk_tokens: The most tokens in a chunk, if it should be less than the embedder's window.
        by_line: Make a chunk of each line.
        split: Your own function from a text to its chunks, which are kept as they are.
        reread: Read every file once more in this process, even if it has not changed.
        attachments: In a conversation, also search the documents that the user has attached to it. They are never
            put in `store`. `DocumentIndex([])` searches only those.
    """

    def __init__(
        self,
        docs: Docs | None = None,
        *,
        store: "Store | VectorDB | str | os.PathLike[str]" = ".tertulia/knowledge",
        name: str = "autogen-docs",
        embedder: Embedder | str | Callable[[list[str]], Any] = DEFAULT,
        types: Iterable[str] | None = None,
        recursive: bool = True,
        chunk_tokens: int | None = None,
        by_line: bool = False,
        split: Callable[[str], list[str]] | None = None,
        reread: bool = False,
        attachments: bool = True,
    ) -> None:
        if chunk_tokens is not None and chunk_tokens < 8:
            raise ConfigError(f"A chunk needs room for at least 8 tokens, not {chunk_tokens}.")
        self.docs = None if docs is None else sources.locations(docs)
        self.embedder = embedder if isinstance(embedder, Embedder) else Embedder(embedder)
        self._types = None if types is None else sources.extensions(types)
        self._recursive, self._reread, self._stem = recursive, reread, re.sub(r"[^\w-]", "_", name)
        self._searches_attachments, self._given_embedder = attachments, self.embedder
        self._embeds = True  # a classic vector database does that itself
        self._folder: Path | None = None
        self._path: Path | None = None
        if isinstance(store, str | os.PathLike):
            self._folder = Path(store).expanduser().resolve()
        elif isinstance(store, Store):
            self._own_store = store
        else:
            from tertulia.classic.vectordb import ClassicStore

            self._own_store, self._embeds = ClassicStore(store, name), False
            self.embedder = Embedder(lambda texts: [[1]] * len(texts))
        size = min(int(chunk_tokens or self.embedder.window), self.embedder.window - 2)  # a model adds two of its own
        self._chunker = Chunker(size, self.embedder.count, by_line, split)

    @property
    def store(self) -> Store:
        """Where the chunks are kept."""
        if self._folder is None:
            return self._own_store
        self._path = self._path or self._find_file(self._folder)
        return open_store(self._path)

    def search(self, query: str, limit: int = 5, containing: str = "") -> Hits:
        """The best passages first.

        Args:
            query: A question or some words, in any language.
            limit: The most passages to return.
            containing: Keep only the passages that hold this exact text.

        Returns:
            A list of `Hit`. Its `partial` is true while a large set of documents is still being embedded.
        """
        if limit < 1:
            raise ValueError(f"The number of results must be at least 1, not {limit}.")
        query = query.encode(errors="replace").decode()
        current = session.active() if self._searches_attachments else None
        found = []
        if current and sources.attached(current.attachments):
            found.append(_AttachmentIndex(current, self._given_embedder).search(query, limit, containing))
        if self._has_own_documents(in_conversation=current is not None, has_attachments=bool(found)):
            found.append(self._search(query, limit, containing))
        return _in_turns(found, limit)

    async def a_search(self, query: str, limit: int = 5, containing: str = "") -> Hits:
        """The async form of `search`."""
        hits: Hits = await _bridge.a_run(_bridge.call(self.search, query, limit, containing))
        return hits

    def update(self) -> Report:
        """Index what is new or changed, drop what is gone, and wait until every chunk is embedded."""
        progress, store = IndexProgress(), self.store
        report = self._read_documents(progress)
        if isinstance(store, SqliteStore):
            report.embedded += self._state().backlog.finish(store, self.embedder, progress)
        if progress.has_reported:
            events.emit(events.Notice(f"Indexed {len(report.indexed)} files, {report.embedded} new chunks."))
        return report

    async def a_update(self) -> Report:
        """The async form of `update`."""
        report: Report = await _bridge.a_run(_bridge.call(self.update))
        return report

    def as_tool(self, limit: int = 5) -> Callable[[str], str]:
        """A function called `search_documents`, for `register_function`.

        Args:
            limit: The most passages in one result.
        """

        @idempotent
        def search_documents(query: Annotated[str, "A question, or the words to look for"]) -> str:
            """Search the user's documents. Each passage comes under a [file, place] label: cite those you use."""
            hits = self.search(query, limit)
            passages = [hit.quoted() for hit in hits] or ["Nothing was found."]
            return "\n\n".join([*passages, *hits.caveats])

        return search_documents

    def _has_own_documents(self, in_conversation: bool, has_attachments: bool) -> bool:
        """Where there is nothing else to search either, this says yes, so that the search raises its error."""
        if self.docs is None and self._folder and has_attachments:
            return any(self._folder.glob(f"{self._stem}.*.db"))
        return self.docs != [] or not in_conversation

    def _search(self, query: str, limit: int, containing: str) -> Hits:
        progress, store, pending = IndexProgress(), self.store, 0
        report = self._read_documents(progress)
        if isinstance(store, SqliteStore):
            self._state().backlog.prepare(store, self.embedder, progress, query, containing)
            pending = store.pending_count()
        if pending:
            events.emit(events.Notice(f"Results are partial: {pending:,} chunks can so far be found by keyword only."))
        hits = store.search(query, self.embedder.embed([query])[0], limit, containing)
        return Hits(hits, pending, self._notes(hits, report))

    def _notes(self, hits: list[Hit], report: Report) -> list[str]:
        return []

    def _read_documents(self, progress: IndexProgress) -> Report:
        store, state = self.store, self._state()
        with state.lock:
            if self.docs is None and self._folder is None and self._embeds:
                self._keep_former_default(store)
            update = Update(store, self.embedder, self._chunker, self._recipe(), self._reread, state, progress)
            if self._embeds:
                update.check_embedder(has_documents=self.docs is not None)
            self._read_into(update)
            return update.report

    def _read_into(self, update: Update) -> None:
        if self.docs is not None:
            update.read(sources.find(self.docs, self._types, self._recursive))
            update.check_not_empty(self.docs)

    def _keep_former_default(self, store: Store) -> None:
        """A user's store cannot list its chunks, so without the documents its vectors have to stay."""
        if self.embedder.is_default and is_former_default(store.stamps().get(EMBEDDER, "")):
            self.embedder = Embedder(FORMER_DEFAULT)

    def _state(self) -> IndexState:
        if isinstance(store := self.store, SqliteStore):
            return _file_states.setdefault(store, IndexState())
        return _states.setdefault(self._key(self.embedder.name), IndexState())

    def _recipe(self) -> str:
        size, by_line, split = self._chunker.size, self._chunker.by_line, self._chunker.split
        code = getattr(split, "__code__", None)
        splitting = code and (code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, str | int)])
        return digest(_READING, readers.has_ocr(), size, by_line, split and name_of(split), splitting)

    def _key(self, embedder_name: str) -> str:
        """Other documents or settings get a file of their own, so that two indexes never undo each other's work."""
        size, by_line, split = self._chunker.size, self._chunker.by_line, self._chunker.split
        return digest(self.docs, self._types, self._recursive, size, by_line, split and name_of(split), embedder_name)

    def _find_file(self, folder: Path) -> Path:
        stem = self._stem
        if self.docs is None:
            if found := sorted(folder.glob(f"{stem}.*.db"), key=os.path.getmtime):
                return found[-1]
            raise ConfigError(f"No documents are given, and {folder} has no index called {stem}. Give docs_path.")
        path = folder / f"{stem}.{self._key(self.embedder.name)}.db"
        former = folder / f"{stem}.{self._key(FORMER_DEFAULT)}.db"
        if self.embedder.is_default and not path.exists() and _is_version_1(former):
            with suppress(FileNotFoundError):  # another process came first
                former.rename(path)
        return path


class _AttachmentIndex(DocumentIndex):
    """One conversation's attachments, indexed in a folder that is that conversation's alone and is erased with it."""

    def __init__(self, conversation: session.Session, embedder: Embedder) -> None:
        if conversation.cache_folder is None:
            conversation.cache_folder = Path(tempfile.mkdtemp(prefix="tertulia-"))
            weakref.finalize(conversation, shutil.rmtree, conversation.cache_folder, ignore_errors=True)
        super().__init__([], store=conversation.cache_folder, name="attachments", embedder=embedder, attachments=False)
        self._files = conversation.attachments

    def _read_into(self, update: Update) -> None:
        update.read(sources.attached(self._files))

    def _notes(self, hits: list[Hit], report: Report) -> list[str]:
        """A model should not take an attachment for one of the team's own documents, or miss a skipped one."""
        names = ", ".join(dict.fromkeys(hit.source for hit in hits))
        notes = [f"The attached file {name} was not searched: it {why}." for name, why in report.skipped.items()]
        return [f"The user attached {names}.", *notes] if names else notes


def _in_turns(found: list[Hits], limit: int) -> Hits:
    """Keyword scores from two indexes cannot be compared, so each gives a passage in turn."""
    merged = [hit for hit in chain(*zip_longest(*found)) if hit is not None]
    return Hits(merged[:limit], sum(hits.pending for hits in found), chain(*(hits.notes for hits in found)))


def _is_version_1(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return int.from_bytes(file.read(64)[60:]) == 1  # SQLite's user_version
    return False
