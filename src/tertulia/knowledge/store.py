"""What an index keeps, and what it asks of the place where it keeps it."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

Vector = Any  # a NumPy array of float32, of length 1


class Chunk(NamedTuple):
    place: str  # such as "lines 4-19" or "page 2"
    text: str
    heading: str = ""  # of its section, or a table's header row, when the text itself lacks it

    @property
    def content(self) -> str:
        """What is embedded, searched and shown."""
        return f"{self.heading}\n{self.text}" if self.heading else self.text


class Hit(NamedTuple):
    source: str
    place: str
    text: str
    distance: float  # 1 - cosine

    @property
    def citation(self) -> str:
        return ", ".join(filter(None, (self.source, self.place)))

    def quoted(self) -> str:
        return inert(f"[{self.citation}]\n{self.text}")


@runtime_checkable
class Store(Protocol):
    """Chunks by source. Calls block, and may come from several threads."""

    def stamps(self) -> dict[str, str]:
        """The stamp that each source was last stored with."""

    def vectors(self, source: str) -> dict[str, Vector]:
        """A source's vectors by chunk content, so that they need not be made again. It may give none."""

    def replace(self, source: str, stamp: str, chunks: Sequence[Chunk], vectors: Sequence[Vector]) -> None:
        """Put these in place of all that the source had, in one step."""

    def remove(self, source: str) -> None: ...

    def search(self, query: str, vector: Vector, limit: int, containing: str) -> list[Hit]:
        """The best chunks first, of those whose content holds `containing`."""


def inert(text: str) -> str:
    """The text with Markdown's other fence, tildes, so that no executor takes quoted code for a request to run it."""
    return re.sub(r"`{3,}", lambda ticks: "~" * len(ticks[0]), text)
