"""What every part of an agent builds on: its name, its model, its histories and its reply limits."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

from tertulia import secrets, usage
from tertulia.agents.chat import current_chat
from tertulia.agents.protocol import Agent
from tertulia.errors import ConfigError
from tertulia.io import IOStream, printable
from tertulia.messages import Json, start_of_last, text_of
from tertulia.models.cache import AbstractCache
from tertulia.models.llm_config import LLMConfig
from tertulia.models.providers.custom import ModelClient
from tertulia.models.wrapper import OpenAIWrapper, checked_entries

ModelSettings = Mapping[str, Any] | Literal[False] | None


class BaseAgent:
    """The state that all of `ConversableAgent`'s mixins share."""

    DEFAULT_CONFIG: Json | bool = False
    """The `llm_config` of an agent that is given none."""
    MAX_CONSECUTIVE_AUTO_REPLY = 100
    """The reply limit of an agent that is given none."""

    client: OpenAIWrapper | None = None
    """What calls this agent's model, if it has one."""

    def __init__(
        self,
        name: str,
        system_message: str | list[Json] | None,
        description: str | None,
        llm_config: ModelSettings,
        max_consecutive_auto_reply: int | None,
        chat_messages: dict[Any, list[Json]] | None,
        silent: bool | None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"An agent's name must be text that is not blank, not {name!r}.")
        if not isinstance(max_consecutive_auto_reply, int | float | None):
            raise ConfigError(f"max_consecutive_auto_reply must be a number, not {max_consecutive_auto_reply!r}.")
        self._name, self.silent = name, silent
        self._oai_system_message: list[Json] = [{"content": system_message, "role": "system"}]
        self._oai_messages: dict[Any, list[Json]] = defaultdict(list, chat_messages or {})
        self._description = text_of(self._oai_system_message[0]) if description is None else description
        self.has_reply_limit = max_consecutive_auto_reply is not None
        self._max_consecutive_auto_reply = (
            self.MAX_CONSECUTIVE_AUTO_REPLY if max_consecutive_auto_reply is None else max_consecutive_auto_reply
        )
        self._max_consecutive_auto_reply_dict = _limit_for_all(self._max_consecutive_auto_reply)
        self._consecutive_auto_reply_counter: dict[Any, int] = defaultdict(int)
        self.reply_at_receive: dict[Any, bool] = defaultdict(bool)
        self._client_cache: AbstractCache | None = None
        self.client = None
        if llm_config is None:
            llm_config = LLMConfig.get_current_llm_config()  # inside `with llm_config:`
        self.llm_config = self.DEFAULT_CONFIG if llm_config is None else llm_config

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}>"

    @property
    def name(self) -> str:
        """What other agents call this one."""
        return self._name

    @property
    def description(self) -> str:
        """What a group's selector reads about this agent."""
        return self._description

    @description.setter
    def description(self, description: str) -> None:
        self._description = description

    @property
    def system_message(self) -> Any:
        """What the model reads first: text, or a list of content parts."""
        return self._oai_system_message[0]["content"]

    def update_system_message(self, system_message: Any) -> None:
        """Replace the system message, from the next reply on."""
        self._oai_system_message[0]["content"] = system_message

    # The interface that groups, teams and stored conversations use

    hosts_group = False
    """Whether this agent is the manager of a group, which is then its `groupchat`."""

    def inner_agents(self) -> list[Any]:
        """The agents that this one brings into a chat: those of its nested chats, and its group's members."""
        return []

    def model_clients(self) -> list[OpenAIWrapper]:
        """Every client that this agent calls."""
        return [self.client] if self.client else []

    def snapshot_state(self) -> Json:
        """What a subclass remembers beside its histories, as JSON. A stored conversation keeps it between turns."""
        return {}

    def restore_state(self, state: Json) -> None:
        """Take back what `snapshot_state` gave."""

    def auto_reply_counts(self) -> dict[Any, int]:
        """For each peer, how many times running this agent has replied by itself. Changes to the dict take effect."""
        return self._consecutive_auto_reply_counter

    def forget_peer(self, peer: object) -> None:
        """Let go of a peer that will not be back."""
        for by_peer in (self._oai_messages, self._consecutive_auto_reply_counter, self.reply_at_receive):
            by_peer.pop(peer, None)

    def _prepare_chat(
        self, recipient: Any, clear_history: bool, prepare_recipient: bool = True, reply_at_receive: bool = True
    ) -> None:
        """Get ready for a new chat. Classic programs override it under this name."""
        self.reset_consecutive_auto_reply_counter(recipient)
        self.reply_at_receive[recipient] = reply_at_receive
        if clear_history:
            self.clear_history(recipient)
        if prepare_recipient and isinstance(recipient, BaseAgent):
            recipient._prepare_chat(self, clear_history, False, reply_at_receive)

    # The model

    @property
    def llm_config(self) -> Any:
        """This agent's own copy of its model settings, or False. Assigning to it changes the model."""
        return self._llm_config

    @llm_config.setter
    def llm_config(self, config: Any) -> None:
        if "_name" not in vars(self):  # a subclass may keep anything here until it calls `super().__init__`
            self._llm_config = config
            return
        self._llm_config = _own_copy(config)
        if self._llm_config is False:
            self.client = None
        elif isinstance(self.client, OpenAIWrapper):
            self.client.configure(**self._llm_config)
        else:
            self.client = OpenAIWrapper(**self._llm_config)

    @property
    def client_cache(self) -> AbstractCache | None:
        """The cache of the chat that this agent is in, else its own."""
        chat = current_chat()
        return chat.cache if chat and chat.cache is not None and chat.includes(self) else self._client_cache

    @client_cache.setter
    def client_cache(self, cache: AbstractCache | None) -> None:
        self._client_cache = cache

    def register_model_client(self, model_client_cls: type[ModelClient], **kwargs: Any) -> None:
        """Supply the class that an entry's `model_client_cls` names.

        Args:
            model_client_cls: The class. It is built with the entry as its first argument.
            **kwargs: More arguments for its constructor.
        """
        if self.client is None:
            raise ConfigError(f"{self.name} has no llm_config, so it has no use for a model client.")
        self.client.register_model_client(model_client_cls, **kwargs)

    def get_total_usage(self) -> Json | None:
        """Tokens and cost by model since the agent was made or reset, cache hits included."""
        return self.client.total_usage_summary if self.client else None

    def get_actual_usage(self) -> Json | None:
        """As `get_total_usage`, without cache hits."""
        return self.client.actual_usage_summary if self.client else None

    def print_usage_summary(self, mode: str | list[str] | tuple[str, ...] = ("actual", "total")) -> None:
        """Print tokens and cost.

        Args:
            mode: "actual" leaves cache hits out, and "total" counts them. A list gives both.
        """
        IOStream.get_default().print(printable(f"Agent {self.name!r}{':' if self.client else ' has no model.'}"))
        if self.client:
            self.client.print_usage_summary(mode)

    # History

    @property
    def chat_messages(self) -> dict[Any, list[Json]]:
        """This agent's view of its chat with each peer."""
        return self._oai_messages

    def chat_messages_for_summary(self, agent: Agent) -> list[Json]:
        """The messages that a summary of the chat with `agent` is made from."""
        return self._oai_messages[agent]

    def last_message(self, agent: Agent | None = None) -> Json | None:
        """The newest message, or None if there is none.

        Args:
            agent: The peer whose chat is meant. It may be left out while there is only one.
        """
        if agent is not None:
            if agent not in self._oai_messages:
                raise KeyError(f"{self.name} has had no conversation with {agent.name}.")
            history = self._oai_messages[agent]
            return history[-1] if history else None
        histories = [history for history in self._oai_messages.values() if history]
        if len(histories) > 1:
            raise ValueError(f"{self.name} has several conversations. Say which: last_message(agent).")
        return histories[0][-1] if histories else None

    def clear_history(self, recipient: Agent | None = None, nr_messages_to_preserve: int | None = None) -> None:
        """Forget messages.

        Args:
            recipient: The peer whose chat is forgotten. By default all chats are.
            nr_messages_to_preserve: With no recipient, how many of each chat's last messages stay. A call stays with
                its result.
        """
        if recipient is not None:
            self._oai_messages[recipient].clear()
        elif nr_messages_to_preserve:
            for history in self._oai_messages.values():
                del history[: start_of_last(history, nr_messages_to_preserve)]
        else:
            self._oai_messages.clear()

    def reset(self) -> None:
        """Forget histories, counters and usage."""
        self.clear_history()
        self.reset_consecutive_auto_reply_counter()
        self.stop_reply_at_receive()
        if self.client is not None:
            self.client.clear_usage_summary()

    # Reply limits

    def max_consecutive_auto_reply(self, sender: Agent | None = None) -> int:
        """How many times running this agent may reply by itself: to `sender`, or to anyone."""
        return self._max_consecutive_auto_reply_dict.get(sender, self._max_consecutive_auto_reply)

    def update_max_consecutive_auto_reply(self, value: int, sender: Agent | None = None) -> None:
        """Set that limit to `value`: for `sender`, or for everyone."""
        self.has_reply_limit = True
        if sender is None:
            self._max_consecutive_auto_reply = value
            self._max_consecutive_auto_reply_dict = _limit_for_all(value)
        else:
            self._max_consecutive_auto_reply_dict[sender] = value

    def reset_consecutive_auto_reply_counter(self, sender: Agent | None = None) -> None:
        """Count automatic replies from zero again: to `sender`, or to everyone."""
        if sender is None:
            self._consecutive_auto_reply_counter.clear()
        else:
            self._consecutive_auto_reply_counter[sender] = 0

    def stop_reply_at_receive(self, sender: Agent | None = None) -> None:
        """Reply to `sender`, or to anyone, only when a message asks for it with `request_reply=True`."""
        if sender is None:
            self.reply_at_receive.clear()
        else:
            self.reply_at_receive[sender] = False


