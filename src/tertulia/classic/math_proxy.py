"""`MathUserProxyAgent`: a user proxy that poses a maths problem and runs code until the answer is boxed."""

from collections.abc import Callable
from typing import Any

from tertulia.agents.human_input import HumanInputMode
from tertulia.agents.presets import UserProxyAgent
from tertulia.errors import ConfigError
from tertulia.messages import Json, text_of
from tertulia.sandbox.blocks import extract_code
from tertulia.tuning.math_utils import get_answer

__all__ = ["MathUserProxyAgent"]

_HOW = {
    "default": "Reason step by step, and use Python for any calculation that is easy to get wrong.",
    "python": "Use Python for every calculation.",
}
_RULES = (
    "Write one complete program in a ```python block, print what you need, and wait for its output. Keep fractions and "
    "roots exact. Once you are sure, give the final answer in \\boxed{}, in a reply that has no code."
)


def _is_solved(message: Json) -> bool:
    text = text_of(message)
    has_code = any(language == "python" for language, _ in extract_code(text))
    return "\\boxed" in text and bool(get_answer(text)) and not has_code


class MathUserProxyAgent(UserProxyAgent):
    """Start a chat with `message=proxy.message_generator, problem="..."`. Other arguments are `UserProxyAgent`'s.

    Args:
        is_termination_msg: By default, a reply with a boxed answer and no code ends the chat.
        max_invalid_q_per_step: Accepted for classic programs. It has no effect.
    """

    MAX_CONSECUTIVE_AUTO_REPLY = 15
    """The most replies to one problem."""
    DEFAULT_REPLY = "Go on. When you have the final answer, put it in \\boxed{}."
    """What it says to a reply that has neither code nor an answer."""

    def __init__(
        self,
        name: str = "MathChatAgent",
        is_termination_msg: Callable[[Json], Any] | None = _is_solved,
        human_input_mode: HumanInputMode = "NEVER",
        default_auto_reply: str | Json | None = DEFAULT_REPLY,
        max_invalid_q_per_step: int = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            name, is_termination_msg, human_input_mode=human_input_mode, default_auto_reply=default_auto_reply, **kwargs
        )

    @staticmethod
    def message_generator(sender: Any, recipient: Any, context: Json) -> str:
        """The opening message.

        Args:
            sender: This proxy.
            recipient: The solver.
            context: `problem`, and either a `prompt_type` ("default" or "python") or a `customized_prompt`.
        """
        if context.get("problem") is None:
            raise ConfigError('Give initiate_chat the problem: problem="...".')
        if prompt := context.get("customized_prompt"):
            return f"{prompt}{context['problem']}"
        kind = context.get("prompt_type", "default")
        if kind not in _HOW:
            raise ConfigError(f'prompt_type must be "default" or "python", not {kind!r}. Wolfram Alpha is left out.')
        return f"Solve this maths problem. {_HOW[kind]} {_RULES}\n\nProblem: {context['problem']}"

    async def _opening_message(self, message: Json | str | None, context: Json) -> Json | str:
        if message is None and "problem" in context:  # as programs for AutoGen 0.1 start it
            message = self.message_generator(self, None, context)
        return await super()._opening_message(message, context)
