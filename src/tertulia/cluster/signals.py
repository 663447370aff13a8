"""Live tokens and wake-ups between processes, over PostgreSQL's LISTEN and NOTIFY."""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import psycopg

from tertulia.messages import Json
from tertulia.runtime.signals import Signals, ends_a_turn
from tertulia.store.database import Database

_PIECE = 7_900  # a notification holds less than 8,000 bytes
_PAUSE = 0.01  # after each batch, since the server commits notifications one at a time
_BACKLOG = 100_000
_NOTIFY = "SELECT pg_notify('tertulia', piece) FROM unnest(%s::text[]) AS piece"


class SharedSignals(Signals):
    """Signals go out in batches, each cut into pieces and sent in one transaction, so they arrive whole and in order.

    What is sent while a connection is down is lost. Afterwards, listeners look in the store and drop their drafts.
    """

    def __init__(self, database: Database, *, hears: bool) -> None:
        super().__init__()
        self._settings, self._hears, self._name = database.driver_settings, hears, uuid.uuid4().hex
        self._outbox: list[tuple[str, Json]] = []
        self._has_mail, self._is_sent, self._has_gap = asyncio.Event(), asyncio.Event(), False
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        await super().open()
        uses = [self._send, self._hear] if self._hears else [self._send]
        self._tasks = self._tasks or [asyncio.create_task(self._keep_connected(use)) for use in uses]

    async def close(self) -> None:
        await super().close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_sent.wait(), 2)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def publish(self, conversation: str, signal: Json) -> None:
        if self._hears:
            super().publish(conversation, signal)
        if events := signal.get("events"):  # other processes read them from the store
            signal = {"type": "stored", "events": [], "until": events[-1][0], "ended": ends_a_turn(signal)}
        if len(self._outbox) >= _BACKLOG:
            self._outbox, self._has_gap = [], True
        self._outbox.append((conversation, signal))
        self._is_sent.clear()
        self._has_mail.set()

    async def _keep_connected(self, use: Callable[[psycopg.AsyncConnection[Any]], Awaitable[None]]) -> None:
        while True:
            with suppress(psycopg.Error):
                async with await psycopg.AsyncConnection.connect(**self._settings, autocommit=True) as connection:
                    await use(connection)
            await asyncio.sleep(0.25)

    async def _send(self, connection: psycopg.AsyncConnection[Any]) -> None:
        while True:
            if not (self._outbox or self._has_gap):
                self._is_sent.set()
                self._has_mail.clear()
                await self._has_mail.wait()
            text = json.dumps([self._name, self._has_gap, self._outbox], separators=(",", ":"))
            self._outbox, self._has_gap = [], False
            # Each piece begins with the length that is left. That also keeps equal ones from being merged.
            pieces = [f"{len(text) - start}:{text[start : start + _PIECE]}" for start in range(0, len(text), _PIECE)]
            try:
                await connection.execute(_NOTIFY, [pieces])
            except psycopg.Error:
                self._has_gap = True
                raise
            await asyncio.sleep(_PAUSE)

    async def _hear(self, connection: psycopg.AsyncConnection[Any]) -> None:
        await connection.execute("LISTEN tertulia")
        self._catch_up()
        pieces: list[str] = []
        async for notice in connection.notifies():
            left, _, piece = notice.payload.partition(":")
            pieces.append(piece)
            if left.isdecimal() and int(left) > len(piece):
                continue
            text, pieces = "".join(pieces), []
            with suppress(ValueError):  # somebody else's notification
                self._deliver(*json.loads(text))

    def _deliver(self, sender: str, has_gap: bool, signals: list[tuple[str, Json]]) -> None:
        if sender == self._name:
            return
        if has_gap:
            self._catch_up()
        for conversation, signal in signals:
            # The rest of a draft with a hole in it is not shown, nor that of an attempt which was taken over.
            draft = self._drafts.get(conversation)
            if signal["type"] != "token" or signal["first"] or (draft and draft[0]["draft"] == signal["draft"]):
                super().publish(conversation, signal)

    def _catch_up(self) -> None:
        self._drafts.clear()
        self.wake_all()
