"""Where a handoff leads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tertulia import _bridge
from tertulia.classic.ag2.context import ContextStr, ContextVariables
from tertulia.errors import ConfigError
from tertulia.messages import Json, origin_of, text_of

__all__ = [
    "AgentNameTarget",
    "AgentTarget",
    "AskUserTarget",
    "FunctionTarget",
    "FunctionTargetMessage",
    "FunctionTargetResult",
    "GroupManagerSelectionMessageContextStr",
    "GroupManagerSelectionMessageString",
    "GroupManagerTarget",
    "RandomAgentTarget",
    "ReplyResult",
    "RevertToUserTarget",
    "StayTarget",
    "TerminateTarget",
    "TransitionTarget",
]


class Route(NamedTuple):
    """What a target comes to. It is JSON, so that a stored conversation keeps it with the tool call that chose it."""

    method: Literal["end", "auto", "manual", "random"]  # a single candidate needs no method
    candidates: Sequence[str] = ()  # by default, every member
    question: str | None = None  # for the manager's model
    notes: Sequence[tuple[str | None, str]] = ()  # texts, each for one member or else for the next speaker

    def as_json(self) -> list[Any]:
        return [self.method, list(self.candidates), self.question, [list(note) for note in self.notes]]


def to_member(name: str) -> Route:
    return Route("random", [name])


def check_kind(what: str, value: object, kind: Any, example: str) -> None:
    if not isinstance(value, kind):
        raise ConfigError(f"{what} must be like {example}, not {value!r}.")


class TransitionTarget:
    """The base of all targets."""

    def display_name(self) -> str:
        """What the conversation calls it."""
        return "the next speaker"

    def check(self, manager: Any) -> None:
        """For the core: raise, before the chat starts, if this manager's group cannot go there."""

    async def route(self, speaker: Any, manager: Any) -> Route:
        """For the core: what comes after `speaker`."""
        raise NotImplementedError


class AgentNameTarget(TransitionTarget):
    """The member called `agent_name` speaks next."""

    def __init__(self, agent_name: str) -> None:
        check_kind("agent_name", agent_name, str, "an agent's name")
        self.agent_name = agent_name

    def display_name(self) -> str:
        return self.agent_name

    def check(self, manager: Any) -> None:
        manager.member(self.agent_name)

    async def route(self, speaker: Any, manager: Any) -> Route:
        self.check(manager)
        return to_member(self.agent_name)


class AgentTarget(AgentNameTarget):
    """The member `agent` speaks next."""

    def __init__(self, agent: Any) -> None:
        if not hasattr(agent, "name"):
            raise ConfigError(f"AgentTarget takes an agent, not {agent!r}. For a name, use AgentNameTarget.")
        super().__init__(agent.name)


class RandomAgentTarget(TransitionTarget):
    """One of `agents` speaks next, drawn at random, and not the speaker if there is another."""

    def __init__(self, agents: Sequence[Any]) -> None:
        if not agents:
            raise ConfigError("RandomAgentTarget needs at least one agent.")
        self.agent_names = [agent.name for agent in agents]

    def check(self, manager: Any) -> None:
        for name in self.agent_names:
            manager.member(name)

    async def route(self, speaker: Any, manager: Any) -> Route:
        return Route("random", [name for name in self.agent_names if name != speaker.name] or self.agent_names)


class TerminateTarget(TransitionTarget):
    """The chat ends."""

    def display_name(self) -> str:
        return "the end"

    async def route(self, speaker: Any, manager: Any) -> Route:
        return Route("end")


class StayTarget(TransitionTarget):
    """The same agent speaks again. From a tool, that is the caller."""

    def display_name(self) -> str:
        return "the same agent"

    async def route(self, speaker: Any, manager: Any) -> Route:
        return to_member(speaker.name)


class RevertToUserTarget(TransitionTarget):
    """The pattern's `user_agent` speaks next."""

    def display_name(self) -> str:
        return "the user"

    async def route(self, speaker: Any, manager: Any) -> Route:
        if manager.user_agent is None:
            raise ConfigError(f"{speaker.name} reverts to the user, but the pattern has no user_agent.")
        return to_member(manager.user_agent.name)


