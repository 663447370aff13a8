"""The routes under /conversations, but for their files."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Path, Query, Request
from sse_starlette import EventSourceResponse

from tertulia.messages import Json
from tertulia.runtime.service import Service
from tertulia.server.access import Calling, Owned, Readable, RetryKey, Serving, View, Viewing, sender
from tertulia.server.shapes import (
    LARGEST,
    Fork,
    JsonResponse,
    NewMessage,
    Page,
    Renaming,
    Result,
    Summary,
    Whole,
    status_of,
)
from tertulia.store.conversations import Filter
from tertulia.store.inbox import Accepted, Incoming
from tertulia.store.refusals import Invalid
from tertulia.store.rows import Row

router = APIRouter(prefix="/conversations", tags=["Conversations"])
ACCEPTED: dict[int | str, Json] = {202: {"model": Result}}


def event_stream(service: Service, events: AsyncIterator[Json]) -> EventSourceResponse:
    return EventSourceResponse(events, sep="\n", send_timeout=60, shutdown_grace_period=service.stream_grace)


def _summary(row: Row) -> Json:
    return {name: getattr(row, name) for name in Summary.model_fields}


async def _result_response(
    service: Service, conversation: str, result: Json, is_owner: bool, view: View
) -> JsonResponse:
    if is_owner:
        await service.mark_question_seen(conversation, result)
    return JsonResponse(view(result), status_of(result))


async def outcome(service: Service, accepted: Accepted, wait: bool, is_owner: bool, view: View) -> JsonResponse:
    """The result of a turn that has just been accepted, or else 202."""
    if not wait:
        return JsonResponse({"status": "running", "turn": accepted.turn}, 202)
    return await _result_response(service, accepted.conversation, await service.result(*accepted[:2]), is_owner, view)


@router.post("", response_model=Summary)
async def create(caller: Calling, service: Serving) -> JsonResponse:
    """Start a conversation."""
    return JsonResponse(_summary(await service.store.create(caller.name)))


@router.get("", response_model=Page)
async def list_conversations(
    caller: Calling,
    service: Serving,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    cursor: str = "",
    search: Annotated[str, Query(max_length=200)] = "",
    status: Literal["idle", "running", "waiting"] | None = None,
    failed: bool | None = None,
    owner: Annotated[str | None, Query(pattern=r"^[^\x00]*$")] = None,
) -> JsonResponse:
    """Your conversations, last used first. The operator gets everybody's."""
    place = re.fullmatch(r"([0-9]+\.[0-9]+)_([0-9a-f]{32})", cursor)
    if cursor and not place:
        raise Invalid("cursor must be the next_cursor of an earlier page.")
    before = (float(place[1]), place[2]) if place else None
    wanted = Filter(owner or None if caller.is_operator else caller.name, status, failed, search)
    rows = await service.store.page(wanted, limit + 1, before) if not owner or owner == wanted.owner else []
    following = f"{rows[limit - 1].updated_at!r}_{rows[limit - 1].id}" if len(rows) > limit else None
    return JsonResponse({"conversations": [_summary(row) for row in rows[:limit]], "next_cursor": following})


@router.get("/{id}", response_model=Whole)
async def read(conversation: Readable, caller: Calling, service: Serving, view: Viewing) -> JsonResponse:
    """A conversation, with what the user said and was told."""
    messages = [view(message) for message in await service.store.messages(conversation)]
    if conversation.owner == caller.name:
        await service.mark_question_seen(conversation.id, {"status": conversation.status, "turn": conversation.turn})
    return JsonResponse({**_summary(conversation), "messages": messages, "last_event_id": conversation.last_event})


@router.patch("/{id}", response_model=Summary)
async def rename(renaming: Renaming, conversation: Readable, service: Serving) -> JsonResponse:
    """Give a conversation another title."""
    return JsonResponse(_summary(await service.store.rename(conversation, renaming.title)))


@router.delete("/{id}", status_code=204)
async def delete(conversation: Readable, service: Serving) -> None:
    """Stop any running turn, and erase the history, the events and the files, but for what its forks still have."""
    await asyncio.shield(service.delete(conversation))


@router.post("/{id}/fork", response_model=Summary)
async def fork(conversation: Owned, service: Serving, at: Fork | None = None) -> JsonResponse:
    """Start a conversation with this one's history, state and files as of a turn."""
    return JsonResponse(_summary(await service.store.fork(conversation, at.turn if at else None)))


@router.post("/{id}/messages", response_model=Result, responses=ACCEPTED)
async def send(
    request: Request,
    message: NewMessage,
    conversation: Owned,
    service: Serving,
    view: Viewing,
    key: RetryKey = None,
    wait: bool = True,
) -> JsonResponse:
    """Run a turn, or reply to a waiting question. With `wait=false`, gives 202 once the message is stored."""
    accepted = await service.send(conversation, Incoming(message.content, sender(request), message.reply_to, key))
    return await outcome(service, accepted, wait, True, view)


@router.post("/{id}/retry", response_model=Result, responses=ACCEPTED)
async def retry(
    conversation: Readable, caller: Calling, service: Serving, view: Viewing, wait: bool = True
) -> JsonResponse:
    """Go on with the last turn from where it failed. Nothing that had finished runs again."""
    return await outcome(service, await service.retry(conversation), wait, conversation.owner == caller.name, view)


@router.get("/{id}/turns/{turn}", response_model=Result)
async def read_turn(
    conversation: Readable,
    turn: Annotated[int, Path(ge=0, le=LARGEST)],
    caller: Calling,
    service: Serving,
    view: Viewing,
    wait: bool = False,
) -> JsonResponse:
    """A turn's result, or that it is still running."""
    result = await (service.result if wait else service.store.result)(conversation.id, turn)
    is_owner = conversation.owner == caller.name
    return await _result_response(
        service, conversation.id, result or {"status": "running", "turn": turn}, is_owner, view
    )


@router.post("/{id}/cancel", response_model=Result)
async def cancel(conversation: Readable, caller: Calling, service: Serving, view: Viewing) -> JsonResponse:
    """Stop the running turn, or withdraw the waiting question."""
    result = await asyncio.shield(service.cancel(conversation, caller.name))
    return await _result_response(service, conversation.id, result, conversation.owner == caller.name, view)


async def _a_stream(conversation: Readable, service: Serving) -> AsyncIterator[None]:
    with service.stream_on(conversation.id):
        yield


@router.get("/{id}/events", response_class=EventSourceResponse, dependencies=[Depends(_a_stream)])
async def follow_events(
    conversation: Readable,
    caller: Calling,
    service: Serving,
    view: Viewing,
    after: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=LARGEST)] = 0,
    follow: bool = True,
) -> EventSourceResponse:
    """Server-sent events: the stored ones, and then, unless `follow=false`, each as it happens."""
    events = service.events(conversation.id, caller.is_operator, after, follow, conversation.owner == caller.name)
    stream = (
        {"id": id and str(id), "event": event["type"], "data": json.dumps(view(event))} async for id, event in events
    )
    return event_stream(service, stream)
