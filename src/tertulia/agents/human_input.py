"""Asking the person behind an agent."""

from typing import Any, Literal, get_args

from tertulia import _bridge, effects
from tertulia.agents.base import BaseAgent
from tertulia.agents.chat import current_chat
from tertulia.errors import ConfigError
from tertulia.io import streams

HumanInputMode = Literal["ALWAYS", "TERMINATE", "NEVER"]


class HumanInputMixin(BaseAgent):
    human_input_mode: str
    """When the person is asked: "ALWAYS", on "TERMINATE" and at the reply limit, or "NEVER"."""

    def _set_up_human_input(self, mode: HumanInputMode) -> None:
        if str(mode).upper() not in get_args(HumanInputMode):
            raise ConfigError(f"human_input_mode must be one of {', '.join(get_args(HumanInputMode))}, not {mode!r}.")
        self.human_input_mode = mode.upper()

    def get_human_input(self, prompt: str) -> str:
        """Show the person a prompt on the current `IOStream`, and give their answer. Override it to ask another way."""
        return _bridge.run(streams.read(prompt))

    async def a_get_human_input(self, prompt: str) -> str:
        """The async form of `get_human_input`."""
        return await _bridge.a_run(streams.read(prompt))


async def ask_person(agent: HumanInputMixin, prompt: str, about: str = "", **details: Any) -> str:
    """`about` is the text in question, for a person who has not seen the transcript."""
    effect = effects.Effect("input", agent.name, {"prompt": prompt, "about": about, **details}, idempotent=True)
    answer = await effects.perform(effect, lambda: _bridge.through(agent).a_get_human_input(prompt)) or ""
    if (chat := current_chat()) and chat.sender is agent:
        chat.human_input.append(answer)
    return answer
