"""`SocietyOfMindAgent`: one agent from outside, a group chat inside."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from tertulia import _bridge
from tertulia.agents.base import BaseAgent, messages_to_answer
from tertulia.agents.chat import is_team_user
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.human_input import HumanInputMode
from tertulia.agents.model_replies import ask_model
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.errors import ConfigError
from tertulia.groups.manager import GroupChatManager
from tertulia.messages import Json, Message, Origin, origin_of, spelled_out, text_of, without_terminate

_PREPARE = (
    "The discussion above was private. Write the reply to its opening request, complete in itself, "
    "without mentioning the discussion or those who took part."
)


class SocietyOfMindAgent(ConversableAgent):
    """Answers each message by running a fresh inner group chat.

    `response_preparer` turns that chat into the reply: a prompt for this agent's model, or a function of
    `(agent, messages)`. By default the model writes the reply or, with no model, the group's last words are the reply.
    """

    def __init__(
        self,
        name: str,
        chat_manager: GroupChatManager | None,
        response_preparer: str | Callable[..., Any] | None = None,
        is_termination_msg: Callable[[Json], bool] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "TERMINATE",
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: Json | Literal[False] | None = False,
        llm_config: Mapping[str, Any] | Literal[False] | None = False,
        default_auto_reply: str | Json | None = "",
        system_message: str | list[Json] | None = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            name, system_message, is_termination_msg, max_consecutive_auto_reply, human_input_mode, function_map,
            code_execution_config, llm_config, default_auto_reply, **kwargs,
        )  # fmt: skip
        if isinstance(response_preparer, str) and self.client is None:
            raise ConfigError(f"A response_preparer that is a prompt needs a model. Give {name} an llm_config.")
        self.response_preparer = response_preparer
        self.update_chat_manager(chat_manager)
        ours = SocietyOfMindAgent
        self._add_before_the_model(ours.generate_inner_monologue_reply, ours.a_generate_inner_monologue_reply)

    @property
    def chat_manager(self) -> GroupChatManager | None:
        """The manager of the inner group."""
        return self._chat_manager

    def update_chat_manager(self, chat_manager: GroupChatManager | None) -> None:
        """Use another inner group from the next reply on, or with None no group."""
        if not isinstance(chat_manager, GroupChatManager | None):
            raise ConfigError(f"chat_manager must be a GroupChatManager, not {type(chat_manager).__name__}.")
        self._chat_manager = chat_manager

    def inner_agents(self) -> list[Any]:
        """The inner group's manager, and the agents of this agent's nested chats."""
        return [*filter(None, [self._chat_manager]), *super().inner_agents()]

    def generate_inner_monologue_reply(
        self, messages: list[Json] | None = None, sender: Any = None, config: Any = None
    ) -> MaybeReply:
        """The reply function that puts the last message to the group, whose members also read the ones before it."""
        return _bridge.run(self.__ask_the_group(messages, sender))

    async def a_generate_inner_monologue_reply(
        self, messages: list[Json] | None = None, sender: Any = None, config: Any = None
    ) -> MaybeReply:
        """The async form of `generate_inner_monologue_reply`."""
        return await _bridge.a_run(self.__ask_the_group(messages, sender))

    async def __ask_the_group(self, messages: list[Json] | None, sender: Any) -> MaybeReply:
        manager, outer = self._chat_manager, messages_to_answer(self, messages, sender)
        if manager is None or not outer or sender is manager or is_team_user(self):
            return False, None
        inner: list[Json] = []

        # Both run as part of the inner chat, so no other chat can be using the group meanwhile.
        @_bridge.nonblocking
        def opening(*_: object) -> Json:
            for member in manager.groupchat.agents:
                if isinstance(member, BaseAgent):
                    member.chat_messages[manager][:0] = [_overheard(message) for message in outer[:-1]]
            return {"content": _overheard(outer[-1])["content"]}

        @_bridge.nonblocking
        def closing(*_: object) -> None:
            inner.extend(manager.groupchat.messages)

        result = await _bridge.through(self).a_initiate_chat(
            manager, message=opening, summary_method=closing, silent=bool(self.silent), cache=self.client_cache
        )
        if result and result.stop_reason == "refused":
            reply_context(self).origin.refused = True
            return True, result.summary
        return True, await self._prepared(inner)

    async def _prepared(self, inner: list[Json]) -> Any:
        origin = reply_context(self).origin
        if callable(self.response_preparer):
            return await _bridge.call(self.response_preparer, self, inner)
        if self.client is None:
            last = next((message for message in reversed(inner[1:]) if without_terminate(text_of(message))), {})
            made = origin_of(last)
            origin.source, origin.cut_off = made.source, made.cut_off
            return without_terminate(text_of(last))
        said = [{"role": "user", "content": f"{m.get('name')}: {without_terminate(spelled_out(m))}"} for m in inner]
        messages = [*self._oai_system_message, *said, {"role": "user", "content": self.response_preparer or _PREPARE}]
        return await ask_model(self, "summary", messages, origin=origin)


def _overheard(message: Json) -> Json:
    """An outer message as the group hears it: its calls and its code are not the group's to run."""
    content = message["content"] if isinstance(message.get("content"), list) else spelled_out(message)
    name = {"name": message["name"]} if message.get("name") else {}
    return Message.of({"content": content, "role": "user", **name}, Origin(code_ran=True, announced=True))
