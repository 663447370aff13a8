"""OpenAI's Responses API. Each request carries the whole history, and nothing is stored unless `store` is set."""

from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models import profiles, turns
from tertulia.models.failures import error_in
from tertulia.models.providers import OnChunk, shapes
from tertulia.models.quirks import VIA_RESPONSES

_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
# Shared by a config list, and lacking here
_IGNORED = ("seed", "stream_options", "frequency_penalty", "presence_penalty", VIA_RESPONSES)


def body_for(request: Json) -> Json:
    """A chat-completions request in this API's form."""
    request = shapes.in_tool_style(request)
    body = {_RENAMED.get(key, key): value for key, value in request.items() if key not in _IGNORED}
    messages = shapes.with_text_roles(turns.without_name_fields(body.pop("messages")))
    messages = shapes.with_plain_calls(messages, r".{1,64}")
    body = {"store": False, **body}
    body["input"] = [item for message in messages for item in _items(message, body["store"])]
    if profiles.reasons(request) and not body["store"]:
        body["include"] = sorted({*body.get("include", ()), "reasoning.encrypted_content"})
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
    return body


def _flat(nested: Json, kind: str, **defaults: object) -> Json:
    return {"type": kind, **defaults, **nested[kind]} if kind in nested else nested


def _items(message: Json, is_stored: bool) -> list[Json]:
    content = message.get("content")
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    calls = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())]
    if output := message.get("blocks"):
        return _replayed(output, calls, is_stored)
    content = [*map(_part, content)] if isinstance(content, list) else content
    return [{"type": "message", "role": message["role"], "content": content}, *calls] if content else calls


def _replayed(output: list[Json], calls: list[Json], is_stored: bool) -> list[Json]:
    """An earlier output, in its order. The calls are the history's, whose ids and arguments are valid."""
    own_calls = iter(calls)
    items = [item | next(own_calls, {}) if item["type"] == "function_call" else item for item in output]
    thoughts = [item for item in items if item["type"] == "reasoning"]
    if is_stored or all(item.get("encrypted_content") or item.get("content") for item in thoughts):
        return items
    # The server has kept nothing under these ids, and would refuse an item that came without its reasoning.
    said = [item for item in items if item["type"] in ("message", "function_call")]
    return [{key: value for key, value in item.items() if key != "id"} for item in said]


def _part(part: Json) -> Json:
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else part


class ResponsesEvents:
    """Turns a stream's events into chunks: the text as it comes, and all else from the closing event."""

    def __init__(self, on_chunk: OnChunk) -> None:
        self._on_chunk = on_chunk
        self._streamed: set[str | None] = set()  # the messages whose text has been passed on

    def add(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            gap = "\n\n" if self._streamed and event.get("item_id") not in self._streamed else ""
            self._streamed.add(event.get("item_id"))
            self._on_chunk(shapes.text_chunk(gap + (event.get("delta") or "")))
        elif kind in ("response.completed", "response.incomplete", "response.failed") or "output" in event:
            self._on_chunk(shapes.closing_chunk(completion(event.get("response", event)), bool(self._streamed)))
        elif kind == "error" or event.get("error"):
            raise error_in(event)


def completion(response: Json) -> Json:
    """A response as a `chat.completion`."""
    try:
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            raise error_in({"error": response.get("error") or "The response failed."})
        message, used = _message(response["output"]), response.get("usage")
        cut = (response.get("incomplete_details") or {}).get("reason")
    except (KeyError, AttributeError, TypeError):
        raise ModelError("The answer is not from a Responses API. Check base_url and api_type.") from None
    ending = cut or ("length" if response.get("status") == "incomplete" else None)
    usage = used and shapes.usage(used["input_tokens"], used["output_tokens"], **used.get("input_tokens_details") or {})
    whole = shapes.completion(response.get("id"), response.get("model"), message, ending, usage)
    return whole | {"created": int(response.get("created_at") or 0)}


def _message(output: list[Json]) -> Json:
    said = [item["content"] for item in output if item["type"] == "message"]
    parts = [part for content in said for part in content]
    texts = ("".join(part.get("text") or "" for part in content) for content in said)
    has_reasoning = any(item["type"] == "reasoning" or item.get("phase") for item in output)
    return shapes.message(
        "\n\n".join(filter(None, texts)),
        [
            shapes.call(one["call_id"], one["name"], one["arguments"])
            for one in output
            if one["type"] == "function_call"
        ],
        refusal="".join(part.get("refusal") or "" for part in parts),
        citations=[note for part in parts for note in part.get("annotations") or ()],
        container_id=next((item["container_id"] for item in reversed(output) if item.get("container_id")), None),
        blocks=has_reasoning and [_as_input(item) for item in output],
    )


def _as_input(item: Json) -> Json:
    has_no_status = item["type"] == "reasoning"  # which the API gives, and then refuses
    return {key: value for key, value in item.items() if value is not None and not (has_no_status and key == "status")}
