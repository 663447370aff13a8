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

from tertulia import __version__, _bridge
from tertulia.errors import ConfigError
from tertulia.runtime.service import Service
from tertulia.server import approvals, conversations, files, operator, overview, pages
from tertulia.server.access import Authenticate, signing_in
from tertulia.server.keys import Keys
from tertulia.server.protocols import completions, routes
from tertulia.server.shapes import JsonResponse, OpenAIProblem, Problem, problems
from tertulia.store.database import DEFAULT_URL
from tertulia.store.limits import Limits
from tertulia.store.refusals import Conflict, Forbidden, Invalid, Missing, OverLimit, Refusal, TooLarge
from tertulia.teams.loading import Factory, SharedAgents

_STATUS = {Forbidden: 403, Missing: 404, Conflict: 409, TooLarge: 413, Invalid: 422, OverLimit: 429}
_TAKE_FILES = ("/v1/chat/completions", "/ag-ui", "/a2a")  # inside their JSON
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
    authenticate: Authenticate | None = None,
    limits: Limits | None = None,
    temporal: str | None = None,
    api_keys: Mapping[str, str] | None = None,
    operator_key: str | None = None,
    show_costs: bool = True,
) -> FastAPI:
    """An app that serves a team, to run or to mount.

    Args:
        factory: A function that builds the `Team`, with no arguments or with a `Session`. It is called for each turn.
        store: "sqlite:///PATH" or "postgresql://USER@HOST/DATABASE".
        authenticate: The application's own sign-in, in place of keys: a FastAPI dependency that returns a `Caller`.
        limits: What one request, one user and one turn may take.
        temporal: Temporal's HOST:PORT. The app is then a cluster's front end, and `tertulia worker` runs the turns.
        api_keys: Each user's key, by name. By default those in TERTULIA_API_KEYS.
        operator_key: By default TERTULIA_OPERATOR_KEY.
        show_costs: With False, only the operator is sent each answer's `cost`, which names the models and their prices.
    """
    if authenticate is not None and (api_keys or operator_key or not callable(authenticate)):
        raise ConfigError(
            "authenticate must be a FastAPI dependency, and takes the place of api_keys and operator_key."
        )
    sign_in = authenticate or Keys(api_keys, operator_key)
    service = service_for(factory, store, limits, temporal)
    try:
        service.engine.check_team()
    except SharedAgents:
        service.database.close()
        raise
    except Exception:  # it may need a real user, or what the application sets up at its start
        pass
    if isinstance(sign_in, Keys) and sign_in.generated:
        print(f"No keys are set. Add this to the page's address: #key={sign_in.generated}", file=sys.stderr, flush=True)
    return app_for(service, sign_in, show_costs)


def service_for(factory: Factory, store: str, limits: Limits | None, temporal: str | None) -> Service:
    if temporal is None:
        return Service(factory, store, limits)
    from tertulia.cluster.front_end import FrontEnd

    return FrontEnd(factory, store, limits, temporal)


def app_for(service: Service, sign_in: Authenticate | Keys, show_costs: bool = True) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        await service.open()
        try:
            yield
        finally:
            await _bridge.a_run(service.close())

    app = FastAPI(title="Tertulia", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.service, app.state.metrics, app.state.show_costs = service, overview.Metrics(), show_costs
    signed_in = signing_in(sign_in)
    service.engine.on_end.append(app.state.metrics.count_turn)
    for module in (conversations, files, approvals, completions, routes, operator, overview):
        shape = OpenAIProblem if module is completions else Problem
        app.include_router(module.router, dependencies=[signed_in], responses=problems(shape))
    for public in (overview.public, routes.public, pages.router):
        app.include_router(public, responses=problems(Problem))
    app.mount("/static", StaticFiles(directory=pages.WEB, check_dir=False))
    for kind in (Refusal, HTTPException, RequestValidationError, sa.exc.OperationalError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(_RequestGuard, limits=service.limits, metrics=app.state.metrics)
    return app


async def _explain(request: Request, error: Exception) -> JsonResponse:
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5])
        status, detail = 422, f"{'; '.join(problems)}."
        if request.method == "POST" and "json" not in request.headers.get("content-type", ""):
            detail += " Send JSON, with Content-Type: application/json."
    elif isinstance(error, Refusal):
        status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 503)
        detail = str(error)
        headers = {"Retry-After": str(error.retry_after)} if isinstance(error, OverLimit) else None
    else:
        status, detail = 503, "The store cannot be reached. Try again shortly."
    is_openai = request.url.path.endswith(("/v1/models", "/v1/chat/completions"))
    return JsonResponse(completions.error_body(detail, status) if is_openai else {"detail": detail}, status, headers)


class _RequestGuard:
    """Refuses a body that is too large, before reading it if it says so, and guards each response."""

    def __init__(self, app: ASGIApp, limits: Limits, metrics: overview.Metrics) -> None:
        self._app, self._limits, self._metrics = app, limits, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        size, declared = 0, Headers(scope=scope).get("content-length", "")
        takes_files = (
            scope["method"] == "POST" and scope["path"].removeprefix(scope.get("root_path", "")) in _TAKE_FILES
        )
        most_bytes = self._limits.inline_bytes if takes_files else self._limits.body_bytes

        async def limited() -> Message:
            nonlocal size
            if not (declared.isdecimal() and int(declared) > most_bytes):
                message = await receive()
                if (size := size + len(message.get("body", b""))) <= most_bytes:
                    return message
            raise HTTPException(413, f"A request may hold at most {most_bytes:,} bytes.")

        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.responses.labels(message["status"]).inc()
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        is_upload = scope["method"] == "PUT" and "/files/" in scope["path"]  # its route has a limit of its own
        return await _bridge.a_run(self._app(scope, receive if is_upload else limited, guarded))
