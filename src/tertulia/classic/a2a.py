"""AG2's `autogen.a2a`, over our own A2A server and `RemoteAgent`."""

from contextlib import asynccontextmanager
from typing import Any

from tertulia import _bridge
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.remote import RemoteAgent
from tertulia.errors import require

__all__ = ["A2aAgentServer", "A2aRemoteAgent", "CardSettings"]

A2aRemoteAgent = RemoteAgent
"""`RemoteAgent`, under AG2's name."""


class CardSettings:
    """Fields of an A2A agent card, such as `name`, `description`, `version` and `skills`, to use instead of ours."""

    def __init__(self, **fields: Any) -> None:
        self.fields = fields


class A2aAgentServer:
    """Serves one agent over A2A, to anyone who can reach it. For keys and a lasting store, use `create_app`.

    Args:
        agent: The agent. Each conversation talks to a copy with no history.
        url: The address that the card gives to clients.
        agent_card: What the card says, beside the agent's name and description.
    """

    def __init__(
        self, agent: ConversableAgent, *, url: str = "http://localhost:8000", agent_card: CardSettings | None = None
    ) -> None:
        require("fastapi", "server")
        from tertulia.server.protocols import a2a

        self.agent, self.card = agent, a2a.card(agent.name, url, needs_key=False)
        self.card.description = agent.description
        fields = agent_card.fields if agent_card else {}
        given = type(self.card)(**{name: value for name, value in fields.items() if name != "url"})
        for field, _ in given.ListFields():
            self.card.ClearField(field.name)
        self.card.MergeFrom(given)

    def build(self) -> Any:
        """An ASGI app, with the card at its usual path and JSON-RPC at the root."""
        from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
        from starlette.applications import Starlette

        from tertulia.classic.open_server import TemporaryService
        from tertulia.server.protocols import a2a

        service = TemporaryService(self.agent)
        handler = a2a.Handler(service, {}, "anyone", "")

        @asynccontextmanager
        async def lifespan(_: object) -> Any:
            yield
            await _bridge.a_run(service.close())

        routes = [*create_agent_card_routes(self.card), *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)]
        app = Starlette(routes=routes, lifespan=lifespan)

        async def serve(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] == "http":
                await service.open()
            await _bridge.a_run(app(scope, receive, send))

        return serve
