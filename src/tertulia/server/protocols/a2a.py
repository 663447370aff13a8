"""A2A: a context is a conversation, and a task is a turn with the replies that it waits for."""

import json
import mimetypes
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, NoReturn
from urllib.parse import quote

from a2a import types
from a2a.server.request_handlers import RequestHandler
from a2a.utils import errors
from google.protobuf import json_format, struct_pb2

from tertulia import __version__
from tertulia.messages import Json
from tertulia.runtime.service import Service
from tertulia.server.protocols import requests, updates
from tertulia.server.protocols.requests import NO_LINKS, ClientMessage
from tertulia.store.inbox import Accepted
from tertulia.store.refusals import Conflict, Invalid, Missing, Refusal, TooLarge
from tertulia.store.rows import Row

State = types.TaskState
_STATES = {"cancelled": State.TASK_STATE_CANCELED, "refused": State.TASK_STATE_REJECTED}


def card(name: str, url: str, needs_key: bool) -> types.AgentCard:
    """Anybody may read it, so it tells nothing of the team but its name."""
    description = f"The team {name}, which answers messages."
    made = types.AgentCard(
        name=name,
        description=description,
        version=__version__,
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True),
        default_input_modes=["text/plain", "application/octet-stream"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id="answer", name=name, description=description, tags=["chat"])],
    )
    if needs_key:
        made.security_schemes["key"].http_auth_security_scheme.scheme = "Bearer"
        made.security_requirements.add().schemes["key"].SetInParent()
    return made