def messages_to_answer(agent: BaseAgent, messages: list[Json] | None, sender: Agent | None) -> list[Json]:
    """What a reply function answers: the messages that it was given, or else the agent's chat with the sender."""
    return agent.chat_messages[sender] if messages is None else messages


def all_agents(*agents: Any) -> list[BaseAgent]:
    """These agents, their groups' members and the agents of their nested chats, in a stable order."""
    found = list(dict.fromkeys(agents))
    for agent in found:
        if isinstance(agent, BaseAgent):
            found += [other for other in dict.fromkeys(agent.inner_agents()) if other not in found]
    return [agent for agent in found if isinstance(agent, BaseAgent)]


def gather_usage_summary(agents: Iterable[Any]) -> Json:
    """What these agents have used since they were made or reset, in the shape of `ChatResult.cost`."""
    ours = [agent for agent in agents if isinstance(agent, BaseAgent)]
    clients = dict.fromkeys(client for agent in ours for client in agent.model_clients())
    return usage.merged({usage.TOTAL: c.total_usage_summary, usage.ACTUAL: c.actual_usage_summary} for c in clients)


def _limit_for_all(limit: int) -> dict[Any, int]:
    """Classic programs look any peer up in it."""
    return defaultdict(partial(copy.copy, limit))


def _own_copy(config: Any) -> Any:
    if config is False or config is None:
        return False
    if not hasattr(config, "keys"):
        raise ConfigError('llm_config must be a dict, False or None. A list of entries goes under "config_list".')
    entries = checked_entries(config.get("config_list"))
    is_blank = len(entries) == 1 and entries[0].get("model", config.get("model")) == ""
    if not config or is_blank or config.get("model") == "":
        raise ConfigError('llm_config names no model. Give it "model" or "config_list", or pass False for no model.')
    try:
        # A client holds connections and locks, so it is shared and not copied.
        shared = {id(c["http_client"]): c["http_client"] for c in (config, *entries) if "http_client" in c}
        own = secrets.masked(copy.deepcopy(dict(config), shared))
    except TypeError as error:
        raise TypeError(f"llm_config is copied, so each object in it must allow copy.deepcopy: {error}") from error
    return LLMConfig(**own) if isinstance(config, LLMConfig) else own
