"""The engine with no server round it."""

import asyncio

from support import proxy

from tertulia import AssistantAgent, Team, needs_approval, register_function
from tertulia.runtime.dispatch import Signals
from tertulia.runtime.engine import Engine
from tertulia.store.conversations import Store
from tertulia.store.limits import Limits


class Bench:
    """One conversation, whose turns are run by hand."""

    def __init__(self, database, **limits):
        self.store = Store(database, Limits(**limits))
        self.engine = Engine(lambda: self.factory(), self.store, Signals())
        self.id = asyncio.run(self.store.create("ana"))["id"]

    async def accept(self, text):
        return (await self.store.accept(await self.store.find(self.id), text)).turn

    def say(self, text):
        async def turn():
            await self.engine.run(self.id, number := await self.accept(text))
            return await self.store.result(self.id, number)

        return asyncio.run(turn())

    def events(self, *types):
        return [event for _, event in asyncio.run(self.store.events(self.id, types, 0))]


@needs_approval
def book() -> str:
    return "booked"


def team_with(config, *tools, kind=AssistantAgent):
    user, bot = proxy(), kind("bot", llm_config=config)
    for tool in tools:
        register_function(tool, caller=bot, executor=user, description=tool.__name__)
    return Team(user, bot)
