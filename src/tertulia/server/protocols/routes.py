"""The routes of AG-UI and A2A. Their libraries are slow to import, so each loads at its first request."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from sse_starlette import EventSourceResponse

from tertulia.server.access import Calling, Serving, sender
from tertulia.server.conversations import event_stream
from tertulia.server.protocols.requests import read_body
from tertulia.server.shapes import JsonResponse

router = APIRouter(tags=["Other protocols"])
public = APIRouter(tags=["Other protocols"])

_ANY_OBJECT = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}


class RpcAnswer(BaseModel):
    """Or, for a streaming method, a stream of these."""

    jsonrpc: str = "2.0"
    id: str | int | None = None
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


class AgentCard(BaseModel, extra="allow"):
    """As the A2A specification has it."""

    name: str
    description: str
    version: str


@router.post("/ag-ui", response_class=EventSourceResponse, openapi_extra=_ANY_OBJECT)
async def run_ag_ui(request: Request, caller: Calling, service: Serving) -> Response:
    """One AG-UI run. The body is a `RunAgentInput`, and the response its events."""
    from ag_ui.core import RunAgentInput

    from tertulia.server.protocols import ag_ui

    run = await read_body(request, RunAgentInput)
    accepted = await ag_ui.accept(service, sender(request), caller.name, run)
    response = event_stream(service, ({"data": data} async for data in ag_ui.encoded_events(service, accepted, run)))
    response.headers["X-Conversation-Id"] = accepted.conversation
    return response


@router.post("/a2a", response_model=RpcAnswer, openapi_extra=_ANY_OBJECT)
async def call_a2a(request: Request, caller: Calling, service: Serving) -> Response:
    """One A2A request, in JSON-RPC."""
    from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher

    from tertulia.server.protocols import a2a

    await request.body()  # a body that is too large is refused here, as an HTTP error
    handler = a2a.Handler(service, sender(request), caller.name, _base_url(request))
    dispatcher = JsonRpcDispatcher(handler, enable_v0_3_compat=True, shutdown_grace_period=service.stream_grace)
    return await dispatcher.handle_requests(request)


@public.get("/.well-known/agent-card.json", response_model=AgentCard)
async def agent_card(request: Request, service: Serving) -> JsonResponse:
    """The team's A2A card."""
    from a2a.server.request_handlers.response_helpers import agent_card_to_dict

    from tertulia.server.protocols import a2a

    return JsonResponse(agent_card_to_dict(a2a.card(service.name, f"{_base_url(request)}/a2a", needs_key=True)))


def _base_url(request: Request) -> str:
    return f"{request.url.scheme}://{request.url.netloc}{request.scope.get('root_path', '')}"
