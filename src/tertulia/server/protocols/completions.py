"""The whole team as one model, for any OpenAI client."""

import json
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, Field

from tertulia import usage
from tertulia.messages import Json
from tertulia.runtime.service import Service
from tertulia.server.access import Calling, RetryKey, Serving, sender
from tertulia.server.conversations import event_stream
from tertulia.server.protocols import requests, updates
from tertulia.server.protocols.requests import ClientMessage
from tertulia.server.shapes import JsonResponse, status_of
from tertulia.store.refusals import Invalid, Refusal

router = APIRouter(prefix="/v1", tags=["As one model"])

_Named = Annotated[
    str | None, Header(alias="X-Conversation-Id", description="A conversation's id, or any name of your own for one.")
]


class _Message(BaseModel):
    role: str
    content: str | list[dict[str, Any]] | None = None


class CompletionRequest(BaseModel):
    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None


class ModelList(BaseModel):
    object: str = "list"
    data: list[dict[str, Any]] = Field(description="One entry, whose `id` is the team's name.")


class Completion(BaseModel):
    id: str
    object: str = "chat.completion"
    created: int
    model: str
    choices: list[dict[str, Any]] = Field(description="One, with `message` and `finish_reason`, as OpenAI gives them.")
    usage: dict[str, int] = Field(description="The whole team's tokens.")


def error_body(message: str, status: int) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


@router.get("/models", response_model=ModelList)
async def models(_: Calling, service: Serving) -> JsonResponse:
    """The team."""
    return JsonResponse(
        {"object": "list", "data": [{"id": service.name, "object": "model", "created": 0, "owned_by": "tertulia"}]}
    )


def _body_schema() -> Json:
    schema = CompletionRequest.model_json_schema()
    schema["properties"]["messages"]["items"] = schema.pop("$defs")["_Message"]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post("/chat/completions", response_model=Completion, openapi_extra=_body_schema())
async def complete(
    http: Request, caller: Calling, service: Serving, key: RetryKey = None, conversation: _Named = None
) -> Response:
    """Answer the last message. An exchange that goes on from an earlier one stays in its conversation."""
    request = await requests.read_body(http, CompletionRequest)
    messages = [*map(_client_message, request.messages)]
    head = {"id": "chatcmpl-housekeeping", "created": int(time.time()), "model": service.name}
    if text := _housekeeping_reply(messages):
        result = {"status": "done", "text": text}
        if not request.stream:
            return _whole(head, result, {})
        return _streamed(service, _at_once(updates.Text(1, text), updates.Ended(result)), head, request, {})
    accepted = await requests.send(service, sender(http), caller.name, messages, conversation, key)
    head["id"] = f"chatcmpl-{accepted.conversation}-{accepted.turn}"
    # A client that sent a failed turn again by itself would spend on it again.
    headers = {"X-Conversation-Id": accepted.conversation, "X-Should-Retry": "false"}
    if request.stream:
        return _streamed(service, updates.follow(service, accepted), head, request, headers)
    try:
        result = await service.result(accepted.conversation, accepted.turn)
    except Refusal as refusal:
        return JsonResponse(error_body(str(refusal), 503), 503, headers)
    await service.mark_question_seen(accepted.conversation, result)
    return _whole(head, result, headers)


def _client_message(given: _Message) -> ClientMessage:
    parts = given.content if isinstance(given.content, list) else [{"text": given.content or ""}]
    message = ClientMessage(given.role, "\n".join(part["text"] for part in parts if isinstance(part.get("text"), str)))
    for part in parts:
        match part:
            case {"text": str()}:
                pass
            case {"image_url": {"url": str(url)}} | {"image_url": str(url)}:
                message.add_encoded_file(url)
            case {"file": {"file_data": str(data), **more}}:
                message.add_encoded_file(data, name=str(more.get("filename") or ""))
            case _:
                raise Invalid("Each part of a message must be text, an image_url, or a file with its file_data.")
    return message


def _housekeeping_reply(messages: Iterable[ClientMessage]) -> str | None:
    """Open WebUI asks its model for a chat's title, tags and follow-ups. The team would take each for a task."""
    said = [message.text for message in messages if message.role != "system"]
    if len(said) != 1 or not said[0].startswith("### Task:") or "<chat_history>" not in said[0]:
        return None
    opening = re.search(r"^USER: (.*)", said[0].rpartition("<chat_history>")[2], re.MULTILINE)
    title = " ".join(opening[1][:200].split()[:8]) if opening else ""
    return json.dumps({"title": title, "tags": [], "follow_ups": [], "queries": [], "text": ""})


async def _at_once(*all_updates: Any) -> AsyncGenerator[Any, None]:
    for update in all_updates:
        yield update


def _whole(head: Json, result: Json, headers: dict[str, str]) -> JsonResponse:
    if result["status"] == "failed":
        return JsonResponse(error_body(result["detail"], 500), status_of(result), headers)
    message = {"role": "assistant", "content": updates.wording(result)}
    choice = {"index": 0, "message": message, "finish_reason": _reason(result)}
    return JsonResponse(
        {**head, "object": "chat.completion", "choices": [choice], "usage": _usage(result)}, 200, headers
    )


def _streamed(
    service: Service, turn: AsyncGenerator[Any, None], head: Json, request: CompletionRequest, headers: dict[str, str]
) -> Response:
    chunks = _chunks(turn, head, bool((request.stream_options or {}).get("include_usage")))
    response = event_stream(service, ({"data": data} async for data in chunks))
    response.headers.update(headers)
    return response


async def _chunks(turn: AsyncGenerator[Any, None], head: Json, with_usage: bool) -> AsyncIterator[str]:
    def chunk(delta: Json, finish_reason: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return json.dumps({**head, "object": "chat.completion.chunk", "choices": choices, **more})

    yield chunk({"role": "assistant", "content": ""})
    message, result = 1, Json()
    async with aclosing(turn):
        async for update in turn:
            if isinstance(update, updates.Text):  # each of a turn's messages is a paragraph
                yield chunk({"content": update.piece if update.message == message else f"\n\n{update.piece}"})
                message = update.message
            elif isinstance(update, updates.Ended):
                result = update.result
    if result["status"] == "failed":
        yield json.dumps(error_body(result["detail"], 500))
        return
    yield chunk({}, _reason(result))
    if with_usage:
        yield chunk({}, choices=[], usage=_usage(result))
    yield "[DONE]"


def _reason(result: Json) -> str:
    if result.get("cut_off") or result.get("stop_reason") == "budget":
        return "length"
    return "content_filter" if result.get("stop_reason") == "refused" else "stop"


def _usage(result: Json) -> Json:
    rows = usage.rows(result.get("cost", {}).get(usage.TOTAL)).values()
    return {name: sum(row[name] for row in rows) for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
