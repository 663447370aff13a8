"""`GroupChatManager`: the agent that a group chat is started with."""

import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from tertulia import _bridge
from tertulia.agents.base import BaseAgent, ModelSettings, messages_to_answer
from tertulia.agents.code_replies import CodeSettings
from tertulia.agents.conversable import ConversableAgent, SharedOptions
from tertulia.agents.human_input import HumanInputMode
from tertulia.agents.protocol import Agent
from tertulia.agents.replies import built_in_pair
from tertulia.agents.scope import MaybeReply
from tertulia.errors import ConfigError
from tertulia.groups.group import Progress
from tertulia.groups.groupchat import GroupChat
from tertulia.groups.run import GroupRun, clear_history_on_command
from tertulia.messages import Json, calls_in, plain, text_of
from tertulia.models.wrapper import OpenAIWrapper


class GroupChatManager(ConversableAgent):
    """Runs a `GroupChat`: start a chat with it to start the group. Other arguments are `ConversableAgent`'s.

    Args:
        groupchat: The group.
        llm_config: The model that chooses the speakers. It must have no tools. Without one, a member's model does.
        is_termination_msg: Takes each message of the group, and says whether it ends the chat.
        silent: Keep the whole group off the console.
    """

    hosts_group = True
    run_class: type[GroupRun] = GroupRun
    """For the core: the loop that runs the group."""

    def __init__(
        self,
        groupchat: GroupChat,
        name: str = "chat_manager",
        max_consecutive_auto_reply: int | None = sys.maxsize,
        human_input_mode: HumanInputMode = "NEVER",
        system_message: str | list[Json] | None = "You manage a group chat.",
        silent: bool = False,
        *,
        llm_config: ModelSettings = None,
        is_termination_msg: Callable[[Json], Any] | None = None,
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeSettings = False,
        default_auto_reply: str | Json | None = "",
        description: str | None = None,
        **kwargs: Unpack[SharedOptions],
    ) -> None:
        if llm_config and hasattr(llm_config, "get") and (llm_config.get("functions") or llm_config.get("tools")):
            raise ConfigError("A manager only chooses speakers. Give it an llm_config without functions or tools.")
        super().__init__(
            name, system_message, is_termination_msg, max_consecutive_auto_reply, human_input_mode, function_map,
            code_execution_config, llm_config, default_auto_reply, description, **kwargs,
        )  # fmt: skip
        self._groupchat, self._silent = groupchat, silent
        self._reply_func_list[:0] = built_in_pair(GroupChatManager.run_chat, GroupChatManager.a_run_chat, Agent)

    @property
    def groupchat(self) -> GroupChat:
        """The group that it runs."""
        return self._groupchat

    @property
    def last_speaker(self) -> Any:
        """The author of the message that is being passed round, or was last."""
        return self._groupchat.run_progress.last_speaker

    def run_chat(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: GroupChat | None = None
    ) -> MaybeReply:
        """The reply function that runs the group until it ends.

        Args:
            messages: The last one opens the run. By default, the chat with `sender`.
            sender: That message's author.
            config: A group to run instead of this manager's. With one, any agent can register this function.
        """
        return _bridge.run(_run_group(self, messages, sender, config))

    async def a_run_chat(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: GroupChat | None = None
    ) -> MaybeReply:
        """The async form of `run_chat`."""
        return await _bridge.a_run(_run_group(self, messages, sender, config))

    def clear_agents_history(self, reply: Json, groupchat: GroupChat) -> Any:
        """Carry out any `clear history [agent] [n]` in the reply on that group, and give the content without it."""
        return clear_history_on_command(reply, groupchat)

    def chat_messages_for_summary(self, agent: Agent) -> list[Json]:
        """The whole group's messages, whichever agent asks."""
        return self._groupchat.messages

    def reset(self) -> None:
        """Forget the group's messages too. The members keep their own histories."""
        super().reset()
        self._groupchat.reset()

    def inner_agents(self) -> list[Any]:
        """The members, and the agents of this manager's nested chats."""
        return [*self._groupchat.agents, *super().inner_agents()]

    def model_clients(self) -> list[OpenAIWrapper]:
        """The selector's client, and this manager's own."""
        return [client for client in (self._groupchat.selector_client(self), self.client) if client]

    def _prepare_chat(
        self, recipient: Any, clear_history: bool, prepare_recipient: bool = True, reply_at_receive: bool = True
    ) -> None:
        super()._prepare_chat(recipient, clear_history, prepare_recipient, reply_at_receive)
        if clear_history:
            self._groupchat.reset()
            self._groupchat.run_progress.is_resumed = False
        for member in self._groupchat.agents:
            if member is not recipient and isinstance(member, BaseAgent):
                member._prepare_chat(self, clear_history, False, reply_at_receive)
                if clear_history:
                    self.clear_history(member)  # type: ignore[arg-type]

    def resume(
        self,
        messages: list[Json] | str,
        remove_termination_string: str | Callable[[str], str] | None = None,
        silent: bool | None = False,
    ) -> tuple[Any, Json]:
        """Load an earlier chat, but for its last message.

        Args:
            messages: A saved `groupchat.messages`, or the text that `messages_to_string` made of it.
            remove_termination_string: Text to take out of the last message, or a function that rewrites it.
            silent: Accepted for classic programs. Loading prints nothing.

        Returns:
            The last message's author, and the message. Go on with
            `author.initiate_chat(manager, message=message, clear_history=False)`.
        """
        return _bridge.run(self.__resume(messages, remove_termination_string))

    async def a_resume(
        self,
        messages: list[Json] | str,
        remove_termination_string: str | Callable[[str], str] | None = None,
        silent: bool | None = False,
    ) -> tuple[Any, Json]:
        """The async form of `resume`."""
        return await _bridge.a_run(self.__resume(messages, remove_termination_string))

    async def __resume(self, messages: list[Json] | str, remove: str | Callable[[str], str] | None) -> tuple[Any, Json]:
        group = self._groupchat
        loaded = self.messages_from_string(messages) if isinstance(messages, str) else plain(messages)
        authors = self._authors_of(loaded)
        if remove:
            text = text_of(loaded[-1])
            loaded[-1]["content"] = text.replace(remove, "") if isinstance(remove, str) else remove(text)
        for agent in (self, *group.agents):
            agent.clear_history()
        group.reset()
        group.send_introductions, group.run_progress = False, Progress(is_resumed=len(loaded) > 1)
        await GroupRun(self, group).load(loaded, authors)
        return authors[-1], loaded[-1]

    def _authors_of(self, messages: Any) -> list[Any]:
        if not messages or not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
            raise ConfigError("To resume, give a list of at least one message, such as a saved groupchat.messages.")
        members, authors = self._groupchat.agents, []
        by_name = {agent.name: agent for agent in (self, *members)}
        if (opener := messages[0].get("name")) and opener not in by_name:  # anyone may open a group's chat
            by_name[opener] = ConversableAgent(opener, llm_config=False, human_input_mode="NEVER")
        for message in messages:
            name = message.get("name") or self.name
            if message.get("content") is None and not calls_in(message):
                raise ConfigError(f"A saved message from {name} has no content and no call.")
            if message.get("role") == "function":  # it bears the function's name
                authors.append(next((a for a in members if name in getattr(a, "function_map", ())), self))
            elif name in by_name:
                authors.append(by_name[name])
            else:
                raise ConfigError(f"The messages have a speaker called {name}, but the group has {', '.join(by_name)}.")
        return authors

    def messages_to_string(self, messages: list[Json]) -> str:
        """The messages as JSON text, for `resume`."""
        return json.dumps(messages)

    def messages_from_string(self, message_string: str) -> list[Json]:
        """The messages that `messages_to_string` wrote."""
        try:
            messages: list[Json] = json.loads(message_string.lstrip("\ufeff"))
        except ValueError as error:
            raise ConfigError(f"The saved messages are not valid JSON: {error}") from None
        return messages


async def _run_group(manager: Any, messages: list[Json] | None, sender: Any, group: GroupChat | None) -> MaybeReply:
    opening = messages_to_answer(manager, messages, sender)[-1]
    run: GroupRun = getattr(manager, "run_class", GroupRun)(manager, group or manager.groupchat)
    await run.run(opening, sender or manager, getattr(manager, "_silent", False))
    return True, None
