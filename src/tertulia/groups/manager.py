"""`GroupChatManager`: the agent that a group chat is started with."""

import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

from tertulia._bridge import twins
from tertulia.agents import reply_registry
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.errors import ConfigError
from tertulia.groups import rounds
from tertulia.groups.groupchat import GroupChat
from tertulia.messages import Json, Origin, calls_in, plain, text_of


class GroupChatManager(ConversableAgent):
    """Runs a `GroupChat`. Its model, if it has one, chooses the speakers."""

    _hosts_group = True

    def __init__(
        self,
        groupchat: GroupChat,
        name: str = "chat_manager",
        max_consecutive_auto_reply: int | None = sys.maxsize,
        human_input_mode: str = "NEVER",
        system_message: str | list[Json] | None = "You manage a group chat.",
        silent: bool = False,
        **kwargs: Any,
    ) -> None:
        config = kwargs.get("llm_config")
        if hasattr(config, "get") and (config.get("functions") or config.get("tools")):  # type: ignore[union-attr]
            raise ConfigError("A manager only chooses speakers. Give it an llm_config without functions or tools.")
        super().__init__(
            name, system_message, max_consecutive_auto_reply=max_consecutive_auto_reply,
            human_input_mode=human_input_mode, **kwargs,
        )  # fmt: skip
        self._groupchat, self._silent = groupchat, silent
        self._last_speaker: Any = None
        self._resumed: set[Any] | None = None  # who has spoken in the turn that `resume` loaded
        self._reply_func_list[:0] = reply_registry.built_in(
            GroupChatManager.run_chat, GroupChatManager.a_run_chat, Agent
        )

    run_chat, a_run_chat = twins(rounds.run_chat)
    clear_agents_history = rounds.clear_agents_history

    @property
    def groupchat(self) -> GroupChat:
        return self._groupchat

    @property
    def last_speaker(self) -> Any:
        """The author of the message that is being passed round, or was last."""
        return self._last_speaker

    def chat_messages_for_summary(self, agent: Agent) -> list[Json]:
        return self._groupchat.messages

    def reset(self) -> None:
        super().reset()
        self._groupchat.reset()

    def _companions(self) -> Iterable[Any]:
        return [*self._groupchat.agents, *self._consulted]

    def _model_clients(self) -> Iterable[Any]:
        return [self._groupchat._selector_client(self), self.client]

    def _prepare_chat(
        self, recipient: Any, clear_history: bool, prepare_recipient: bool = True, reply_at_receive: bool = True
    ) -> None:
        super()._prepare_chat(recipient, clear_history, prepare_recipient, reply_at_receive)
        if clear_history:
            self._groupchat.reset()
            self._resumed = None
        for member in self._groupchat.agents:
            if member is not recipient and isinstance(member, AgentState):
                member._prepare_chat(self, clear_history, False, reply_at_receive)
                if clear_history:
                    self.clear_history(member)  # type: ignore[arg-type]

    async def _resume(
        self,
        messages: list[Json] | str,
        remove_termination_string: str | Callable[[str], str] | None = None,
        silent: bool | None = False,
    ) -> tuple[Any, Json]:
        """Load an earlier chat, but for its last message. Returns that message's author and the message.

        Go on with `author.initiate_chat(manager, message=message, clear_history=False)`.
        """
        group = self._groupchat
        loaded = self.messages_from_string(messages) if isinstance(messages, str) else plain(messages)
        authors = self._authors_of(loaded)
        if remove := remove_termination_string:
            text = text_of(loaded[-1])
            loaded[-1]["content"] = text.replace(remove, "") if isinstance(remove, str) else remove(text)
        for agent in (self, *group.agents):
            agent.clear_history()
        group.reset()
        group.send_introductions, group._spoken = False, set()
        last_run = max((i for i, message in enumerate(loaded) if text_of(message).startswith("exitcode: ")), default=-1)
        for index, (message, author) in enumerate(zip(loaded[:-1], authors, strict=False)):
            await rounds.recall(self, message, author, Origin(code_ran=index <= last_run, announced=True))
        self._resumed = group._spoken
        return authors[-1], loaded[-1]

    resume, a_resume = twins(_resume)

    def _authors_of(self, messages: Any) -> list[Any]:
        if not messages or not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
            raise ConfigError("To resume, give a list of at least one message, such as a saved groupchat.messages.")
        members, authors = self._groupchat.agents, []
        by_name = {agent.name: agent for agent in (self, *members)}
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
        return json.dumps(messages)

    def messages_from_string(self, message_string: str) -> list[Json]:
        try:
            messages: list[Json] = json.loads(message_string.lstrip("\ufeff"))
        except ValueError as error:
            raise ConfigError(f"The saved messages are not valid JSON: {error}") from None
        return messages
