"""Hooks: functions that rewrite what an agent reads before it replies, or what it sends."""

import copy
from collections.abc import Callable
from typing import Any, Literal, get_args

from tertulia import _bridge
from tertulia.agents.base import BaseAgent
from tertulia.agents.chat import runs_async_parts
from tertulia.agents.scope import reply_context
from tertulia.messages import Json, Message, copied, origin_of, plain

HookName = Literal[
    "update_agent_state",
    "a_update_agent_state",
    "process_last_received_message",
    "process_all_messages_before_reply",
    "process_message_before_send",
    "a_process_last_received_message",
    "a_process_all_messages_before_reply",
    "a_process_message_before_send",
]

_HOOK_NAMES = get_args(HookName)
_READING_METHODS = _bridge.Methods(
    "update_agent_state_before_reply", "process_last_received_message", "process_all_messages_before_reply"
)


class HookMixin(BaseAgent):
    def _set_up_hooks(self) -> None:
        self.hook_lists: dict[str, list[Callable[..., Any]]] = {name: [] for name in _HOOK_NAMES}

    def register_hook(self, hookable_method: HookName, hook: Callable[..., Any]) -> None:
        """Add a hook, to run after those that are already there.

        Args:
            hookable_method: Where it runs. With `a_` in front, it runs in async chats only.
            hook: For "process_last_received_message" it takes and returns the last message's content, and for
                "process_all_messages_before_reply" the list of messages. For "process_message_before_send" it takes
                the keywords `sender`, `message`, `recipient` and `silent`, and returns the message. For
                "update_agent_state" it takes `(agent, messages)` before each reply, and its result is ignored.
        """
        if hookable_method not in self.hook_lists:
            raise AssertionError(f"{hookable_method!r} is not hookable. These are: {', '.join(self.hook_lists)}.")
        if hook in self.hook_lists[hookable_method]:
            raise AssertionError(f"{hook!r} is already registered for {hookable_method}.")
        self.hook_lists[hookable_method].append(hook)

    def update_agent_state_before_reply(self, messages: list[Json]) -> None:
        """Run the "update_agent_state" hooks on the messages that are about to be answered."""
        _bridge.run(self.__update_state(messages))

    async def a_update_agent_state_before_reply(self, messages: list[Json]) -> None:
        """The async form of `update_agent_state_before_reply`."""
        await _bridge.a_run(self.__update_state(messages))

    async def __update_state(self, messages: list[Json]) -> None:
        for hook in hooks_of(self, "update_agent_state"):
            await _bridge.inline(hook, self, messages)

    def process_last_received_message(self, messages: list[Json]) -> list[Json]:
        """The messages, with the last one's content as its hooks rewrite it. The list that was given is left alone.

        The history keeps the original, but this agent reads the rewritten content in all its later replies too.
        """
        return _bridge.run(self.__process_last_message(messages))

    async def a_process_last_received_message(self, messages: list[Json]) -> list[Json]:
        """The async form of `process_last_received_message`."""
        return await _bridge.a_run(self.__process_last_message(messages))

    async def __process_last_message(self, messages: list[Json]) -> list[Json]:
        hooks = hooks_of(self, "process_last_received_message")
        if not hooks or not messages:
            return messages
        last, content = messages[-1], messages[-1].get("content")
        if not isinstance(content, str | list) or content == "exit" or last.keys() & {"function_call", "context"}:
            return messages
        for hook in hooks:
            content = await _bridge.inline(hook, copy.deepcopy(content))
        return [*messages[:-1], _with_content(last, content)]

    def process_all_messages_before_reply(self, messages: list[Json]) -> list[Json]:
        """The messages as their hooks rewrite them, for one reply. The list that was given is left alone."""
        return _bridge.run(self.__process_all_messages(messages))

    async def a_process_all_messages_before_reply(self, messages: list[Json]) -> list[Json]:
        """The async form of `process_all_messages_before_reply`."""
        return await _bridge.a_run(self.__process_all_messages(messages))

    async def __process_all_messages(self, messages: list[Json]) -> list[Json]:
        hooks = hooks_of(self, "process_all_messages_before_reply")
        if not hooks or not messages:
            return messages
        # A hook that is marked `copies` changes nothing in place, which saves copying a long history at every turn.
        view = messages if all(getattr(hook, "copies", False) for hook in hooks) else copied(messages)
        for hook in hooks:
            view = await _bridge.inline(hook, view)
        return view