class AskUserTarget(TransitionTarget):
    """The person picks the next speaker from a numbered list."""

    async def route(self, speaker: Any, manager: Any) -> Route:
        return Route("manual")


@dataclass
class GroupManagerSelectionMessageString:
    """The question put to the manager's model: `message`, in which `{agentlist}` stands for the candidates."""

    message: str

    def get_message(self, agent: Any) -> str:
        """The question, after `agent` has spoken."""
        return self.message


@dataclass
class GroupManagerSelectionMessageContextStr:
    """The same, with `context_str_template` filled in from the context variables."""

    context_str_template: str

    def get_message(self, agent: Any) -> str:
        """The question, after `agent` has spoken."""
        variables = ContextVariables({**agent.context_variables.data, "agentlist": "{agentlist}"})
        return ContextStr(self.context_str_template).format(variables)


@dataclass(eq=False)
class GroupManagerTarget(TransitionTarget):
    """The manager's model picks the next speaker. `selection_message` replaces the question that it is asked."""

    selection_message: GroupManagerSelectionMessageString | GroupManagerSelectionMessageContextStr | None = None

    async def route(self, speaker: Any, manager: Any) -> Route:
        if manager.client is None:
            raise ConfigError('The manager must choose a speaker, so pass group_manager_args={"llm_config": ...}.')
        return Route("auto", question=self.selection_message.get_message(speaker) if self.selection_message else None)


class ReplyResult:
    """What a tool returns in order to steer a pattern.

    Args:
        message: The call's result, as the model reads it.
        target: Who or what comes next. By default, the caller.
        context_variables: Values to set in the pattern's context.
    """

    def __init__(
        self,
        *,
        message: str,
        target: TransitionTarget | None = None,
        context_variables: ContextVariables | Json | None = None,
    ) -> None:
        check_kind("target", target, TransitionTarget | None, "AgentTarget(agent)")
        self.message, self.target, self.context_variables = message, target, context_variables

    def __str__(self) -> str:
        return str(self.message)


@dataclass(kw_only=True)
class FunctionTargetMessage:
    """A text, `content`, that only the agent `msg_target` is told."""

    content: str
    msg_target: Any


@dataclass(kw_only=True)
class FunctionTargetResult:
    """What a `FunctionTarget`'s function returns.

    Args:
        target: Who or what comes next.
        messages: A text that only the next speaker is told, or a list of `FunctionTargetMessage`.
        context_variables: Values to set in the pattern's context.
    """

    target: TransitionTarget
    messages: str | Sequence[FunctionTargetMessage] | None = None
    context_variables: ContextVariables | Json | None = None


class FunctionTarget(TransitionTarget):
    """A function of the program's decides.

    Args:
        fn: Takes the last message's text and the context variables, and returns a `FunctionTargetResult`.
        extra_args: Keywords that it is given as well.
        incoming_fn: Another name for `fn`.
    """

    def __init__(
        self, fn: Callable[..., Any] | None = None, *, extra_args: Json | None = None, incoming_fn: Any = None
    ) -> None:
        self.fn, self.extra_args = fn or incoming_fn, extra_args or {}
        if not callable(self.fn):
            raise ConfigError(f"FunctionTarget takes a function of (text, context_variables), not {self.fn!r}.")

    async def route(self, speaker: Any, manager: Any) -> Route:
        text = last_words(manager.groupchat.messages)
        result = await _bridge.call(self.fn, text, manager.context_variables, **self.extra_args)
        check_kind("A FunctionTarget's result", result, FunctionTargetResult, "FunctionTargetResult(target=...)")
        manager.context_variables.update(result.context_variables or {})
        route: Route = await result.target.route(speaker, manager)
        if isinstance(result.messages, str):
            return route._replace(notes=[(None, result.messages)])
        return route._replace(notes=[(note.msg_target.name, note.content) for note in result.messages or ()])


def last_words(messages: list[Json]) -> str:
    """The last thing that was said, as opposed to a call, a result or the notice of a handoff."""
    said = (m for m in reversed(messages) if m.get("role") != "tool" and origin_of(m).source != "tool")
    return next(filter(None, map(text_of, said)), "")
