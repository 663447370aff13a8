"""Targets that hold a chat of their own. A hidden member runs it, posts its summary and hands back."""

from dataclasses import dataclass
from typing import Any

from tertulia import _bridge
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.model_replies import ask_model
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import MaybeReply
from tertulia.classic.ag2.targets import Route, TransitionTarget, last_words, to_member
from tertulia.errors import ConfigError
from tertulia.messages import Json, text_of

__all__ = ["GroupChatConfig", "GroupChatTarget", "NestedChatTarget"]


class InnerChatTarget(TransitionTarget):
    def display_name(self) -> str:
        return "a nested chat"

    async def route(self, speaker: Any, manager: Any) -> Route:
        return to_member(manager.host_of(self, speaker).name)

    def set_up(self, host: ConversableAgent) -> None:
        """For the core: make the hidden member answer by holding the chat."""
        raise NotImplementedError


@dataclass(eq=False)
class NestedChatTarget(InnerChatTarget):
    """Runs a queue of chats, posts the last one's summary, and returns to the agent that handed off.

    Args:
        nested_chat_config: Keywords of `register_nested_chats`, of which `chat_queue` is required. The first chat, if
            it has no `message`, is sent the last thing that was said. It may have a `carryover_config`, whose
            `summary_method` ("all", "last_msg", "reflection_with_llm" or a function) adds the group's messages to it.
    """

    nested_chat_config: Json

    def __post_init__(self) -> None:
        if not self.nested_chat_config.get("chat_queue"):
            raise ConfigError('nested_chat_config needs a "chat_queue" of at least one chat.')

    def set_up(self, host: ConversableAgent) -> None:
        settings = {key: value for key, value in self.nested_chat_config.items() if value is not None}
        first, *others = settings.pop("chat_queue")
        first = dict(first)
        opening = _Opening(first.get("message"), first.pop("carryover_config", None), first.get("recipient"))
        host.register_nested_chats([{**first, "message": opening.write}, *others], **settings, trigger=Agent)


@dataclass
class _Opening:
    message: Any
    carryover: Json | None
    recipient: Any

    @_bridge.callback
    async def write(self, host: Any, messages: list[Json], sender: Any, config: Any) -> Any:
        message = last_words(messages) if self.message is None else self.message
        if callable(message):
            message = await _bridge.call(message, host, messages, sender, config)
        if not self.carryover or not isinstance(message, str):
            return message
        return f"{message}\nContext:\n{await self._summary(self.carryover, host, messages)}"

    async def _summary(self, carryover: Json, host: Any, messages: list[Json]) -> Any:
        method, arguments = carryover.get("summary_method"), carryover.get("summary_args") or {}
        said = [message for message in messages if last_words([message])]
        if callable(method):
            return await _bridge.call(method, host, said, arguments)
        if method == "all":
            return "\n".join(map(text_of, said))
        if method == "last_msg":
            return last_words(said)
        if method == "reflection_with_llm" and self.recipient.client:
            question = {"role": "user", "content": arguments.get("summary_prompt") or host.DEFAULT_SUMMARY_PROMPT}
            return await ask_model(self.recipient, "summary", [*said, question])
        raise ConfigError(
            'A carryover_config\'s summary_method is "all", "last_msg", a function or, for a recipient with a model, '
            f'"reflection_with_llm", not {method!r}.'
        )


@dataclass
class GroupChatConfig:
    """The arguments of `initiate_group_chat`, for a `GroupChatTarget`: `pattern`, `messages` and `max_rounds`."""

    pattern: Any
    messages: str | list[Json] | None = None
    max_rounds: int = 20


@dataclass(eq=False)
class GroupChatTarget(InnerChatTarget):
    """Runs the pattern in `group_chat_config`, posts its summary, and returns to the agent that handed off."""

    group_chat_config: GroupChatConfig

    def set_up(self, host: ConversableAgent) -> None:
        host.register_reply(Agent, _hold_group_chat, config=self.group_chat_config)


@_bridge.callback
async def _hold_group_chat(host: Any, messages: list[Json], sender: Any, config: GroupChatConfig) -> MaybeReply:
    result, _, _ = await config.pattern.run_chat(config.messages or last_words(messages), config.max_rounds)
    sender.share_context()  # the two patterns may have members in common
    return True, result.summary
