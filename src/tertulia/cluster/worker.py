"""A process that takes turns from Temporal and runs them on the engine."""

import asyncio
import logging
import signal
from collections.abc import Callable
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from tertulia.cluster import connection, workflow
from tertulia.cluster.signals import SharedSignals
from tertulia.journal import attempts
from tertulia.journal.database import Database
from tertulia.journal.engine import Engine, load_what_turns_need
from tertulia.journal.limits import Limits
from tertulia.journal.store import Store
from tertulia.teams.loading import Factory

logger = logging.getLogger("tertulia")


class TurnWorker:
    def __init__(self, factory: Factory, database: Database, version: str) -> None:
        self._database, self._version = database, version
        self.engine = Engine(factory, Store(database, Limits()), SharedSignals(database, hears=False), version)

    async def run(self, address: str, most_turns: int, grace: float, on_ready: Callable[[], object]) -> None:
        """Until SIGTERM or Ctrl-C. Running turns then get `grace` seconds, and those left go to other workers."""
        client, queue = await connection.connect(address), connection.task_queue(self._database)
        load_what_turns_need()
        for name in ("activity", "worker"):  # they log a traceback for each retry
            logging.getLogger(f"temporalio.{name}").setLevel(logging.ERROR)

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

        workers = [worker(queue, 4, workflow.Turn), worker(workflow.version_queue(queue, self._version), 1)]
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        await self.engine.signals.open()
        running = asyncio.gather(*(one.run() for one in workers))
        running.add_done_callback(lambda _: stop.set())
        on_ready()
        await stop.wait()
        # Late in the grace, a turn leaves between two steps, so that no tool has to be cut short.
        loop.call_later(grace * 2 / 3, self.engine.leaving.set)
        await asyncio.gather(running, *(one.shutdown() for one in workers))
        await self.engine.signals.close()

    @activity.defn(name=workflow.NAME)
    async def _take_turn(self, conversation: str, turn: int, any_version: bool) -> str | None:
        # Temporal's attempt number starts again with each activity and each run. The time of the attempt does not.
        ticket = activity.info().current_attempt_scheduled_time.timestamp()
        heart = asyncio.create_task(_beat())
        try:
            if await self.engine.run(conversation, turn, ticket, any_version=any_version):
                return None
            if not await attempts.is_running(self._database, conversation, turn):
                self.engine.signals.stored(conversation, None, ended=True)  # whoever ended it may not have lived to say
                return None
            reason = attempts.Superseded.__name__
        except attempts.OtherVersion as other:
            return other.version
        except Exception as error:
            reason = type(error).__name__
            logger.info("Turn %d of %s goes back to Temporal, after %s.", turn, conversation, reason)
        finally:
            heart.cancel()
        raise ApplicationError(reason)  # out here it has no cause, whose text could quote a message


async def _beat() -> None:
    while True:
        await asyncio.sleep(workflow.HEARTBEAT.total_seconds())
        activity.heartbeat()
