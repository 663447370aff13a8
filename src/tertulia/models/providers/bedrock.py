"""Amazon Bedrock's Converse API, through boto3."""

import json
import os
import re
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from tertulia import _bridge
from tertulia.errors import ConfigError, require
from tertulia.messages import Json
from tertulia.models import images
from tertulia.models.failures import BrokenAnswer
from tertulia.models.providers import OnChunk, sdk_errors, shapes
from tertulia.models.providers.claude import thinking_for
from tertulia.models.providers.vendor import Link, VendorProvider

_INFERENCE = {
    "max_tokens": "maxTokens", "maxTokens": "maxTokens", "temperature": "temperature", "top_p": "topP", "topP": "topP",
    "stop": "stopSequences",
}  # fmt: skip
_FOR_THE_MODEL = ("top_k", "k", "thinking", "reasoning_effort")
_TRANSLATED = (
    *_INFERENCE, *_FOR_THE_MODEL, "model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format",
    "cache_control", "stream", "stream_options",
)  # fmt: skip
_CACHES_PROMPTS = re.compile(r"claude-(3-7|3-5-haiku|[a-z]+-[4-9])")


class Bedrock(VendorProvider):
    def __init__(self, settings: Json) -> None:
        super().__init__(
            "bedrock", Link.of(settings, ("AWS_BEARER_TOKEN_BEDROCK",), "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
        )
        self.traits = self.traits._replace(caches_prompts=lambda model: bool(_CACHES_PROMPTS.search(model)))

    def _new_client(self) -> Any:
        link, account = self.link, _account(self.link.settings)
        bearer = None if account else link.key
        region = link.settings.get("aws_region") or os.environ.get("AWS_REGION")
        session = require("boto3", "bedrock").Session(region_name=region, **account)
        config = require("botocore.config", "bedrock").Config(
            connect_timeout=link.timeout,
            read_timeout=link.timeout,
            retries={"total_max_attempts": 1},
            max_pool_connections=1_000,
            signature_version=require("botocore", "bedrock").UNSIGNED if bearer else "v4",
        )
        client = session.client("bedrock-runtime", endpoint_url=link.url, config=config)
        if bearer:
            header = {"Authorization": f"Bearer {bearer}"}
            client.meta.events.register("before-send", lambda request, **_: request.headers.update(header))
        elif session.get_credentials() is None:
            raise ConfigError(
                'No credentials were found. Give "aws_access_key" and "aws_secret_key", or log in to AWS.'
            )
        return client

    async def _complete(self, client: Any, request: Json) -> Json:
        body = await self._body(request)
        with sdk_errors.as_ours():
            answer = await _bridge.call(client.converse, **body)
        if "message" not in answer.get("output", {}):
            raise BrokenAnswer("The answer holds no message.")
        return _completion(answer["output"]["message"]["content"], answer, request["model"])

    async def _stream(self, client: Any, request: Json, on_chunk: OnChunk) -> None:
        await _bridge.call(_read_stream, _events(client, await self._body(request)), request["model"], on_chunk)

    async def _body(self, request: Json) -> Json:
        call_ids = r"[A-Za-z0-9_-]{1,64}" if "claude" in request["model"] else r"[A-Za-z0-9_.:-]{1,64}"
        request = shapes.with_json_by_instruction(shapes.prepared_to_alternate(request, self.link.settings, call_ids))
        await images.embed(request["messages"])
        return _body(request) | (self.link.settings.get("extra_body") or {})


connect = Bedrock


def _account(settings: Json) -> Json:
    """The credentials that the entry names. With none, a bearer key or AWS's usual chain applies."""
    if profile := settings.get("aws_profile_name"):
        return {"profile_name": profile}
    names = ("aws_access_key", "aws_secret_key", "aws_session_token")
    key, secret, token = (settings.get(name) or os.environ.get(name.upper()) for name in names)
    if settings.get("aws_access_key"):  # a session's token belongs to the keys that came with it
        token = settings.get("aws_session_token")
    return {"aws_access_key_id": key, "aws_secret_access_key": secret, "aws_session_token": token} if key else {}


def _body(request: Json) -> Json:
    system, turns = shapes.as_block_turns(request["messages"], _blocks)
    if cache := request.get("cache_control"):
        lifetime = {"ttl": cache["ttl"]} if isinstance(cache, dict) and "ttl" in cache else {}
        for blocks in shapes.cache_points(system, turns):
            blocks.append({"cachePoint": {"type": "default", **lifetime}})
    for_the_model = {key: request[key] for key in _FOR_THE_MODEL if key in request}
    if "claude" in request["model"] and for_the_model.pop("reasoning_effort", None):
        for_the_model = thinking_for(request) | for_the_model
    own = {key: value for key, value in request.items() if key not in (*_TRANSLATED, *shapes.OPENAI_ONLY)}
    optional = {
        "system": system,
        "inferenceConfig": {new: request[old] for old, new in _INFERENCE.items() if old in request},
        "toolConfig": _tool_config(request),
        "outputConfig": _output_config(request.get("response_format", {}).get("json_schema")),
        "additionalModelRequestFields": for_the_model | own.pop("additionalModelRequestFields", {}),
    }
    return {"modelId": request["model"], "messages": turns, **{k: v for k, v in optional.items() if v}, **own}


def _tool_config(request: Json) -> Json | None:
    def tool(given: Json) -> Json:
        if "function" not in given:
            return given
        function = given["function"]
        schema = {"json": {"type": "object", **(function.get("parameters") or {})}}
        described = {"description": function["description"]} if function.get("description") else {}
        return {"toolSpec": {"name": function["name"], **described, "inputSchema": schema}}

    if "tools" not in request:
        return None
    config: Json = {"tools": [*map(tool, request["tools"])]}
    choice = request.get("tool_choice")
    if isinstance(choice, dict):
        config["toolChoice"] = {"tool": {"name": choice["function"]["name"]}} if "function" in choice else choice
    elif choice in ("required", "any"):
        config["toolChoice"] = {"any": {}}
    return config


def _output_config(wanted: Json | None) -> Json | None:
    if not wanted:
        return None
    schema = {"name": wanted.get("name", "reply"), "schema": json.dumps(wanted["schema"])}
    return {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}


def _blocks(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"toolResult": {"toolUseId": message["tool_call_id"], "content": [{"text": message["content"]}]}}]
    uses = [
        {
            "toolUse": {
                "toolUseId": c["id"],
                "name": c["function"]["name"],
                "input": json.loads(c["function"]["arguments"]),
            }
        }
        for c in message.get("tool_calls", ())
    ]
    if earlier := message.get("blocks"):
        decoded = [_with_redacted(block, b64decode) for block in earlier]
        return shapes.with_calls_replaced(decoded, uses, lambda block: "toolUse" in block)
    return [*map(_part, shapes.filled_parts(message)), *uses]


