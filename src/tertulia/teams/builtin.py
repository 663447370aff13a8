"""The teams that `tertulia chat` and `tertulia serve` know by name. Both use the default model."""

from functools import partial
from typing import Any

from tertulia.agents.presets import AssistantAgent, UserProxyAgent
from tertulia.groups.groupchat import GroupChat
from tertulia.groups.manager import GroupChatManager
from tertulia.messages import Json, text_of
from tertulia.models.defaults import default_model, model_config
from tertulia.teams.team import Team

_DEBATE = "You take part in a short spoken debate. Say only your own next lines, in plain prose, with no lists."
_CUES = {
    "moderator": "You are the moderator. Open the debate in one sentence that states the question. Take no side.",
    "proponent": "You are the proponent, and your answer is yes. In two sentences, give {reason} why it is yes.",
    "opponent": "You are the opponent, and your answer is no. In two sentences, give {reason} why it is no.",
}
_VERDICT = (
    "You are the moderator, and the debate is over. In two sentences, say who won, the proponent or the opponent, "
    'and which argument decided it. Begin with "My verdict:".'
)
_EMBEDDED_MAX_TOKENS = 200


def coder() -> Team:
    """Writes code, runs it in the sandbox and repairs it. Variables last from one run to the next."""
    code = {"keep_variables": True}
    user = UserProxyAgent("user", human_input_mode="NEVER", max_consecutive_auto_reply=10, code_execution_config=code)
    return Team(user, AssistantAgent("coder"), stream=True)


def debate() -> Team:
    """A moderator opens, two sides speak twice each, and the moderator gives a verdict."""
    moderator = _debater("moderator", "Opens the debate and gives the verdict.")
    sides = [_debater("proponent", "Argues yes."), _debater("opponent", "Argues no.")]

    def next_speaker(last: Any, group: GroupChat) -> AssistantAgent:
        speeches = len(_since_question(group.messages)) - 1
        is_last_round = speeches == group.max_round - 2
        return moderator if speeches == 0 or is_last_round else sides[(speeches - 1) % 2]

    def is_verdict(message: Json) -> bool:
        return message.get("name") == "moderator" and len(_since_question(group.messages)) > 2

    group = GroupChat([moderator, *sides], max_round=7, speaker_selection_method=next_speaker)
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    return Team(user, GroupChatManager(group, is_termination_msg=is_verdict), answer_from=moderator)


def _debater(name: str, description: str) -> AssistantAgent:
    config = model_config()
    # Reasoning counts against max_tokens, so only the embedded model, which may ramble, is capped.
    if all(entry.get("api_type") == "local" for entry in default_model().entries):
        config["max_tokens"] = _EMBEDDED_MAX_TOKENS
    agent = AssistantAgent(name, _DEBATE, config, description=description)
    agent.register_hook("process_all_messages_before_reply", partial(_script, name))
    return agent


def _script(speaker: str, messages: list[Json]) -> list[Json]:
    """The debate so far as one text, then this speaker's cue.

    A small model keeps to a role that it has just been given. All speakers read the same beginning, so it is cached.
    """
    question, *speeches = _since_question(messages)
    has_spoken = any(speech.get("name") == speaker for speech in speeches)
    if speaker == "moderator" and has_spoken:
        cue = _VERDICT
    else:
        cue = _CUES[speaker].format(reason="a new reason, unlike any above," if has_spoken else "your best reason")
    lines = [f"{message.get('name')}: {text_of(message).strip()}" for message in messages]
    return [{"role": "user", "content": "\n\n".join([*lines, f"The question is: {text_of(question)}\n{cue}"])}]


def _since_question(messages: list[Json]) -> list[Json]:
    """The user's newest message, and all that followed it."""
    starts = [index for index, message in enumerate(messages) if message.get("name") == "user"]
    return messages[max(starts, default=0) :]
