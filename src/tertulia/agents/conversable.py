"""`ConversableAgent`: the public face of the modules in this package."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from tertulia._bridge import twins
from tertulia.agents import (
    code_replies,
    conversation,
    delivery,
    model_replies,
    replies,
    reply_registry,
    runs,
    sequences,
    termination,
    tool_registry,
    tool_replies,
)
from tertulia.agents.state import AgentState
from tertulia.messages import Json, as_dict


class ConversableAgent(AgentState):
    """An agent that replies by asking a person, running calls or code, or asking a model, as it is configured."""

    DEFAULT_SUMMARY_METHOD = "last_msg"
    DEFAULT_SUMMARY_PROMPT = "State the outcome of the conversation above in a few sentences, with no preamble."

    def __init__(
        self,
        name: str,
        system_message: str | list[Json] | None = "You are a helpful assistant.",
        is_termination_msg: Callable[[Json], bool] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: str = "TERMINATE",
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: Json | Literal[False] | None = False,
        llm_config: Mapping[str, Any] | Literal[False] | None = None,
        default_auto_reply: str | Json | None = "",
        description: str | None = None,
        chat_messages: dict[Any, list[Json]] | None = None,
        silent: bool | None = None,
        functions: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    ) -> None:
        super().__init__(
            name, system_message, is_termination_msg, max_consecutive_auto_reply, human_input_mode, llm_config,
            default_auto_reply, description, chat_messages, silent,
        )  # fmt: skip
        tool_registry.register_function_map(self, function_map or {})
        for function in [functions] if callable(functions) else functions or ():
            self.register_for_llm(description=inspect.getdoc(function) or "")(function)
        code_replies.configure(self, code_execution_config)
        own, built_in = ConversableAgent, reply_registry.built_in
        self._reply_func_list += [
            *built_in(own.check_termination_and_human_reply, own.a_check_termination_and_human_reply),
            *built_in(own.generate_function_call_reply, own.a_generate_function_call_reply),
            *built_in(own.generate_tool_calls_reply, own.a_generate_tool_calls_reply),
            *(built_in(own.generate_code_execution_reply) if self._code_execution_config is not False else ()),
            *built_in(own.generate_oai_reply, own.a_generate_oai_reply),
        ]

    # Chats
    initiate_chat, a_initiate_chat = twins(conversation.initiate_chat)
    generate_init_message, a_generate_init_message = twins(conversation.generate_init_message)
    initiate_chats = twins(sequences.initiate_own_chats)[0]
    a_initiate_chats = twins(sequences.initiate_own_chats_by_prerequisites)[1]
    run, a_run = twins(runs.run)
    get_chat_results = sequences.get_chat_results
    register_nested_chats = sequences.register_nested_chats

    # Messages
    send, a_send = twins(delivery.send)
    receive, a_receive = twins(delivery.receive)
    _process_received_message = delivery.process_received_message
    _print_received_message = delivery.print_received_message
    _message_to_dict = staticmethod(as_dict)

    # Replies
    generate_reply, a_generate_reply = twins(replies.generate_reply)
    register_reply = reply_registry.register_reply
    replace_reply_func = reply_registry.replace_reply_func
    register_hook = reply_registry.register_hook
    process_last_received_message, a_process_last_received_message = twins(replies.process_last_received_message)
    process_all_messages_before_reply, a_process_all_messages_before_reply = twins(
        replies.process_all_messages_before_reply
    )
    check_termination_and_human_reply, a_check_termination_and_human_reply = twins(
        termination.check_termination_and_human_reply
    )
    get_human_input, a_get_human_input = twins(termination.get_human_input)
    generate_oai_reply, a_generate_oai_reply = twins(model_replies.generate_oai_reply)

    # Tools
    generate_function_call_reply, a_generate_function_call_reply = twins(tool_replies.generate_function_call_reply)
    generate_tool_calls_reply, a_generate_tool_calls_reply = twins(tool_replies.generate_tool_calls_reply)
    execute_function, a_execute_function = twins(tool_replies.execute_function)
    can_execute_function = tool_replies.can_execute_function
    register_function = tool_registry.register_function_map
    register_for_llm = tool_registry.register_for_llm
    register_for_execution = tool_registry.register_for_execution
    update_function_signature = tool_registry.update_function_signature
    update_tool_signature = tool_registry.update_tool_signature

    @property
    def function_map(self) -> dict[str, Callable[..., Any]]:
        return self._function_map

    @property
    def tools(self) -> list[Callable[..., Any]]:
        """The functions that this agent's model is offered, unless a subclass has its own use for the name."""
        own: list[Callable[..., Any]] = vars(self)["tools"] if "tools" in vars(self) else [*self._offered.values()]
        return own

    @tools.setter
    def tools(self, value: Any) -> None:
        vars(self)["tools"] = value

    # Code
    generate_code_execution_reply, a_generate_code_execution_reply = twins(code_replies.generate_code_execution_reply)
    execute_code_blocks = code_replies.execute_code_blocks
    run_code = code_replies.run_code

    @property
    def code_executor(self) -> Any:
        return self._code_executor

    @property
    def use_docker(self) -> bool | str | list[str] | None:
        return self._code_execution_config.get("use_docker") if self._code_execution_config else None
