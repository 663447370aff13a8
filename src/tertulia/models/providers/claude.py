"""Claude's Messages API, at Anthropic or on Vertex AI, through Anthropic's SDK."""

import json
import re
from contextlib import suppress
from typing import Any

from tertulia.errors import require
from tertulia.messages import Json
from tertulia.models import profiles
from tertulia.models.failures import BrokenAnswer
from tertulia.models.providers import OnChunk, shapes
from tertulia.models.providers.vendor import Link, VendorProvider, on_sdk_loop, read_stream

_REPLY_TOKENS, _THINKING_TOKENS = 8192, 24_000  # the API has no default for max_tokens, which covers both
_TRANSLATED = (
    "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "stop",
    "cache_control", "stream", "stream_options",
)  # fmt: skip
_ON_VERTEX = {"gcp_project_id": "project_id", "gcp_region": "region", "gcp_auth_token": "access_token"}
_HAS_NO_ADAPTIVE_THINKING = re.compile(r"claude-(3|[a-z]+-4([-.][0-5]\b|-\d{8}))")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}  # any higher effort gets _THINKING_TOKENS


class Claude(VendorProvider):
    def __init__(self, settings: Json) -> None:
        self._is_on_vertex = bool(settings.get("gcp_project_id") and not settings.get("api_key"))
        if self._is_on_vertex:
            super().__init__("vertexaianthropic", Link.of(settings, (), "", url_suffix=""))
        else:
            super().__init__("anthropic", Link.of(settings, ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"))
            self.link.require_key("ANTHROPIC_API_KEY")
        self.traits = self.traits._replace(caches_prompts=lambda model: True)

    def _new_client(self) -> Any:
        link, sdk = self.link, require("anthropic", "anthropic")
        if not self._is_on_vertex:
            return sdk.AsyncAnthropic(api_key=link.key, base_url=link.url, **link.client_options())
        require("google.auth", "gemini")
        place = {new: link.settings[old] for old, new in _ON_VERTEX.items() if link.settings.get(old)}
        return sdk.AsyncAnthropicVertex(base_url=link.url, **place, **link.client_options())

    async def _complete(self, client: Any, request: Json) -> Json:
        arguments = self._arguments(request)
        answer = await on_sdk_loop(lambda: client.messages.create(**arguments))
        if not isinstance(getattr(answer, "content", None), list):
            raise BrokenAnswer(f"The answer is not a message from Claude: {str(answer)[:200]}")
        return _completion(answer.to_dict(mode="json", warnings=False))

    async def _stream(self, client: Any, request: Json, on_chunk: OnChunk) -> None:
        arguments, events = self._arguments(request), _Events(on_chunk)
        await read_stream(
            lambda: client.messages.create(**arguments, stream=True),
            lambda event: events.add(event.to_dict(mode="json", warnings=False)),
        )

    def _arguments(self, request: Json) -> Json:
        settings = self.link.settings
        body = _body(shapes.prepared_to_alternate(request, settings))
        # Without a timeout of the call's own, the SDK refuses a large max_tokens.
        return {**body, "extra_body": settings.get("extra_body"), "timeout": self.link.timeout}


connect = Claude


def _body(request: Json) -> Json:
    request = shapes.with_json_by_instruction(request)
    body = {key: value for key, value in request.items() if key not in (*_TRANSLATED, *shapes.OPENAI_ONLY)}
    system, turns = shapes.as_block_turns(request["messages"], _blocks)
    if cache := request.get("cache_control"):
        for blocks in shapes.cache_points(system, turns):
            blocks[-1] = {**blocks[-1], "cache_control": cache if isinstance(cache, dict) else {"type": "ephemeral"}}
    optional = {"system": system, "stop_sequences": request.get("stop"), **_tools(request)}
    body |= {"messages": turns, **{key: value for key, value in optional.items() if value}}
    body = thinking_for(request) | body
    if schema := request.get("response_format", {}).get("json_schema", {}).get("schema"):
        strict = require("anthropic", "anthropic").transform_schema(schema)
        body["output_config"] = {**body.get("output_config", {}), "format": {"type": "json_schema", "schema": strict}}
    thinking = body.get("thinking", {}).get("budget_tokens") or _THINKING_TOKENS * profiles.reasons(request)
    return {"max_tokens": _REPLY_TOKENS + thinking, **body}


def thinking_for(request: Json) -> Json:
    """`reasoning_effort` in Claude's terms."""
    effort = request.get("reasoning_effort")
    if effort in (None, "auto"):
        return {}
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if _HAS_NO_ADAPTIVE_THINKING.search(request["model"]):
        most = max(_BUDGETS["minimal"], request.get("max_tokens", 2 * _THINKING_TOKENS) // 2)
        return {"thinking": {"type": "enabled", "budget_tokens": min(_BUDGETS.get(effort, _THINKING_TOKENS), most)}}
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low" if effort == "minimal" else effort}}


def _tools(request: Json) -> Json:
    def tool(given: Json) -> Json:
        if "function" not in given:  # one of Claude's own
            return given
        rest = {key: value for key, value in given["function"].items() if key != "parameters" and value}
        return {**rest, "input_schema": {"type": "object", **(given["function"].get("parameters") or {})}}

    choice = request.get("tool_choice")
    if isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    elif choice and "function" in choice:
        choice = {"type": "tool", "name": choice["function"]["name"]}
    if request.get("parallel_tool_calls") is False and choice != {"type": "none"}:
        choice = {"type": "auto", **(choice or {}), "disable_parallel_tool_use": True}
    return {"tools": [*map(tool, request.get("tools", ()))], "tool_choice": choice}


def _blocks(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
    uses = [
        {
            "type": "tool_use",
            "id": c["id"],
            "name": c["function"]["name"],
            "input": json.loads(c["function"]["arguments"]),
        }
        for c in message.get("tool_calls", ())
    ]
    if earlier := message.get("blocks"):
        return shapes.with_calls_replaced(earlier, uses, lambda block: block["type"] == "tool_use")
    return [*map(_part, shapes.filled_parts(message)), *uses]


def _part(part: Json) -> Json:
    if part.get("type") == "image_url":
        return {"type": "image", "source": _source(part["image_url"]["url"])}
    if part.get("type") == "file" and "file_data" in part["file"]:
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    return part


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    media_type, data = shapes.split_data_uri(url)
    return {"type": "base64", "media_type": media_type, "data": data}


def _completion(answer: Json) -> Json:
    blocks = [block for block in answer["content"] if block.get("text") != ""]  # which it would refuse to take back
    has_thinking = any("thinking" in block["type"] for block in blocks)
    explanation = (answer.get("stop_details") or {}).get("explanation")
    message = shapes.message(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        [shapes.call(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        blocks=has_thinking and [{key: value for key, value in b.items() if value is not None} for b in blocks],
        refusal=answer.get("stop_reason") == "refusal" and explanation,
    )
    used = answer.get("usage") or {}
    read, written = used.get("cache_read_input_tokens") or 0, used.get("cache_creation_input_tokens") or 0
    usage = shapes.usage(
        (used.get("input_tokens") or 0) + read + written,
        used.get("output_tokens") or 0,
        cached_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=(used.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
    )
    return shapes.completion(answer.get("id"), answer.get("model"), message, answer.get("stop_reason"), usage)


class _Events:
    """Passes on a stream's text as it comes, and the rest once the message has stopped."""

    def __init__(self, on_chunk: OnChunk) -> None:
        self._on_chunk = on_chunk
        self._answer: Json = {"usage": {}}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}  # by block and field

    def add(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self._answer |= event["message"]
        elif kind == "content_block_start":
            self._blocks[event["index"]] = event["content_block"]
            if text := event["content_block"].get("text"):
                self._on_chunk(shapes.text_chunk(text))
        elif kind == "content_block_delta":
            self._add_delta(event["index"], event["delta"])
        elif kind == "message_delta":
            counted = {key: value for key, value in event.get("usage", {}).items() if value}
            self._answer |= {**event["delta"], "usage": self._answer["usage"] | counted}
        elif kind == "message_stop":
            self._on_chunk(shapes.closing_chunk(_completion(self._whole()), is_text_sent=True))

    def _add_delta(self, index: int, delta: Json) -> None:
        for field in ("text", "thinking", "signature", "partial_json"):
            if delta.get(field):
                self._pieces.setdefault((index, field), []).append(delta[field])
        if delta.get("text"):
            self._on_chunk(shapes.text_chunk(delta["text"]))

    def _whole(self) -> Json:
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if field == "partial_json":
                block["input"] = text  # as it stays, if the token limit has cut it off
                with suppress(ValueError):
                    block["input"] = json.loads(text)
            else:
                block[field] = (block.get(field) or "") + text
        return {**self._answer, "content": [*self._blocks.values()]}
