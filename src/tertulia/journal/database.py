"""SQLite or PostgreSQL: migrated on opening, read on a few threads, and written by one, many jobs to a commit."""

import asyncio
import sqlite3
import threading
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
from tertulia.errors import ConfigError, TertuliaError, require

T = TypeVar("T")
DEFAULT_URL = "sqlite:///.tertulia/store.db"
_READERS, _MOST_JOBS = 4, 256
_MIGRATING, _SERVING = 0x7E27_0001, 0x7E27_0002  # PostgreSQL's advisory locks are numbers


class Refusal(TertuliaError):
    """A job declines, before it has changed anything. The others in its transaction go on."""


class _Job(NamedTuple):
    order: tuple[str, ...]
    work: Callable[[sa.Connection, list[Any]], list[Any]]  # gives each item's result or `Refusal`
    item: Any
    future: Future[Any]


class Database:
    """With `alone`, no other process may serve from it meanwhile."""

    def __init__(self, url: str = DEFAULT_URL, *, alone: bool = False) -> None:
        parsed = _parsed(url)
        self.path = Path(parsed.database or "").expanduser().resolve() if parsed.drivername == "sqlite" else None
        self.name = str(self.path or secrets.public_url(url))
        self.upsert: Callable[[sa.Table], Any] = sqlite.insert if self.path else postgresql.insert
        with ExitStack() as held:
            try:
                self.engine = _sqlite(self.path) if self.path else _postgresql(parsed)
                held.callback(self.engine.dispose)
                if alone:
                    self._keep_others_out(held)
                self._migrate()
            except (sa.exc.DBAPIError, OSError) as error:
                raise ConfigError(f"Cannot use the store {self.name}: {getattr(error, 'orig', error)}") from None
            self._held = held.pop_all()
        self._readers = ThreadPoolExecutor(_READERS, "tertulia-reader")
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._closed, self._closing = False, threading.Lock()
        self._writer = threading.Thread(target=self._write_for_ever, name="tertulia-writer", daemon=True)
        self._writer.start()

    def _keep_others_out(self, held: ExitStack) -> None:
        # Either lock goes with the process, however that ends.
        if self.path:
            secrets.hide(lock_file := f"{self.path}.lock")
            lock = sqlite3.connect(lock_file, timeout=0, isolation_level=None, check_same_thread=False)
            held.callback(lock.close)
            try:
                is_ours = bool(lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE"))
            except sqlite3.OperationalError:
                is_ours = False
        else:
            connection = held.enter_context(self.engine.connect()).execution_options(isolation_level="AUTOCOMMIT")
            is_ours = bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_SERVING))))
        if not is_ours:
            raise ConfigError(f"Another process is already serving from {self.name}. Stop it, or give another --store.")

    def _migrate(self) -> None:
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", "tertulia.journal:migrations")
        with self._transaction() as connection:
            if not self.path:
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

    def read_now(self, work: Callable[[sa.Connection], T]) -> T:
        with self.engine.connect() as connection:
            return work(connection)

    async def read(self, work: Callable[[sa.Connection], T]) -> T:
        return await asyncio.wrap_future(self._readers.submit(self.read_now, work))

    async def rows(self, query: sa.Executable, **values: Any) -> list[Any]:
        return await self.read(lambda connection: list(connection.execute(query, values)))

    def submit(self, work: Callable[[sa.Connection], T], *order: str) -> Future[T]:
        """Queue a job, from any thread. The future is set once the job is on disk, and cannot be cancelled.

        A transaction's jobs run sorted by `order`: the user whose row they lock, if any, and then the conversation.
        A job may be run again after a rollback.
        """
        return self._queue(_Job(order, _one_by_one, work, Future()))

    def submit_item(self, work: Callable[[sa.Connection, list[T]], list[Any]], item: T) -> Future[Any]:
        """The same, but `work` is given all its items of a transaction at once, before other jobs run."""
        return self._queue(_Job((), work, item, Future()))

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
        while True:
            batch = [self._jobs.get()]
            while not self._jobs.empty() and len(batch) < _MOST_JOBS:
                batch.append(self._jobs.get())
            # Processes that lock rows in the same order do not deadlock.
            self._commit(sorted(filter(None, batch), key=lambda job: job.order))
            if batch[-1] is None:
                return

    def _commit(self, jobs: list[_Job]) -> None:
        outcomes: list[Any] = []
        began = False
        try:
            with self._transaction() as connection:
                began = True
                for work, alike in groupby(jobs, lambda job: job.work):
                    outcomes += work(connection, [job.item for job in alike])
        except Exception as error:
            # One job's fault must not fail the rest. A failed commit may have gone through, so it is never repeated.
            if began and len(outcomes) < len(jobs) and len(jobs) > 1:
                for job in jobs:
                    self._commit([job])
                return
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.future.set_exception(outcome) if isinstance(outcome, Exception) else job.future.set_result(outcome)

    def close(self) -> None:
        """Finish the queued jobs and let go of the store."""
        with self._closing:
            if not self._closed:
                self._jobs.put(None)
            self._closed = True
        self._writer.join()
        self._readers.shutdown()
        self._held.close()


def _one_by_one(connection: sa.Connection, works: list[Callable[[sa.Connection], Any]]) -> list[Any]:
    outcomes = []
    for work in works:
        try:
            outcomes.append(work(connection))
        except Refusal as refusal:
            outcomes.append(refusal)
    return outcomes


def _parsed(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url.strip())
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    if parsed and parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return parsed
    if parsed and parsed.get_backend_name() in ("postgresql", "postgres"):
        return parsed.set(drivername="postgresql+psycopg")
    raise ConfigError(f"A store is sqlite:///PATH or postgresql://USER@HOST/DATABASE, not {secrets.public_url(url)!r}.")


def _sqlite(path: Path) -> sa.Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():  # closing a file drops every lock that this process has on it
        path.touch(mode=0o600)
    secrets.hide(path)
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), hide_parameters=True, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # the driver's own transactions would leave migrations out
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    require("psycopg", "cluster")
    return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_size=_READERS + 2)
