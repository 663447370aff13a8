"""OpenAI's Responses API. Each request carries the whole history, and nothing is stored unless `store` is set."""

from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models import quirks
from tertulia.models.failures import ProviderError, Unreachable
from tertulia.models.providers import OnChunk, shapes
from tertulia.models.providers.openai_api import OpenAICompatible, sdk_keys

_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
_IGNORED = ("seed", "stream_options", "frequency_penalty", "presence_penalty")  # shared by a list, and lacking here


class Responses(OpenAICompatible):
    async def complete(self, request: Json) -> Json:
        response = await self.post("/responses", self._body(request))
        try:
            return _completion(response)
        except (KeyError, AttributeError):
            raise ModelError("The answer is not from a Responses API. Check base_url and api_type.") from None

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        streamed: set[str] = set()  # the messages whose text has been passed on
        ended = False

        def on_event(event: Json) -> None:
            nonlocal ended
            kind = event.get("type")
            if kind == "response.output_text.delta":
                gap = "\n\n" if streamed and event["item_id"] not in streamed else ""
                streamed.add(event["item_id"])
                on_chunk({"choices": [{"delta": {"content": gap + event["delta"]}}]})
            elif kind in ("response.completed", "response.incomplete", "response.failed"):
                whole, ended = _completion(event["response"]), True
                choice = whole["choices"][0]
                rest = {**choice["message"], "content": None} if streamed else choice["message"]
                on_chunk({**whole, "choices": [{"delta": rest, "finish_reason": choice["finish_reason"]}]})
            elif kind == "error":
                raise _failure(event)

        await self.post_for_events("/responses", self._body(request), on_event)
        if not ended:
            raise Unreachable("The stream broke off.")

    def _body(self, request: Json) -> Json:
        request = quirks.adapted(shapes.in_tool_style(request), ["no_names"], ())
        body = {_RENAMED.get(key, key): value for key, value in request.items() if key not in _IGNORED}
        messages = shapes.with_plain_calls(shapes.with_text_roles(body.pop("messages")), r".{1,64}")
        body = {"store": False, **body, "input": [item for message in messages for item in _items(message)]}
        if "tools" in body:
            # Unlike the chat API, this one takes a schema as strict unless told otherwise.
            body["tools"] = [_flat(tool, "function", strict=False, parameters=None) for tool in body["tools"]]
        if isinstance(body.get("tool_choice"), dict):
            body["tool_choice"] = _flat(body["tool_choice"], "function")
        if wanted := body.pop("response_format", None):
            body["text"] = {**body.get("text", {}), "format": _flat(wanted, "json_schema", name="reply")}
        if verbosity := body.pop("verbosity", None):
            body["text"] = {**body.get("text", {}), "verbosity": verbosity}
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {**body.get("reasoning", {}), "effort": effort}
        if body.get("n") == 1:
            del body["n"]
        if unknown := sorted(body.keys() - sdk_keys("responses.Responses")):
            raise TypeError(f"llm_config has keys that the Responses API lacks: {', '.join(unknown)}.")
        return body | self.extra_body


connect = Responses


def _flat(nested: Json, kind: str, **defaults: object) -> Json:
    return {"type": kind, **defaults, **nested[kind]} if kind in nested else nested


def _items(message: Json) -> list[Json]:
    content = message.get("content")
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    said = {"role": message["role"], "content": [*map(_part, content)] if isinstance(content, list) else content}
    calls = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())]
    return [said, *calls] if content else calls


def _part(part: Json) -> Json:
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else part


def _failure(error: Json) -> ProviderError:
    status = {"server_error": 500, "rate_limit_exceeded": 429}.get(error.get("code") or "", 400)
    return ProviderError(error.get("message") or "The response failed.", status, error.get("code"))


def _completion(response: Json) -> Json:
    if response.get("error") or response.get("status") == "failed":
        raise _failure(response.get("error") or {})
    output = response["output"]
    said = [item["content"] for item in output if item["type"] == "message"]
    parts = [part for content in said for part in content]
    texts = ("".join(part.get("text", "") for part in content) for content in said)
    calls = [
        {"id": item["call_id"], "type": "function", "function": {"name": item["name"], "arguments": item["arguments"]}}
        for item in output
        if item["type"] == "function_call"
    ]
    optional = {
        "tool_calls": calls,
        "refusal": "".join(part.get("refusal", "") for part in parts),
        "citations": [note for part in parts for note in part.get("annotations") or ()],
        "container_id": next((item["container_id"] for item in reversed(output) if item.get("container_id")), None),
    }
    content = "\n\n".join(filter(None, texts)) or (None if calls or optional["refusal"] else "")
    message = {"role": "assistant", "content": content, **{key: value for key, value in optional.items() if value}}
    cut = (response.get("incomplete_details") or {}).get("reason")
    ending = {"max_output_tokens": "length"}.get(cut or "", cut) or ("tool_calls" if calls else "stop")
    used = response.get("usage")
    return {
        "id": response.get("id"),
        "object": "chat.completion",
        "created": int(response.get("created_at") or 0),
        "model": response.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": used and {
            "prompt_tokens": used["input_tokens"],
            "completion_tokens": used["output_tokens"],
            "total_tokens": used["input_tokens"] + used["output_tokens"],
            "prompt_tokens_details": {"cached_tokens": (used.get("input_tokens_details") or {}).get("cached_tokens")},
        },
    }  # fmt: skip
