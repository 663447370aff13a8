"""`GroupChat`: the members, their shared messages and the rules for who speaks."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tertulia._bridge import twins
from tertulia.errors import AgentNameConflict, ConfigError, UndefinedNextAgent
from tertulia.groups import graphs, rules, selection
from tertulia.groups.mentions import mentions
from tertulia.messages import Json, content_str, text_of
from tertulia.models.wrapper import OpenAIWrapper

_SELECTOR_ROLE = """\
You chair a conversation and decide who speaks next. The participants:
{roles}
Choose whoever can best move the task on from the last message."""


@dataclass
class GroupChat:
    agents: list[Any]
    messages: list[Json] = field(default_factory=list)
    max_round: int = 10
    admin_name: str = "Admin"
    func_call_filter: bool = True
    speaker_selection_method: str | Callable[..., Any] = "auto"
    max_retries_for_selecting_speaker: int = 2
    allow_repeat_speaker: bool | list[Any] | None = None
    allowed_or_disallowed_speaker_transitions: graphs.Graph | None = None
    speaker_transitions_type: str | None = None
    enable_clear_history: bool = False
    send_introductions: bool = False
    select_speaker_message_template: str = _SELECTOR_ROLE
    select_speaker_prompt_template: str | None = "Who speaks next? Answer with one name from {agentlist}."
    select_speaker_auto_multiple_template: str = "You named several. Answer with just one name from {agentlist}."
    select_speaker_auto_none_template: str = "That is not a candidate. Answer with just one name from {agentlist}."
    select_speaker_transform_messages: Any = None
    select_speaker_auto_verbose: bool = False
    select_speaker_auto_model_client_cls: Any = None
    select_speaker_auto_llm_config: Json | None = field(default=None, repr=False)
    role_for_select_speaker_messages: str = "user"
    first_speaker: Any = field(default=None, kw_only=True)
    """Answers each opening message."""
    requires: graphs.Graph | None = field(default=None, kw_only=True)
    """Keeps an agent out until the listed ones have spoken since the opening message."""
    allowed_speaker_transitions_dict: graphs.Graph = field(init=False, repr=False)

    DEFAULT_INTRO_MSG = "Welcome. We will work on a task together. Here is who is present:"

    def __post_init__(self) -> None:
        for name in (
            "select_speaker_message_template",
            "select_speaker_auto_multiple_template",
            "select_speaker_auto_none_template",
            "role_for_select_speaker_messages",
        ):
            if not getattr(self, name):
                raise ConfigError(f"{name} must not be empty.")
        if not isinstance(self.max_retries_for_selecting_speaker, int) or self.max_retries_for_selecting_speaker < 0:
            raise ConfigError("max_retries_for_selecting_speaker must be a whole number that is not negative.")
        self.allowed_speaker_transitions_dict = rules.transitions(self)
        if self.allow_repeat_speaker is None and self.allowed_or_disallowed_speaker_transitions is None:
            self.allow_repeat_speaker = True
        rules.check_order(self)
        self._own_client: OpenAIWrapper | None = None
        # The turn so far, kept by the manager
        self._spoken: set[Any] = set()
        self._is_opening = False
        self._handed_to: str | None = None
        self._choice: selection.Choice | None = None

    # Members and messages

    @property
    def agent_names(self) -> list[str]:
        return [agent.name for agent in self.agents]

    def reset(self) -> None:
        self.messages.clear()

    def append(self, message: Json, speaker: Any) -> None:
        """Add a message, as text and under its speaker's name. A function's result keeps the function's."""
        if message.get("role") != "function":
            message["name"] = speaker.name
        message["content"] = text_of(message)
        self.messages.append(message)

    def agent_by_name(self, name: str, recursive: bool = False, raise_on_name_conflict: bool = False) -> Any | None:
        found = [agent for agent in (self.nested_agents() if recursive else self.agents) if agent.name == name]
        if raise_on_name_conflict and len(found) > 1:
            raise AgentNameConflict(f"Several agents are called {name}. Give each its own name.")
        return found[0] if found else None

    def nested_agents(self) -> list[Any]:
        """The members, and the members of any that manage a group of their own."""
        inner = [agent.groupchat for agent in self.agents if getattr(agent, "_hosts_group", False)]
        return [*self.agents, *(agent for group in inner for agent in group.nested_agents())]

    def next_agent(self, agent: Any, agents: list[Any] | None = None) -> Any:
        """The first of `agents` that comes after `agent` in group order, wrapping round."""
        agents = self.agents if agents is None else agents
        if not agents or not set(agents) <= set(self.agents):
            raise UndefinedNextAgent
        start = self.agents.index(agent) + 1 if agent in self.agents else 0
        return next(member for member in self.agents[start:] + self.agents[:start] if member in agents)

    def introductions_msg(self, agents: list[Any] | None = None) -> str:
        return f"{self.DEFAULT_INTRO_MSG}\n\n{self._participant_roles(agents)}"

    def to_mermaid(self) -> str:
        """The speaker graph as a Mermaid flowchart. A dotted arrow is a `requires`."""
        graph = {agent: rules.successors(self, agent) for agent in self.agents}
        return graphs.mermaid(graph, self.first_speaker, self.requires or {})

    # Selection. Programs override these.

    async def _select_speaker(self, last_speaker: Any, selector: Any) -> Any:
        """The next speaker. `selector` is the manager."""
        self._choice = await selection.choose(self, last_speaker, selector)
        return self._choice.speaker

    select_speaker, a_select_speaker = twins(_select_speaker)
    manual_select_speaker, a_manual_select_speaker = twins(selection.manual_select_speaker)

    def random_select_speaker(self, agents: list[Any] | None = None) -> Any:
        return random.choice(agents or self.agents)

    def select_speaker_msg(self, agents: list[Any] | None = None) -> str:
        """The selector's system message."""
        agents = agents or self.agents
        roles, agentlist = self._participant_roles(agents), [agent.name for agent in agents]
        return self.select_speaker_message_template.format(roles=roles, agentlist=agentlist)

    def select_speaker_prompt(self, agents: list[Any] | None = None) -> str | None:
        """The question that closes the selector's request."""
        template = self.select_speaker_prompt_template
        return template.format(agentlist=[agent.name for agent in agents or self.agents]) if template else None

    def _participant_roles(self, agents: list[Any] | None = None) -> str:
        return "\n".join(f"{agent.name}: {agent.description}".strip() for agent in agents or self.agents)

    def _mentioned_agents(self, message_content: Any, agents: list[Any] | None = None) -> dict[str, int]:
        content = message_content.get("content") if isinstance(message_content, dict) else message_content
        return mentions(content_str(content), [agent.name for agent in agents or self.agents])

    def _roster(self, candidates: list[Any]) -> list[Any]:
        """Whom the selector's system message describes. Ours is the same in every round, so provider caches hit."""
        is_ours = getattr(self.select_speaker_msg, "__func__", None) is GroupChat.select_speaker_msg
        is_ours = is_ours and self.select_speaker_message_template is _SELECTOR_ROLE
        if not (is_ours and self.select_speaker_prompt_template):
            return candidates
        reachable = set(candidates).union(*self.allowed_speaker_transitions_dict.values())
        return [agent for agent in self.agents if agent in reachable]

    def _selector_client(self, manager: Any) -> Any:
        classes = self.select_speaker_auto_model_client_cls or []
        config = self.select_speaker_auto_llm_config or (classes and manager.llm_config)
        if config and self._own_client is None:
            self._own_client = OpenAIWrapper(**config)
            for client_class in classes if isinstance(classes, list) else [classes]:
                self._own_client.register_model_client(client_class)
        return self._own_client or manager.client
