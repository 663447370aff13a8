"""What an agent knows and remembers. The modules beside this one give it behaviour."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tertulia import events, secrets, usage
from tertulia.agents.chat import current_chat
from tertulia.agents.protocol import Agent
from tertulia.errors import ConfigError
from tertulia.io import IOStream, printable
from tertulia.messages import TERMINATE, Json, start_of_last, text_of
from tertulia.models.cache import AbstractCache
from tertulia.models.llm_config import LLMConfig
from tertulia.models.providers.custom import ModelClient
from tertulia.models.wrapper import OpenAIWrapper, checked_entries
from tertulia.tools import Tool

HOOKS = ("process_last_received_message", "process_all_messages_before_reply", "process_message_before_send")
INPUT_MODES = ("ALWAYS", "TERMINATE", "NEVER")


def is_exactly_terminate(message: Json) -> bool:
    return text_of(message) == TERMINATE


class AgentState:
    DEFAULT_CONFIG: Json | bool = False
    MAX_CONSECUTIVE_AUTO_REPLY = 100

    client: OpenAIWrapper | None = None
    _hosts_group = False

    def __init__(
        self,
        name: str,
        system_message: Any,
        is_termination_msg: Callable[[Json], bool] | None,
        max_consecutive_auto_reply: int | None,
        human_input_mode: str,
        llm_config: Any,
        default_auto_reply: str | Json | None,
        description: str | None,
        chat_messages: dict[Any, list[Json]] | None,
        silent: bool | None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"An agent's name must be text that is not blank, not {name!r}.")
        if str(human_input_mode).upper() not in INPUT_MODES:
            raise ConfigError(f"human_input_mode must be one of {', '.join(INPUT_MODES)}, not {human_input_mode!r}.")
        if not (is_termination_msg is None or callable(is_termination_msg)):
            raise ConfigError(
                'is_termination_msg must be a function, like lambda message: "DONE" in message["content"].'
            )
        if not isinstance(max_consecutive_auto_reply, int | float | None):
            raise ConfigError(f"max_consecutive_auto_reply must be a number, not {max_consecutive_auto_reply!r}.")
        self._name, self.silent = name, silent
        self._oai_system_message: list[Json] = [{"content": system_message, "role": "system"}]
        self._oai_messages: dict[Any, list[Json]] = defaultdict(list, chat_messages or {})
        self._description = text_of(self._oai_system_message[0]) if description is None else description
        self._is_termination_msg = is_termination_msg or is_exactly_terminate
        self.human_input_mode = human_input_mode.upper()
        self._default_auto_reply = default_auto_reply
        self._limit_is_explicit = max_consecutive_auto_reply is not None
        self._max_consecutive_auto_reply = (
            self.MAX_CONSECUTIVE_AUTO_REPLY if max_consecutive_auto_reply is None else max_consecutive_auto_reply
        )
        self._max_consecutive_auto_reply_dict: dict[Any, int] = defaultdict(self.max_consecutive_auto_reply)
        self._consecutive_auto_reply_counter: dict[Any, int] = defaultdict(int)
        self.reply_at_receive: dict[Any, bool] = defaultdict(bool)
        self.hook_lists: dict[str, list[Callable[..., Any]]] = {p + hook: [] for p in ("", "a_") for hook in HOOKS}
        self._reply_func_list: list[Json] = []
        self._function_map: dict[str, Callable[..., Any]] = {}
        self._offered: dict[str, Callable[..., Any]] = {}  # the functions behind its model's tools
        self._run_user: Any = None
        self._plain_tools: dict[str, Tool] = {}
        self._code_execution_config: Any = False
        self._code_executor: Any = None
        self._finished_chats: Any = []
        self._consulted: list[Any] = []  # the agents of its nested chats
        self._client_cache: AbstractCache | None = None
        self.client = None
        self.llm_config = self.DEFAULT_CONFIG if llm_config is None else llm_config
        shown = {
            "system_message": system_message,
            "description": self._description,
            "human_input_mode": human_input_mode,
        }
        events.emit(events.AgentCreated(name, type(self), {**shown, "wrapper_id": self.client and id(self.client)}))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}>"

    @property
    def name(self) -> str:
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
        return self._oai_system_message[0]["content"]

    def update_system_message(self, system_message: Any) -> None:
        self._oai_system_message[0]["content"] = system_message

    def _companions(self) -> Iterable[Any]:
        """The agents that this one brings into a chat."""
        return self._consulted

    def _saved_state(self) -> Json:
        """What a subclass remembers beside its histories, as JSON. A stored conversation keeps it."""
        return {}

    def _load_saved_state(self, memory: Json) -> None:
        """Take back what `_saved_state` gave."""

    def _model_clients(self) -> Iterable[OpenAIWrapper | None]:
        return [self.client]

    # The model

    @property
    def llm_config(self) -> Any:
        return self._llm_config

    @llm_config.setter
    def llm_config(self, config: Any) -> None:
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
        chat = current_chat.get()
        return chat.cache if chat and chat.cache is not None and chat.includes(self) else self._client_cache

    @client_cache.setter
    def client_cache(self, cache: AbstractCache | None) -> None:
        self._client_cache = cache

    def register_model_client(self, model_client_cls: type[ModelClient], **kwargs: Any) -> None:
        if self.client is None:
            raise ConfigError(f"{self.name} has no llm_config, so it has no use for a model client.")
        self.client.register_model_client(model_client_cls, **kwargs)

    def get_total_usage(self) -> Json | None:
        return self.client.total_usage_summary if self.client else None

    def get_actual_usage(self) -> Json | None:
        return self.client.actual_usage_summary if self.client else None

    def print_usage_summary(self, mode: str | list[str] | tuple[str, ...] = ("actual", "total")) -> None:
        IOStream.get_default().print(printable(f"Agent {self.name!r}{':' if self.client else ' has no model.'}"))
        if self.client:
            self.client.print_usage_summary(mode)

    # History

    @property
    def chat_messages(self) -> dict[Any, list[Json]]:
        """This agent's view of its chat with each peer."""
        return self._oai_messages

    def chat_messages_for_summary(self, agent: Agent) -> list[Json]:
        return self._oai_messages[agent]

    def last_message(self, agent: Agent | None = None) -> Json | None:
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
        """Forget one chat, or all of them but for their last few messages."""
        if recipient is not None:
            self._oai_messages[recipient].clear()
        elif nr_messages_to_preserve:
            for history in self._oai_messages.values():
                del history[: start_of_last(history, nr_messages_to_preserve)]
        else:
            self._oai_messages.clear()

    def reset(self) -> None:
        """Forget histories, counters and usage, and restore each reply function's config."""
        self.clear_history()
        self.reset_consecutive_auto_reply_counter()
        self.stop_reply_at_receive()
        if self.client is not None:
            self.client.clear_usage_summary()
        for entry in self._reply_func_list:
            if entry["reset_config"] is not None:
                entry["reset_config"](entry["config"])
            else:
                entry["config"] = copy.copy(entry["init_config"])

    def _drop_peer(self, peer: Agent) -> None:
        """Let go of a peer that will not be back."""
        for by_peer in (self._oai_messages, self._consecutive_auto_reply_counter, self.reply_at_receive):
            by_peer.pop(peer, None)

    def _prepare_chat(
        self, recipient: Any, clear_history: bool, prepare_recipient: bool = True, reply_at_receive: bool = True
    ) -> None:
        self.reset_consecutive_auto_reply_counter(recipient)
        self.reply_at_receive[recipient] = reply_at_receive
        if clear_history:
            self.clear_history(recipient)
        if prepare_recipient and isinstance(recipient, AgentState):
            recipient._prepare_chat(self, clear_history, False, reply_at_receive)

    # Reply limits

    def max_consecutive_auto_reply(self, sender: Agent | None = None) -> int:
        return self._max_consecutive_auto_reply_dict.get(sender, self._max_consecutive_auto_reply)

    def update_max_consecutive_auto_reply(self, value: int, sender: Agent | None = None) -> None:
        self._limit_is_explicit = True
        if sender is None:
            self._max_consecutive_auto_reply = value
            self._max_consecutive_auto_reply_dict.clear()
        else:
            self._max_consecutive_auto_reply_dict[sender] = value

    def reset_consecutive_auto_reply_counter(self, sender: Agent | None = None) -> None:
        if sender is None:
            self._consecutive_auto_reply_counter.clear()
        else:
            self._consecutive_auto_reply_counter[sender] = 0

    def stop_reply_at_receive(self, sender: Agent | None = None) -> None:
        if sender is None:
            self.reply_at_receive.clear()
        else:
            self.reply_at_receive[sender] = False


def everyone(*agents: Any) -> list[AgentState]:
    """These agents, their groups' members and the agents of their nested chats, in a stable order."""
    found = list(dict.fromkeys(agents))
    for agent in found:
        if isinstance(agent, AgentState):
            found += [other for other in dict.fromkeys(agent._companions()) if other not in found]
    return [agent for agent in found if isinstance(agent, AgentState)]


def gather_usage_summary(agents: Iterable[Any]) -> Json:
    """What these agents have used since they were made or reset."""
    clients = dict.fromkeys(c for agent in agents if isinstance(agent, AgentState) for c in agent._model_clients() if c)
    return usage.merged({usage.TOTAL: c.total_usage_summary, usage.ACTUAL: c.actual_usage_summary} for c in clients)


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
