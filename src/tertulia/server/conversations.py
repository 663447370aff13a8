"""The routes under /conversations."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Header, HTTPException, Path, Query, Response
from fastapi.responses import StreamingResponse
from sse_starlette import EventSourceResponse

from tertulia.messages import Json
from tertulia.server.access import Calling, RetryKey, Serving, Theirs, for_the_operator
from tertulia.server.service import Service
from tertulia.server.shapes import NewMessage, Page, Reply, Result, Summary, Whole, status_of
from tertulia.store.conversations import Conversation, Invalid

router = APIRouter(prefix="/conversations", tags=["Conversations"])

_LARGEST = 2**31 - 1  # of a number that the store can compare with
_PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def event_stream(service: Service, events: AsyncIterator[Json]) -> EventSourceResponse:
    return EventSourceResponse(events, sep="\n", send_timeout=60, shutdown_grace_period=service.stream_grace)


def _summary(row: Conversation) -> Json:
    return {name: getattr(row, name) for name in Summary.model_fields}


def _told(result: Json) -> Reply:
    return Reply(result, status_of(result))


@router.post("", response_model=Summary)
async def create(caller: Calling, service: Serving) -> Reply:
    """Start a conversation."""
    return Reply(await service.store.create(caller.name))


@router.get("", response_model=Page)
async def list_conversations(
    caller: Calling, service: Serving, limit: Annotated[int, Query(ge=1, le=200)] = 50, cursor: str = ""
) -> Reply:
    """Your conversations, last used first. The operator gets everybody's."""
    place = re.fullmatch(r"([0-9]+\.[0-9]+)_([0-9a-f]{32})", cursor)
    if cursor and not place:
        raise Invalid("cursor must be the next_cursor of an earlier page.")
    before = (float(place[1]), place[2]) if place else None
    rows = await service.store.page(None if caller.is_operator else caller.name, limit + 1, before)
    following = f"{rows[limit - 1].updated_at!r}_{rows[limit - 1].id}" if len(rows) > limit else None
    return Reply({"conversations": [_summary(row) for row in rows[:limit]], "next_cursor": following})


@router.get("/{id}", response_model=Whole)
async def read(conversation: Theirs, service: Serving) -> Reply:
    """A conversation, with what the user said and was told."""
    messages = await service.store.messages(conversation)
    return Reply({**_summary(conversation), "messages": messages, "last_event_id": conversation.last_event})


@router.delete("/{id}", status_code=204)
async def delete(conversation: Theirs, service: Serving) -> None:
    """Stop any running turn, and remove the history, the events and the files."""
    await asyncio.shield(service.delete(conversation))


@router.post("/{id}/messages", response_model=Result, responses={202: {"model": Result}})
async def send(
    message: NewMessage,
    conversation: Theirs,
    caller: Calling,
    service: Serving,
    key: RetryKey = None,
    wait: bool = True,
) -> Reply:
    """Run a turn, or reply to a waiting question. With `wait=false`, gives 202 once the message is stored."""
    if conversation.owner != caller.name:
        raise HTTPException(403, "The operator can read a user's conversation, but not speak for them.")
    turn = (await service.send(conversation, message.content, key)).turn
    return (
        _told(await service.result(conversation.id, turn)) if wait else Reply({"status": "running", "turn": turn}, 202)
    )


@router.get("/{id}/turns/{turn}", response_model=Result)
async def read_turn(
    conversation: Theirs, turn: Annotated[int, Path(ge=0, le=_LARGEST)], service: Serving, wait: bool = False
) -> Reply:
    """A turn's result, or that it is still running."""
    result = await (service.result if wait else service.store.result)(conversation.id, turn)
    return _told(result or {"status": "running", "turn": turn})


@router.post("/{id}/cancel", response_model=Result)
async def cancel(conversation: Theirs, service: Serving) -> Reply:
    """Stop the running turn, or withdraw the waiting question."""
    return _told(await asyncio.shield(service.cancel(conversation)))


@router.get("/{id}/events", response_class=EventSourceResponse)
async def follow_events(
    conversation: Theirs,
    caller: Calling,
    service: Serving,
    after: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=_LARGEST)] = 0,
    follow: bool = True,
) -> EventSourceResponse:
    """Server-sent events: the stored ones, and then, unless `follow=false`, each as it happens."""
    stream = (
        {"id": id and str(id), "event": event["type"], "data": json.dumps(event)}
        async for id, event in service.events(conversation.id, caller.is_operator, after, follow)
    )
    return event_stream(service, stream)


@router.get("/{id}/usage")
async def usage(conversation: Theirs, caller: Calling, service: Serving) -> Reply:
    """For the operator: each agent's tokens, cost and time."""
    for_the_operator(caller)
    return Reply({"agents": await service.usage(conversation.id)})


@router.get("/{id}/files")
async def list_files(conversation: Theirs, service: Serving) -> Reply:
    """The files that generated code has made."""
    return Reply({"files": await asyncio.to_thread(service.engine.folders.listing, conversation.id)})


@router.get("/{id}/files/{path:path}", response_class=Response)
async def download(conversation: Theirs, path: str, service: Serving) -> StreamingResponse:
    """One file, as an attachment. Only plain pictures keep their type, so that no browser runs one."""
    pieces = await asyncio.to_thread(service.engine.folders.read, conversation.id, path)
    picture = _PICTURES.get(os.path.splitext(path)[1].lower())
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(os.path.basename(path), safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return StreamingResponse(pieces, 200, headers, f"image/{picture}" if picture else "application/octet-stream")