def _part(part: Json) -> Json:
    if part.get("type") != "image_url":
        return {"text": part["text"]} if "text" in part else part
    media_type, data = shapes.split_data_uri(part["image_url"]["url"])
    return {"image": {"format": media_type.removeprefix("image/"), "source": {"bytes": b64decode(data)}}}


def _with_redacted(block: Json, convert: Any) -> Json:
    """Redacted reasoning is bytes to boto3, and base64 in a history."""
    redacted = block.get("reasoningContent", {}).get("redactedContent")
    return block if redacted is None else {"reasoningContent": {"redactedContent": convert(redacted)}}


def _completion(content: list[Json], answer: Json, model: str) -> Json:
    blocks = [b for b in content if b.get("text", "").strip() or b.keys() & {"toolUse", "reasoningContent"}]
    uses = [block["toolUse"] for block in blocks if "toolUse" in block]
    has_reasoning = any("reasoningContent" in block for block in blocks)
    message = shapes.message(
        "".join(block.get("text", "") for block in content),
        [shapes.call(use["toolUseId"], use["name"], use.get("input") or {}) for use in uses],
        blocks=has_reasoning and [_with_redacted(block, lambda data: b64encode(data).decode()) for block in blocks],
    )
    used = answer.get("usage") or {}
    read, written = used.get("cacheReadInputTokens", 0), used.get("cacheWriteInputTokens", 0)
    usage = used and shapes.usage(
        used["inputTokens"] + read + written,
        used["outputTokens"],
        cached_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=sum(one["inputTokens"] for one in used.get("cacheDetails", ()) if one["ttl"] == "1h"),
    )
    return shapes.completion(None, model, message, answer.get("stopReason"), usage)


def _events(client: Any, body: Json) -> Iterator[Json]:
    with sdk_errors.as_ours(), closing(client.converse_stream(**body)["stream"]) as stream:
        yield from stream


def _read_stream(events: Iterator[Json], model: str, on_chunk: OnChunk) -> None:
    """Pass on the text as it comes, and the rest once the message has stopped. It blocks."""
    deltas: dict[int, list[Json]] = defaultdict(list)
    answer: Json = {}
    for event in events:
        _bridge.check_cancelled()
        answer |= event.get("messageStop", {}) | event.get("metadata", {})
        if part := event.get("contentBlockStart") or event.get("contentBlockDelta"):
            delta = part.get("start") or part.get("delta") or {}
            deltas[part["contentBlockIndex"]].append(delta)
            if delta.get("text"):
                on_chunk(shapes.text_chunk(delta["text"]))
    if "stopReason" in answer:
        content = [block for pieces in deltas.values() for block in _joined(pieces)]
        on_chunk(shapes.closing_chunk(_completion(content, answer, model), is_text_sent=True))


def _joined(deltas: list[Json]) -> Iterator[Json]:
    """The block that these deltas make up."""
    if thoughts := [delta["reasoningContent"] for delta in deltas if "reasoningContent" in delta]:
        text, signature = ("".join(one.get(field, "") for one in thoughts) for field in ("text", "signature"))
        if redacted := b"".join(one.get("redactedContent", b"") for one in thoughts):
            yield {"reasoningContent": {"redactedContent": redacted}}
        else:
            yield {
                "reasoningContent": {"reasoningText": {"text": text, **({"signature": signature} if signature else {})}}
            }
    if text := "".join(delta.get("text", "") for delta in deltas):
        yield {"text": text}
    if uses := [delta["toolUse"] for delta in deltas if "toolUse" in delta]:
        yield {"toolUse": {**uses[0], "input": "".join(use.get("input", "") for use in uses)}}
