"""SQLite or PostgreSQL: migrated on opening, read on a few threads, and written by one, many jobs to a commit."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from tertulia import _bridge, secrets
from tertulia.errors import ConfigError
from tertulia.store import drivers, migrating
from tertulia.store.locks import ServingLock, try_lock
from tertulia.store.refusals import Refusal
from tertulia.store.statements import Statement, directly

T = TypeVar("T")
DEFAULT_URL = "sqlite:///.tertulia/store.db"
_READERS, _MOST_JOBS = 4, 256
RETRY = 0.25  # seconds between tries while the store is away

logger = logging.getLogger("tertulia")


async def settled(future: Future[T]) -> T:
    """Wait for another thread's result, in the calling style of the running code."""
    return await asyncio.wrap_future(future) if _bridge.is_async() else future.result()


class _Write(NamedTuple):
    order: tuple[str, ...]
    work: Callable[[sa.Connection, list[Any]], list[Any]]  # gives each item's result or `Refusal`
    item: Any
    future: Future[Any]
    patient: bool


class Database:
    """With `alone`, no other process may serve from it meanwhile. A program that `serves` nobody may always use it.
    Without `durable`, a commit skips the disk's sync.

    A patient job waits out an outage. It must be safe to run again after a commit whose answer was lost.
    """

    def __init__(
        self, url: str = DEFAULT_URL, *, alone: bool = False, serves: bool = True, durable: bool = True
    ) -> None:
        parsed = drivers.parsed_url(url)
        self.path = drivers.path_of(parsed)
        self.name = str(self.path or secrets.public_url(url))
        self._serving: ServingLock | None = None
        with ExitStack() as held:
            try:
                if self.path:
                    self.engine = self._reading = drivers.sqlite_engine(self.path, durable)
                else:
                    self.engine = drivers.postgresql_engine(parsed, _READERS + 2)
                    self._reading = self.engine.execution_options(isolation_level="AUTOCOMMIT")
                held.callback(self.engine.dispose)
                self._writing = held.enter_context(self.engine.connect()) if self.path else None
                if serves:
                    self._take_place(held, alone)
                with self._transaction() as connection:
                    migrating.upgrade(connection, self.name)
            except (sa.exc.DBAPIError, OSError) as error:
                raise ConfigError(f"Cannot use the store {self.name}: {getattr(error, 'orig', error)}") from None
            if self.path:
                self._peeking, self._peeking_lock = held.enter_context(self.engine.connect()), threading.Lock()
            self.held = held.pop_all()
        self.upsert = drivers.upsert_for(self.engine.dialect.name)
        self.is_away = False  # whether patient jobs are waiting now
        self.seconds_away = 0.0  # how long patient jobs have had to wait, in all
        self._readers = ThreadPoolExecutor(_READERS, "tertulia-reader")
        self._jobs: SimpleQueue[_Write | None] = SimpleQueue()
        self._closed, self._closing = False, threading.Lock()
        self._writer = threading.Thread(target=self._write_for_ever, name="tertulia-writer", daemon=True)
        self._writer.start()

    @property
    def driver_settings(self) -> dict[str, Any]:
        """For a connection of one's own to PostgreSQL."""
        return {**self.engine.dialect.create_connect_args(self.engine.url)[1], "context": None}

    def _take_place(self, held: ExitStack, alone: bool) -> None:
        # Either lock goes with the process, however that ends.
        if self.path:
            is_ours = not alone or try_lock(Path(f"{self.path}.lock"), held)
        else:
            self._serving = ServingLock(self._reading, alone)
            held.callback(self._serving.close)
            is_ours = self._serving.take()
        if not is_ours:
            raise ConfigError(f"Another process is already serving from {self.name}. Stop it, or give another --store.")

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        if self._writing is None:
            with self.engine.begin() as connection:
                yield connection
            return
        with self._writing.begin():
            directly(self._writing, "BEGIN IMMEDIATE")
            yield self._writing

    def _read(self, work: Callable[[sa.Connection], T]) -> T:
        with self._reading.connect() as connection:
            return work(connection)

    def _read_at_once(self, work: Callable[[sa.Connection], T]) -> T:
        """With SQLite, on a connection that is kept for it: taking one from the pool costs more than the read."""
        with self._peeking_lock:
            return work(self._peeking)

    def read_now(self, work: Callable[[sa.Connection], T], patient: bool = False) -> T:
        """Read on this thread. A patient read waits out an outage."""
        while True:
            try:
                return self._read(work) if self.path else self._readers.submit(self._read, work).result()
            except sa.exc.DBAPIError as error:
                if not (patient and drivers.is_outage(error)):
                    raise
            time.sleep(RETRY)

    async def read(self, work: Callable[[sa.Connection], T]) -> T:
        return await settled(self._readers.submit(self._read, work))

    async def rows(self, query: sa.Executable, **values: Any) -> list[Any]:
        return await self.read(lambda connection: list(connection.execute(query, values)))

    async def row(self, query: Statement, **values: Any) -> Any:
        """One row by its key, or None. SQLite finds it in less time than another thread takes to wake."""

        def first(connection: sa.Connection) -> Any:
            return query.first(connection, values)

        return self._read_at_once(first) if self.path else await self.read(first)

    def submit(self, work: Callable[[sa.Connection], T], *order: str, patient: bool = False) -> Future[T]:
        """Queue a job, from any thread. The future is set once the job is on disk, and cannot be cancelled.

        A transaction's jobs run sorted by `order`: the user whose row they lock, if any, and then the conversation.
        A job may be run again after a rollback.
        """
        return self._queue(_Write(order, _one_by_one, work, Future(), patient))

    def submit_item(self, work: Callable[[sa.Connection, list[T]], list[Any]], item: T) -> Future[Any]:
        """The same, but patient, and `work` is given all its items of a transaction at once, before other jobs run."""
        return self._queue(_Write((), work, item, Future(), True))

    def _queue(self, job: _Write) -> Future[Any]:
        job.future.set_running_or_notify_cancel()
        with self._closing:
            if self._closed:
                job.future.set_exception(Refusal("The store is closed."))
            elif self._serving and self._serving.is_lost:
                job.future.set_exception(Refusal("Another server has taken this store. Stop one of the two."))
            else:
                self._jobs.put(job)
        return job.future

    async def write(self, work: Callable[[sa.Connection], T], *order: str) -> T:
        return await settled(self.submit(work, *order))

    async def forget_deleted(self) -> None:
        """Empty SQLite's write-ahead log, which still holds what has been deleted from the tables."""
        if self.path:
            await self.read(lambda connection: connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close())

    def _write_for_ever(self) -> None:
        waiting: list[_Write] = []
        while True:
            batch: list[_Write | None] = [*waiting] or [self._jobs.get()]
            while not self._jobs.empty() and len(batch) < _MOST_JOBS + len(waiting):
                batch.append(self._jobs.get())
            began, was_away = time.monotonic(), bool(waiting)
            # Processes that lock rows in the same order do not deadlock.
            waiting = self._commit(sorted(filter(None, batch), key=lambda job: job.order))
            self.is_away = bool(waiting)
            if batch[-1] is None:
                for job in waiting:
                    job.future.set_exception(Refusal("The store is closed."))
                return
            if waiting:
                if not was_away:
                    logger.warning("The store %s cannot be written. Running turns wait for it.", self.name)
                time.sleep(RETRY)
                self.seconds_away += time.monotonic() - began

    def _commit(self, jobs: list[_Write]) -> list[_Write]:
        """Gives the patient jobs that must be tried again."""
        outcomes: list[Any] = []
        began = False
        try:
            with self._transaction() as connection:
                began = True
                for work, alike in groupby(jobs, lambda job: job.work):
                    outcomes += work(connection, [job.item for job in alike])
        except Exception as error:
            is_connected = began and not getattr(error, "connection_invalidated", False)
            if is_connected and len(outcomes) < len(jobs) and len(jobs) > 1:  # one job's fault must not fail the rest
                for place, job in enumerate(jobs):
                    if self._commit([job]):
                        return jobs[place:]
                return []
            if drivers.is_outage(error):  # the commit may have gone through, so the others are never repeated
                for job in jobs:
                    if not job.patient:
                        job.future.set_exception(error)
                return [job for job in jobs if job.patient]
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.future.set_exception(outcome) if isinstance(outcome, Exception) else job.future.set_result(outcome)
        return []

    def close(self) -> None:
        """Finish the queued jobs and let go of the store."""
        with self._closing:
            if not self._closed:
                self._jobs.put(None)
            self._closed = True
        self._writer.join()
        self._readers.shutdown()
        self.held.close()


def _one_by_one(connection: sa.Connection, works: list[Callable[[sa.Connection], Any]]) -> list[Any]:
    outcomes = []
    for work in works:
        try:
            outcomes.append(work(connection))
        except Refusal as refusal:
            outcomes.append(refusal)
    return outcomes
