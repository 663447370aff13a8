"""The two agents that most programs start from."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

from tertulia.agents import feedback
from tertulia.agents.base import ModelSettings, all_agents, messages_to_answer
from tertulia.agents.code_replies import CodeSettings
from tertulia.agents.conversable import AgentOptions, ConversableAgent
from tertulia.agents.human_input import HumanInputMode
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import MaybeReply, Reply, reply_context
from tertulia.agents.termination import is_exactly_terminate
from tertulia.messages import Json
from tertulia.models.defaults import FIND_A_MODEL
from tertulia.models.wrapper import OpenAIWrapper

# Small models are sensitive to this wording: run benchmarks/quality before and after a change.
_WITH_CODE = """\
You are an expert Python programmer. Solve the task with a short program that prints the result, in a ```python block. \
It is run for you, as are ```sh blocks. If no program is needed, answer in words and end with TERMINATE."""
_WITH_TOOLS = """\
You are a capable assistant. Use your tools for whatever they can look up or do, and never guess a result. When a \
result answers the user's question, call nothing more: tell the user the answer, and end with TERMINATE.{code}

Example:
User: Is the printer on?
(You call the tool for that, and it returns: off)
Assistant: The printer is off. TERMINATE"""
_CODE_BESIDE_TOOLS = """ \
For computing or files that no tool covers, write one complete program that prints the result, in a ```python or \
```sh block. It is run for you, and you get its output."""
_WITH_WORDS = """\
You are a capable assistant. Nobody here can run code for you, so work the task out yourself, with care. When it is \
done, give the answer and then write TERMINATE on a line of its own."""

_PROXY_WITHOUT_CODE = {
    "ALWAYS": "A person who answers questions and gives feedback.",
    "TERMINATE": "Stands for the user, and asks a person before the chat ends.",
    "NEVER": "Stands for the user, who sets the task and receives the answer.",
}


class AssistantAgent(ConversableAgent):
    """A model that solves tasks, writing code for a user proxy to run. With no `llm_config` it finds a model.

    The arguments are those of `ConversableAgent`. By default it asks no person and runs no code. While its system
    message is the default one, what the model reads is fitted to the chat: to its tools, and to whether code can run.
    """

    DEFAULT_CONFIG = FIND_A_MODEL
    DEFAULT_DESCRIPTION = "An assistant that reasons, writes, and solves tasks with Python or shell code."
    DEFAULT_SYSTEM_MESSAGE = _WITH_CODE

    def __init__(
        self,
        name: str,
        system_message: str | list[Json] | None = DEFAULT_SYSTEM_MESSAGE,
        llm_config: ModelSettings = None,
        is_termination_msg: Callable[[Json], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "NEVER",
        description: str | None = None,
        *,
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeSettings = False,
        default_auto_reply: str | Json | None = "",
        **kwargs: Unpack[AgentOptions],
    ) -> None:
        if description is None and system_message == self.DEFAULT_SYSTEM_MESSAGE:
            description = self.DEFAULT_DESCRIPTION
        super().__init__(
            name, system_message, is_termination_msg, max_consecutive_auto_reply, human_input_mode, function_map,
            code_execution_config, llm_config, default_auto_reply, description, **kwargs,
        )  # fmt: skip

    @property
    def has_default_prompt(self) -> bool:
        """For the core: whether the model follows our instructions, and not the program's own."""
        return bool(self.system_message == _WITH_CODE)

    async def _reply_from_model(
        self, messages: list[Json] | None, sender: Agent | None, config: OpenAIWrapper | None
    ) -> MaybeReply:
        if self.has_default_prompt:
            keeps_variables = any(getattr(agent, "keeps_variables", False) for agent in all_agents(sender))
            messages = feedback.with_advice(messages_to_answer(self, messages, sender), keeps_variables)
        return await super()._reply_from_model(messages, sender, config)

    def _system_messages(self, sender: Agent | None) -> list[Json]:
        if not self.has_default_prompt:
            return super()._system_messages(sender)
        can_run_code = sender is None or any(getattr(agent, "runs_code", False) for agent in all_agents(sender))
        settings = self.llm_config or {}
        if settings.get("tools") or settings.get("functions"):
            prompt = _WITH_TOOLS.format(code=_CODE_BESIDE_TOOLS if can_run_code else "")
        else:
            prompt = _WITH_CODE if can_run_code else _WITH_WORDS
        return [{"content": prompt, "role": "system"}]


class UserProxyAgent(ConversableAgent):
    """Stands for a person: asks them what to say, and runs code and calls for them.

    The arguments are those of `ConversableAgent`. By default it asks at every turn, runs code and has no model.
    """

    DEFAULT_USER_PROXY_AGENT_DESCRIPTIONS = {
        "ALWAYS": "A person who answers questions, gives feedback, and can run code and report its output.",
        "TERMINATE": "Runs Python and shell code and reports the output, and asks a person before the chat ends.",
        "NEVER": "Runs Python and shell code from code blocks and reports the output. It does nothing else.",
    }

    def __init__(
        self,
        name: str,
        is_termination_msg: Callable[[Json], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "ALWAYS",
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeSettings = {},  # noqa: B006 (it is copied)
        default_auto_reply: str | Json | None = "",
        llm_config: ModelSettings = False,
        system_message: str | list[Json] | None = "",
        description: str | None = None,
        **kwargs: Unpack[AgentOptions],
    ) -> None:
        if description is None:
            runs_code = code_execution_config is not False
            descriptions = self.DEFAULT_USER_PROXY_AGENT_DESCRIPTIONS if runs_code else _PROXY_WITHOUT_CODE
            description = descriptions.get(str(human_input_mode).upper())
        super().__init__(
            name, system_message, is_termination_msg, max_consecutive_auto_reply, human_input_mode, function_map,
            code_execution_config, llm_config, default_auto_reply, description, **kwargs,
        )  # fmt: skip

    def _reply_of_last_resort(self, messages: list[Json], sender: Agent | None) -> Reply:
        """With nothing to run, say why code did not run, or end a chat that more prompting would only spoil."""
        if self._default_auto_reply != "" or getattr(sender, "hosts_group", False):
            return super()._reply_of_last_resort(messages, sender)
        if self.runs_code and feedback.has_unfenced_code(messages):
            return feedback.NOT_FENCED
        if self.__decides_when_to_end(sender) and (ending := feedback.ending(messages)):
            reply_context(self).stop_reason = ending
            return None
        return super()._reply_of_last_resort(messages, sender)

    def __decides_when_to_end(self, sender: Agent | None) -> bool:
        """Only where we wrote both the assistant's prompt and the termination test, and nobody is asked."""
        has_our_prompt = getattr(sender, "has_default_prompt", False)
        has_our_test = self._is_termination_msg is is_exactly_terminate
        does_work = self.runs_code or bool(self.function_map)
        return has_our_prompt and has_our_test and does_work and self.human_input_mode == "NEVER"
