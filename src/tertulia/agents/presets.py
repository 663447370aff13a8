"""The two agents that most programs start from."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

from tertulia.agents.base import ModelSettings
from tertulia.agents.code_replies import CodeSettings
from tertulia.agents.conversable import AgentOptions, ConversableAgent
from tertulia.agents.human_input import HumanInputMode
from tertulia.messages import Json
from tertulia.models.defaults import FIND_A_MODEL


class AssistantAgent(ConversableAgent):
    """A model that solves tasks, writing code for a user proxy to run. With no `llm_config` it finds a model.

    The arguments are those of `ConversableAgent`. By default it asks no person and runs no code.
    """

    DEFAULT_CONFIG = FIND_A_MODEL
    DEFAULT_DESCRIPTION = "An assistant that reasons, writes, and solves tasks with Python or shell code."
    DEFAULT_SYSTEM_MESSAGE = """\
You are a capable assistant. Answer in words when that is enough. When a task needs computing, files or fresh data, \
write code: it is run exactly as you wrote it, and you get the output back.
- Put one complete program in each reply, in a ```python or ```sh block. Nobody will edit it or fill in blanks.
- Print whatever you need to see. To keep the program as a file, begin it with `# filename: <name>`.
- If it fails, find the cause and send the whole corrected program, or try another way.
- Never guess at output. Wait for it, and check it.
When the task is done, give the answer and then write TERMINATE on a line of its own."""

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
            description = self.DEFAULT_USER_PROXY_AGENT_DESCRIPTIONS.get(str(human_input_mode).upper())
        super().__init__(
            name, system_message, is_termination_msg, max_consecutive_auto_reply, human_input_mode, function_map,
            code_execution_config, llm_config, default_auto_reply, description, **kwargs,
        )  # fmt: skip
