"""The engine with no server round it."""

import asyncio

from support import proxy

from tertulia import AssistantAgent, Team, _bridge, needs_approval, register_function
from tertulia.runtime.engine import Engine
from tertulia.runtime.signals import Signals
from tertulia.store.contents import Files
from tertulia.store.conversations import Conversations
from tertulia.store.inbox import Inbox, Incoming
from tertulia.store.limits import Limits


def run(work):
    """Run a coroutine that uses the store, as a server does."""
    return asyncio.run(_bridge.a_run(work))


class Bench:
    """One conversation, whose turns are run by hand."""

    def __init__(self, database, **limits):
        self.store, self.inbox, self.files = (
            kind(database, Limits(**limits)) for kind in (Conversations, Inbox, Files)
        )
        self.engine = Engine(lambda: self.factory(), self.store, Signals())
        self.id = run(self.store.create("ana")).id

    @property
    def row(self):
        return _bridge.run(self.store.find(self.id))

    async def accept(self, text):
        row = await self.store.find(self.id)
        return (await self.inbox.accept(row, Incoming(text, {}, row.turn if row.status == "waiting" else None))).turn

    def say(self, text):
        async def turn():
            await self.engine.run(self.id, number := await self.accept(text))
            return await self.store.result(self.id, number)

        return run(turn())

    def events(self, *types):
        return [event for _, event in run(self.store.events(self.id, types, 0, limit=1000))]

    def listing(self, turn=None):
        return [file["path"] for file in run(self.files.listing(self.row, turn))]

    def read(self, path, turn=None):
        return b"".join(run(self.files.read(self.row, path, turn)))


@needs_approval
def book() -> str:
    return "booked"


def team_with(config, *tools, kind=AssistantAgent, name="bot", **settings):
    user, bot = proxy(), kind(name, llm_config=config)
    for tool in tools:
        register_function(tool, caller=bot, executor=user, description=tool.__doc__ or tool.__name__)
    return Team(user, bot, **settings)
