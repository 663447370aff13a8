"""Locks that keep a second server off a store, and that go with their process however it ends."""

import logging
import sqlite3
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import sqlalchemy as sa

from tertulia import secrets

logger = logging.getLogger("tertulia")
_SERVING = 0x7E27_0002  # PostgreSQL's advisory locks are numbers
_CHECK_EVERY, _HEAD_START = 0.4, 2.0  # seconds
_UPTIME = sa.text("SELECT extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())")


def try_lock(path: Path, held: ExitStack) -> bool:
    """Lock a file until `held` closes or the process ends."""
    secrets.hide(path)
    lock = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    held.callback(lock.close)
    try:
        return bool(lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE"))
    except sqlite3.OperationalError:
        return False


class ServingLock:
    """PostgreSQL forgets a lock when it restarts, so a thread takes it again. If it is too late, `is_lost` is set."""

    def __init__(self, engine: sa.Engine, alone: bool) -> None:
        self._engine, self._alone = engine, alone
        self._connection: sa.Connection | None = None
        self._closed = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="tertulia-lock", daemon=True)
        self.is_lost = False

    def take(self) -> bool:
        """Just after a restart, whoever held the lock before is given time to take it back."""
        with self._engine.connect() as connection:
            uptime = float(connection.scalar(_UPTIME))
        time.sleep(min(max(_HEAD_START - uptime, 0), _HEAD_START))
        if is_ours := self._try():
            self._keeper.start()
        return is_ours

    def _try(self) -> bool:
        self._connection = self._engine.connect()
        lock = sa.func.pg_try_advisory_lock if self._alone else sa.func.pg_try_advisory_lock_shared
        return bool(self._connection.scalar(sa.select(lock(_SERVING))))

    def _keep(self) -> None:
        while not self._closed.wait(_CHECK_EVERY):
            with suppress(sa.exc.DBAPIError):
                if self._connection and not self.is_lost:
                    self._connection.scalar(sa.select(1))
                    continue
            self._let_go()
            try:
                was_lost, self.is_lost = self.is_lost, not self._try()
            except sa.exc.DBAPIError:
                self._let_go()
                continue
            if self.is_lost and not was_lost:
                logger.error("Another server took the store while it was away. This one refuses to write to it.")

    def _let_go(self) -> None:
        if self._connection:
            self._connection.invalidate()  # closing it gently would fail if the server has restarted
            self._connection.close()
        self._connection = None

    def close(self) -> None:
        self._closed.set()
        if self._keeper.is_alive():
            self._keeper.join()
        if self._connection:
            with suppress(sa.exc.DBAPIError):  # else the server lets go only a moment after we have gone
                self._connection.execute(sa.select(sa.func.pg_advisory_unlock_all()))
        self._let_go()
