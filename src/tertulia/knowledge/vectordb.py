"""Classic AutoGen's vector database interface, and such an object seen as a `Store`."""

import hashlib
from collections.abc import Sequence
from typing import Any, Protocol, TypedDict, runtime_checkable

from tertulia.knowledge.store import Chunk, Hit, Vector
from tertulia.messages import Json

ItemID = str | int


class Document(TypedDict, total=False):
    id: ItemID
    content: str
    metadata: Json | None
    embedding: Sequence[float] | None


QueryResults = list[list[tuple[Document, float]]]


@runtime_checkable
class VectorDB(Protocol):
    """The part of the classic interface that is used. Such a database makes its own embeddings."""

    def create_collection(self, collection_name: str, overwrite: bool = False, get_or_create: bool = True) -> Any: ...

    def insert_docs(self, docs: list[Document], collection_name: str, upsert: bool = False) -> None: ...

    def delete_docs(self, ids: list[ItemID], collection_name: str) -> None: ...

    def get_docs_by_ids(self, ids: list[ItemID] | None, collection_name: str) -> list[Document]: ...

    def retrieve_docs(self, queries: list[str], collection_name: str, n_results: int = 10) -> QueryResults: ...


class ClassicStore:
    """Stamps ride in each document's metadata. Documents without one are not ours, and are left alone."""

    def __init__(self, db: VectorDB, collection: str) -> None:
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
        return [hit for hit in (as_hit(*pair) for pair in found) if containing in hit.text][:limit]


def as_hit(document: Document, distance: float) -> Hit:
    about = document.get("metadata") or {}
    return Hit(str(about.get("source", document["id"])), about.get("place", ""), document["content"], float(distance))


def id_of(hit: Hit) -> str:
    return hashlib.sha256(repr(hit[:3]).encode()).hexdigest()[:16]


def as_result(hit: Hit) -> tuple[Document, float]:
    return Document(id=id_of(hit), content=hit.text, metadata={"source": hit.source, "place": hit.place}), hit.distance
