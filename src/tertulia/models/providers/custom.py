"""Users' own backends, named by `model_client_cls`."""

from typing import Any, Protocol

from tertulia import _bridge
from tertulia.messages import Json, plain
from tertulia.models.providers import OnChunk


class ModelClient(Protocol):
    """What a class given to `register_model_client` supplies."""

    RESPONSE_USAGE_KEYS: list[str] = ["prompt_tokens", "completion_tokens", "total_tokens", "cost", "model"]

    def create(self, params: Json) -> Any: ...

    def message_retrieval(self, response: Any) -> list[Any]: ...

    def cost(self, response: Any) -> float: ...

    @staticmethod
    def get_usage(response: Any) -> Json: ...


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
            choices=[{"index": i, "finish_reason": "stop", "message": as_message(r)} for i, r in enumerate(replies)],
            usage={key: usage.get(key) or 0 for key in ("prompt_tokens", "completion_tokens", "total_tokens")},
            usd=response.cost or 0.0,
        )
        translated.original = response
        return translated

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        raise NotImplementedError("A custom client streams by itself, inside create().")


def as_message(reply: Any) -> Json:
    """Text, a dict or any message object, as a dict."""
    if reply is None or isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    return {"role": "assistant", **_as_json(reply)}


def _as_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, dict) or hasattr(value, "__dict__"):
        return {key: _as_json(item) for key, item in (value if isinstance(value, dict) else vars(value)).items()}
    return value
