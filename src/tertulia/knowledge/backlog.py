"""Embedding the chunks that the built-in store already finds by keyword."""

import atexit
import threading
from collections.abc import Mapping

from tertulia import _bridge, events
from tertulia.knowledge.embedder import BATCH, Embedder
from tertulia.knowledge.progress import IndexProgress
from tertulia.knowledge.sqlite import SqliteStore

MOST_AWAITED = 400  # chunks that a search waits for: over a hundred pages
_BEST_MATCHES = 16  # of a query, which are embedded out of turn

_exiting = threading.Event()
_running: set[threading.Thread] = set()
_bridge.after_fork(_running.clear)


@atexit.register
def _stop_threads() -> None:
    """The interpreter would end a thread inside ONNX Runtime, which aborts the process."""
    _exiting.set()
    for thread in list(_running):
        thread.join(10)


class Backlog:
    """One store's pending chunks. Each batch is saved, so an interruption loses a second or so."""

    def __init__(self) -> None:
        self._one_batch, self._starting = threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None

    def finish(self, store: SqliteStore, embedder: Embedder, progress: IndexProgress) -> int:
        """Embed all that is pending, and say how many chunks this call did."""
        done, total = 0, store.pending_count()
        while left := store.pending_count():
            _bridge.check_cancelled()
            progress.report(f"Indexing: {max(total - left, 0)} of {total} chunks are embedded.")
            if not (count := self._embed_batch(store, embedder)):
                break
            done += count
        return done

    def prepare(
        self, store: SqliteStore, embedder: Embedder, progress: IndexProgress, query: str, containing: str
    ) -> int:
        """Get ready for a search: finish a small backlog, or leave a large one to a thread. Gives the chunks done."""
        if self._failure:
            failure, self._failure = self._failure, None
            events.emit(events.Notice(f"Embedding in the background failed, and is tried again: {failure}"))
        if self._thread not in _running and store.pending_count() <= MOST_AWAITED:
            return self.finish(store, embedder, progress)
        done = _embed(store, embedder, store.pending_matches(query, _BEST_MATCHES, containing))
        with self._starting:
            if self._thread not in _running:
                self._thread = threading.Thread(target=self._work, args=(store, embedder), daemon=True)
                _running.add(self._thread)
                self._thread.start()
        return done

    def _work(self, store: SqliteStore, embedder: Embedder) -> None:
        try:
            while not _exiting.is_set() and self._embed_batch(store, embedder):
                pass
        except Exception as error:  # nobody listens to this thread's events, so the next search tells of it
            self._failure = error
        finally:
            _running.discard(threading.current_thread())

    def _embed_batch(self, store: SqliteStore, embedder: Embedder) -> int:
        with self._one_batch:
            return _embed(store, embedder, store.pending(BATCH))


def _embed(store: SqliteStore, embedder: Embedder, chunks: Mapping[int, str]) -> int:
    if not chunks:
        return 0
    texts = list(dict.fromkeys(chunks.values()))
    vectors = dict(zip(texts, embedder.embed(texts), strict=True))
    is_stored = store.add_vectors({id: (text, vectors[text]) for id, text in chunks.items()}, embedder.matches)
    return len(chunks) if is_stored else 0
