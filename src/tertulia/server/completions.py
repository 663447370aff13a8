"""The whole team as one model, for any OpenAI client."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from tertulia import usage
from tertulia.messages import Json
from tertulia.runtime.log import ENDINGS
from tertulia.runtime.service import Service
from tertulia.server.access import Calling, RetryKey, Serving, sender
from tertulia.server.conversations import event_stream
from tertulia.server.shapes import Reply, status_of
from tertulia.store.inbox import Accepted, Incoming
from tertulia.store.refusals import Invalid, Refusal

router = APIRouter(prefix="/v1", tags=["As one model"])
_WITHDRAWN = " [This reply broke off. Please disregard it.]"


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
async def models(_: Calling, service: Serving) -> Reply:
    """The team."""
    return Reply(
        {"object": "list", "data": [{"id": service.name, "object": "model", "created": 0, "owned_by": "tertulia"}]}
    )


@router.post("/chat/completions", response_model=Completion)
async def complete(
    http: Request, request: CompletionRequest, caller: Calling, service: Serving, key: RetryKey = None
) -> Response:
    """Answer the last message. An exchange that goes on from an earlier one stays in its conversation."""
    *earlier, last = _exchange(request.messages)
    accepted = await service.send_exchange(caller.name, earlier, Incoming(last["content"], sender(http), retry_key=key))
    head = {
        "id": f"chatcmpl-{accepted.conversation}-{accepted.turn}",
        "created": int(time.time()),
        "model": service.name,
    }
    # A client that sent a failed turn again by itself would run its tools again.
    headers = {"X-Conversation-Id": accepted.conversation, "X-Should-Retry": "false"}
    if request.stream:
        chunks = _chunks(service, accepted, head, bool((request.stream_options or {}).get("include_usage")))
        response = event_stream(service, ({"data": data} async for data in chunks))
        response.headers.update(headers)
        return response
    try:
        result = await service.result(accepted.conversation, accepted.turn)
    except Refusal as refusal:
        return Reply(error_body(str(refusal), 503), 503, headers)
    if result["status"] == "failed":
        return Reply(error_body(result["detail"], 500), status_of(result), headers)
    choice = {"index": 0, "message": {"role": "assistant", "content": result["text"]}, "finish_reason": _reason(result)}
    return Reply({**head, "object": "chat.completion", "choices": [choice], "usage": _usage(result)}, 200, headers)


def _exchange(messages: list[_Message]) -> list[Json]:
    """User and assistant turns. A system message has only a user's authority, so it joins their next one."""
    exchange, preface = [], []
    for message in messages:
        parts = message.content if isinstance(message.content, list) else [{"text": message.content or ""}]
        if not all(isinstance(part.get("text"), str) for part in parts):
            raise Invalid("Only text can be sent to this team.")
        text = "\n".join(part["text"] for part in parts)
        if message.role in ("system", "developer"):
            preface.append(text)
        elif message.role == "user":
            exchange.append({"role": "user", "content": "\n\n".join(filter(None, [*preface, text]))})
            preface = []
        elif message.role == "assistant":
            exchange.append({"role": "assistant", "content": text})
    if not exchange or exchange[-1]["role"] != "user":
        raise Invalid("The last message must be the user's.")
    return exchange


async def _chunks(service: Service, accepted: Accepted, head: Json, with_usage: bool) -> AsyncIterator[str]:
    def chunk(delta: Json, finish_reason: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return json.dumps({**head, "object": "chat.completion.chunk", "choices": choices, **more})

    yield chunk({"role": "assistant", "content": ""})
    sent: list[str] = []  # of the latest draft
    result: Json = {"status": "failed", "detail": "The server stopped, or the conversation was deleted."}
    async with aclosing(
        service.events(accepted.conversation, False, accepted.event[0] if accepted.event else 0)
    ) as events:
        # Sent text cannot be taken back, so each later draft follows as a paragraph of its own.
        draft = None
        async for _, event in events:
            if event["turn"] == accepted.turn and event["type"] in ENDINGS:
                result = event
                break
            if event["type"] == "withdrawn" and event["draft"] == draft:
                yield chunk({"content": _WITHDRAWN})
            elif event["type"] == "token" and event["first"]:
                yield chunk({"content": ("\n\n" if sent else "") + event["text"]})
                draft, sent = event["draft"], [event["text"]]
            elif event["type"] == "token" and event["draft"] == draft:
                sent.append(event["text"])
                yield chunk({"content": event["text"]})
    if result["status"] == "failed":
        yield json.dumps(error_body(result["detail"], 500))
        return
    text, begun = result["text"], "".join(sent)
    if rest := text[len(begun) :] if text.startswith(begun) else text and f"\n\n{text}":
        yield chunk({"content": rest})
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
