"""`GroupChat`: a group, with its rules checked and a way to choose each speaker."""

from dataclasses import dataclass
from typing import Any

from tertulia import _bridge
from tertulia.errors import ConfigError
from tertulia.groups import graphs, rules, selection
from tertulia.groups.group import Group

_NEVER_EMPTY = (
    "select_speaker_message_template",
    "select_speaker_auto_multiple_template",
    "select_speaker_auto_none_template",
    "role_for_select_speaker_messages",
)


@dataclass
class GroupChat(Group):
    """Agents that share one conversation, and the rules for who speaks. A `GroupChatManager` runs it.

    Each attribute is also a keyword of the constructor. Only `agents` is required.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _NEVER_EMPTY:
            if not getattr(self, name):
                raise ConfigError(f"{name} must not be empty.")
        if not isinstance(self.max_retries_for_selecting_speaker, int) or self.max_retries_for_selecting_speaker < 0:
            raise ConfigError("max_retries_for_selecting_speaker must be a whole number that is not negative.")
        self.allowed_speaker_transitions_dict = rules.transitions(self)
        if self.allow_repeat_speaker is None and self.allowed_or_disallowed_speaker_transitions is None:
            self.allow_repeat_speaker = True
        rules.check_order(self)

    def select_speaker(self, last_speaker: Any, selector: Any) -> Any:
        """The next speaker.

        Args:
            last_speaker: The author of the last message.
            selector: The manager, whose model is asked if the method needs one.
        """
        return _bridge.run(self.__select_speaker(last_speaker, selector))

    async def a_select_speaker(self, last_speaker: Any, selector: Any) -> Any:
        """The async form of `select_speaker`."""
        return await _bridge.a_run(self.__select_speaker(last_speaker, selector))

    async def __select_speaker(self, last_speaker: Any, manager: Any) -> Any:
        choice = self.run_progress.choice = await selection.choose(self, last_speaker, manager)
        return choice.speaker

    def to_mermaid(self) -> str:
        """The speaker graph as a Mermaid flowchart. A dotted arrow is a `requires`."""
        graph = {agent: rules.successors(self, agent) for agent in self.agents}
        return graphs.mermaid(graph, self.first_speaker, self.requires or {})
