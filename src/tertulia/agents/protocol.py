"""What it takes to be an agent."""

from typing import Any, Protocol, runtime_checkable

from tertulia.messages import Json


@runtime_checkable
class Agent(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    def send(self, message: Json | str, recipient: "Agent", request_reply: bool | None = None) -> None: ...

    async def a_send(self, message: Json | str, recipient: "Agent", request_reply: bool | None = None) -> None: ...

    def receive(self, message: Json | str, sender: "Agent", request_reply: bool | None = None) -> None: ...

    async def a_receive(self, message: Json | str, sender: "Agent", request_reply: bool | None = None) -> None: ...

    def generate_reply(
        self, messages: list[Json] | None = None, sender: "Agent | None" = None, **kwargs: Any
    ) -> str | Json | None: ...

    async def a_generate_reply(
        self, messages: list[Json] | None = None, sender: "Agent | None" = None, **kwargs: Any
    ) -> str | Json | None: ...


@runtime_checkable
class LLMAgent(Agent, Protocol):
    @property
    def system_message(self) -> Any: ...

    def update_system_message(self, system_message: str) -> None: ...


class AgentCapability:
    """Something that is added to an agent after it is built, usually by registering hooks."""

    def add_to_agent(self, agent: Any) -> None:
        raise NotImplementedError
