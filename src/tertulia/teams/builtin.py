"""The teams that `tertulia chat` and `tertulia serve` know by name. Both use the default model."""

from typing import Any

from tertulia.agents.presets import AssistantAgent, UserProxyAgent
from tertulia.groups.groupchat import GroupChat
from tertulia.groups.manager import GroupChatManager
from tertulia.models.defaults import model_config
from tertulia.teams.team import Team


def coder() -> Team:
    """Writes code, runs it in the sandbox and repairs it."""
    user = UserProxyAgent("user", human_input_mode="NEVER", max_consecutive_auto_reply=10)
    return Team(user, AssistantAgent("coder"))


def debate() -> Team:
    """A moderator and two sides. The model chooses each speaker, and nobody speaks twice running."""

    def speaker(name: str, description: str, brief: str) -> AssistantAgent:
        prompt = f"You are {description[0].lower()}{description[1:]} {brief} Use at most three short sentences."
        return AssistantAgent(name, prompt, model_config() | {"max_tokens": 120}, description=description)

    moderator = speaker(
        "moderator",
        "The moderator of a debate, who opens it and closes it.",
        "First put the question to both sides. Once each has spoken twice, give your verdict and write TERMINATE.",
    )
    sides = [
        speaker("proponent", "The debater who argues yes.", "Give one new reason in favour, or rebut the other side."),
        speaker("opponent", "The debater who argues no.", "Give one new reason against, or rebut the other side."),
    ]

    def fair_play(last: Any, group: GroupChat) -> Any:
        """The model chooses, but no side is left out for long and the moderator has the last word."""
        names = [message["name"] for message in reversed(group.messages)]
        since_question = names[: names.index("user")]
        if len(since_question) == group.max_round - 2:
            return moderator
        if len(since_question) == group.max_round - 3 and last in sides:
            return next(side for side in sides if side is not last)
        left_out = [side for side in sides if side.name not in since_question[:3]]
        return left_out[0] if left_out and len(since_question) >= 3 else "auto"

    group = GroupChat(
        [moderator, *sides],
        max_round=8,
        speaker_selection_method=fair_play,
        allow_repeat_speaker=False,
        first_speaker=moderator,
    )
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    return Team(user, GroupChatManager(group, llm_config=model_config()), answer_from=moderator)
