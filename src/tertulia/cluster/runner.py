"""A front end's `Runner`: each stored turn gets a workflow."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import timedelta

import sqlalchemy as sa
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from tertulia.cluster import connection, workflow
from tertulia.store.database import Database
from tertulia.store.schema import conversations

logger = logging.getLogger("tertulia")
_SWEEP, _RECHECK = 3, 60  # seconds
_CALL = timedelta(seconds=10)

_c, _now = conversations.c, sa.bindparam("now", type_=sa.Double)
_OVERDUE = sa.select(_c.id, _c.turn, _c.cancelled).where(
    _c.status == "running",
    _c.cancelled | (_c.updated_at < _now - _RECHECK) | ((_c.attempt == 0) & (_c.updated_at < _now - _SWEEP)),
)


class TemporalRunner:
    """The store says which turns must run, and Temporal hears of each a moment later.

    A front end can die in that moment, and Temporal can be down or lose its data. So every front end also asks for
    the workflow of any turn that is overdue. Asking twice is harmless: the turn's ids are the workflow's.
    """

    def __init__(self, database: Database, address: str) -> None:
        self._database, self._address, self._queue = database, address, connection.task_queue(database)
        self._asked: dict[tuple[str, int, bool], float] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._sweeper: asyncio.Task[None] | None = None
        self._is_failing = False

    async def open(self) -> None:
        self._client = await connection.connect(self._address)
        self._sweeper = asyncio.create_task(self._sweep())

    async def start(self, conversation: str, turn: int, claimed: object = None) -> None:
        self._ask(conversation, turn, False)

    async def cancel(self, conversation: str, turn: int) -> None:
        self._ask(conversation, turn, True)

    async def close(self, grace: float) -> None:
        """Turns go on without this process, once Temporal has heard of them."""
        if self._sweeper:
            self._sweeper.cancel()
        if self._calls:
            await asyncio.wait(self._calls, timeout=min(grace, 5))

    def _ask(self, conversation: str, turn: int, cancel: bool) -> None:
        """In the background, since a stored message is accepted whether or not Temporal answers."""
        if (key := (conversation, turn, cancel)) not in self._asked:
            self._asked[key] = time.monotonic()
            self._calls.add(call := asyncio.create_task(self._call(*key)))
            call.add_done_callback(self._calls.remove)

    async def _call(self, conversation: str, turn: int, cancel: bool) -> None:
        try:
            handle = await self._client.start_workflow(
                workflow.NAME,
                args=[conversation, turn],
                id=f"{self._queue}-{conversation}-{turn}",
                task_queue=self._queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=timedelta(seconds=5),
                rpc_timeout=_CALL,
            )
            if cancel:
                await handle.cancel(rpc_timeout=_CALL)
            self._is_failing = False
        except RPCError as error:
            self._asked.pop((conversation, turn, cancel), None)  # so that the next sweep asks again
            if not self._is_failing and not (cancel and error.status == RPCStatusCode.NOT_FOUND):  # it had just ended
                logger.warning("Temporal answered %s. Accepted turns wait in the store.", error.status.name)
                self._is_failing = True

    async def _sweep(self) -> None:
        while True:
            self._asked = {key: at for key, at in self._asked.items() if time.monotonic() - at < _RECHECK}
            with suppress(sa.exc.DBAPIError):
                for row in await self._database.rows(_OVERDUE, now=time.time()):
                    self._ask(*row)
            await asyncio.sleep(_SWEEP)
