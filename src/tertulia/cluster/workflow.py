"""A turn as Temporal sees it. Histories in flight are replayed against this code: change it only under a new name."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutType
from temporalio.exceptions import TimeoutError as TimedOut

NAME = "tertulia.turn.1"
HEARTBEAT = timedelta(seconds=2)  # a cancellation comes as the answer to one
SILENCE = timedelta(seconds=8)  # after which a worker is taken to be gone
PATIENCE = timedelta(seconds=10)  # for a worker with the version of the team that began the turn
_RETRIES = RetryPolicy(timedelta(seconds=0.25), maximum_interval=timedelta(seconds=3))


def version_queue(queue: str, version: str) -> str:
    return f"{queue}-{version}"


@workflow.defn(name=NAME, sandboxed=False)
class TurnWorkflow:
    @workflow.run
    async def run(self, conversation: str, turn: int) -> None:
        """Run the activity until the turn has ended. It gives a version if it leaves the turn to that one."""
        queue, version, any_version = workflow.info().task_queue, None, False
        while True:
            try:
                version = await workflow.execute_activity(
                    NAME,
                    args=[conversation, turn, any_version],
                    task_queue=version_queue(queue, version) if version else queue,
                    schedule_to_start_timeout=PATIENCE if version else None,
                    start_to_close_timeout=timedelta(days=365),  # the engine keeps the turn's time
                    heartbeat_timeout=SILENCE,
                    retry_policy=_RETRIES,
                    cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                )
            except (ActivityError, asyncio.CancelledError) as error:
                # A cancelled turn needs a worker too, to store how it ended.
                if isinstance(cause := error.__cause__, TimedOut) and cause.type == TimeoutType.SCHEDULE_TO_START:
                    version, any_version = None, True
            else:
                if version is None:
                    return
