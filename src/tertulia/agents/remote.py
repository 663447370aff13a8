"""`RemoteAgent`: an agent on another server, reached over A2A."""

import json
import uuid
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from tertulia import _bridge, effects, secrets
from tertulia.agents.base import messages_to_answer
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.errors import ConfigError, RemoteAgentError, require
from tertulia.messages import Json, calls_in, origin_of, spelled_out


class RemoteAgent(ConversableAgent):
    """Makes any A2A agent a partner in a chat, or a member of a group. It is sent what was said since it last spoke.

    Args:
        url: The server, under which its card is at /.well-known/agent-card.json.
        name: What other agents call it. By default, the name on its card.
        description: What a group's selector reads about it. By default, the one on its card.
        api_key: Sent as a bearer token, and only to the host of `url`.
        timeout: The most seconds that one reply may take.
        silent: As for `ConversableAgent`.
    """

    def __init__(
        self,
        url: str,
        name: str | None = None,
        description: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 600,
        silent: bool | None = None,
    ) -> None:
        require("a2a.client", "a2a")
        self._url, self._timeout = url.rstrip("/"), timeout
        self._credentials = secrets.masked({"api_key": api_key})
        if name is None:
            name, on_card = _introduction(self._url)
            description = description or on_card
        super().__init__(name, "", human_input_mode="NEVER", llm_config=False, description=description, silent=silent)
        self._threads: dict[str, Json] = {}  # by peer: the remote context, and the task that waits for input
        self._add_before_the_model(RemoteAgent.generate_remote_reply, RemoteAgent.a_generate_remote_reply)

    def generate_remote_reply(
        self, messages: list[Json] | None = None, sender: Any = None, config: Any = None
    ) -> MaybeReply:
        """The reply function that asks the remote agent. Raises `RemoteAgentError` if it gives no answer."""
        return _bridge.run(self.__reply(messages, sender))

    async def a_generate_remote_reply(
        self, messages: list[Json] | None = None, sender: Any = None, config: Any = None
    ) -> MaybeReply:
        """The async form of `generate_remote_reply`."""
        return await _bridge.a_run(self.__reply(messages, sender))

    def snapshot_state(self) -> Json:
        """The remote contexts, so that a stored conversation goes on in them."""
        return {"threads": dict(self._threads)}

    def restore_state(self, state: Json) -> None:
        """Take back what `snapshot_state` gave."""
        self._threads = dict(state.get("threads", {}))

    async def __reply(self, messages: list[Json] | None, sender: Any) -> MaybeReply:
        messages, peer = messages_to_answer(self, messages, sender), getattr(sender, "name", "")
        own = [n for n, message in enumerate(messages) if message.get("role") == "assistant" and not calls_in(message)]
        thread = self._threads.get(peer, {}) if own else {}  # a cleared history starts a new context
        unsent = messages[own[-1] + 1 :] if thread else messages
        # A name before "yes" would make it a refusal, which is right for a member's model but not for the user.
        is_reply = "task_id" in thread and len(unsent) == 1 and origin_of(unsent[0]).source != "model"
        text = _as_text(unsent, getattr(sender, "hosts_group", False) and not is_reply)
        self._threads[peer] = {"context_id": thread["context_id"]} if thread else {}  # if this fails, the task is over
        effect = effects.Effect("tool", self.name, {"name": self.name, "arguments": json.dumps({"message": text})})
        try:
            result = await effects.perform(effect, lambda: _bridge.as_async(lambda: self.__ask(text, thread)))
        except effects.Interrupted as error:
            return True, str(error)
        self._threads[peer] = result.get("thread", self._threads[peer])
        reply_context(self).origin.source = "model"
        return True, result["content"]

    async def __ask(self, text: str, thread: Json) -> Json:
        import httpx
        from a2a import client, types
        from a2a.utils.errors import A2AError

        message = types.Message(message_id=uuid.uuid4().hex, role="ROLE_USER", parts=[types.Part(text=text)], **thread)
        try:
            async with httpx.AsyncClient(timeout=self._timeout, auth=self.__sign) as http:
                remote = await client.create_client(self._url, client.ClientConfig(streaming=False, httpx_client=http))
                return await _bridge.within(self._timeout, lambda: _answer(remote, message))
        except (A2AError, TimeoutError, ValueError) as error:
            problem = secrets.scrub(str(error)) or f"it did not answer in {self._timeout:g} seconds"
            raise RemoteAgentError(f"{self.name} at {secrets.public_url(self._url)} failed: {problem}") from None

    def __sign(self, request: Any) -> Any:
        """The card names the address that calls go to, and it may name any."""
        key = self._credentials["api_key"]
        if key and urlsplit(str(request.url))[:2] == urlsplit(self._url)[:2]:
            request.headers["Authorization"] = f"Bearer {key}"
        return request


@lru_cache(maxsize=64)  # a served team is built for every turn
def _introduction(url: str) -> tuple[str, str]:
    """The name and the description on an agent's card."""
    import httpx

    try:
        card = httpx.get(f"{url}/.well-known/agent-card.json", timeout=30).raise_for_status().json()
        return str(card["name"]), str(card.get("description", ""))
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        where = secrets.public_url(url)
        raise ConfigError(
            f"No A2A card could be read at {where} ({type(error).__name__}). Check the address."
        ) from None


def _as_text(messages: list[Json], names_speakers: bool) -> str:
    if len(messages) == 1 and not names_speakers:
        return spelled_out(messages[0]) or "Go on."
    lines = [f"{message.get('name') or message.get('role')}: {spelled_out(message)}" for message in messages]
    return "\n\n".join(lines) or "Go on."


async def _answer(remote: Any, message: Any) -> Json:
    """Send the message, and wait until its task has ended or asks for input."""
    from a2a import types

    states = types.TaskState
    *_, response = [event async for event in remote.send_message(types.SendMessageRequest(message=message))]
    if response.HasField("message"):
        return _result([response.message], {"context_id": response.message.context_id})
    task = response.task
    while task.status.state in (states.TASK_STATE_SUBMITTED, states.TASK_STATE_WORKING):
        await _bridge.sleep(1)
        task = await remote.get_task(types.GetTaskRequest(id=task.id))
    thread = {"context_id": task.context_id}
    if task.status.state == states.TASK_STATE_INPUT_REQUIRED:
        return _result([task.status.message], thread | {"task_id": task.id})
    result = _result(task.artifacts or [task.status.message], thread)
    if task.status.state not in (states.TASK_STATE_COMPLETED, states.TASK_STATE_REJECTED):
        raise ValueError(f"its task ended as {states.Name(task.status.state)}. {result['content']}")
    return result


def _result(containers: Any, thread: Mapping[str, str]) -> Json:
    from google.protobuf.json_format import MessageToDict

    parts = [part for container in containers for part in container.parts]
    text = "".join(part.text for part in parts)
    data = [json.dumps(MessageToDict(part.data)) for part in parts if part.HasField("data") and not text]
    files = [f"[file {part.filename}: {part.url}]" for part in parts if part.HasField("url")]
    return {"succeeded": True, "content": "\n".join(filter(None, [text, *data, *files])), "thread": dict(thread)}
