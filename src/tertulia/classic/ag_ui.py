"""AG2's `autogen.ag_ui`, over our own AG-UI server."""

from collections.abc import AsyncIterator
from typing import Any

from tertulia import _bridge
from tertulia.agents.conversable import ConversableAgent
from tertulia.errors import require
from tertulia.messages import Json

__all__ = ["AGUIStream"]


class AGUIStream:
    """Serves one agent over AG-UI, to anyone who can reach it. For keys and a lasting store, use `create_app`.

    Args:
        agent: The agent. Each thread talks to a copy with no history.
    """

    def __init__(self, agent: ConversableAgent) -> None:
        require("fastapi", "server")
        from tertulia.classic.open_server import TemporaryService

        self._service = TemporaryService(agent)

    async def dispatch(
        self, incoming: Any, *, context: Json | None = None, accept: str | None = None
    ) -> AsyncIterator[str]:
        """The events of one run, as the lines of an event stream.

        Args:
            incoming: The `RunAgentInput`.
            context: Values that tools find in `Session.claims`.
            accept: Accepted for AG2 programs. The events are always JSON.
        """
        from tertulia.server.protocols import ag_ui
        from tertulia.store.rows import digest

        async def run(report: Any) -> str:
            await self._service.open()
            # Nobody signs in and a thread's id may be guessed, so a thread belongs to whoever knows its first message.
            owner = digest(incoming.messages[0].model_dump_json() if incoming.messages else "")
            accepted = await ag_ui.accept(self._service, {"claims": context or {}}, owner, incoming)
            async for data in ag_ui.encoded_events(self._service, accepted, incoming):
                report(f"data: {data}\n\n")
            return ""

        async for line in _bridge.stream(run):
            if line:
                yield line

    def build_asgi(self) -> Any:
        """An ASGI app that takes a run at any path."""
        from ag_ui.core import RunAgentInput
        from starlette.responses import JSONResponse, StreamingResponse
        from starlette.routing import request_response

        async def endpoint(request: Any) -> Any:
            try:
                incoming = RunAgentInput.model_validate_json(await request.body())
            except ValueError:
                return JSONResponse({"detail": "The body must be an AG-UI RunAgentInput."}, 422)
            return StreamingResponse(self.dispatch(incoming), media_type="text/event-stream")

        return request_response(endpoint)
