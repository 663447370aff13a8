"""`GPTAssistantAgent`: OpenAI's hosted tools, on the Responses API."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from tertulia.agents import tool_replies
from tertulia.agents.base import messages_to_answer
from tertulia.agents.chat import current_chat
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.presets import AssistantAgent
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import MaybeReply
from tertulia.errors import ConfigError
from tertulia.io import IOStream, printable
from tertulia.messages import Json, Message, as_dict, origin_of, plain, spelled_out, text_of
from tertulia.models.defaults import default_model
from tertulia.models.reply import Reply
from tertulia.models.requester import Requester
from tertulia.models.settings import company_of
from tertulia.models.wrapper import OpenAIWrapper

MAX_CALL_ROUNDS = 20
"""How many times the agent may run its own functions before it must reply."""
_ASSISTANT_KEYS = ("assistant_id", "tools", "file_ids", "tool_resources", "check_every_ms")
_NO_ASSISTANTS = (
    "OpenAI's Assistants API has shut down, so assistant_id cannot be used. Remove it, and give the assistant's "
    'settings here: instructions="...", the model in llm_config, and "tools" and "tool_resources" in assistant_config. '
    "Uploaded files and vector stores keep their ids."
)
_NO_STORE = (
    "File search needs a vector store. Make one, once, with OpenAI().vector_stores.create(file_ids=[...]), and pass "
    '"tool_resources": {"file_search": {"vector_store_ids": [ITS_ID]}} in assistant_config.'
)


class GPTAssistantAgent(ConversableAgent):
    """A model with OpenAI's code interpreter and file search, which runs its own functions before it replies.

    Args:
        name: The agent's name.
        instructions: Its system message.
        llm_config: An OpenAI or Azure model. By default, the default model.
        assistant_config: `tools` and `tool_resources`, as the Assistants API took them.
        overwrite_instructions: Ignored, since no assistant is stored on the server.
        overwrite_tools: Ignored likewise.
        **kwargs: As for `ConversableAgent`.
    """

    assistant_id = None

    def __init__(
        self,
        name: str = "GPT Assistant",
        instructions: str | None = None,
        llm_config: Mapping[str, Any] | None = None,
        assistant_config: Mapping[str, Any] | None = None,
        overwrite_instructions: bool = False,
        overwrite_tools: bool = False,
        **kwargs: Any,
    ) -> None:
        if llm_config is not None and not hasattr(llm_config, "keys"):
            raise ConfigError("GPTAssistantAgent needs a model: llm_config must be a dict, or None for the default.")
        config = dict(llm_config or {})
        own = {key: config.pop(key) for key in _ASSISTANT_KEYS if key in config} | dict(assistant_config or {})
        if own.get("assistant_id"):
            raise ConfigError(_NO_ASSISTANTS)
        tools = own.get("tools") or ()
        self._hosted_tools = [_hosted(tool, own) for tool in tools if tool.get("type") != "function"]
        self._threads: dict[str, Json] = {}
        if functions := [tool for tool in tools if tool.get("type") == "function"]:
            config["tools"] = functions
        kwargs.pop("verbose", None)
        kwargs.setdefault("system_message", instructions or AssistantAgent.DEFAULT_SYSTEM_MESSAGE)
        kwargs.setdefault("human_input_mode", "NEVER")
        super().__init__(name, llm_config=_on_responses(config, bool(self._hosted_tools)), **kwargs)

    async def _reply_from_model(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: OpenAIWrapper | None = None
    ) -> MaybeReply:
        """Ask the model, and run the calls that this agent has functions for, until there is a reply for the peer."""
        client = config or self.client
        if client is None:
            return False, None
        messages = messages_to_answer(self, messages, sender)
        thread = self._threads.setdefault(sender.name if sender else "", {"work": [], "citations": []})
        earlier = _with_work(messages, thread)
        steps: list[Json] = []
        for rounds_left in reversed(range(MAX_CALL_ROUNDS + 1)):
            hosted = cast(OpenAIWrapper, _WithHostedTools(client, self._hosted_tools, thread, bool(rounds_left)))
            final, said = await super()._reply_from_model([*earlier, *steps], sender, hosted)
            if said is None:
                return final, None
            reply = Message.of({"role": "assistant", **as_dict(said)}, origin_of(said))
            calls = () if reply.origin.cut_off else reply.get("tool_calls", ())
            if not (rounds_left and calls and self.can_execute_function([c["function"]["name"] for c in calls])):
                break
            results = await tool_replies.run_calls(self, list(calls))
            if (chat := current_chat()) and chat.stop_reason == "exit":  # typed when asked for approval
                return True, None
            answers = zip(calls, results, strict=True)
            steps += [reply, *({"role": "tool", "tool_call_id": c["id"], "content": text} for c, text in answers)]
        if steps:
            thread["work"].append({"at": len(messages), "reply": text_of(reply), "steps": steps})
        return True, reply

    def citations(self, peer: Agent) -> list[Json]:
        """The files and pages that replies to this peer have cited, files made by the code interpreter among them."""
        return cast(list[Json], plain(self._threads.get(peer.name, {}).get("citations", [])))

    def clear_history(self, recipient: Agent | None = None, nr_messages_to_preserve: int | None = None) -> None:
        super().clear_history(recipient, nr_messages_to_preserve)
        if recipient is None:
            self._threads.clear()
        else:
            self._threads.pop(recipient.name, None)

    def snapshot_state(self) -> Json:
        return {**super().snapshot_state(), "threads": plain(self._threads)}

    def restore_state(self, memory: Json) -> None:
        super().restore_state(memory)
        self._threads = plain(memory.get("threads", {}))

    @property
    def openai_client(self) -> Any:
        """The first entry's SDK client, for files, vector stores and containers."""
        client = getattr(self.client and self.client.entries[0].provider, "sdk_client", None)
        if client is None:
            raise ConfigError(f"{self.name}'s model is not served by OpenAI, so it has no OpenAI client.")
        return client

    @property
    def oai_threads(self) -> dict[Any, list[Json]]:
        """The messages of the chat with each peer."""
        return self.chat_messages

    def pretty_print_thread(self, thread: list[Json]) -> None:
        """Print the messages of `thread`, one of the values of `oai_threads`."""
        for message in thread:
            IOStream.get_default().print(printable(f"{message.get('name', message['role'])}: {spelled_out(message)}"))

    def get_assistant_instructions(self) -> Any:
        """The system message."""
        return self.system_message

    def delete_assistant(self) -> None:
        """Forget the chats. No assistant exists on the server."""
        self.clear_history()


