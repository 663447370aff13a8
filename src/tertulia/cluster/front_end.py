"""A service that runs no turns: one of any number before a cluster's workers."""

import asyncio
from contextlib import suppress

from tertulia.cluster import connection
from tertulia.cluster.runner import TemporalRunner
from tertulia.cluster.signals import SharedSignals
from tertulia.messages import Json
from tertulia.runtime.dispatch import Runner
from tertulia.runtime.service import GRACE, Service
from tertulia.runtime.signals import Signals
from tertulia.store.limits import Limits
from tertulia.teams.loading import Factory


class FrontEnd(Service):
    alone = False

    def __init__(self, factory: Factory, store: str, limits: Limits | None, temporal: str) -> None:
        connection.check(store, temporal)
        self._temporal, self._waits = temporal, 0
        super().__init__(factory, store, limits)

    def make_signals(self) -> Signals:
        return SharedSignals(self.database, hears=True)

    def make_runner(self) -> Runner:
        return TemporalRunner(self.database, self._temporal)

    async def result(self, conversation: str, turn: int) -> Json:
        self._waits += 1
        try:
            return await super().result(conversation, turn)
        finally:
            self._waits -= 1

    async def drain(self, grace: float = GRACE) -> None:
        """Turns go on without this process, so it stays only for the callers who are waiting for one."""
        self.is_closing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._is_drained else grace):
                while self._waits:
                    await asyncio.sleep(0.05)
        await super().drain(grace)
