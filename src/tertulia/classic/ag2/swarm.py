"""The swarm names of AG2 0.6 to 0.9, as patterns and handoffs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tertulia import _bridge
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.result import ChatResult
from tertulia.agents.run_responses import AsyncRunResponse, RunResponse
from tertulia.classic.ag2 import chats, conditions, targets
from tertulia.classic.ag2.context import ContextStr, ContextVariables, UpdateSystemMessage
from tertulia.classic.ag2.expressions import ContextExpression
from tertulia.classic.ag2.inner_chats import NestedChatTarget
from tertulia.classic.ag2.patterns import DefaultPattern
from tertulia.classic.ag2.targets import Route, TransitionTarget
from tertulia.errors import ConfigError
from tertulia.messages import Json

__all__ = [
    "AFTER_WORK",
    "ON_CONDITION",
    "UPDATE_SYSTEM_MESSAGE",
    "AfterWork",
    "AfterWorkOption",
    "ContextExpression",
    "ContextStr",
    "OnCondition",
    "OnContextCondition",
    "SwarmAgent",
    "SwarmResult",
    "UpdateSystemMessage",
    "a_initiate_swarm_chat",
    "a_run_swarm",
    "initiate_swarm_chat",
    "register_hand_off",
    "run_swarm",
]


class AfterWorkOption(Enum):
    """Where a swarm may go other than to an agent."""

    TERMINATE = "TERMINATE"
    REVERT_TO_USER = "REVERT_TO_USER"
    STAY = "STAY"
    SWARM_MANAGER = "SWARM_MANAGER"


class SwarmAgent(ConversableAgent):
    """A `ConversableAgent` that asks no person unless it is told to."""

    def __init__(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, **{"human_input_mode": "NEVER", **kwargs})


@dataclass
class AfterWork:
    """Where the swarm goes after a reply that led nowhere else.

    Args:
        agent: An agent, an `AfterWorkOption`, the name of either, or a function of
            `(last_speaker, messages, groupchat)` that returns one of those.
        next_agent_selection_msg: For `SWARM_MANAGER`, the question: text, a `ContextStr` or `f(agent, messages)`.
    """

    agent: Any
    next_agent_selection_msg: Any = None


class OnCondition(conditions.OnCondition):
    """A handoff that the model chooses.

    Args:
        target: An agent, or a nested chat's settings as a dict.
        condition: When to take it: text, a `ContextStr` or a function of `(agent, messages)`.
        available: When it is open: a variable's name, a `ContextExpression` or a function of `(agent, messages)`.
    """

    def __init__(self, target: Any, condition: Any, available: Any = None) -> None:
        super().__init__(_target(target), _Prompt(condition), _availability(available))


class OnContextCondition(conditions.OnContextCondition):
    """A handoff that the context decides. `condition` is a variable's name or a `ContextExpression`."""

    def __init__(self, target: Any, condition: str | ContextExpression, available: Any = None) -> None:
        test: conditions.ContextCondition
        if isinstance(condition, str):
            test = conditions.StringContextCondition(condition)
        else:
            test = conditions.ExpressionContextCondition(condition)
        super().__init__(_target(target), test, _availability(available))


class SwarmResult(targets.ReplyResult):
    """What a tool returns in order to steer a swarm.

    Args:
        values: The call's result, as the model reads it.
        agent: Who speaks next: an agent, an `AfterWorkOption`, or the name of either.
        context_variables: Values to set in the swarm's context.
    """

    def __init__(self, *, values: str = "", agent: Any = None, context_variables: Any = None) -> None:
        target = None if agent is None else _target(agent)
        super().__init__(message=values, target=target, context_variables=context_variables)
        self.values, self.agent = values, agent


AFTER_WORK, ON_CONDITION, UPDATE_SYSTEM_MESSAGE = AfterWork, OnCondition, UpdateSystemMessage


def register_hand_off(agent: Any, hand_to: Any) -> None:
    """Give `agent` the `OnCondition`, `OnContextCondition` or `AfterWork` in `hand_to`, or each in a list of them."""
    for handoff in hand_to if isinstance(hand_to, list | tuple) else [hand_to]:
        if isinstance(handoff, AfterWork):
            agent.handoffs.set_after_work(_target(handoff))
        else:
            agent.handoffs.add(handoff)


def initiate_swarm_chat(
    initial_agent: Any,
    messages: str | list[Json],
    agents: Sequence[Any],
    user_agent: Any = None,
    swarm_manager_args: Json | None = None,
    max_rounds: int = 20,
    context_variables: ContextVariables | Json | None = None,
    after_work: Any = AfterWorkOption.TERMINATE,
    exclude_transit_message: bool = True,
) -> tuple[ChatResult, Any, Any]:
    """`initiate_group_chat` on a `DefaultPattern`, with `after_work` as for `AfterWork`.

    A dict that is given as `context_variables` is changed in place, and is what comes back.
    """
    pattern = _pattern(
        initial_agent, agents, user_agent, swarm_manager_args, context_variables, after_work, exclude_transit_message
    )
    result, context, last = chats.initiate_group_chat(pattern, messages, max_rounds)
    return result, context if context_variables is None else context_variables, last


