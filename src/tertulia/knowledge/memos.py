"""What an agent has been taught: on disk, or on the user's shelf while it is served."""

import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tertulia.errors import ConfigError
from tertulia.io import IOStream, printable
from tertulia.knowledge.embedder import Embedder, numpy, packed, unpacked
from tertulia.knowledge.sqlite import open_store
from tertulia.messages import Json
from tertulia.session import Session, Shelf

VERSION = 1
_WINDOW = 800  # characters that an embedder reads well


class Memory(NamedTuple):
    """Something that an agent has been taught."""

    id: str
    kind: str
    """One of "fact", "preference", "advice" and "recipe"."""
    topic: str
    """The question or the task that it helps with."""
    text: str

    @classmethod
    def of(cls, kind: str, topic: str, text: str) -> "Memory":
        """For the core: the same lesson gets the same id, and so does a newer recipe for the same task."""
        essence = " ".join((topic if kind == "recipe" else text).casefold().split())
        return cls(hashlib.sha256(essence.encode(errors="replace")).hexdigest()[:12], kind, topic, text)


class MemoStore:
    """A `Teachability`'s memories. A distance is 0 for the same meaning, and about 2 for an unrelated one.

    Args:
        folder: Holds `memories.db`, unless the session has a shelf for its user's records.
        embedder: Makes the vectors.
    """

    def __init__(self, folder: str | os.PathLike[str], embedder: Embedder) -> None:
        self._path, self._embedder = Path(folder).expanduser().resolve() / "memories.db", embedder
        # As given, not resolved: workers on other machines must arrive at the same name.
        self._served_as = f"memories-{hashlib.sha256(os.path.normpath(folder).encode()).hexdigest()[:12]}"

    def _place(self) -> tuple[Shelf, str]:
        shelf = Session.current().shelf
        return (open_store(self._path), "memories") if shelf is None else (shelf, self._served_as)

    def _records(self) -> list[tuple[Memory, Json]]:
        shelf, collection = self._place()
        records = shelf.items(collection)
        if any(record["version"] > VERSION for record in records.values()):
            raise ConfigError("These memories were stored by a newer Tertulia. Upgrade it.")
        oldest_first = sorted(records.items(), key=lambda item: item[1]["time"])
        return [(Memory(id, r["kind"], r["topic"], r["text"]), r) for id, r in oldest_first]

    def memories(self) -> list[Memory]:
        """All of them, oldest first."""
        return [memory for memory, _ in self._records()]

    def change(self, add: Iterable[Memory] = (), drop: Iterable[str] = ()) -> None:
        """For the core: adds before it drops, so a crash between the two loses nothing. It can be repeated."""
        (shelf, collection), add = self._place(), list(add)
        for memory in add:
            shelf.put(collection, memory.id, self._record(memory, time.time()))
        for id in set(drop) - {memory.id for memory in add}:
            shelf.delete(collection, id)

    def _record(self, memory: Memory, when: float) -> Json:
        cues = [memory.topic] if memory.kind == "recipe" else [memory.topic or memory.text, memory.text]
        vectors = [packed(vector) for vector in self._embedder.embed(cues)]
        return {
            "version": VERSION, "kind": memory.kind, "topic": memory.topic, "text": memory.text, "time": when,
            "vectors": vectors, "embedder": self._embedder.fingerprint,
        }  # fmt: skip

    def nearest(self, text: str) -> list[tuple[Memory, float]]:
        """Every memory with its distance, nearest first. A long text is read at both ends, a window at a time."""
        records = self._records()
        if not records:
            return []
        np, text = numpy(), text.encode(errors="replace").decode()
        windows = [text[start : start + _WINDOW] for start in range(0, len(text) or 1, _WINDOW)]
        queries, found = self._embedder.embed(windows if len(windows) < 7 else windows[:3] + windows[-3:]), []
        usable = set(filter(self._embedder.matches, {record["embedder"] for _, record in records}))
        for memory, record in records:
            if record["embedder"] not in usable:
                (shelf, collection), record = self._place(), self._record(memory, record["time"])
                shelf.put(collection, memory.id, record)
            vectors = [unpacked(vector) for vector in record["vectors"]]
            found.append((memory, max(0.0, 2 - 2 * float(np.dot(vectors, queries.T).max()))))
        return sorted(found, key=lambda pair: pair[1])

    # Classic AutoGen's names

    def add_input_output_pair(self, input_text: str, output_text: str) -> None:
        """Remember `output_text` as a fact that answers `input_text`."""
        self.change([Memory.of("fact", input_text, output_text)])

    def get_related_memos(self, query_text: str, n_results: int, threshold: float) -> list[tuple[str, str, float]]:
        """The topic, text and distance of up to `n_results` memories nearer to `query_text` than `threshold`."""
        nearest = self.nearest(query_text)[:n_results]
        return [(memory.topic, memory.text, distance) for memory, distance in nearest if distance < threshold]

    def list_memos(self) -> None:
        """Print every memory."""
        for memory in self.memories():
            IOStream.get_default().print(printable(f"{memory.id} {memory.kind} ({memory.topic}): {memory.text}"))

    def reset_db(self) -> None:
        """Forget everything."""
        self.change(drop=[memory.id for memory in self.memories()])
