"""AG-UI, which CopilotKit and the like speak: one run is one turn."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from ag_ui import core

from tertulia.messages import Json
from tertulia.runtime.service import Service
from tertulia.server.protocols import requests, updates
from tertulia.server.protocols.requests import NO_LINKS, ClientMessage
from tertulia.session import SHARED
from tertulia.store.inbox import Accepted
from tertulia.store.refusals import Invalid

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


async def accept(service: Service, caller: Json, owner: str, run: core.RunAgentInput) -> Accepted:
    """A run answers an interrupt, sends the user's new message or, with neither, follows the thread's last turn."""
    context = [ClientMessage("system", f"{item.description}: {item.value}") for item in run.context or ()]
    messages = [*map(_message, run.messages)]
    if run.resume:
        entry, *others = run.resume
        if others or not entry.interrupt_id.isdecimal() or len(entry.interrupt_id) > 9:
            raise Invalid("resume must answer the one interrupt that the last run ended with.")
        row = await service.store.named(owner, run.thread_id)
        caller = {**caller, SHARED: (row.caller or {}).get(SHARED)}  # the turn is replayed from the same state
        reply = [ClientMessage("user", _reply(entry))]
        return await requests.send(service, caller, owner, reply, run.thread_id, run.run_id, int(entry.interrupt_id))
    if messages and messages[-1].role != "user":
        row = await service.store.named(owner, run.thread_id)
        if not row.turn:
            raise Invalid("This thread has had no turn yet. End the messages with the user's.")
        return Accepted(row.id, row.turn)
    if isinstance(run.state, dict) and run.state:
        caller = {**caller, SHARED: run.state}
    messages[-1:-1] = context
    return await requests.send(service, caller, owner, messages, run.thread_id, run.run_id)


def _message(given: Any) -> ClientMessage:
    content = getattr(given, "content", None)
    if not isinstance(content, list) or given.role != "user":
        return ClientMessage(given.role, content if isinstance(content, str) else "")
    message = ClientMessage("user", "\n".join(part.text for part in content if part.type == "text"))
    for part in content:
        if part.type == "binary" and part.data:
            message.add_encoded_file(part.data, part.mime_type, part.filename)
        elif part.type not in ("text", "binary") and part.source.type == "data":
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            message.add_encoded_file(part.source.value, part.source.mime_type, name and str(name))
        elif part.type != "text":
            raise Invalid(NO_LINKS)
    return message


def _reply(entry: core.ResumeEntry) -> str:
    """Only a true `approved`, or the word itself, is a yes."""
    payload = entry.payload
    if entry.status == "cancelled":
        return "exit"
    if isinstance(payload, str):
        return payload
    answer = payload if isinstance(payload, dict) else {"approved": payload}
    if answer.get("approved") is True:
        return "yes"
    return f"No. {answer['reason']}" if answer.get("reason") else "no"


async def encoded_events(service: Service, accepted: Accepted, run: core.RunAgentInput) -> AsyncIterator[str]:
    """The turn as AG-UI's events, each as JSON."""
    translator = _Translator(run, f"{accepted.conversation}-{accepted.turn}")
    yield _json(core.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id))
    async with aclosing(updates.follow(service, accepted)) as followed:
        async for update in followed:
            if isinstance(update, updates.Text):
                events = translator.text(update)
            elif isinstance(update, updates.CallUpdate):
                events = translator.call(update)
            else:
                events = translator.ending(update.result, await _shared_state(service, accepted, update.result))
            for event in events:
                yield _json(event)


async def _shared_state(service: Service, accepted: Accepted, result: Json) -> Any:
    """The rest of a session's state is the program's own. A turn's changes are stored once it is done."""
    if result["status"] != "done":
        return None
    row = await service.store.find(accepted.conversation)
    return (await asyncio.to_thread(service.engine.state_of, row)).get(SHARED)


def _json(event: core.BaseEvent) -> str:
    return event.model_dump_json(by_alias=True, exclude_none=True)


class _Translator:
    def __init__(self, run: core.RunAgentInput, turn_id: str) -> None:
        self._run, self._turn_id = run, turn_id
        self._open_message: str | None = None
        self._started_calls: set[str] = set()

    def text(self, text: updates.Text) -> Iterator[core.BaseEvent]:
        message_id = f"{self._turn_id}-{text.message}"
        if message_id != self._open_message:
            yield from self._close_message()
            self._open_message = message_id
            yield core.TextMessageStartEvent(message_id=message_id, role="assistant")
        yield core.TextMessageContentEvent(message_id=message_id, delta=text.piece)

    def call(self, call: updates.CallUpdate) -> Iterator[core.BaseEvent]:
        """The user sees a call's name and status, so it has no arguments, and its status is its result."""
        call_id = f"{self._turn_id}-{call.id}"
        if call_id not in self._started_calls:
            self._started_calls.add(call_id)
            yield core.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=call.name)
            yield core.ToolCallArgsEvent(tool_call_id=call_id, delta="{}")
            yield core.ToolCallEndEvent(tool_call_id=call_id)
        if call.status != "running":
            yield core.ToolCallResultEvent(message_id=f"{call_id}-result", tool_call_id=call_id, content=call.status)

    def ending(self, result: Json, state: Any) -> Iterator[core.BaseEvent]:
        yield from self._close_message()
        if result["status"] == "failed":
            yield core.RunErrorEvent(message=result["detail"], code=result["cause"])
            return
        if state is not None:
            yield core.StateSnapshotEvent(snapshot=state)
        run = self._run
        yield core.RunFinishedEvent(
            thread_id=run.thread_id, run_id=run.run_id, result=result.get("value"), outcome=_outcome(result)
        )

    def _close_message(self) -> Iterator[core.BaseEvent]:
        if self._open_message:
            yield core.TextMessageEndEvent(message_id=self._open_message)


def _outcome(result: Json) -> core.RunFinishedInterruptOutcome | None:
    """A question for a role is no interrupt, since this user cannot answer it."""
    if result["status"] != "waiting" or result.get("by"):
        return None
    is_approval = result.get("approval")
    interrupt = core.Interrupt(
        id=str(result["turn"]),
        reason="confirmation" if is_approval else "input_required",
        message=result["text"],
        response_schema=_APPROVAL if is_approval else {"type": "string"},
    )
    return core.RunFinishedInterruptOutcome(interrupts=[interrupt])
