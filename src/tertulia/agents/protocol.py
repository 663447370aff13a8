"""What it takes to be an agent."""

from typing import Any, Protocol, runtime_checkable

from tertulia.messages import Json


@runtime_checkable
class Agent(Protocol):
    """Anything that can take part in a chat. `ConversableAgent` is ours, and documents each method in full."""

    @property
    def name(self) -> str:
        """What other agents call this one."""
        ...

    @property
    def description(self) -> str:
        """What a group's selector reads about this agent."""
        ...

    def send(self, message: Json | str, recipient: "Agent", request_reply: bool | None = None) -> None:
        """Hand a message to the recipient's `receive`."""

    async def a_send(self, message: Json | str, recipient: "Agent", request_reply: bool | None = None) -> None:
        """The async form of `send`."""

    def receive(self, message: Json | str, sender: "Agent", request_reply: bool | None = None) -> None:
        """Take a message, and send a reply if one is wanted."""

    async def a_receive(self, message: Json | str, sender: "Agent", request_reply: bool | None = None) -> None:
        """The async form of `receive`."""

    def generate_reply(
        self, messages: list[Json] | None = None, sender: "Agent | None" = None, **kwargs: Any
    ) -> str | Json | None:
        """The reply to these messages, or None to end the chat."""

    async def a_generate_reply(
        self, messages: list[Json] | None = None, sender: "Agent | None" = None, **kwargs: Any
    ) -> str | Json | None:
        """The async form of `generate_reply`."""


@runtime_checkable
class LLMAgent(Agent, Protocol):
    """An agent with a system message."""

    @property
    def system_message(self) -> Any:
        """What its model reads first."""

    def update_system_message(self, system_message: str) -> None:
        """Replace the system message."""


class AgentCapability:
    """Something that is added to an agent after it is built, usually by registering hooks."""

    def add_to_agent(self, agent: Any) -> None:
        """Give the agent this capability. Subclasses define it."""
        raise NotImplementedError
