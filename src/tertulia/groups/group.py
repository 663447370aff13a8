"""A group's members, messages and settings: what the rules and the selection read."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tertulia import _bridge, effects
from tertulia.agents.hooks import HookMixin, rewrites_what_it_reads
from tertulia.errors import AgentNameConflict, UndefinedNextAgent
from tertulia.groups import graphs, prompts
from tertulia.groups.mentions import mentions
from tertulia.io import IOStream, printable, streams
from tertulia.messages import Json, content_str, text_of
from tertulia.models.wrapper import OpenAIWrapper

SelectionMethod = Literal["auto", "manual", "random", "round_robin", "handoff"]


class Choice(NamedTuple):
    """The next speaker, and why."""

    speaker: Any
    reason: Literal["rule", "model", "fallback"]
    detail: str


@dataclass
class Progress:
    """How far the group has got since its opening message. `GroupRun` keeps it up to date."""

    spoken: set[Any] = field(default_factory=set)
    last_speaker: Any = None
    is_opening: bool = False  # nobody has answered the opening message yet
    is_resumed: bool = False  # `resume` has loaded an earlier chat, which the next run goes on with
    handed_to: str | None = None  # whom the last speaker named to speak next
    choice: Choice | None = None  # what our own `select_speaker` chose; an override of it may choose otherwise


@dataclass
class Group:
    """The part of `GroupChat` that chooses nobody."""

    agents: list[Any]
    """The members, each with a name of its own."""
    messages: list[Json] = field(default_factory=list)
    """Everything that was said, as text, under each speaker's name."""
    max_round: int = 10
    """The most messages in one run, the opening one included."""
    admin_name: str = "Admin"
    """The member who speaks next after Ctrl-C."""
    func_call_filter: bool = True
    """Send a call to a member that can run it."""
    speaker_selection_method: SelectionMethod | Callable[..., Any] = "auto"
    """A method's name, or a function of `(last_speaker, groupchat)` that returns a member, a method's name or None."""
    max_retries_for_selecting_speaker: int = 2
    """How often the selector is asked again when it names nobody, or several."""
    allow_repeat_speaker: bool | list[Any] | None = None
    """Whether members, or which members, may speak twice running. By default all may."""
    allowed_or_disallowed_speaker_transitions: graphs.Graph | None = None
    """For each member, who may or may not speak after it."""
    speaker_transitions_type: Literal["allowed", "disallowed"] | None = None
    """Which of the two those transitions are."""
    enable_clear_history: bool = False
    """Let a person type `clear history [agent] [messages to keep]`."""
    send_introductions: bool = False
    """Tell every member who is present before the first message."""
    select_speaker_message_template: str = prompts.SELECTOR_ROLE
    """The selector's system message, with `{roles}` and `{agentlist}`."""
    select_speaker_prompt_template: str | None = prompts.SELECTOR_QUESTION
    """The question that closes the selector's request, or None for no question."""
    select_speaker_auto_multiple_template: str = prompts.NAMED_SEVERAL
    """What the selector is told when it names several members."""
    select_speaker_auto_none_template: str = prompts.NAMED_NOBODY
    """What the selector is told when it names no candidate."""
    select_speaker_transform_messages: Any = None
    """A `TransformMessages` that shapes what the selector reads, instead of our own shortening."""
    select_speaker_auto_verbose: bool = False
    """Print the selector's answers."""
    select_speaker_auto_model_client_cls: Any = None
    """A custom model client class for the selector, or a list of them."""
    select_speaker_auto_llm_config: Json | None = field(default=None, repr=False)
    """The selector's model, if it is not the manager's."""
    role_for_select_speaker_messages: str = "user"
    """The role of the question and the corrections that the selector is sent."""
    first_speaker: Any = field(default=None, kw_only=True)
    """Answers each opening message."""
    requires: graphs.Graph | None = field(default=None, kw_only=True)
    """Keeps an agent out until the listed ones have spoken since the opening message."""
    allowed_speaker_transitions_dict: graphs.Graph = field(init=False, repr=False)
    """For each member, who may speak after it, as the settings above work out."""

    DEFAULT_INTRO_MSG = prompts.INTRODUCTION
    """What `send_introductions` says before the list of members."""

    def __post_init__(self) -> None:
        self.run_progress = Progress()
        self._own_client: OpenAIWrapper | None = None

    # Members and messages

    @property
    def agent_names(self) -> list[str]:
        """The members' names, in group order."""
        return [agent.name for agent in self.agents]

    def reset(self) -> None:
        """Forget the messages."""
        self.messages.clear()

    def append(self, message: Json, speaker: Any) -> None:
        """Add a message, as text and under its speaker's name. A function's result keeps the function's."""
        if message.get("role") != "function":
            message["name"] = speaker.name
        message["content"] = text_of(message)
        self.messages.append(message)

    def agent_by_name(self, name: str, recursive: bool = False, raise_on_name_conflict: bool = False) -> Any | None:
        """The member of this name, or None.

        Args:
            name: The name, exactly.
            recursive: Look in the groups of members that are managers too.
            raise_on_name_conflict: Raise `AgentNameConflict` if there are several, instead of giving the first.
        """
        found = [agent for agent in (self.nested_agents() if recursive else self.agents) if agent.name == name]
        if raise_on_name_conflict and len(found) > 1:
            raise AgentNameConflict(f"Several agents are called {name}. Give each its own name.")
        return found[0] if found else None

    def nested_agents(self) -> list[Any]:
        """The members, and the members of any that manage a group of their own."""
        inner = [agent.groupchat for agent in self.agents if getattr(agent, "hosts_group", False)]
        return [*self.agents, *(agent for group in inner for agent in group.nested_agents())]

    def next_agent(self, agent: Any, agents: list[Any] | None = None) -> Any:
        """The first of `agents` that comes after `agent` in group order, wrapping round."""
        agents = self.agents if agents is None else agents
        if not agents or not set(agents) <= set(self.agents):
            raise UndefinedNextAgent
        start = self.agents.index(agent) + 1 if agent in self.agents else 0
        return next(member for member in self.agents[start:] + self.agents[:start] if member in agents)

    def introductions_msg(self, agents: list[Any] | None = None) -> str:
        """The message that introduces these agents, or all members."""
        return f"{self.DEFAULT_INTRO_MSG}\n\n{self._participant_roles(agents)}"

    # The steps of a selection. Programs override these.

    def manual_select_speaker(self, agents: list[Any] | None = None) -> Any | None:
        """Let the person pick one of these agents from a numbered list. None means the next in order."""
        return _bridge.run(_pick_from_menu(agents or self.agents))

    async def a_manual_select_speaker(self, agents: list[Any] | None = None) -> Any | None:
        """The async form of `manual_select_speaker`."""
        return await _bridge.a_run(_pick_from_menu(agents or self.agents))

    def random_select_speaker(self, agents: list[Any] | None = None) -> Any:
        """One of these agents, or of all members, at random."""
        return random.choice(agents or self.agents)

    def select_speaker_msg(self, agents: list[Any] | None = None) -> str:
        """The selector's system message, describing these agents."""
        agents = agents or self.agents
        roles, agentlist = self._participant_roles(agents), [agent.name for agent in agents]
        return self.select_speaker_message_template.format(roles=roles, agentlist=agentlist)

    def select_speaker_prompt(self, agents: list[Any] | None = None) -> str | None:
        """The question that closes the selector's request, with these agents as the candidates."""
        template = self.select_speaker_prompt_template
        return template.format(agentlist=[agent.name for agent in agents or self.agents]) if template else None

    def _participant_roles(self, agents: list[Any] | None = None) -> str:
        return "\n".join(f"{agent.name}: {agent.description}".strip() for agent in agents or self.agents)

    def _mentioned_agents(self, message_content: Any, agents: list[Any] | None = None) -> dict[str, int]:
        content = message_content.get("content") if isinstance(message_content, dict) else message_content
        return mentions(content_str(content), [agent.name for agent in agents or self.agents])

    def names_in(self, text: str, agents: list[Any]) -> list[str]:
        """For the core: which of these agents the text names."""
        return [*self._mentioned_agents(text, agents)]

    def selector_client(self, manager: Any) -> OpenAIWrapper | None:
        """For the core: the model that chooses speakers."""
        classes = self.select_speaker_auto_model_client_cls or []
        config = self.select_speaker_auto_llm_config or (classes and manager.llm_config)
        if config and self._own_client is None:
            self._own_client = OpenAIWrapper(**config)
            for client_class in classes if isinstance(classes, list) else [classes]:
                self._own_client.register_model_client(client_class)
        client: OpenAIWrapper | None = self._own_client or manager.client
        if client is None and str(self.speaker_selection_method).lower() != "handoff":
            return next((agent.client for agent in self.agents if _reads_everything(agent)), None)
        return client


def _reads_everything(agent: Any) -> bool:
    """Whether the member has a model that is sent the transcript anyway, with nothing taken out by a hook."""
    return isinstance(agent, HookMixin) and agent.client is not None and not rewrites_what_it_reads(agent)


async def _pick_from_menu(agents: list[Any]) -> Any | None:
    menu = "\n".join(["Who speaks next?", *(f"{number}: {agent.name}" for number, agent in enumerate(agents, 1))])
    prompt = f"Type a number from 1 to {len(agents)}, or press Enter for the next in order: "

    async def ask() -> str:
        IOStream.get_default().print(printable(menu))
        return await streams.read(prompt)

    for _ in range(2):
        effect = effects.Effect("input", "", {"prompt": prompt, "about": menu}, idempotent=True)
        typed = (await effects.perform(effect, ask)).strip()
        if typed.lower() in ("", "q", "exit"):
            break
        if typed in [str(number) for number in range(1, len(agents) + 1)]:
            return agents[int(typed) - 1]
    return None
