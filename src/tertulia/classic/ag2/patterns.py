"""Patterns: a group's members, its context, and who speaks when no handoff says."""

from collections.abc import Sequence
from typing import Any

from tertulia.agents.chat import Chat
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.conversation import run_chat
from tertulia.agents.result import ChatResult
from tertulia.agents.summaries import SummaryMethod
from tertulia.classic.ag2 import targets
from tertulia.classic.ag2.conditions import first_that_holds
from tertulia.classic.ag2.context import ContextVariables
from tertulia.classic.ag2.manager import PatternManager
from tertulia.classic.ag2.targets import TransitionTarget
from tertulia.errors import ConfigError
from tertulia.groups.run import GroupRun
from tertulia.messages import Json, as_dict, plain

__all__ = ["AutoPattern", "DefaultPattern", "ManualPattern", "Pattern", "RandomPattern", "RoundRobinPattern"]

_STAND_IN = "_User"


class Pattern:
    """A group whose speakers follow their handoffs. Run it with `initiate_group_chat`, or make it a `Team`'s lead.

    Args:
        initial_agent: Who answers first.
        agents: The members.
        user_agent: The member who stands for the user. It need not be listed in `agents`.
        group_manager_args: Keywords of `GroupChatManager`, such as `llm_config` and `is_termination_msg`.
        context_variables: What the members, their tools and their conditions share.
        group_after_work: Where the chat goes when a speaker has no handoff. By default, it ends.
        exclude_transit_message: Hide handoff calls and their results from the members' models.
        summary_method: As for `initiate_chat`.
    """

    def __init__(
        self,
        initial_agent: Any,
        agents: Sequence[Any],
        user_agent: Any = None,
        group_manager_args: Json | None = None,
        context_variables: ContextVariables | Json | None = None,
        group_after_work: TransitionTarget | None = None,
        exclude_transit_message: bool = True,
        summary_method: SummaryMethod = "last_msg",
    ) -> None:
        for agent in (initial_agent, *agents, *([] if user_agent is None else [user_agent])):
            targets.check_kind("Each agent of a pattern", agent, ConversableAgent, "a ConversableAgent")
        targets.check_kind("group_after_work", group_after_work, TransitionTarget | None, "TerminateTarget()")
        self.initial_agent, self.agents, self.user_agent = initial_agent, list(agents), user_agent
        self.group_manager_args = group_manager_args or {}
        self.context_variables = ContextVariables.of(context_variables)
        self.group_after_work = group_after_work or targets.TerminateTarget()
        self.exclude_transit_message, self.summary_method = exclude_transit_message, summary_method

    def manager_for(self, user: Any, max_rounds: int = 50) -> PatternManager:
        """The pattern as a `Team`'s lead. `Team(user, pattern)` calls this itself.

        Args:
            user: The team's user, who is the pattern's `user_agent`.
            max_rounds: The most messages in one turn.
        """
        if self.user_agent not in (None, user):
            raise ConfigError(f"The pattern's user_agent is {self.user_agent.name}, so make that the team's user.")
        return PatternManager(self, user, max_rounds, in_session=True)

    def check(self, manager: PatternManager) -> None:
        """For the core: raise, before the chat starts, if this manager cannot run the pattern."""

    def after_work_of(self, speaker: Any, manager: PatternManager, messages: list[Json]) -> TransitionTarget | None:
        """For the core: where the speaker's own after-work leads, if anywhere."""
        return first_that_holds(speaker.handoffs.after_works, speaker, messages)

    async def run_chat(self, messages: str | list[Json], max_rounds: int) -> tuple[ChatResult, ContextVariables, Any]:
        """For the core: what `initiate_group_chat` does."""
        manager = PatternManager(self, self.user_agent, max_rounds)
        *earlier, opening = loaded = _as_messages(messages)
        authors = [_author_of(message, manager) for message in loaded]
        if earlier:
            for agent in manager.groupchat.agents:
                agent.clear_history(manager)
            await GroupRun(manager, manager.groupchat).load(loaded, authors)
        chat = Chat(authors[-1], manager)
        result = await run_chat(chat, opening, {}, clear_history=not earlier, summary_method=self.summary_method)
        for message in result.chat_history:
            if message.get("name") == _STAND_IN:
                del message["name"]
        return result, self.context_variables, manager.last_member or self.initial_agent


def _as_messages(messages: Any) -> list[Json]:
    listed = [messages] if isinstance(messages, str | dict) else messages
    if not listed or not all(isinstance(message, str | dict) for message in listed):
        raise ConfigError("messages must be text, or a list of at least one message.")
    return [plain(as_dict(message)) for message in listed]


def _author_of(message: Json, manager: PatternManager) -> Any:
    if message.get("role") in ("tool", "function"):
        return manager.executor
    name = message.get("name")
    if not name and message.get("role") == "assistant" and message.get("tool_calls"):
        return manager.pattern.initial_agent
    if not name and manager.user_agent:
        return manager.user_agent
    return manager.groupchat.agent_by_name(name or _STAND_IN) or manager.add_hidden(name or _STAND_IN)


class DefaultPattern(Pattern):
    """Speakers follow their handoffs, and then `group_after_work`. The arguments are `Pattern`'s."""


class AutoPattern(Pattern):
    """Where no handoff says, the manager's model picks. The other arguments are `Pattern`'s.

    Args:
        selection_message: Replaces the question that the model is asked.
    """

    def __init__(
        self,
        initial_agent: Any,
        agents: Sequence[Any],
        user_agent: Any = None,
        group_manager_args: Json | None = None,
        context_variables: ContextVariables | Json | None = None,
        exclude_transit_message: bool = True,
        summary_method: SummaryMethod = "last_msg",
        selection_message: Any = None,
    ) -> None:
        super().__init__(
            initial_agent, agents, user_agent, group_manager_args, context_variables,
            targets.GroupManagerTarget(selection_message), exclude_transit_message, summary_method,
        )  # fmt: skip

    def check(self, manager: PatternManager) -> None:
        if manager.client is None:
            raise ConfigError('An AutoPattern\'s manager picks speakers: pass group_manager_args={"llm_config": ...}.')


class ManualPattern(Pattern):
    """Where no handoff says, the person picks. The arguments are `Pattern`'s."""

    def __init__(
        self,
        initial_agent: Any,
        agents: Sequence[Any],
        user_agent: Any = None,
        group_manager_args: Json | None = None,
        context_variables: ContextVariables | Json | None = None,
        exclude_transit_message: bool = True,
        summary_method: SummaryMethod = "last_msg",
    ) -> None:
        super().__init__(
            initial_agent, agents, user_agent, group_manager_args, context_variables,
            targets.AskUserTarget(), exclude_transit_message, summary_method,
        )  # fmt: skip


class RoundRobinPattern(Pattern):
    """The initial agent, the others in order, the user, and round again. This replaces the agents' after-work."""

    def after_work_of(self, speaker: Any, manager: PatternManager, messages: list[Json]) -> TransitionTarget:
        order = list(dict.fromkeys([self.initial_agent, *manager.members]))
        return targets.AgentTarget(order[(order.index(speaker) + 1) % len(order)])


class RandomPattern(Pattern):
    """Any other member speaks next, the user included. This replaces the agents' after-work."""

    def after_work_of(self, speaker: Any, manager: PatternManager, messages: list[Json]) -> TransitionTarget:
        return targets.RandomAgentTarget(manager.members)
