"""The FastAPI app: its routes, its errors and the headers on every response."""

import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import sqlalchemy as sa
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tertulia import __version__
from tertulia.server import completions, conversations, overview, pages
from tertulia.server.keys import Keys
from tertulia.server.service import Service
from tertulia.server.shapes import OpenAIProblem, Problem, Reply, problems
from tertulia.store.conversations import Busy, Invalid, Missing, OverLimit
from tertulia.store.database import DEFAULT_URL, Refusal
from tertulia.store.limits import Limits
from tertulia.teams.loading import Factory

_STATUS = {Missing: 404, Busy: 409, Invalid: 422, OverLimit: 429}
_HEADERS = {
    "Content-Security-Policy": pages.POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def create_app(
    factory: Factory,
    store: str = DEFAULT_URL,
    *,
    limits: Limits | None = None,
    temporal: str | None = None,
    api_keys: Mapping[str, str] | None = None,
    operator_key: str | None = None,
) -> FastAPI:
    """An app that serves the teams which `factory` builds, to run or to mount.

    `api_keys` maps names to keys. The keys default to TERTULIA_API_KEYS and TERTULIA_OPERATOR_KEY.
    With `temporal`, as HOST:PORT, the app is a cluster's front end, and `tertulia worker` runs the turns.
    """
    keys = Keys(api_keys, operator_key)
    app = app_for(service_for(factory, store, limits, temporal), keys)
    if keys.generated:
        print(f"No keys are set. Add this to the page's address: #key={keys.generated}", file=sys.stderr, flush=True)
    return app


def service_for(factory: Factory, store: str, limits: Limits | None, temporal: str | None) -> Service:
    if temporal is None:
        return Service(factory, store, limits)
    from tertulia.server.front_end import FrontEnd

    return FrontEnd(factory, store, limits, temporal)


def app_for(service: Service, keys: Keys) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        await service.open()
        try:
            yield
        finally:
            await service.close()

    app = FastAPI(title="Tertulia", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.service, app.state.keys, app.state.metrics = service, keys, overview.Metrics()
    service.engine.on_end.append(app.state.metrics.count_turn)
    for module in (conversations, completions, overview, pages):
        app.include_router(module.router, responses=problems(OpenAIProblem if module is completions else Problem))
    app.mount("/static", StaticFiles(directory=pages.WEB, check_dir=False))
    for kind in (Refusal, HTTPException, RequestValidationError, sa.exc.OperationalError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(_Door, most_bytes=service.store.limits.body_bytes, metrics=app.state.metrics)
    return app


async def _explain(request: Request, error: Exception) -> Reply:
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5])
        status, detail = 422, f"{'; '.join(problems)}."
        if request.method == "POST" and "json" not in request.headers.get("content-type", ""):
            detail += " Send JSON, with Content-Type: application/json."
    elif isinstance(error, Refusal):
        status, detail = _STATUS.get(type(error), 503), str(error)
        headers = {"Retry-After": str(error.retry_after)} if isinstance(error, OverLimit) else None
    else:
        status, detail = 503, "The store cannot be reached. Try again shortly."
    is_openai = request.url.path.endswith(("/v1/models", "/v1/chat/completions"))
    return Reply(completions.error_body(detail, status) if is_openai else {"detail": detail}, status, headers)


class _Door:
    """Refuses a body that is too large, before reading it if it says so, and guards each response."""

    def __init__(self, app: ASGIApp, most_bytes: int, metrics: overview.Metrics) -> None:
        self._app, self._most_bytes, self._metrics = app, most_bytes, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        size, declared = 0, Headers(scope=scope).get("content-length", "")

        async def limited() -> Message:
            nonlocal size
            if not (declared.isdecimal() and int(declared) > self._most_bytes):
                message = await receive()
                if (size := size + len(message.get("body", b""))) <= self._most_bytes:
                    return message
            raise HTTPException(413, f"A request may hold at most {self._most_bytes:,} bytes.")

        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.responses.labels(message["status"]).inc()
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        return await self._app(scope, limited, guarded)
