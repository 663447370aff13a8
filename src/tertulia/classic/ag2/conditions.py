"""When a handoff is open, and when it is taken."""

from dataclasses import dataclass
from typing import Any

from tertulia.classic.ag2.context import ContextStr, ContextVariables
from tertulia.classic.ag2.expressions import ContextExpression
from tertulia.classic.ag2.targets import TransitionTarget, check_kind
from tertulia.messages import Json

__all__ = [
    "AvailableCondition",
    "ContextCondition",
    "ContextStrLLMCondition",
    "ExpressionAvailableCondition",
    "ExpressionContextCondition",
    "LLMCondition",
    "OnCondition",
    "OnContextCondition",
    "StringAvailableCondition",
    "StringContextCondition",
    "StringLLMCondition",
]


class LLMCondition:
    """The base of conditions that a model judges."""

    def get_prompt(self, agent: Any, messages: list[Json]) -> str:
        """What `agent`'s model is told of when to hand off, as it answers `messages`."""
        raise NotImplementedError


class ContextCondition:
    """The base of conditions that the context variables decide."""

    def evaluate(self, context_variables: ContextVariables) -> bool:
        """Whether the condition holds for these variables."""
        raise NotImplementedError


class AvailableCondition:
    """The base of conditions that open or close a handoff."""

    def is_available(self, agent: Any, messages: list[Json]) -> bool:
        """Whether the handoff is open to `agent`, as it answers `messages`."""
        raise NotImplementedError


@dataclass
class StringLLMCondition(LLMCondition):
    """Tells the model when to hand off, in the words of `prompt`."""

    prompt: str

    def get_prompt(self, agent: Any, messages: list[Json]) -> str:
        return self.prompt


@dataclass
class ContextStrLLMCondition(LLMCondition):
    """Tells the model when to hand off, with `context_str` filled in afresh for each reply."""

    context_str: ContextStr

    def get_prompt(self, agent: Any, messages: list[Json]) -> str:
        return self.context_str.format(agent.context_variables)


@dataclass
class StringContextCondition(ContextCondition):
    """Holds when the variable called `variable_name` is there and true."""

    variable_name: str

    def evaluate(self, context_variables: ContextVariables) -> bool:
        return bool(context_variables.get(self.variable_name))


@dataclass
class ExpressionContextCondition(ContextCondition):
    """Holds when `expression` does."""

    expression: ContextExpression

    def evaluate(self, context_variables: ContextVariables) -> bool:
        return self.expression.evaluate(context_variables)


@dataclass
class StringAvailableCondition(AvailableCondition):
    """Opens a handoff while the variable called `context_variable` is there and true."""

    context_variable: str

    def is_available(self, agent: Any, messages: list[Json]) -> bool:
        return bool(agent.context_variables.get(self.context_variable))


@dataclass
class ExpressionAvailableCondition(AvailableCondition):
    """Opens a handoff while `expression` holds."""

    expression: ContextExpression

    def is_available(self, agent: Any, messages: list[Json]) -> bool:
        return self.expression.evaluate(agent.context_variables)


@dataclass
class OnCondition:
    """A handoff that the agent's model chooses, by calling a tool that has no parameters.

    Args:
        target: Who or what comes next.
        condition: Describes the tool to the model.
        available: When the tool is offered. By default, always.
        llm_function_name: The tool's name. By default, one made from the target's.
    """

    target: TransitionTarget
    condition: LLMCondition
    available: AvailableCondition | None = None
    llm_function_name: str | None = None

    def __post_init__(self) -> None:
        check_kind("target", self.target, TransitionTarget, "AgentTarget(agent)")
        check_kind("condition", self.condition, LLMCondition, 'StringLLMCondition("...")')
        check_kind("available", self.available, AvailableCondition | None, 'StringAvailableCondition("key")')


@dataclass
class OnContextCondition:
    """A handoff that the context variables decide, with no model call.

    Args:
        target: Who or what comes next.
        condition: When it is taken. By default, always.
        available: When it is considered. By default, always.
    """

    target: TransitionTarget
    condition: ContextCondition | None = None
    available: AvailableCondition | None = None

    def __post_init__(self) -> None:
        check_kind("target", self.target, TransitionTarget, "AgentTarget(agent)")
        check_kind("condition", self.condition, ContextCondition | None, 'StringContextCondition("key")')
        check_kind("available", self.available, AvailableCondition | None, 'StringAvailableCondition("key")')


def is_open(handoff: OnCondition | OnContextCondition, agent: Any, messages: list[Json]) -> bool:
    return handoff.available is None or bool(handoff.available.is_available(agent, messages))


def first_that_holds(handoffs: list[OnContextCondition], agent: Any, messages: list[Json]) -> TransitionTarget | None:
    for handoff in handoffs:
        if not is_open(handoff, agent, messages):
            continue
        if handoff.condition is None or handoff.condition.evaluate(agent.context_variables):
            return handoff.target
    return None