async def a_initiate_swarm_chat(
    initial_agent: Any,
    messages: str | list[Json],
    agents: Sequence[Any],
    user_agent: Any = None,
    swarm_manager_args: Json | None = None,
    max_rounds: int = 20,
    context_variables: ContextVariables | Json | None = None,
    after_work: Any = AfterWorkOption.TERMINATE,
    exclude_transit_message: bool = True,
) -> tuple[ChatResult, Any, Any]:
    """The async form of `initiate_swarm_chat`."""
    pattern = _pattern(
        initial_agent, agents, user_agent, swarm_manager_args, context_variables, after_work, exclude_transit_message
    )
    result, context, last = await chats.a_initiate_group_chat(pattern, messages, max_rounds)
    return result, context if context_variables is None else context_variables, last


def run_swarm(
    initial_agent: Any,
    messages: str | list[Json],
    agents: Sequence[Any],
    user_agent: Any = None,
    swarm_manager_args: Json | None = None,
    max_rounds: int = 20,
    context_variables: ContextVariables | Json | None = None,
    after_work: Any = AfterWorkOption.TERMINATE,
    exclude_transit_message: bool = True,
) -> RunResponse:
    """As `initiate_swarm_chat`, but in the background, as `run_group_chat` is."""
    pattern = _pattern(
        initial_agent, agents, user_agent, swarm_manager_args, context_variables, after_work, exclude_transit_message
    )
    return chats.run_group_chat(pattern, messages, max_rounds)


async def a_run_swarm(
    initial_agent: Any,
    messages: str | list[Json],
    agents: Sequence[Any],
    user_agent: Any = None,
    swarm_manager_args: Json | None = None,
    max_rounds: int = 20,
    context_variables: ContextVariables | Json | None = None,
    after_work: Any = AfterWorkOption.TERMINATE,
    exclude_transit_message: bool = True,
) -> AsyncRunResponse:
    """The async form of `run_swarm`."""
    pattern = _pattern(
        initial_agent, agents, user_agent, swarm_manager_args, context_variables, after_work, exclude_transit_message
    )
    return await chats.a_run_group_chat(pattern, messages, max_rounds)


def _pattern(
    initial: Any, agents: Sequence[Any], user: Any, manager: Json | None, context: Any, after_work: Any, exclude: bool
) -> DefaultPattern:
    return DefaultPattern(initial, agents, user, manager, context, _target(after_work), exclude)


def _target(given: Any, question: Any = None) -> TransitionTarget:
    if isinstance(given, str):
        return _Named(given, question)
    match given:
        case TransitionTarget():
            return given
        case AfterWork():
            return _target(given.agent, given.next_agent_selection_msg)
        case ConversableAgent():
            return targets.AgentTarget(given)
        case dict():
            return NestedChatTarget(given)
        case AfterWorkOption.TERMINATE | None:
            return targets.TerminateTarget()
        case AfterWorkOption.STAY:
            return targets.StayTarget()
        case AfterWorkOption.REVERT_TO_USER:
            return _UserOrEnd()
        case AfterWorkOption.SWARM_MANAGER:
            return _ByManager(question)
    if callable(given):
        return _Computed(given, question)
    raise ConfigError(f"A swarm goes on to an agent, a name, an AfterWorkOption or a function's choice, not {given!r}.")


@dataclass(eq=False)
class _Named(TransitionTarget):
    """A member's name or, failing that, an option's in any letter case."""

    name: str
    question: Any

    def display_name(self) -> str:
        return self.name

    async def route(self, speaker: Any, manager: Any) -> Route:
        option = None if manager.has_member(self.name) else AfterWorkOption.__members__.get(self.name.upper())
        target = _target(option, self.question) if option else targets.AgentNameTarget(self.name)
        return await target.route(speaker, manager)


@dataclass(eq=False)
class _Computed(TransitionTarget):
    function: Callable[..., Any]
    question: Any

    async def route(self, speaker: Any, manager: Any) -> Route:
        chosen = await _bridge.call(self.function, speaker, manager.groupchat.messages, manager.groupchat)
        return await _target(chosen, self.question).route(speaker, manager)


class _UserOrEnd(targets.RevertToUserTarget):
    async def route(self, speaker: Any, manager: Any) -> Route:
        return await super().route(speaker, manager) if manager.user_agent else Route("end")


@dataclass(eq=False)
class _ByManager(TransitionTarget):
    question: Any

    async def route(self, speaker: Any, manager: Any) -> Route:
        message: Any = None
        if isinstance(self.question, ContextStr):
            message = targets.GroupManagerSelectionMessageContextStr(self.question.template)
        elif self.question is not None:
            text = _Prompt(self.question).get_prompt(speaker, manager.groupchat.messages)
            message = targets.GroupManagerSelectionMessageString(text)
        return await targets.GroupManagerTarget(message).route(speaker, manager)


@dataclass
class _Prompt(conditions.LLMCondition):
    given: str | ContextStr | Callable[..., str]

    def get_prompt(self, agent: Any, messages: list[Json]) -> str:
        if isinstance(self.given, ContextStr):
            return self.given.format(agent.context_variables)
        return self.given if isinstance(self.given, str) else self.given(agent, messages)


@dataclass
class _AvailableIf(conditions.AvailableCondition):
    function: Callable[..., Any]

    def is_available(self, agent: Any, messages: list[Json]) -> bool:
        return bool(self.function(agent, messages))


def _availability(given: Any) -> conditions.AvailableCondition | None:
    if isinstance(given, str):
        return conditions.StringAvailableCondition(given)
    if isinstance(given, ContextExpression):
        return conditions.ExpressionAvailableCondition(given)
    return _AvailableIf(given) if callable(given) else given
