"""`ConversableAgent`: the mixins of this package, put together."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from tertulia import events
from tertulia.agents.ag2_names import AG2Mixin, StateUpdaters
from tertulia.agents.base import ModelSettings
from tertulia.agents.code_replies import CodeMixin, CodeSettings
from tertulia.agents.human_input import HumanInputMode
from tertulia.agents.model_replies import ModelMixin
from tertulia.agents.nested import NestedChatMixin
from tertulia.agents.replies import built_in, built_in_pair
from tertulia.agents.runs import RunMixin
from tertulia.agents.sequences import SequenceMixin
from tertulia.agents.termination import TerminationMixin
from tertulia.agents.tool_registry import Functions
from tertulia.agents.tool_replies import ToolCallMixin
from tertulia.messages import Json


class SharedOptions(TypedDict, total=False):
    """The keywords of `ConversableAgent` that all its subclasses pass on as they are."""

    chat_messages: dict[Any, list[Json]] | None
    functions: Functions
    update_agent_state_before_reply: StateUpdaters
    context_variables: Any
    handoffs: Any


class AgentOptions(SharedOptions, total=False):
    """The same and `silent`, which a manager takes in its own sense."""

    silent: bool | None


class ConversableAgent(RunMixin, SequenceMixin, NestedChatMixin, TerminationMixin, ToolCallMixin, ModelMixin, AG2Mixin):
    """An agent that replies by asking a person, running calls or code, or asking a model, as it is configured.

    Args:
        name: What other agents call it. Within a group it must be unique.
        system_message: What its model reads first: text, or a list of content parts.
        is_termination_msg: Takes a received message, and says whether it ends the chat. By default a closing
            TERMINATE does.
        max_consecutive_auto_reply: How many times running it may reply without a person. By default, 100.
        human_input_mode: When the person is asked: "ALWAYS", on "TERMINATE" and at the reply limit, or "NEVER".
        function_map: The functions that it can run for another agent's model, by name.
        code_execution_config: A dict, even an empty one, makes it run the code blocks that it receives, in a sandbox.
        llm_config: Its model: an entry such as `{"model": ...}`, or `{"config_list": [...]}` to fall back through
            several. With False or None it has none.
        default_auto_reply: What it says when no reply function answers.
        description: What a group's selector reads about it. By default, its system message.
        chat_messages: Histories to begin with, by peer.
        silent: Keep its messages off the console, or on it, whatever the chat says.
        functions: Functions to offer its model as tools. In `run()` and in a `Team`, the user's proxy runs them.
        update_agent_state_before_reply: An `UpdateSystemMessage`, or a list of those and of functions of
            `(agent, messages)`. They run in order before each reply.
        context_variables: AG2's `ContextVariables`. A pattern replaces them with its own.
        handoffs: AG2's `Handoffs`: where this agent passes the conversation on to, in a pattern.
    """

    def __init__(
        self,
        name: str,
        system_message: str | list[Json] | None = "You are a helpful assistant.",
        is_termination_msg: Callable[[Json], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "TERMINATE",
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeSettings = False,
        llm_config: ModelSettings = None,
        default_auto_reply: str | Json | None = "",
        description: str | None = None,
        chat_messages: dict[Any, list[Json]] | None = None,
        silent: bool | None = None,
        functions: Functions = None,
        update_agent_state_before_reply: StateUpdaters = None,
        context_variables: Any = None,
        handoffs: Any = None,
    ) -> None:
        self._set_up_human_input(human_input_mode)
        self._set_up_termination(is_termination_msg)
        super().__init__(
            name, system_message, description, llm_config, max_consecutive_auto_reply, chat_messages, silent
        )
        self._set_up_hooks()
        self._set_up_replies(default_auto_reply)
        self._set_up_tools(function_map, functions)
        self._set_up_code(code_execution_config)
        self._set_up_ag2(update_agent_state_before_reply, context_variables, handoffs)
        built_ins = [*_BEFORE_CODE, _CODE, *_MODEL] if self.runs_code else [*_BEFORE_CODE, *_MODEL]
        self._reply_func_list += map(dict, built_ins)
        settings = {
            "system_message": system_message,
            "description": self._description,
            "human_input_mode": human_input_mode,
            "wrapper_id": self.client and id(self.client),
        }
        events.emit(events.AgentCreated(name, type(self), settings))

    def _new_run_user(self, settings: Json) -> "ConversableAgent":
        return ConversableAgent(**{"name": "user", **settings})


# The built-in reply functions, in the order in which `generate_reply` tries them. Each agent gets copies.
_BEFORE_CODE = [
    *built_in_pair(
        TerminationMixin.check_termination_and_human_reply, TerminationMixin.a_check_termination_and_human_reply
    ),
    *built_in_pair(ToolCallMixin.generate_function_call_reply, ToolCallMixin.a_generate_function_call_reply),
    *built_in_pair(ToolCallMixin.generate_tool_calls_reply, ToolCallMixin.a_generate_tool_calls_reply),
]
_CODE = built_in(CodeMixin.generate_code_execution_reply, CodeMixin.a_generate_code_execution_reply)
_MODEL = built_in_pair(ModelMixin.generate_oai_reply, ModelMixin.a_generate_oai_reply)
