"""Classic AutoGen's vector database interface, and such an object seen as a `Store`."""

import hashlib
from collections.abc import Sequence
from typing import Any, Protocol, TypedDict, runtime_checkable

from tertulia.errors import ConfigError
from tertulia.knowledge.store import Chunk, Hit, Vector
from tertulia.messages import Json

__all__ = ["Document", "ItemID", "QueryResults", "VectorDB"]

ItemID = str | int
"""A document's id."""


class Document(TypedDict, total=False):
    """A passage as a classic vector database holds it."""

    id: ItemID
    content: str
    metadata: Json | None
    embedding: Sequence[float] | None


QueryResults = list[list[tuple[Document, float]]]
"""For each query, the documents found and their distances."""


@runtime_checkable
class VectorDB(Protocol):
    """The part of the classic interface that is used. Such a database makes its own embeddings."""

    def create_collection(self, collection_name: str, overwrite: bool = False, get_or_create: bool = True) -> Any:
        """Make the collection, unless it exists."""

    def insert_docs(self, docs: list[Document], collection_name: str, upsert: bool = False) -> None:
        """Add documents. With `upsert`, they replace those with the same ids."""

    def delete_docs(self, ids: list[ItemID], collection_name: str) -> None:
        """Remove the documents with these ids."""

    def get_docs_by_ids(self, ids: list[ItemID] | None, collection_name: str) -> list[Document]:
        """The documents with these ids, or with None all of them."""

    def retrieve_docs(self, queries: list[str], collection_name: str, n_results: int = 10) -> QueryResults:
        """The `n_results` nearest documents for each query."""


class ClassicStore:
    """Stamps ride in each document's metadata. Documents without one are not ours, and are left alone."""

    def __init__(self, db: VectorDB, collection: str) -> None:
        if not hasattr(db, "retrieve_docs"):
            raise ConfigError(f"{db!r} is no store. Give a folder, or an object with the methods of Store.")
        self._db, self._collection = db, collection
        self._ids: dict[str, list[ItemID]] = {}

    def stamps(self) -> dict[str, str]:
        self._db.create_collection(self._collection, overwrite=False, get_or_create=True)
        self._ids, stamps = {}, {}
        for document in self._db.get_docs_by_ids(ids=None, collection_name=self._collection):
            about = document.get("metadata") or {}
            if "tertulia_stamp" in about:
                self._ids.setdefault(about["source"], []).append(document["id"])
                stamps[about["source"]] = about["tertulia_stamp"], about["chunks"]
        # A source that is short of chunks was cut off while it was being written.
        return {source: stamp if len(self._ids[source]) == count else "" for source, (stamp, count) in stamps.items()}

    def vectors(self, source: str) -> dict[str, Vector]:
        return {}

    def replace(self, source: str, stamp: str, chunks: Sequence[Chunk], vectors: Sequence[Vector]) -> None:
        self.remove(source)
        about = {"source": source, "tertulia_stamp": stamp, "chunks": len(chunks)}
        documents = [
            Document(
                id=hashlib.sha256(f"{number} {source}".encode()).hexdigest()[:32],
                content=chunk.content,
                metadata={**about, "place": chunk.place},
            )
            for number, chunk in enumerate(chunks)
        ]
        if documents:
            self._db.insert_docs(docs=documents, collection_name=self._collection, upsert=True)
            self._ids[source] = [document["id"] for document in documents]

    def remove(self, source: str) -> None:
        if ids := self._ids.pop(source, None):
            self._db.delete_docs(ids=ids, collection_name=self._collection)

    def search(self, query: str, vector: Vector, limit: int, containing: str) -> list[Hit]:
        wanted = limit * 10 if containing else limit
        found = self._db.retrieve_docs(queries=[query], collection_name=self._collection, n_results=wanted)[0]
        return [hit for hit in (Hit.from_document(*pair) for pair in found) if containing in hit.text][:limit]
