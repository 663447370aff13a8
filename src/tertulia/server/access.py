"""What every route depends on: the service, the caller, and a conversation that is theirs."""

import re
from typing import Annotated, Any

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tertulia.server.keys import Caller
from tertulia.server.service import Service
from tertulia.store.conversations import Missing

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    await service.open()
    return service


async def _caller(request: Request, bearer: _Bearer) -> Caller:
    caller: Caller | None = request.app.state.keys.caller(bearer.credentials) if bearer else None
    if caller is None:
        raise HTTPException(401, "Send a valid key, as Authorization: Bearer KEY.", {"WWW-Authenticate": "Bearer"})
    return caller


Serving = Annotated[Service, Depends(_service)]
Calling = Annotated[Caller, Depends(_caller)]


async def _conversation(id: str, caller: Calling, service: Serving) -> Any:
    row = await service.store.find(id) if re.fullmatch(r"[0-9a-f]{32}", id) else None
    if row is None or not (caller.is_operator or row.owner == caller.name):
        raise Missing
    return row


def for_the_operator(caller: Caller) -> None:
    if not caller.is_operator:
        raise HTTPException(403, "This needs the operator's key.")


Theirs = Annotated[Any, Depends(_conversation)]
RetryKey = Annotated[
    str | None, Header(alias="Idempotency-Key", description="Sending it again gives the first request's result.")
]