class Handler(RequestHandler):
    """Answers one request of one caller. `base_url` is where the server's own routes are."""

    def __init__(self, service: Service, caller: Json, owner: str, base_url: str) -> None:
        self._service, self._caller, self._owner, self._base_url = service, caller, owner, base_url

    async def on_message_send(self, params: types.SendMessageRequest, context: Any) -> types.Task:
        with _as_protocol_errors():
            task, accepted = await self._accept(params.message)
            if params.configuration.return_immediately:
                return task
            return await self._ended(task, accepted, await self._service.result(accepted.conversation, accepted.turn))

    async def on_message_send_stream(self, params: types.SendMessageRequest, context: Any) -> AsyncGenerator[Any, None]:
        with _as_protocol_errors():
            async for event in self._stream(*await self._accept(params.message)):
                yield event

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: Any
    ) -> AsyncGenerator[Any, None]:
        with _as_protocol_errors():
            row, turn, _ = await self._find(params.id)
            async for event in self._stream(_working(params.id, row.id), Accepted(row.id, turn)):
                yield event

    async def on_get_task(self, params: types.GetTaskRequest, context: Any) -> types.Task:
        with _as_protocol_errors():
            row, turn, result = await self._find(params.id)
            task = _working(params.id, row.id)
            return await self._ended(task, Accepted(row.id, turn), result) if result else task

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: Any) -> types.Task:
        with _as_protocol_errors():
            row, _, result = await self._find(params.id)
            if result and result["status"] != "waiting":
                raise errors.TaskNotCancelableError("The task has ended.")
            await self._service.cancel(row, self._owner)
            return await self.on_get_task(types.GetTaskRequest(id=params.id), context)

    async def _unsupported(self, params: Any, context: Any) -> NoReturn:
        raise errors.UnsupportedOperationError("This server sends no push notifications, and lists no tasks.")

    on_list_tasks = on_get_extended_agent_card = _unsupported
    on_create_task_push_notification_config = on_get_task_push_notification_config = _unsupported
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _unsupported

    async def _accept(self, given: types.Message) -> tuple[types.Task, Accepted]:
        conversation, reply_to = given.context_id or None, None
        if given.task_id:  # a reply meets only the question of that task
            row, reply_to, _ = await self._find(given.task_id)
            conversation = row.id
        accepted = await requests.send(
            self._service, self._caller, self._owner, [_message(given)], conversation, given.message_id, reply_to
        )
        first_turn = await self._first_turn(accepted)
        return _working(f"{accepted.conversation}-{first_turn}", given.context_id or accepted.conversation), accepted

    async def _first_turn(self, accepted: Accepted) -> int:
        turn = accepted.turn
        while turn > 1 and _is_waiting(await self._service.store.result(accepted.conversation, turn - 1)):
            turn -= 1
        return turn

    async def _find(self, task_id: str) -> tuple[Row, int, Json | None]:
        """A task's conversation, its latest turn, and that turn's result unless it is running."""
        parts = re.fullmatch(r"([0-9a-f]{32})-([1-9][0-9]{0,8})", task_id)
        row = await self._service.store.find(parts[1]) if parts else None
        if not parts or row is None or row.owner != self._owner:
            raise Missing("task")
        turn = int(parts[2])
        while _is_waiting(result := await self._service.store.result(row.id, turn)) and turn < row.turn:
            turn += 1
        return row, turn, result

    async def _stream(self, task: types.Task, accepted: Accepted) -> AsyncGenerator[Any, None]:
        """The answer is one artifact. Each new message replaces it, and so does the finished one."""
        ids: Json = {"task_id": task.id, "context_id": task.context_id}
        yield task
        message = 0
        async with aclosing(updates.follow(self._service, accepted)) as followed:
            async for update in followed:
                if isinstance(update, updates.Text):
                    artifact = types.Artifact(artifact_id="answer", parts=[types.Part(text=update.piece)])
                    yield types.TaskArtifactUpdateEvent(**ids, artifact=artifact, append=update.message == message)
                    message = update.message
                elif isinstance(update, updates.Ended):
                    ended = await self._ended(task, accepted, update.result)
                    for artifact in ended.artifacts:
                        yield types.TaskArtifactUpdateEvent(**ids, artifact=artifact, last_chunk=True)
                    yield types.TaskStatusUpdateEvent(**ids, status=ended.status)

    async def _ended(self, task: types.Task, accepted: Accepted, result: Json) -> types.Task:
        ended = types.Task(id=task.id, context_id=task.context_id)
        if result["status"] == "done":
            ended.status.state = _STATES.get(result["stop_reason"], State.TASK_STATE_COMPLETED)
            ended.artifacts.add(artifact_id="answer", parts=self._parts(accepted, result))
            return ended
        await self._service.mark_question_seen(accepted.conversation, result)
        is_failure = result["status"] == "failed"
        for_the_client = State.TASK_STATE_WORKING if result.get("by") else State.TASK_STATE_INPUT_REQUIRED
        ended.status.state = State.TASK_STATE_FAILED if is_failure else for_the_client
        told = ended.status.message
        told.message_id, told.role = f"{accepted.conversation}-{accepted.turn}", types.Role.ROLE_AGENT
        told.parts.add(text=result["detail"] if is_failure else updates.wording(result))
        return ended

    def _parts(self, accepted: Accepted, result: Json) -> Iterator[types.Part]:
        yield types.Part(text=result["text"])
        if result.get("value") is not None:
            yield types.Part(data=json_format.ParseDict(result["value"], struct_pb2.Value()))
        for path in result.get("files", ()):
            url = f"{self._base_url}/conversations/{accepted.conversation}/files/{quote(path)}?turn={accepted.turn}"
            yield types.Part(url=url, filename=path, media_type=mimetypes.guess_type(path)[0])


def _working(task_id: str, context_id: str) -> types.Task:
    return types.Task(id=task_id, context_id=context_id, status=types.TaskStatus(state=State.TASK_STATE_WORKING))


def _is_waiting(result: Json | None) -> bool:
    return result is not None and result["status"] == "waiting"


def _message(given: types.Message) -> ClientMessage:
    message, texts = ClientMessage("user", ""), []
    for part in given.parts:
        if part.HasField("raw"):
            message.add_file(part.raw, part.media_type, part.filename)
        elif part.HasField("url"):
            raise errors.ContentTypeNotSupportedError(NO_LINKS)
        elif part.HasField("data"):
            texts.append(json.dumps(json_format.MessageToDict(part.data), ensure_ascii=False))
        else:
            texts.append(part.text)
    message.text = "\n".join(texts)
    return message


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    try:
        yield
    except Missing as refusal:
        raise errors.TaskNotFoundError(str(refusal)) from None
    except (Conflict, Invalid, TooLarge) as refusal:
        raise errors.InvalidParamsError(str(refusal)) from None
    except Refusal as refusal:
        raise errors.InternalError(str(refusal)) from None
