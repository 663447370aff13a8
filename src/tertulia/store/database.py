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
from sqlalchemy.dialects import postgresql, sqlite

from tertulia import secrets
from tertulia.errors import ConfigError, TertuliaError
from tertulia.store import drivers

T = TypeVar("T")
DEFAULT_URL = "sqlite:///.tertulia/store.db"
_READERS, _MOST_JOBS = 4, 256
_MIGRATING, _SERVING = 0x7E27_0001, 0x7E27_0002  # PostgreSQL's advisory locks are numbers
RETRY = 0.25  # seconds between tries while the store is away

logger = logging.getLogger("tertulia")


class Refusal(TertuliaError):
    """A job declines, before it has changed anything. The others in its transaction go on."""


class _Job(NamedTuple):
    order: tuple[str, ...]
    work: Callable[[sa.Connection, list[Any]], list[Any]]  # gives each item's result or `Refusal`
    item: Any
    future: Future[Any]
    patient: bool


class Database:
    """With `alone`, no other process may serve from it meanwhile.

    A patient job waits out an outage. It must be safe to run again after a commit whose answer was lost.
    """

    def __init__(self, url: str = DEFAULT_URL, *, alone: bool = False) -> None:
        parsed = drivers.parsed_url(url)
        self.path = Path(parsed.database or "").expanduser().resolve() if parsed.drivername == "sqlite" else None
        self.name = str(self.path or secrets.public_url(url))
        self.upsert: Callable[[sa.Table], Any] = sqlite.insert if self.path else postgresql.insert
        with ExitStack() as held:
            try:
                self.engine = (
                    drivers.sqlite_engine(self.path) if self.path else drivers.postgresql_engine(parsed, _READERS + 2)
                )
                held.callback(self.engine.dispose)
                self._reading = (
                    self.engine if self.path else self.engine.execution_options(isolation_level="AUTOCOMMIT")
                )
                self._take_place(held, alone)
                self._migrate()
            except (sa.exc.DBAPIError, OSError) as error:
                raise ConfigError(f"Cannot use the store {self.name}: {getattr(error, 'orig', error)}") from None
            self.held = held.pop_all()
        self.seconds_away = 0.0  # how long patient jobs have had to wait, in all
        self._readers = ThreadPoolExecutor(_READERS, "tertulia-reader")
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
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
            is_ours = not alone or drivers.try_lock(Path(f"{self.path}.lock"), held)
        else:
            connection = self._reading.connect()
            held.callback(connection.invalidate)  # closing it gently would fail if the server has restarted
            lock = sa.func.pg_try_advisory_lock if alone else sa.func.pg_try_advisory_lock_shared
            is_ours = bool(connection.scalar(sa.select(lock(_SERVING))))
        if not is_ours:
            raise ConfigError(f"Another process is already serving from {self.name}. Stop it, or give another --store.")

    def _migrate(self) -> None:
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", "tertulia.store:migrations")
        with self._transaction() as connection:
            if not self.path:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATING)))
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise ConfigError(f"{self.name} was written by a newer Tertulia. Upgrade this one. ({error})") from None

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            if self.path:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _read(self, work: Callable[[sa.Connection], T]) -> T:
        with self._reading.connect() as connection:
            return work(connection)

    def read_now(self, work: Callable[[sa.Connection], T], patient: bool = False) -> T:
        while True:
            try:
                return self._readers.submit(self._read, work).result()
            except sa.exc.DBAPIError as error:
                if not (patient and drivers.is_outage(error)):
                    raise
            time.sleep(RETRY)

    async def read(self, work: Callable[[sa.Connection], T]) -> T:
        return await asyncio.wrap_future(self._readers.submit(self._read, work))

    async def rows(self, query: sa.Executable, **values: Any) -> list[Any]:
        return await self.read(lambda connection: list(connection.execute(query, values)))

    def submit(self, work: Callable[[sa.Connection], T], *order: str, patient: bool = False) -> Future[T]:
        """Queue a job, from any thread. The future is set once the job is on disk, and cannot be cancelled.

        A transaction's jobs run sorted by `order`: the user whose row they lock, if any, and then the conversation.
        A job may be run again after a rollback.
        """
        return self._queue(_Job(order, _one_by_one, work, Future(), patient))

    def submit_item(self, work: Callable[[sa.Connection, list[T]], list[Any]], item: T) -> Future[Any]:
        """The same, but patient, and `work` is given all its items of a transaction at once, before other jobs run."""
        return self._queue(_Job((), work, item, Future(), True))

    def _queue(self, job: _Job) -> Future[Any]:
        job.future.set_running_or_notify_cancel()
        with self._closing:
            if self._closed:
                job.future.set_exception(Refusal("The store is closed."))
            else:
                self._jobs.put(job)
        return job.future

    async def write(self, work: Callable[[sa.Connection], T], *order: str) -> T:
        return await asyncio.wrap_future(self.submit(work, *order))

    def _write_for_ever(self) -> None:
        waiting: list[_Job] = []
        while True:
            batch: list[_Job | None] = [*waiting] or [self._jobs.get()]
            while not self._jobs.empty() and len(batch) < _MOST_JOBS + len(waiting):
                batch.append(self._jobs.get())
            began, was_away = time.monotonic(), bool(waiting)
            # Processes that lock rows in the same order do not deadlock.
            waiting = self._commit(sorted(filter(None, batch), key=lambda job: job.order))
            if batch[-1] is None:
                for job in waiting:
                    job.future.set_exception(Refusal("The store is closed."))
                return
            if waiting:
                if not was_away:
                    logger.warning("The store %s cannot be written. Running turns wait for it.", self.name)
                time.sleep(RETRY)
                self.seconds_away += time.monotonic() - began

    def _commit(self, jobs: list[_Job]) -> list[_Job]:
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
