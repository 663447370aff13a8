"""What every route depends on: the service, the caller, and a conversation that is theirs."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tertulia.messages import Json
from tertulia.runtime.callers import Caller
from tertulia.runtime.service import Service
from tertulia.server.keys import Keys
from tertulia.store.refusals import Missing
from tertulia.store.rows import Row

Authenticate = Callable[..., Any]
"""A FastAPI dependency that gives a `Caller`, or raises `HTTPException`."""
View = Callable[[Json], Json]
"""Gives a result or an event as one caller may see it."""

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def signing_in(authenticate: Authenticate | Keys) -> Any:
    """The dependency that every private router is included with. `Calling` then gives what it found."""

    async def by_key(request: Request, bearer: _Bearer) -> None:
        assert isinstance(authenticate, Keys)
        request.state.tertulia_caller = authenticate.caller(bearer.credentials) if bearer else None
        if request.state.tertulia_caller is None:
            raise HTTPException(401, "Send a valid key, as Authorization: Bearer KEY.", {"WWW-Authenticate": "Bearer"})

    if isinstance(authenticate, Keys):
        return Depends(by_key)

    async def by_the_application(request: Request, caller: Annotated[Any, Depends(authenticate)]) -> None:
        if caller is None:
            raise HTTPException(401, "Sign in first.")
        if not isinstance(caller, Caller):
            raise HTTPException(500, f"authenticate must return a tertulia.server.Caller, not {type(caller).__name__}.")
        request.state.tertulia_caller = caller

    return Depends(by_the_application)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    await service.open()
    return service


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.tertulia_caller
    return caller


async def _conversation(id: str, request: Request) -> Row:
    service, caller = await _service(request), await _caller(request)
    row = await service.store.find(id) if re.fullmatch(r"[0-9a-f]{32}", id) else None
    if row is None or not (caller.is_operator or row.owner == caller.name):
        raise Missing
    return row


async def _own_conversation(id: str, request: Request) -> Row:
    row = await _conversation(id, request)
    if row.owner != (await _caller(request)).name:
        raise HTTPException(403, "The operator can read a user's conversation, but not speak for them.")
    return row


def for_the_operator(caller: Caller) -> None:
    if not caller.is_operator:
        raise HTTPException(403, "This is for the operator.")


def sender(request: Request) -> Json:
    """What is stored with a message about who sent it, and where this app is mounted."""
    return {**request.state.tertulia_caller.stored(), "base": request.scope.get("root_path", "")}


def _without_cost(result: Json) -> Json:
    return {name: value for name, value in result.items() if name != "cost"}


async def _view(request: Request) -> View:
    sees_costs = request.app.state.show_costs or (await _caller(request)).is_operator
    return dict if sees_costs else _without_cost


Serving = Annotated[Service, Depends(_service)]
Calling = Annotated[Caller, Depends(_caller)]
Viewing = Annotated[View, Depends(_view)]
Readable = Annotated[Any, Depends(_conversation)]
"""A conversation that the caller may read: their own or, for an operator, anybody's."""
Owned = Annotated[Any, Depends(_own_conversation)]
RetryKey = Annotated[
    str | None, Header(alias="Idempotency-Key", description="Sending it again gives the first request's result.")
]
