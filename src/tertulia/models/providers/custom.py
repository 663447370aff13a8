"""Users' own backends, named by `model_client_cls`."""

from contextlib import suppress
from typing import Any, Protocol

from tertulia import _bridge
from tertulia.messages import Json, plain
from tertulia.models.providers import OnChunk


class ModelClient(Protocol):
    """What a class given to `register_model_client` supplies. It is built with its entry's settings."""

    RESPONSE_USAGE_KEYS: list[str] = ["prompt_tokens", "completion_tokens", "total_tokens", "cost", "model"]

    def create(self, params: Json) -> Any:
        """Answer the request in `params`, which has `messages` and the entry's settings, with any object."""

    def message_retrieval(self, response: Any) -> list[Any]:
        """The text, or the message with calls, of each choice in `response`."""

    def cost(self, response: Any) -> float:
        """What `response` cost, in dollars."""

    @staticmethod
    def get_usage(response: Any) -> Json:
        """The figures of `response`, under the `RESPONSE_USAGE_KEYS`."""


class Translated(dict[str, Any]):
    """A `chat.completion` that keeps the backend's own response, for callers of `create`."""

    original: Any


class Custom:
    def __init__(self, client: ModelClient) -> None:
        self.client, self.endpoint = client, type(client).__qualname__

    async def complete(self, request: Json) -> Json:
        response = await _bridge.call(self.client.create, plain(request))
        response.cost = self.client.cost(response)
        replies = self.client.message_retrieval(response)
        response.message_retrieval_function = self.client.message_retrieval
        usage = self.client.get_usage(response) or {}
        translated = Translated(
            object="chat.completion",
            model=usage.get("model") or request.get("model") or self.endpoint,
            choices=[
                {"index": index, "finish_reason": _finish_reason(response, index), "message": as_message(reply)}
                for index, reply in enumerate(replies)
            ],
            usage={key: usage.get(key) or 0 for key in ("prompt_tokens", "completion_tokens", "total_tokens")},
            usd=response.cost or 0.0,
        )
        translated.original = response
        return translated

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        raise NotImplementedError("A custom client streams by itself, inside create().")


def _finish_reason(response: Any, index: int) -> str:
    """A backend need not say how its reply ended."""
    with suppress(AttributeError, LookupError, TypeError):
        if isinstance(given := response.choices[index].finish_reason, str):
            return given
    return "stop"


def as_message(reply: Any) -> Json:
    """Text, a dict or any message object, as a dict."""
    if reply is None or isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    return {"role": "assistant", **as_json(reply)}


def is_sdk_object(value: object) -> bool:
    """Whether it is one of the OpenAI SDK's responses, and no mock of one."""
    return type(value).__module__.startswith("openai.types.")


def as_json(value: Any) -> Any:
    """A response or any part of one as JSON data: an SDK's object, a plain one, or what was set on a mock."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if is_sdk_object(value):
        return value.to_dict(mode="json", warnings=False)
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json")
    if type(value).__module__ == "unittest.mock":
        return _from_mock(value)
    return as_json(vars(value)) if hasattr(value, "__dict__") and not isinstance(value, str) else value


def _from_mock(mock: Any, name: str = "") -> Json:
    fields = _MOCKED.get(name) or [field for names in _MOCKED.values() for field in names]
    found = {}
    for field in fields:
        value = getattr(mock, field, None)
        if type(value).__module__ != "unittest.mock":
            found[field] = as_json(value)
        elif field in _MOCKED and field != name:  # a mock makes up whatever is asked of it, and that holds nothing
            found[field] = _from_mock(value, field)
    return {field: value for field, value in found.items() if value not in (None, {})}


_MOCKED = {
    "response": ("id", "model", "choices", "usage", "finish_reason", "message", "delta", "function"),
    "usage": ("prompt_tokens", "completion_tokens", "total_tokens"),
    "message": ("content", "tool_calls", "refusal"),
    "delta": ("content", "tool_calls"),
    "function": ("name", "arguments"),
}
