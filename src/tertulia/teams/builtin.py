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

    def save_the_last_word(last: Any, group: GroupChat) -> Any:
        rounds = next(back for back, message in enumerate(reversed(group.messages), 1) if message["name"] == "user")
        return moderator if rounds == group.max_round - 1 and last is not moderator else "auto"

    group = GroupChat(
        [moderator, *sides],
        max_round=8,
        speaker_selection_method=save_the_last_word,
        allow_repeat_speaker=False,
        first_speaker=moderator,
    )
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    return Team(user, GroupChatManager(group, llm_config=model_config()), answer_from=moderator)
