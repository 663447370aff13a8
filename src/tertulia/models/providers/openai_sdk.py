"""What is left to the OpenAI SDK: its exception types, and the calls of programs that patch, trace or configure it."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pkgutil import resolve_name
from typing import Any

import httpx2
import openai

from tertulia import _bridge
from tertulia._bridge.per_loop import PerLoop
from tertulia.errors import ConfigError, ModelError
from tertulia.messages import Json
from tertulia.models import deadline
from tertulia.models.failures import BrokenAnswer, ProviderError, Unreachable, error_in, refusal, unreachable
from tertulia.models.providers import OnChunk
from tertulia.models.providers.connection import Connection
from tertulia.models.providers.custom import as_json
from tertulia.models.providers.interception import Style
from tertulia.models.streaming import DONE

_MOST_CLIENTS = 1_000  # a program may have a key for each of its users
_APIS = {"/chat/completions": "chat.completions", "/completions": "completions", "/responses": "responses"}
_ERRORS = {
    400: openai.BadRequestError, 401: openai.AuthenticationError, 403: openai.PermissionDeniedError,
    404: openai.NotFoundError, 409: openai.ConflictError, 422: openai.UnprocessableEntityError,
    429: openai.RateLimitError,
}  # fmt: skip


class BrokenResponse(ModelError, openai.APIError):
    """A 200 that broke off or held an error. `status_code` is the one that it should have had, if it says."""

    status_code: int | None = None


def as_sdk_error(error: ProviderError, url: str) -> openai.APIError:
    """The exception that the SDK would have raised, which is what programs catch."""
    request, status = httpx2.Request("POST", url), error.status_code
    if isinstance(error, Unreachable):
        return openai.APIConnectionError(message=str(error), request=request)
    if status is None or error.headers is None:
        broken = BrokenResponse(str(error), request, body=error.body)
        broken.status_code = status
        return broken
    headers = [(name.encode(), value.encode(errors="replace")) for name, value in error.headers.items()]
    headers = [(name, value) for name, value in headers if name not in (b"content-encoding", b"content-length")]
    content = json.dumps({"error": error.body}).encode()
    response = httpx2.Response(status, headers=headers, content=content, request=request)
    kind = _ERRORS.get(status, openai.InternalServerError if status >= 500 else openai.APIStatusError)
    return kind(str(error), response=response, body=error.body)


@cache
def parameters_of(path: str) -> frozenset[str]:
    """The settings that an API takes. They come from its types, since `create` may be a mock."""
    types = {
        "/chat/completions": "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming",
        "/completions": "openai.types.completion_create_params:CompletionCreateParamsStreaming",
        "/responses": "openai.types.responses.response_create_params:ResponseCreateParamsStreaming",
    }
    return frozenset(resolve_name(types[path]).__annotations__)


async def _close_all(clients: dict[str, Any]) -> None:
    for client in clients.values():
        if inspect.iscoroutinefunction(client.close):
            await client.close()


_async_clients = PerLoop[dict[str, Any]](dict, _close_all)
_other_clients: dict[str, Any] = {}
_bridge.after_fork(_other_clients.clear)


def new_client(connection: Connection, style: Style, **changes: Any) -> Any:
    name = f"{'Async' * (style == 'async')}{'Azure' * connection.is_azure}OpenAI"
    try:
        return getattr(openai, name)(**connection.options | changes)
    except openai.OpenAIError as error:
        raise ConfigError(str(error)) from None


async def _client(connection: Connection, style: Style) -> Any:
    """One for each set of settings. An async one belongs to its loop, unless the program made its connections."""
    is_per_loop = style == "async" and "http_client" not in connection.options
    clients = await _async_clients.get() if is_per_loop else _other_clients
    # A test may put a new mock in a class's place. Its client keeps it alive, so the id is not used again.
    kinds = (openai.OpenAI, openai.AsyncOpenAI, openai.AzureOpenAI, openai.AsyncAzureOpenAI)
    key = json.dumps([style, kinds, connection.options], sort_keys=True, default=id)
    if key not in clients:
        if len(clients) >= _MOST_CLIENTS:
            clients.clear()
        clients[key] = new_client(connection, style, max_retries=0)
    return clients[key]


async def send(connection: Connection, style: Style, path: str, body: Json, on_event: OnChunk | None) -> Any:
    """Call the API's `create`. Gives the answer as JSON data, or passes a stream's events to `on_event`."""
    if style == "async" and not _bridge.is_async():
        return await _bridge.as_async(lambda: send(connection, style, path, body, on_event))
    api = await _client(connection, style)
    for name in _APIS[path].split("."):
        api = getattr(api, name)
    arguments = {key: value for key, value in body.items() if key in parameters_of(path)}
    if extra := {key: value for key, value in body.items() if key not in arguments}:
        arguments["extra_body"] = extra
    if (seconds := deadline.left()) < float("inf"):
        arguments["timeout"] = max(seconds, 0.001)
    with _as_our_errors():
        if style == "async":
            return await _a_call(api.create, arguments, on_event)
        return await _bridge.call(_call, api.create, arguments, on_event)


def _call(create: Any, arguments: Json, on_event: OnChunk | None) -> Any:
    answer = create(**arguments)
    if on_event is None or _is_whole(answer):
        return _whole(answer, on_event)
    try:
        for event in answer:
            _bridge.check_cancelled()
            _pass_on(as_json(event), on_event)
    finally:
        getattr(answer, "close", lambda: None)()
    return None


async def _a_call(create: Any, arguments: Json, on_event: OnChunk | None) -> Any:
    answer = create(**arguments)
    answer = await answer if inspect.isawaitable(answer) else answer
    if on_event is None or _is_whole(answer):
        return _whole(answer, on_event)
    try:
        async for event in answer:
            _pass_on(as_json(event), on_event)
    finally:
        if close := getattr(answer, "aclose", None) or getattr(answer, "close", None):
            await close()
    return None


def _pass_on(event: Json, on_event: OnChunk) -> None:
    on_event(event)
    if event.get("usage") and event.get("choices") == []:  # the SDK hides `[DONE]`, which comes next
        on_event(DONE)


def _is_whole(answer: object) -> bool:
    """A mock gives the same answer whether or not a stream was asked for."""
    return isinstance(answer, dict) or any(
        isinstance(getattr(answer, key, None), list) for key in ("choices", "output")
    )


def _whole(answer: object, on_event: OnChunk | None) -> Any:
    data = as_json(answer)
    if on_event:
        on_event(data)
        on_event(DONE)
    return data


@contextmanager
def _as_our_errors() -> Iterator[None]:
    """So that the one retry loop reads them like any other."""
    try:
        yield
    except (openai.APITimeoutError, httpx2.TimeoutException):
        raise TimeoutError from None
    except (openai.APIConnectionError, httpx2.TransportError) as error:
        raise unreachable(error) from None
    except openai.APIStatusError as error:
        headers = error.response.headers if isinstance(error.response, httpx2.Response) else {}
        status = next((code for code, kind in _ERRORS.items() if isinstance(error, kind)), error.status_code)
        raise refusal(status if isinstance(status, int) else 500, error.body or error.message, headers) from None
    except openai.APIError as error:
        raise error_in({"error": error.body or error.message}) from None
    except json.JSONDecodeError as error:
        raise BrokenAnswer(f"A piece of the answer is not JSON: {error.doc[:200]}") from None
