"""Running a pattern."""

from typing import Any

from tertulia import _bridge
from tertulia.agents.result import ChatResult
from tertulia.agents.run_responses import AsyncRunResponse, RunResponse
from tertulia.classic.ag2.context import ContextVariables
from tertulia.classic.ag2.patterns import Pattern
from tertulia.effects import Work
from tertulia.messages import Json

__all__ = ["a_initiate_group_chat", "a_run_group_chat", "initiate_group_chat", "run_group_chat"]


def initiate_group_chat(
    pattern: Pattern, messages: str | list[Json], max_rounds: int = 20
) -> tuple[ChatResult, ContextVariables, Any]:
    """Run a pattern's chat to its end.

    Args:
        pattern: The group.
        messages: The opening text, or an earlier chat to go on with. A message is sent by the member that it names,
            or else by the pattern's user.
        max_rounds: The most messages, counting the opening one, calls and results.

    Returns:
        The result, the pattern's context variables, and the last member who spoke.
    """
    return _bridge.run(pattern.run_chat(messages, max_rounds))


async def a_initiate_group_chat(
    pattern: Pattern, messages: str | list[Json], max_rounds: int = 20
) -> tuple[ChatResult, ContextVariables, Any]:
    """The async form of `initiate_group_chat`."""
    return await _bridge.a_run(pattern.run_chat(messages, max_rounds))


def run_group_chat(pattern: Pattern, messages: str | list[Json], max_rounds: int = 20) -> RunResponse:
    """As `initiate_group_chat`, but in the background: it returns at once, as an agent's `run` does."""
    return RunResponse(_chat_of(pattern, messages, max_rounds), pattern.context_variables)


async def a_run_group_chat(pattern: Pattern, messages: str | list[Json], max_rounds: int = 20) -> AsyncRunResponse:
    """The async form of `run_group_chat`."""
    return AsyncRunResponse(_chat_of(pattern, messages, max_rounds), pattern.context_variables)


def _chat_of(pattern: Pattern, messages: str | list[Json], max_rounds: int) -> Work[ChatResult]:
    async def chat() -> ChatResult:
        result, _, _ = await pattern.run_chat(messages, max_rounds)
        return result

    return chat