def hooks_of(agent: HookMixin, name: HookName) -> list[Callable[..., Any]]:
    """The hooks that run at this place in the current chat."""
    always, in_async_chats = agent.hook_lists[name], agent.hook_lists[f"a_{name}"]
    return always + in_async_chats if in_async_chats and runs_async_parts(agent) else always


async def apply_reading_hooks(agent: HookMixin, stored: list[Json]) -> list[Json]:
    """The messages as the agent reads them for one reply, once its state is up to date."""
    if not any(agent.hook_lists.values()) and _READING_METHODS.are_ours(agent):
        return stored
    instruction = reply_context(agent).instruction
    if not (instruction and instruction.is_state_updated):
        await _bridge.through(agent).a_update_agent_state_before_reply(stored)
    messages = _with_origins(await _bridge.through(agent).a_process_last_received_message(stored), stored)
    if messages is not stored and messages and stored:
        messages[-1] = await _with_rewritten_results(agent, stored[-1], messages[-1])
        _remember_rewrite(agent.name, stored[-1], messages[-1])
    if messages is not stored or _has_hooks(agent, "process_last_received_message"):
        messages = [*(as_first_read(agent.name, message) for message in messages[:-1]), *messages[-1:]]
    return _with_origins(await _bridge.through(agent).a_process_all_messages_before_reply(messages), messages)


def rewrites_what_it_reads(agent: HookMixin) -> bool:
    """Whether a hook or an override stands between the agent's history and its model."""
    return _has_hooks(agent, "process_last_received_message") or _has_hooks(agent, "process_all_messages_before_reply")


def _has_hooks(agent: HookMixin, name: HookName) -> bool:
    return bool(agent.hook_lists[name] or agent.hook_lists[f"a_{name}"] or _bridge.overridden(agent, name))


async def _with_rewritten_results(agent: HookMixin, stored: Json, read: Json) -> Json:
    """A model is sent each call's own result, and not the message's content, which only joins them."""
    results = read.get("tool_responses")
    is_content_alone = results == stored.get("tool_responses") and read.get("content") != stored.get("content")
    if not results or read.get("role") != "tool" or not is_content_alone:
        return read
    if len(results) == 1:
        rewritten = [{**results[0], "content": read.get("content")}]
    else:
        rewritten = [(await _bridge.through(agent).a_process_last_received_message([one]))[-1] for one in results]
    return Message.of({**read, "tool_responses": rewritten}, origin_of(read))


def _remember_rewrite(reader: str, stored: Json, read: Json) -> None:
    """Or else a redacted message would reach the model in clear one turn later."""
    changed = {key: read.get(key) for key in ("content", "tool_responses") if read.get(key) != stored.get(key)}
    if changed and origin_of(read) is origin_of(stored):
        origin_of(stored).read_as[reader] = plain(changed)


def as_first_read(reader: str, message: Json) -> Json:
    """A message as that agent's last-message hooks rewrote it when it was the last."""
    origin = origin_of(message)
    return Message.of({**message, **origin.read_as[reader]}, origin) if reader in origin.read_as else message


def _with_content(message: Json, content: Any) -> Message:
    return Message.of({**message, "content": content}, origin_of(message))


def _with_origins(messages: list[Json], before: list[Json]) -> list[Json]:
    """Hooks make new dicts. They mostly keep the newest messages in place, so origins are matched from the end."""
    if messages is before:
        return messages
    matched = list(messages)
    for back in range(1, min(len(matched), len(before)) + 1):
        if not isinstance(matched[-back], Message) and matched[-back].get("role") == before[-back].get("role"):
            matched[-back] = Message.of(matched[-back], origin_of(before[-back]))
    return matched