@dataclass
class _WithHostedTools:
    """Stands in for the agent's client. Hosted tools stay out of `llm_config`, so a summary never pays for them."""

    client: OpenAIWrapper
    tools: list[Json]
    thread: Json
    may_call: bool

    async def reply(self, request: Json, caller: Requester) -> Reply:
        try:
            reply = await self.client.reply(request | self._settings(), caller)
        except Exception as error:
            # A container expires after twenty idle minutes.
            if "container" not in str(error).lower() or not self.thread.pop("container", None):
                raise
            reply = await self.client.reply(request | self._settings(), caller)
        left = reply.hosted or {}
        if "container_id" in left:
            self.thread["container"] = left["container_id"]
        self.thread["citations"] += left.get("citations", ())
        return reply

    def _settings(self) -> Json:
        running = {"container": self.thread["container"]} if "container" in self.thread else {}
        hosted = [tool | running if tool["type"] == "code_interpreter" else tool for tool in self.tools]
        tools = {"tools": [*self.client.entries[0].request.get("tools", ()), *hosted]} if hosted else {}
        return tools if self.may_call else {**tools, "tool_choice": "none"}


def _with_work(messages: list[Json], thread: Json) -> list[Json]:
    """The history, with the calls behind each earlier reply. Work whose reply has left its place is dropped."""

    def stands(work: Json) -> bool:
        reply = messages[work["at"]] if work["at"] < len(messages) else {}
        return reply.get("role") == "assistant" and work["reply"].strip().startswith(text_of(reply).strip())

    thread["work"] = [*filter(stands, thread["work"])]
    steps = {work["at"]: work["steps"] for work in thread["work"]}
    return [item for index, message in enumerate(messages) for item in (*steps.get(index, ()), message)]


def _hosted(tool: Json, config: Json) -> Json:
    """An Assistants tool and its resources, as a Responses tool."""
    kind = "file_search" if tool.get("type") == "retrieval" else tool.get("type")
    resources = (config.get("tool_resources") or {}).get(kind) or {}
    if kind == "code_interpreter":
        files = resources.get("file_ids") or config.get("file_ids")
        return {"container": {"type": "auto", **({"file_ids": list(files)} if files else {})}, **tool}
    if kind == "file_search":
        stores = tool.get("vector_store_ids") or resources.get("vector_store_ids")
        if not stores:
            raise ConfigError(_NO_STORE)
        rest = {key: value for key, value in tool.items() if key != kind}
        return {**rest, **tool.get(kind, {}), "type": kind, "vector_store_ids": list(stores)}
    if kind is None:
        raise ConfigError('Each tool needs a "type". A function is {"type": "function", "function": {...}}.')
    return dict(tool)


def _on_responses(config: Json, is_required: bool) -> Json:
    """The llm_config with its OpenAI and Azure entries moved to the Responses API."""

    def moved(entry: Json) -> Json:
        settings = config | entry
        api_type = {"openai": "responses", "azure": "azure_responses"}.get(company_of(settings))
        if api_type and not settings.keys() & {"model_client_cls", "served_by"}:
            return {**entry, "api_type": api_type}
        if is_required:
            raise ConfigError(f"Hosted tools need an OpenAI or Azure model, which {settings.get('model')} is not.")
        return entry

    names_none = config.get("api_type", "auto") == "auto" and not config.keys() & {"model", "config_list"}
    if names_none and not config.keys() & {"api_key", "base_url"}:
        config = {key: value for key, value in config.items() if key != "api_type"}
        config["config_list"] = default_model().entries
    if not config.get("config_list"):
        return moved(config)
    return {**config, "config_list": [moved(entry) for entry in config["config_list"]]}
