"""A model call as the attributes of OpenTelemetry's GenAI semantic conventions."""

from tertulia import events
from tertulia.messages import Json, text_of
from tertulia.tools import arguments_or_text

_PROVIDERS = {
    "azure": "azure.ai.openai", "google": "gcp.gemini", "gemini": "gcp.gemini", "bedrock": "aws.bedrock",
    "mistral": "mistral_ai", "openai": "openai",
}  # fmt: skip
_SETTINGS = {
    **{name: name for name in ("model", "temperature", "top_p", "top_k", "seed", "max_tokens", "stream")},
    **{name: name for name in ("frequency_penalty", "presence_penalty")},
    "max_completion_tokens": "max_tokens",
    "n": "choice.count",
}
_OUTPUT_TYPES = {"text": "text", "json_object": "json", "json_schema": "json"}


def of_request(call: events.ModelCalled | events.ModelFailed) -> Json:
    request, provider = call.request, call.provider.lower()
    stop, shape = request.get("stop"), request.get("response_format")
    return {
        "gen_ai.provider.name": next((name for key, name in _PROVIDERS.items() if provider.startswith(key)), provider),
        "gen_ai.agent.name": call.agent or None,
        **{f"gen_ai.request.{name}": request[key] for key, name in _SETTINGS.items() if key in request},
        "gen_ai.request.stop_sequences": [stop] if isinstance(stop, str) else stop,
        "gen_ai.output.type": _OUTPUT_TYPES.get(shape.get("type", "")) if isinstance(shape, dict) else shape and "json",
        "tertulia.purpose": call.purpose,
    }


def of_response(call: events.ModelCalled) -> Json:
    return {
        "gen_ai.response.id": call.response.get("id"),
        "gen_ai.response.model": call.usage.model,
        "gen_ai.response.finish_reasons": [choice.get("finish_reason") or "" for choice in call.response["choices"]],
        "gen_ai.usage.input_tokens": call.usage.prompt_tokens,
        "gen_ai.usage.output_tokens": call.usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": call.usage.reused_tokens or None,
        "tertulia.cached": call.usage.cached,
        "tertulia.cost_usd": call.usage.cost,
    }


def input_messages(request: Json) -> list[Json]:
    return [_message(message) for message in request.get("messages") or [{"content": request.get("prompt")}]]


def output_messages(response: Json) -> list[Json]:
    return [
        _message({"role": "assistant", **(choice.get("message") or {"content": choice.get("text")})})
        | {"finish_reason": choice.get("finish_reason") or ""}
        for choice in response["choices"]
    ]


def _message(message: Json) -> Json:
    role, text = message.get("role") or "user", text_of(message)
    if role in ("tool", "function"):
        result = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text}
        return {"role": "tool", "parts": [result]}
    parts: list[Json] = [{"type": "text", "content": text}] if text else []
    parts += [_call(call.get("id"), call.get("function") or {}) for call in message.get("tool_calls") or ()]
    if message.get("function_call"):
        parts.append(_call(None, message["function_call"]))
    return {"role": role, "parts": parts, **({"name": message["name"]} if message.get("name") else {})}


def _call(call_id: str | None, function: Json) -> Json:
    arguments = arguments_or_text(function.get("arguments"))
    return {"type": "tool_call", "id": call_id, "name": function.get("name"), "arguments": arguments}
