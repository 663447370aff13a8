"""What an index keeps, and what it asks of the place where it keeps it."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from tertulia.messages import Json

Vector = Any  # a NumPy array of float32, of length 1
EMBEDDER = ":embedder"  # a source with no chunks, whose stamp is the embedder's fingerprint

_PARTIAL = "These results are partial: the documents are still being indexed, and some were searched by keyword only."


class Chunk(NamedTuple):
    """A piece of a document, as a `Store` is given it."""

    place: str
    """Where it is, such as "lines 4-19" or "page 2"."""
    text: str
    heading: str = ""
    """Its section's heading and its table's header row, where the text itself lacks them."""

    @property
    def content(self) -> str:
        """What is embedded, searched and shown."""
        return f"{self.heading}\n{self.text}" if self.heading else self.text


class Hit(NamedTuple):
    """A passage that a search found."""

    source: str
    """The file, named from its folder on, or the URL."""
    place: str
    """Where in the source it is, such as "page 2"."""
    text: str
    distance: float
    """From the query: 1 - cosine."""

    @property
    def citation(self) -> str:
        """The source and the place."""
        return ", ".join(filter(None, (self.source, self.place)))

    @property
    def id(self) -> str:
        """The same for the same passage, whatever the query."""
        return hashlib.sha256(repr(self[:3]).encode()).hexdigest()[:16]

    def quoted(self) -> str:
        """The passage under its label, as a model is shown it."""
        return inert(f"[{self.citation}]\n{self.text}")

    def as_document(self) -> Json:
        """The passage as the dict that classic programs read."""
        return {"id": self.id, "content": self.text, "metadata": {"source": self.source, "place": self.place}}

    @classmethod
    def from_document(cls, document: Mapping[str, Any], distance: float) -> "Hit":
        """The reverse of `as_document`. A document with no source is cited by its id."""
        about = document.get("metadata") or {}
        source = about["source"] if "source" in about else document["id"]
        return cls(str(source), about.get("place", ""), document["content"], float(distance))


class Hits(list[Hit]):
    """What a search found, best first.

    Args:
        hits: The passages.
        pending: How many chunks had no vector yet, and so could be found by keyword only.
        notes: Sentences about the attachments that were searched, or could not be.
    """

    def __init__(self, hits: Iterable[Hit] = (), pending: int = 0, notes: Iterable[str] = ()) -> None:
        super().__init__(hits)
        self.pending, self.notes = pending, list(notes)

    @property
    def partial(self) -> bool:
        """Whether the same search may find better passages once indexing has ended."""
        return self.pending > 0

    @property
    def caveats(self) -> list[str]:
        """What a model should be told beside the passages."""
        return [*self.notes, _PARTIAL] if self.partial else self.notes


@runtime_checkable
class Store(Protocol):
    """Chunks by source. Calls block, and may come from several threads."""

    def stamps(self) -> dict[str, str]:
        """The stamp that each source was last stored with."""

    def vectors(self, source: str) -> dict[str, Vector]:
        """A source's vectors by chunk content, so that they need not be made again. It may give none."""

    def replace(self, source: str, stamp: str, chunks: Sequence[Chunk], vectors: Sequence[Vector]) -> None:
        """Put these in place of all that the source had, in one step."""

    def remove(self, source: str) -> None:
        """Drop a source and its chunks."""

    def search(self, query: str, vector: Vector, limit: int, containing: str) -> list[Hit]:
        """The best chunks first, of those whose content holds `containing`."""


def inert(text: str) -> str:
    """The text with Markdown's other fence, tildes, so that no executor takes quoted code for a request to run it."""
    return re.sub(r"`{3,}", lambda ticks: "~" * len(ticks[0]), text)
