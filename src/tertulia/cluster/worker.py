"""A process that takes turns from Temporal and runs them on the engine."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from tertulia import _bridge
from tertulia.cluster import connection, workflow
from tertulia.cluster.signals import SharedSignals
from tertulia.runtime.engine import Engine, load_what_turns_need
from tertulia.store import attempts
from tertulia.store.conversations import Conversations
from tertulia.store.database import Database
from tertulia.store.drivers import is_outage
from tertulia.store.limits import Limits
from tertulia.teams.loading import Factory

logger = logging.getLogger("tertulia")
_STUCK = 120  # seconds for which the turns' loop may be blocked before they go to other workers


class TurnWorker:
    """Temporal has a thread and a loop of its own, so a team that blocks the turns' loop is not taken for dead."""

    def __init__(self, factory: Factory, database: Database, version: str) -> None:
        self._database, self._version = database, version
        self._signals = SharedSignals(database, hears=False)
        self.engine = Engine(factory, Conversations(database, Limits()), self._signals, version)
        self._stop, self._last_tick = Future[None](), time.monotonic()

    # On the turns' loop

    async def run(self, address: str, most_turns: int, grace: float, on_ready: Callable[[], object]) -> None:
        """Until SIGTERM or Ctrl-C. Running turns then get `grace` seconds, and those left go to other workers."""
        self._loop = asyncio.get_running_loop()
        load_what_turns_need(self.engine)
        for name in ("activity", "worker"):  # they log a traceback for each retry
            logging.getLogger(f"temporalio.{name}").setLevel(logging.ERROR)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None if self._stop.done() else self._stop.set_result(None))
        await self._signals.open()
        thread = ThreadPoolExecutor(1, "tertulia-temporal")
        polling = self._loop.run_in_executor(thread, asyncio.run, self._poll(address, most_turns, grace, on_ready))
        while not polling.done():
            self._last_tick = time.monotonic()
            await asyncio.wait([polling], timeout=1)
        await self._signals.close()
        polling.result()

    async def _play(self, conversation: str, turn: int, ticket: float, any_version: bool) -> str | None:
        """Gives None once the turn has ended, or the version that it is left to."""
        has_ended_it = False
        try:
            has_ended_it = await self.engine.run(conversation, turn, ticket, any_version)
            if has_ended_it or not await attempts.is_running(self._database, conversation, turn):
                return None
            reason = attempts.Superseded.__name__
        except attempts.OtherVersion as other:
            return other.version
        except Exception as error:
            reason = type(error).__name__
            if not is_outage(error):
                logger.warning("Turn %d of %s goes back to Temporal, after %s.", turn, conversation, reason)
        finally:
            if not has_ended_it:  # its draft is void, and whoever did end the turn may not have lived to say so
                self._signals.stored(conversation)
        raise ApplicationError(reason)  # out here it has no cause, whose text could quote a message

    # On Temporal's loop

    async def _poll(self, address: str, most_turns: int, grace: float, on_ready: Callable[[], object]) -> None:
        client, queue = await connection.connect(address), connection.task_queue(self._database)

        def worker(queue: str, pollers: int, *workflows: type) -> Worker:
            return Worker(
                client,
                task_queue=queue,
                workflows=workflows,
                activities=[self._take_turn],
                max_concurrent_activities=most_turns,
                # A cached workflow's next step would wait for this worker, even after its death.
                max_cached_workflows=0,
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(pollers),
                activity_task_poller_behavior=PollerBehaviorSimpleMaximum(pollers),
                max_heartbeat_throttle_interval=workflow.HEARTBEAT,
                graceful_shutdown_timeout=timedelta(seconds=grace),
                debug_mode=True,  # only so that a pause of the whole process is not taken for a workflow's deadlock
            )

        workers = [worker(queue, 4, workflow.TurnWorkflow), worker(workflow.version_queue(queue, self._version), 1)]
        running = asyncio.gather(*(one.run() for one in workers))
        on_ready()
        either: list[asyncio.Future[Any]] = [running, asyncio.wrap_future(self._stop)]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        # Late in the grace, a turn leaves between two steps, so that no tool has to be cut short.
        asyncio.get_running_loop().call_later(grace * 2 / 3, self.engine.leaving.set)
        await asyncio.gather(running, *(one.shutdown() for one in workers))

    @activity.defn(name=workflow.NAME)
    async def _take_turn(self, conversation: str, turn: int, any_version: bool) -> str | None:
        # Temporal's attempt number starts again with each activity and each run. The time of the attempt does not.
        ticket = activity.info().current_attempt_scheduled_time.timestamp()
        ours, ended, tasks = asyncio.get_running_loop(), asyncio.Event(), list[asyncio.Task[str | None]]()

        def begin() -> None:
            tasks.append(asyncio.create_task(_bridge.a_run(self._play(conversation, turn, ticket, any_version))))
            tasks[0].add_done_callback(lambda _: ours.call_soon_threadsafe(ended.set))

        self._loop.call_soon_threadsafe(begin, context=Context())
        while not ended.is_set():
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(workflow.HEARTBEAT.total_seconds()):
                        await ended.wait()
            except asyncio.CancelledError:  # passed on, and then the engine is given time to store how it ended
                self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            if not ended.is_set() and time.monotonic() - self._last_tick < _STUCK:
                activity.heartbeat()
        return tasks[0].result()
